//! A graph as plain data: what passes rewrite and sequences plan.

use std::collections::HashMap;
use std::sync::Arc;

use super::{
    Cache, EntryId, InputInfo, Kind, Operand, Operator, Options, Precision, Role, ShapeTable, Site,
    SiteId, State, Tuning, infer,
};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};

/// An index into [`Program::values`]. Passes keep it, so a `Var` still names its value.
pub(crate) type ValueId = usize;

#[derive(Clone, Default)]
pub(crate) struct Program {
    pub options: Options,
    pub tuning: Arc<Tuning>,
    pub sites: Vec<Site>,
    pub values: Vec<Value>,
    /// Empty until the shape pass has run.
    pub shapes: Arc<ShapeTable>,
    /// For each of its entries, whether an operator or an output still needs it.
    pub used_entries: Vec<bool>,
    /// Each after those that it depends on.
    pub nodes: Vec<Node>,
    pub inputs: Vec<(InputInfo, ValueId)>,
    /// The inputs of a model that are not among those, each with why a run may not give it, if so.
    pub omitted_inputs: Vec<(String, Option<&'static str>)>,
    /// Whether a run's inputs may disagree on the size of a named dimension.
    pub dim_names_are_hints: bool,
    /// The constants that a run may override, each with the input that would take its place.
    pub overridable: Vec<(InputInfo, ValueId)>,
    /// What some inputs hold in a run that does not give them.
    pub defaults: Vec<(ValueId, Tensor)>,
    pub outputs: Vec<(Arc<str>, ValueId)>,
    /// In the order of their values.
    pub states: Vec<State>,
    /// Empty until the program is specialised.
    pub caches: Vec<Cache>,
    /// Values that must be computed, though nothing reads them.
    pub kept: Vec<ValueId>,
    /// Whenever the first is needed, so is the second. Compiling turns them into `kept`.
    pub dependencies: Vec<(ValueId, ValueId)>,
    /// If there are any, blocks of recomputation end only with these values.
    pub endpoints: Vec<ValueId>,
    /// Once the operators are ordered: the place that each had before.
    pub ranks: Vec<usize>,
    /// Once they are ordered: for each value, the one that computes it or its replacement.
    pub steps: Vec<Option<usize>>,
}

#[derive(Clone)]
pub(crate) struct Value {
    pub dtype: DType,
    /// What holds in every run: the type if it is fixed, and the elements of a constant.
    pub known: Option<Operand>,
    /// After the shape pass, what follows from a run's sizes if the value is not `known`.
    pub entry: Option<EntryId>,
    /// The equal value that a pass has put in its place.
    pub replaced_by: Option<ValueId>,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub operator: Arc<dyn Operator>,
    /// What errors call it.
    pub label: Arc<str>,
    pub site: SiteId,
    /// Of those that are ready, the lowest runs first.
    pub priority: i32,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
}

impl Node {
    pub fn roles(&self) -> impl Iterator<Item = (ValueId, Role)> {
        self.inputs.iter().enumerate().map(|(index, &id)| (id, self.operator.role(index)))
    }

    pub fn inputs_as(&self, role: Role) -> impl Iterator<Item = ValueId> {
        self.roles().filter(move |&(_, own)| own == role).map(|(id, _)| id)
    }

    /// Whether the two have one site and one priority, without which a pass may not join them.
    pub fn runs_with(&self, other: &Self) -> bool {
        (self.site, self.priority) == (other.site, other.priority)
    }

    /// Whether the operands are known well enough to compute the outputs on the host.
    pub fn can_evaluate(&self, operands: &[Operand]) -> bool {
        let needs_f32 = self.operator.precision() == Precision::Wide;
        let is_usable = |it: &Operand| {
            let is_for_host = it.format().is_none_or(|format| format.is_in_panels);
            it.memory().is_some() && is_for_host && !(needs_f32 && it.ty.dtype().is_narrow_float())
        };
        let mut operands = self.roles().zip(operands);
        self.operator.is_foldable()
            && operands.all(|((_, role), operand)| role == Role::ShapeOnly || is_usable(operand))
    }
}

impl Program {
    pub fn add_value(&mut self, dtype: DType, known: Option<Operand>) -> ValueId {
        self.values.push(Value { dtype, known, entry: None, replaced_by: None });
        self.values.len() - 1
    }

