//! Fusion: elementwise operators whose results only feed each other become one.

use std::sync::Arc;

use crate::base::error::Result;
use crate::ir::{Node, Program, Role, ValueId};
use crate::ops::{Fused, Member, Reduce};

/// Operators with one result between them.
struct Group {
    /// Indices of nodes, from the one that gives the result backwards.
    members: Vec<usize>,
    /// The data that they read from outside.
    sources: Vec<ValueId>,
}

#[derive(Clone, Copy, PartialEq)]
enum Readers {
    None,
    /// All are in the group of this number.
    Within(usize),
    Various,
}

pub(super) fn run(program: &mut Program) -> Result<()> {
    let mut nodes: Vec<_> = program.nodes.iter().cloned().map(Some).collect();
    for group in groups(program).into_iter().filter(|group| group.members.len() > 1) {
        let node = fuse(program, &group);
        program.options.log(2, format_args!("fusion: {}", node.label));
        group.members.iter().for_each(|&member| nodes[member] = None);
        nodes[group.members[0]] = Some(node);
    }
    program.nodes = nodes.into_iter().flatten().collect();
    Ok(())
}

/// Goes backwards, so that all of an operator's readers have their groups before it chooses.
fn groups(program: &Program) -> Vec<Group> {
    let mut readers = vec![Readers::None; program.values.len()];
    program.roots().for_each(|id| readers[id] = Readers::Various);
    let mut groups: Vec<Group> = Vec::new();

    for (index, node) in program.nodes.iter().enumerate().rev() {
        let (operator, output) = (&node.operator, node.outputs[0]);
        let is_link = operator.is_elementwise();
        let closes = operator.is::<Reduce>() && program.options.fusion() >= 2;
        let own = match readers[output] {
            Readers::Within(number) if is_link && groups[number].admit(program, index) => {
                Readers::Within(number)
            }
            _ if is_link || closes => {
                groups.push(Group { members: vec![index], sources: with_data(Vec::new(), node) });
                Readers::Within(groups.len() - 1)
            }
            _ => Readers::Various,
        };
        for (id, role) in node.roles() {
            let agrees = role == Role::Data && [Readers::None, own].contains(&readers[id]);
            readers[id] = if agrees { own } else { Readers::Various };
        }
    }
    groups
}

impl Program {
    /// Whether a kernel can have the value among its parameters, in place of a binding.
    pub(super) fn is_scalar_constant(&self, id: ValueId) -> bool {
        self.constant(id).is_some_and(|it| it.len() == 1)
    }
}

impl Group {
    /// Takes in the node `index` if it runs where and when the others do, and there is room.
    fn admit(&mut self, program: &Program, index: usize) -> bool {
        let (node, last) = (&program.nodes[index], &program.nodes[self.members[0]]);
        let others = self.sources.iter().copied().filter(|&id| id != node.outputs[0]);
        let sources = with_data(others.collect(), node);
        let scalars = sources.iter().filter(|&&id| program.is_scalar_constant(id)).count();
        let device = program.sites[node.site].node.properties();
        let fits = node.runs_with(last)
            && self.members.len() < Fused::MAX_MEMBERS
            && scalars <= Fused::MAX_SCALARS
            && sources.len() - scalars <= Fused::max_buffers(device);
        if fits {
            self.members.push(index);
            self.sources = sources;
        }
        fits
    }
}

fn with_data(mut sources: Vec<ValueId>, node: &Node) -> Vec<ValueId> {
    for id in node.inputs_as(Role::Data) {
        if !sources.contains(&id) {
            sources.push(id);
        }
    }
    sources
}

fn fuse(program: &Program, group: &Group) -> Node {
    let nodes: Vec<_> = group.members.iter().rev().map(|&index| &program.nodes[index]).collect();
    let results = nodes.iter().map(|node| node.outputs[0]);
    let values: Vec<_> = group.sources.iter().copied().chain(results).collect();
    let number = |id| values.iter().position(|&it| it == id).expect("it is a source or a result");
    let members = nodes.iter().map(|node| Member {
        operator: node.operator.clone(),
        label: node.label.clone(),
        operands: node.inputs_as(Role::Data).map(number).collect(),
        dtype: program.values[node.outputs[0]].dtype,
    });
    let operator = Arc::new(Fused { sources: group.sources.len(), members: members.collect() });
    let last = nodes[nodes.len() - 1];
    let inputs = group.sources.iter().copied().chain(last.inputs_as(Role::Parameter)).collect();
    Node { operator, label: label(nodes.iter().map(|node| &node.label)), inputs, ..last.clone() }
}

/// The members' labels, without the middle of a long chain.
pub(super) fn label<'a>(labels: impl Iterator<Item = &'a Arc<str>>) -> Arc<str> {
    const AT_EACH_END: usize = 4;
    let mut labels: Vec<_> = labels.map(|label| label.to_string()).collect();
    labels.dedup();
    if labels.len() > 2 * AT_EACH_END + 1 {
        let middle = AT_EACH_END..labels.len() - AT_EACH_END;
        labels.splice(middle.clone(), [format!("{} more", middle.len())]);
    }
    format!("Fused [{}]", labels.join("; ")).into()
}
