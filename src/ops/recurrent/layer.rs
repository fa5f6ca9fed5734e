//! One recurrent layer over whole sequences, in one direction or in both.

use super::GateActivation;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::ir::{
    Assumptions, Attribute, Expr, Identity, Operator, Precision, Shapes, Source, Spelling,
    TensorInfo, compared_by,
};
use crate::ops::{Keyword, all_floats};

/// Takes the data as `[steps, batch, inputs]`, the input weights as
/// `[directions, gates × hidden, inputs]`, the recurrent weights as
/// `[directions, hidden, gates × hidden]`, and then those of [`RecurrentInput`] that are given.
/// The recurrent weights are the transpose of ONNX's, so that a step reads them in order.
///
/// Gives every step's hidden state as `[steps, directions, batch, hidden]`, the last one, and for
/// an LSTM the last cell state. Past a sequence's length the first is zero, and an empty sequence
/// ends in states of zero.
#[derive(Clone)]
pub(crate) struct Recurrent {
    pub cell: RecurrentCell,
    pub direction: Direction,
    /// The cell's own number for each direction, in ONNX's order.
    pub activations: Vec<GateActivation>,
    /// The bound on a gate's size before its activation.
    pub clip: Option<f32>,
    /// What the model says that the hidden state's size is.
    pub hidden: Option<usize>,
    /// For each [`RecurrentInput`], whether it is there.
    pub given: [bool; 5],
}

compared_by!(Recurrent, |it| {
    (it.cell, it.direction, &it.activations, it.clip.map(f32::to_bits), it.hidden, it.given)
});

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum RecurrentCell {
    Plain,
    /// Its gates are the update, the reset and the candidate.
    Gru {
        linear_before_reset: bool,
    },
    /// Its gates are the input, the output, the forget gate and the candidate.
    Lstm {
        /// Whether the forget gate is one minus the input gate.
        is_coupled: bool,
    },
}

impl RecurrentCell {
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    /// The hidden state, and perhaps the cell state.
    pub fn states(self) -> usize {
        1 + usize::from(matches!(self, Self::Lstm { .. }))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    Forward,
    Reverse,
    Both,
}

impl Keyword for Direction {
    const ALL: &[(&str, Self)] =
        &[("forward", Self::Forward), ("reverse", Self::Reverse), ("bidirectional", Self::Both)];
}

impl Direction {
    pub fn count(self) -> usize {
        1 + usize::from(self == Self::Both)
    }

    /// The number of the first direction that runs backwards.
    pub fn first_reversed(self) -> usize {
        usize::from(self != Self::Reverse)
    }
}

/// The optional inputs, in their order.
#[derive(Clone, Copy)]
pub(crate) enum RecurrentInput {
    /// For each direction, those of the input weights and then those of the recurrent ones.
    Biases,
    /// Of each sequence of the batch, in `i32`.
    Lengths,
    InitialHidden,
    InitialCell,
    /// For each direction, the weights of the cell state in an LSTM's first three gates.
    Peepholes,
}

impl Recurrent {
    const REQUIRED_INPUTS: usize = 3;

    /// The number of an optional input, if it is given.
    pub fn input(&self, which: RecurrentInput) -> Option<usize> {
        let earlier = self.given[..which as usize].iter().filter(|&&it| it).count();
        self.given[which as usize].then_some(Self::REQUIRED_INPUTS + earlier)
    }

    /// The activations of the direction with this number.
    pub fn activations_of(&self, direction: usize) -> &[GateActivation] {
        let count = self.activations.len() / self.direction.count();
        &self.activations[direction * count..][..count]
    }

    fn spell_activations(&self, node: &mut Spelling) {
        let names = self.activations.iter().map(|it| it.function.word().into());
        node.set("activations", Attribute::Strings(names.collect()));
        for (index, name) in ["activation_alpha", "activation_beta"].into_iter().enumerate() {
            let takers =
                self.activations.iter().filter(|it| index < it.function.parameters().len());
            let values = Vec::from_iter(takers.map(|it| it.parameters[index]));
            if !values.is_empty() {
                node.set(name, Attribute::Floats(values));
            }
        }
    }
}

impl Operator for Recurrent {
    fn name(&self) -> &'static str {
        match self.cell {
            RecurrentCell::Plain => "RNN",
            RecurrentCell::Gru { .. } => "GRU",
            RecurrentCell::Lstm { .. } => "LSTM",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        let mut transpose = Spelling::new("Transpose", vec![Source::Input(2)]);
        transpose.ints("perm", &[0, 2, 1]);
        node.inputs[2] = Source::Node(transpose);
        for (index, _) in (Self::REQUIRED_INPUTS..).zip(self.given).filter(|it| !it.1) {
            node.omit(index);
        }
        self.spell_activations(node.string("direction", self.direction.word()));
        self.clip.map(|clip| node.float("clip", clip));
        self.hidden.map(|hidden| node.int("hidden_size", hidden as i64));
        match self.cell {
            RecurrentCell::Plain => node,
            RecurrentCell::Gru { linear_before_reset } => {
                node.flag("linear_before_reset", linear_before_reset)
            }
            RecurrentCell::Lstm { is_coupled } => node.flag("input_forget", is_coupled),
        };
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let mut floats = inputs.to_vec();
        if let Some(dtype) = self.input(RecurrentInput::Lengths).map(|it| floats.remove(it)) {
            ensure!(dtype == DType::I32, "the sequences' lengths must be i32, not {dtype}");
        }
        Ok(all_floats(&floats)?.repeat(1 + self.cell.states()))
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        use RecurrentInput::{Biases, InitialCell, InitialHidden, Lengths, Peepholes};
        let (&[steps, batch, width], &[_, hidden, _]) = (&*inputs[0].shape, &*inputs[2].shape)
        else {
            return Err(invalid!("the data must have three axes, not {}", inputs[0]));
        };
        let (hidden, directions) =
            (self.hidden.map_or(hidden, Expr::from), self.direction.count().into());
        let times = |count: usize| hidden * count.into();
        let (gates, state) = (times(self.cell.gates()), [directions, batch, hidden]);
        let expected: [(_, _, &[Expr]); _] = [
            ("input weights", Some(1), &[directions, gates, width]),
            ("transposed recurrent weights", Some(2), &[directions, hidden, gates]),
            ("biases", self.input(Biases), &[directions, gates + gates]),
            ("sequences' lengths", self.input(Lengths), &[batch]),
            ("initial hidden state", self.input(InitialHidden), &state),
            ("initial cell state", self.input(InitialCell), &state),
            ("peepholes", self.input(Peepholes), &[directions, times(3)]),
        ];
        for (name, input, shape) in expected {
            if let Some(TensorInfo { shape: given, .. }) = input.map(|it| &inputs[it]) {
                ensure!(
                    assume.same_shape(given, shape),
                    "the {name} must be {shape:?}, not {given:?}"
                );
            }
        }
        let mut shapes = vec![state.to_vec(); 1 + self.cell.states()];
        shapes[0].insert(0, steps);
        Ok(shapes)
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
