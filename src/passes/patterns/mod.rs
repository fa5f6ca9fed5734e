//! Recognising normalisation, attention and GELU, as exporters spell them out.

mod attention;
mod gelu;
mod normalisation;

use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Node, Program, Role, ValueId};
use crate::lower::{Pattern, Shortcut};
use crate::ops::{Member, Unary};
use crate::platform::sort_by_key;

/// Goes backwards, so that the longest form of a pattern is met first.
pub(super) fn run(program: &mut Program) -> Result<()> {
    let (producers, mut reads) = (program.producers(), vec![0; program.values.len()]);
    let roles = program.nodes.iter().flat_map(Node::roles);
    let read = roles.filter(|&(_, role)| role != Role::ShapeOnly).map(|(id, _)| id);
    read.chain(program.roots()).for_each(|id| reads[id] += 1);

    let mut is_taken = vec![false; program.nodes.len()];
    for last in (0..program.nodes.len()).rev() {
        let result = program.nodes[last].outputs[0];
        if is_taken[last] || program.values[result].dtype != DType::F32 {
            continue;
        }
        let search = Search { program, producers: &producers, reads: &reads, last };
        let found = [normalisation::find, attention::find].into_iter().find_map(|find| {
            let mut members = Members::default();
            find(&search, &mut members, result)
                .map(|shortcut| search.replacement(members, shortcut))
        });
        let found = found.or_else(|| {
            let mut members = Members::default();
            let inputs = vec![gelu::find(&search, &mut members, result)?];
            let (operator, label) = (Arc::new(Unary::Gelu), search.label("Gelu", &members));
            Some((members, Node { operator, label, inputs, ..program.nodes[last].clone() }))
        });
        if let Some((members, node)) = found {
            program.options.log(2, format_args!("{} is recognised", node.label));
            members.into_iter().for_each(|member| is_taken[member] = true);
            program.nodes[last] = node;
        }
    }
    Ok(())
}

/// The indices of the nodes that a pattern has so far.
type Members = Vec<usize>;

/// Makes a shortcut, given each value's number in its pattern.
type Found = Box<dyn FnOnce(&dyn Fn(ValueId) -> usize) -> Box<dyn Shortcut>>;

/// A look backwards from the node `last`.
struct Search<'a> {
    program: &'a Program,
    producers: &'a [Option<usize>],
    /// How often each value's elements are read.
    reads: &'a [usize],
    last: usize,
}

impl<'a> Search<'a> {
    /// The operator of this name that computes a value, if it runs where and when the last does.
    fn producer(&self, id: ValueId, name: &str) -> Option<&'a Node> {
        let (node, last) =
            (&self.program.nodes[self.producers[id]?], &self.program.nodes[self.last]);
        let is_near = (node.site, node.priority) == (last.site, last.priority);
        Some(node).filter(|_| is_near && node.operator.name() == name)
    }

    /// Makes a member of that operator, if its result has only `readers`, which are members.
    fn take_shared(
        &self,
        members: &mut Members,
        id: ValueId,
        name: &str,
        readers: usize,
    ) -> Option<&'a Node> {
        let (node, index) = (self.producer(id, name)?, self.producers[id]?);
        (index == self.last || self.reads[id] == readers).then(|| members.push(index))?;
        Some(node)
    }

    fn take(&self, members: &mut Members, id: ValueId, name: &str) -> Option<&'a Node> {
        self.take_shared(members, id, name, 1)
    }

    /// Takes an operator of two operands whose second `suits`, and gives both. Those of a sum or
    /// a product may be either way round.
    fn take_with(
        &self,
        members: &mut Members,
        id: ValueId,
        name: &str,
        suits: impl Fn(ValueId, ValueId) -> bool,
    ) -> Option<(ValueId, ValueId)> {
        let &[a, b] = &self.producer(id, name)?.inputs[..] else { return None };
        let swapped = matches!(name, "Add" | "Mul").then_some((b, a));
        let pair = [(a, b)].into_iter().chain(swapped).find(|&(a, b)| suits(a, b))?;
        self.take(members, id, name).map(|_| pair)
    }

    fn is_scalar(&self, id: ValueId, value: Option<f32>) -> bool {
        let elements = self.program.constant(id).and_then(|it| it.as_slice::<f32>().ok());
        matches!(elements, Some(&[it]) if value.is_none_or(|value| value == it))
    }

    fn label(&self, name: &str, members: &Members) -> Arc<str> {
        let first = members.iter().copied().fold(self.last, usize::min);
        match [first, self.last].map(|index| &self.program.nodes[index].label) {
            [first, last] if first == last => last.clone(),
            [first, last] => format!("{name} [{first} to {last}]").into(),
        }
    }

    /// The node that does the members' work. Those that nothing else needs are then dead code.
    fn replacement(&self, mut members: Members, shortcut: Found) -> (Members, Node) {
        sort_by_key(&mut members, |&index| index);
        let nodes = Vec::from_iter(members.iter().map(|&index| &self.program.nodes[index]));
        let results = Vec::from_iter(nodes.iter().map(|node| node.outputs[0]));
        let (mut inputs, mut roles) = (Vec::new(), Vec::new());
        for (id, role) in nodes.iter().flat_map(|node| node.roles()) {
            if !results.contains(&id) && !inputs.contains(&id) {
                inputs.push(id);
                roles.push(role);
            }
        }
        let values = [&inputs[..], &results].concat();
        let number = |id| values.iter().position(|&it| it == id).expect("a member has the value");
        let member = |node: &&Node| Member {
            operator: node.operator.clone(),
            label: node.label.clone(),
            operands: node.inputs.iter().map(|&id| number(id)).collect(),
            dtype: DType::F32,
        };
        let (shortcut, last) = (shortcut(&number), &self.program.nodes[self.last]);
        let label = self.label(shortcut.name(), &members);
        let operator = Pattern { roles, members: nodes.iter().map(member).collect(), shortcut };
        (members, Node { operator: Arc::new(operator), label, inputs, ..last.clone() })
    }
}

/// The operands of an optional operator; or else the value that it would have given, alone.
fn split(taken: Option<(ValueId, ValueId)>, value: ValueId) -> (ValueId, Option<ValueId>) {
    taken.map_or((value, None), |(rest, weight)| (rest, Some(weight)))
}
