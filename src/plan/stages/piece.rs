//! Making a program of the operators between two cuts.

use std::collections::{HashMap, HashSet};

use crate::ir::{Dim, InputInfo, Node, Operand, Program, State, Value, ValueId};

/// The operators of a piece, by their indices in the whole program.
pub(super) struct Cut {
    pub nodes: Vec<usize>,
    /// The values that it computes whichever way its branches go.
    pub gives: Vec<ValueId>,
}

/// A program with numbers of its own for its values, so that its size follows its own operators.
pub(crate) struct Piece {
    pub program: Program,
    /// What its inputs and outputs are in the whole program.
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
}

impl Piece {
    /// Each gives what another takes, and what is `read` between them. The last is in the place of
    /// the `whole` program: it has its outputs, and assigns to its states.
    pub(super) fn all(whole: &Program, cuts: &[Cut], read: &[ValueId]) -> Vec<Self> {
        let (last, others) = cuts.split_last().expect("there is always the last");
        let roots = Vec::from_iter(whole.roots());
        let mut last = Builder::new(whole, last, &roots);
        last.finish_run();
        let others = Vec::from_iter(others.iter().map(|cut| (Builder::new(whole, cut, &[]), cut)));

        let inputs = others.iter().map(|it| &it.0).chain([&last]).flat_map(|it| &it.piece.inputs);
        let is_taken = HashSet::<_>::from_iter(inputs.chain(read).copied());
        let mut pieces = Vec::new();
        for (Builder { mut piece, numbers, .. }, cut) in others {
            piece.outputs.extend(cut.gives.iter().filter(|id| is_taken.contains(id)));
            let output = |id: &ValueId| (format!("v{id}").into(), numbers[id]);
            piece.program.outputs.extend(piece.outputs.iter().map(output));
            pieces.push(piece);
        }
        pieces.push(last.piece);
        pieces
    }
}

struct Builder<'a> {
    whole: &'a Program,
    piece: Piece,
    /// The piece's number for each value of the whole.
    numbers: HashMap<ValueId, ValueId>,
}

impl<'a> Builder<'a> {
    /// With the operators of `cut`, all that these read, and the values `also`.
    fn new(whole: &'a Program, cut: &Cut, also: &[ValueId]) -> Self {
        let program = Program {
            options: whole.options.clone(),
            tuning: whole.tuning.clone(),
            sites: whole.sites.clone(),
            // The whole program has checked its inputs.
            dim_names_are_hints: true,
            ..Program::default()
        };
        let piece = Piece { program, inputs: Vec::new(), outputs: Vec::new() };
        let mut builder = Self { whole, piece, numbers: HashMap::new() };
        for node in cut.nodes.iter().map(|&index| &whole.nodes[index]) {
            let inputs = node.inputs.iter().map(|&id| builder.take(id)).collect();
            let outputs = node.outputs.iter().map(|&id| builder.add(id)).collect();
            builder.piece.program.nodes.push(Node { inputs, outputs, ..node.clone() });
        }
        also.iter().for_each(|&id| _ = builder.take(id));
        let endpoints = whole.endpoints.iter().filter_map(|id| builder.numbers.get(id));
        builder.piece.program.endpoints = endpoints.copied().collect();
        builder
    }

    fn finish_run(&mut self) {
        let Self { whole, numbers, piece: Piece { program, .. } } = self;
        program.outputs.extend(whole.outputs.iter().map(|(name, id)| (name.clone(), numbers[id])));
        program.kept.extend(whole.kept.iter().map(|id| numbers[id]));
        for state in &whole.states {
            // Pieces read a state as an input, so this value is only the place to assign to.
            let Value { dtype, .. } = whole.values[state.value];
            let value =
                program.add_value(dtype, Some(Operand::unknown(state.initial.ty().clone())));
            let next = if state.is_assigned() { numbers[&state.next] } else { value };
            program.states.push(State { value, next, ..state.clone() });
        }
    }

    /// The number of a value that is read, which becomes an input if the piece lacks it.
    fn take(&mut self, id: ValueId) -> ValueId {
        if let Some(&number) = self.numbers.get(&id) {
            return number;
        }
        let (number, Value { dtype, known, .. }) = (self.add(id), &self.whole.values[id]);
        if known.as_ref().is_none_or(|it| it.memory().is_none()) {
            let fixed = |it: &Operand| it.shape().iter().map(|&size| Dim::Fixed(size)).collect();
            let info = match self.whole.index_of_input(id) {
                Some(index) => self.whole.inputs[index].0.clone(),
                None => InputInfo::new(format!("v{id}"), *dtype, known.as_ref().map(fixed)),
            };
            self.piece.program.inputs.push((info, number));
            self.piece.inputs.push(id);
        }
        number
    }

    fn add(&mut self, id: ValueId) -> ValueId {
        let Value { dtype, known, .. } = &self.whole.values[id];
        let number = self.piece.program.add_value(*dtype, known.clone());
        self.numbers.insert(id, number);
        number
    }
}
