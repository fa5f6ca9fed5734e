//! Recognising normalisation, attention, GELU and rotary embeddings, as exporters spell them out.

mod attention;
mod gelu;
mod masks;
mod normalisation;
mod rotary;

use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Expr, Identity, Node, Operator, Program, ValueId};
use crate::ops::{Axes, Binary, Reduce, Statistic};

/// Goes backwards, so that the longest form of a pattern is met first.
pub(super) fn run(program: &mut Program) -> Result<()> {
    let (producers, uses) = (program.producers(), program.use_counts());
    let mut is_taken = vec![false; program.nodes.len()];
    for last in (0..program.nodes.len()).rev() {
        let result = program.nodes[last].outputs[0];
        if is_taken[last] || program.values[result].dtype != DType::F32 {
            continue;
        }
        let found = [normalisation::find, attention::find, gelu::find, rotary::find]
            .into_iter()
            .find_map(|find| {
                let mut search = Search {
                    program,
                    producers: &producers,
                    uses: &uses,
                    last,
                    members: Vec::new(),
                };
                find(&mut search, result)
                    .map(|found| (search.label(found.operator.name()), search.members, found))
            });
        let Some((label, members, Found { operator, inputs })) = found else { continue };
        program.options.log(2, format_args!("{label} is recognised"));
        members.into_iter().for_each(|member| is_taken[member] = true);
        // The other members are then dead code.
        program.nodes[last] = Node { operator, label, inputs, ..program.nodes[last].clone() };
    }
    rotary::pair(program);
    Ok(())
}

/// The operator that does a pattern's work.
struct Found {
    operator: Arc<dyn Operator>,
    inputs: Vec<ValueId>,
}

/// A look backwards from the node `last`.
struct Search<'a> {
    program: &'a Program,
    producers: &'a [Option<usize>],
    uses: &'a [usize],
    last: usize,
    /// The indices of the nodes that the pattern has so far.
    members: Vec<usize>,
}

impl<'a> Search<'a> {
    /// The node that computes a value, if it runs where and when the last does.
    fn producer(&self, id: ValueId) -> Option<&'a Node> {
        let (node, last) =
            (&self.program.nodes[self.producers[id]?], &self.program.nodes[self.last]);
        // A view stays on its device when the host stands in for the operators around it.
        let is_left_behind = node.operator.is_free() && self.program.sites[last.site].is_stand_in;
        Some(node).filter(|_| node.runs_with(last) || is_left_behind)
    }

    /// The operator that computes a value, if it is a `T`, and its inputs.
    fn peek_any<T: Operator>(&self, id: ValueId) -> Option<(&'a T, &'a [ValueId])> {
        let node = self.producer(id)?;
        Some((node.operator.downcast()?, &node.inputs))
    }

    /// The inputs of the operator that computes a value, if it is `wanted`.
    fn peek(&self, id: ValueId, wanted: &dyn Identity) -> Option<&'a [ValueId]> {
        let node = self.producer(id)?;
        node.operator.identity()?.equals(wanted).then_some(&node.inputs)
    }

    /// Makes a member of what computes a value, if only members read that.
    fn claim(&mut self, id: ValueId) -> Option<()> {
        let index = self.producers[id].filter(|it| !self.members.contains(it))?;
        let read = self.members.iter().flat_map(|&it| &self.program.nodes[it].inputs);
        let is_internal = self.uses[id] == read.filter(|&&it| it == id).count();
        (index == self.last || is_internal).then(|| self.members.push(index))
    }

    fn take(&mut self, id: ValueId, wanted: &dyn Identity) -> Option<&'a [ValueId]> {
        let inputs = self.peek(id, wanted)?;
        self.claim(id).map(|()| inputs)
    }

    /// Takes an operator whose second operand `suits`, and gives both. Those of a sum or a product
    /// may be either way round.
    fn take_with(
        &mut self,
        id: ValueId,
        wanted: Binary,
        suits: &dyn Fn(&Self, ValueId, ValueId) -> bool,
    ) -> Option<(ValueId, ValueId)> {
        let &[a, b] = self.peek(id, &wanted)? else { return None };
        let swapped = matches!(wanted, Binary::Add | Binary::Mul).then_some((b, a));
        let pair = [(a, b)].into_iter().chain(swapped).find(|&(a, b)| suits(self, a, b))?;
        self.claim(id).map(|()| pair)
    }

    /// Takes a reduction over the last axes that keeps them: of what, and over how many.
    fn take_reduction(&mut self, id: ValueId, wanted: Statistic) -> Option<(ValueId, usize)> {
        let (reduce, inputs) = self.peek_any::<Reduce>(id)?;
        let given = inputs
            .get(1)
            .map_or(Some(Vec::new()), |&it| self.program.info(it)?.integers().ok()?)?;
        let reduced = reduce.reduced(self.shape(inputs[0])?.len(), &given).ok()?;
        let axes = reduced.iter().filter(|&&it| it).count();
        let keeps_dims = !matches!(reduce.axes, Axes::Given { keep_dims: false, .. });
        (reduce.statistic == wanted && keeps_dims && axes > 0 && reduced.is_sorted())
            .then_some(())?;
        self.claim(id).map(|()| (inputs[0], axes))
    }

    /// Keeps the members that `take` finds only if it succeeds.
    fn attempt<T>(&mut self, take: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = self.members.len();
        take(self).or_else(|| {
            self.members.truncate(before);
            None
        })
    }

    /// The one element of a constant.
    fn scalar(&self, id: ValueId) -> Option<f32> {
        match self.program.constant(id)?.as_slice() {
            Ok(&[element]) => Some(element),
            _ => None,
        }
    }

    fn shape(&self, id: ValueId) -> Option<Vec<Expr>> {
        Some(self.program.info(id)?.shape)
    }

    fn have_same_shape(&self, a: ValueId, b: ValueId) -> bool {
        self.shape(a).is_some_and(|shape| Some(shape) == self.shape(b))
    }

    fn label(&self, name: &str) -> Arc<str> {
        let first = self.members.iter().copied().fold(self.last, usize::min);
        match [first, self.last].map(|index| &self.program.nodes[index].label) {
            [first, last] if first == last => last.clone(),
            [first, last] => format!("{name} [{first} to {last}]").into(),
        }
    }
}
