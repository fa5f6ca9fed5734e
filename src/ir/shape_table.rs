//! How a run's sizes follow from its inputs.
//!
//! The shape pass gives each value whose type varies an entry here, and lists the few steps that a
//! run must take to know the symbols. Values that are alike share an entry, and operators that are
//! alike share a step, so the table of a model with thirty equal layers is that of one layer.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Operand, Operator, Program, TensorInfo, Value, ValueId};
use crate::base::dtype::DType;
use crate::base::tensor::{Tensor, TensorType};

/// An index into [`ShapeTable::entries`].
pub(crate) type EntryId = usize;

/// All that a run's sizes depend on, for each of the program's inputs that it uses: the type, and
/// the elements too if they decide a shape.
pub(crate) type InputKey = Vec<Option<(TensorType, Option<Tensor>)>>;

#[derive(Default)]
pub(crate) struct ShapeTable {
    pub symbols: usize,
    pub entries: Vec<ShapeEntry>,
    /// Each input that has an entry, by its number.
    pub inputs: Vec<(usize, Prediction)>,
    /// The same for those of unknown rank. Passes can do little with them, so the program is
    /// specialised again for the ranks that they have in the first run.
    pub ranks_to_learn: Vec<(usize, ValueId)>,
    /// In the order of the program.
    pub checks: Vec<ShapeCheck>,
    /// What the table was made with.
    pub corrections: Corrections,
}

pub(crate) struct ShapeEntry {
    /// None if not even the rank is known. No size in it is [`Expr::Unknown`].
    pub info: Option<TensorInfo>,
    /// Whether the host knows the elements in each run: as expressions, as an input, or from a step.
    pub has_elements: bool,
    /// That of the first operator to give it, for errors.
    pub label: Arc<str>,
}

/// Where a value's type, and perhaps its elements, are found.
#[derive(Clone)]
pub(crate) enum Typed {
    Fixed(Operand),
    Varying(EntryId),
}

/// What is worked out for each run, before it is planned.
pub(crate) enum ShapeCheck {
    Step(ShapeStep),
    Guard(Guard),
}

/// The prediction of a branch's condition, which the host knows before the run.
pub(crate) struct Guard {
    pub label: Arc<str>,
    pub value: ValueId,
    pub condition: Typed,
    pub holds: bool,
}

impl ShapeTable {
    /// Each condition, and what is predicted of it.
    pub fn guards(&self) -> impl Iterator<Item = (ValueId, bool)> {
        self.checks.iter().filter_map(|check| match check {
            ShapeCheck::Guard(guard) => Some((guard.value, guard.holds)),
            ShapeCheck::Step(_) => None,
        })
    }
}

/// An operator whose rule is applied to each run's sizes. It made an assumption, or left a size
/// unknown, or must be computed because a shape depends on its elements.
pub(crate) struct ShapeStep {
    pub operator: Arc<dyn Operator>,
    pub label: Arc<str>,
    pub inputs: Vec<Typed>,
    pub outputs: Vec<Prediction>,
    pub computes: bool,
}

/// What the compiled program expects of a value. A symbol gets its size where it first appears.
pub(crate) struct Prediction {
    pub value: ValueId,
    pub typed: Typed,
}

/// The predictions that have proved wrong, and that compiling again must not make.
///
/// Exporters reuse the names of dimensions, and rules guess, for example that two sizes which
/// broadcast are equal. That is nearly always right, and lets passes see that shapes agree.
#[derive(Clone, Default)]
pub(crate) struct Corrections {
    /// By value and axis, the size that was found instead. Inputs whose dimensions have one name
    /// and this size still share a symbol. None once that has been wrong too.
    pub sizes: HashMap<(ValueId, usize), Option<usize>>,
    /// The rank that an input of unknown rank has had. None for a value whose rank is not to be trusted.
    pub ranks: HashMap<ValueId, Option<usize>>,
    /// What each branch's condition was the last time that it was not as predicted.
    pub branches: HashMap<ValueId, bool>,
    /// How often the program has been compiled again for a shape.
    pub rounds: usize,
}

impl Corrections {
    /// After a few rounds nothing is guessed, or a large graph could take one for each operator.
    pub fn allow_guesses(&self) -> bool {
        self.rounds < 8
    }
}

impl Program {
    pub fn typed(&self, id: ValueId) -> Typed {
        let value = &self.values[id];
        let fixed = || Typed::Fixed(value.known.clone().expect("the shape pass types every value"));
        value.entry.map_or_else(fixed, Typed::Varying)
    }

    /// A value of another dtype, but of the same shape as one whose rank is known.
    pub fn with_dtype(&mut self, id: ValueId, dtype: DType) -> Value {
        let mut value = Value { dtype, known: None, entry: None, replaced_by: None };
        let Some(entry) = self.values[id].entry else {
            let ty = self.values[id]
                .known
                .as_ref()
                .and_then(|it| TensorType::new(dtype, it.shape()).ok());
            return Value { known: ty.map(Operand::unknown), ..value };
        };
        let entries =
            &mut Arc::get_mut(&mut self.shapes).expect("passes come before plans").entries;
        let shape = entries[entry].info.as_ref().expect("the rank is known").shape.clone();
        let is_alike = |it: &TensorInfo| it.dtype == dtype && it.shape == shape;
        let alike = entries
            .iter()
            .position(|it| !it.has_elements && it.info.as_ref().is_some_and(is_alike));
        value.entry = Some(alike.unwrap_or_else(|| {
            let (info, label) = (Some(TensorInfo::new(dtype, shape)), entries[entry].label.clone());
            entries.push(ShapeEntry { info, has_elements: false, label });
            entries.len() - 1
        }));
        value
    }

    pub fn note_used_entries(&mut self) {
        let mut is_used = vec![false; self.shapes.entries.len()];
        let values = self.nodes.iter().flat_map(|node| node.inputs.iter().chain(&node.outputs));
        values
            .copied()
            .chain(self.roots())
            .filter_map(|id| self.values[id].entry)
            .for_each(|entry| is_used[entry] = true);
        self.used_entries = is_used;
    }

    /// What holds of a value in every run, unless not even its rank does.
    pub fn info(&self, id: ValueId) -> Option<TensorInfo> {
        match self.values[id].entry {
            Some(entry) => self.shapes.entries[entry].info.clone(),
            None => self.values[id].known.as_ref().map(TensorInfo::from),
        }
    }
}