    pub fn add_constant(&mut self, value: Tensor) -> ValueId {
        self.add_value(value.dtype(), Some(Operand::known(value)))
    }

    /// The types of an operator's outputs, or none if they may vary from run to run.
    pub fn static_types(
        &self,
        operator: &dyn Operator,
        inputs: &[ValueId],
    ) -> Result<Vec<TensorType>> {
        if operator.kind() == Kind::Control {
            return Ok(Vec::new());
        }
        let known = |(index, &id): (usize, &ValueId)| {
            let needs_value = operator.role(index) == Role::Parameter;
            self.values[id].known.clone().filter(|it| it.value.is_some() || !needs_value)
        };
        let operands: Option<Vec<_>> = inputs.iter().enumerate().map(known).collect();
        operands.map_or(Ok(Vec::new()), |operands| infer(operator, &operands))
    }

    /// The elements of a constant, unless they have been packed.
    pub fn constant(&self, id: ValueId) -> Option<&Tensor> {
        self.values[id].known.as_ref()?.value.as_ref()
    }

    /// The number of the input that a value is, if it is one.
    pub fn index_of_input(&self, id: ValueId) -> Option<usize> {
        self.inputs.binary_search_by_key(&id, |&(_, input)| input).ok()
    }

    /// The values that a run is for: its outputs, its states' next, and those that are kept.
    pub fn roots(&self) -> impl Iterator<Item = ValueId> {
        let next = self.states.iter().map(|state| state.next);
        self.outputs.iter().map(|&(_, id)| id).chain(next).chain(self.kept.iter().copied())
    }

    /// Keeps whatever the needed values depend on.
    pub fn keep_dependencies(&mut self) {
        let mut dependencies = HashMap::<_, Vec<_>>::new();
        for (dependent, dependency) in std::mem::take(&mut self.dependencies) {
            dependencies.entry(dependent).or_default().push(dependency);
        }
        let (producers, mut seen) = (self.producers(), vec![false; self.values.len()]);
        let mut needed: Vec<_> = self.roots().collect();
        while let Some(id) = needed.pop().filter(|_| !dependencies.is_empty()) {
            if !std::mem::replace(&mut seen[id], true) {
                let extra = dependencies.remove(&id).unwrap_or_default();
                needed.extend(producers[id].iter().flat_map(|&it| &self.nodes[it].inputs));
                needed.extend(&extra);
                self.kept.extend(extra);
            }
        }
    }

    /// The operator that computes a value, in a program that no pass has reordered.
    pub fn index_of_producer(&self, id: ValueId) -> Option<usize> {
        let index = self.nodes.partition_point(|node| node.outputs[0] <= id).checked_sub(1)?;
        self.nodes[index].outputs.contains(&id).then_some(index)
    }

    /// For each value, the index of the operator that computes it, if one does.
    pub fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.values.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            node.outputs.iter().for_each(|&id| producers[id] = Some(index));
        }
        producers
    }

    /// How many times each value is an operator's input or one of the roots.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let inputs = self.nodes.iter().flat_map(|node| &node.inputs);
        inputs.copied().chain(self.roots()).for_each(|id| counts[id] += 1);
        counts
    }

    /// For each value, whether the host needs its elements: some shape or branch depends on them.
    pub fn decides_shapes(&self) -> Vec<bool> {
        self.decides_shapes_through(&|_| true)
    }

    /// The same, if the host computes only the operators whose indices are `on_host`.
    pub fn decides_shapes_through(&self, on_host: &dyn Fn(usize) -> bool) -> Vec<bool> {
        let mut needed = vec![false; self.values.len()];
        for (index, node) in self.nodes.iter().enumerate().rev() {
            let is_needed = on_host(index) && node.outputs.iter().any(|&id| needed[id]);
            for (id, role) in node.roles() {
                needed[id] |= role == Role::Parameter || (is_needed && role == Role::Data);
            }
        }
        needed
    }
}
