//! Collectives: one order for all ranks, and fewer of them.

use crate::ir::{Node, Program};
use crate::ops::collective::{Collective, Engine};

fn as_collective(node: &Node) -> Option<&Collective> {
    node.operator.downcast()
}

/// Puts all of a group's collectives on one stream, wherever they were placed: two could overtake
/// each other, and do so differently on each rank.
pub(super) fn place(program: &mut Program) {
    for index in 0..program.nodes.len() {
        let Some(collective) = as_collective(&program.nodes[index]) else { continue };
        program.nodes[index].site = match collective.engine.clone() {
            Engine::Alone => continue,
            Engine::Host(_) => 0,
            Engine::Device(_, node) => program.site_of(&node),
        };
    }
}

/// Each collective, with the one that was added after it. Kept in this order, they pair up across
/// ranks whatever else differs between their graphs, such as devices and priorities.
pub(super) fn chain(nodes: &[Node]) -> Vec<[usize; 2]> {
    let indices =
        Vec::from_iter((0..nodes.len()).filter(|&it| as_collective(&nodes[it]).is_some()));
    indices.array_windows().copied().collect()
}

/// Merges each run of like all-reduces of which none needs the result of another. Whatever does
/// need one moves behind the run.
pub(super) fn pack(program: &mut Program) {
    let pack_bytes = usize::from(program.options.allreduce_pack_max_size).saturating_mul(1 << 20);
    if pack_bytes == 0 {
        return;
    }
    let mut to_ignore = program.options.allreduce_pack_ignore_first;
    let mut run = Run { members: Vec::new(), behind: Vec::new(), pack_bytes };
    let mut is_held = vec![false; program.values.len()];
    for node in std::mem::take(&mut program.nodes) {
        let needs_run = node.inputs.iter().any(|&id| is_held[id]);
        let collective = as_collective(&node);
        if collective.is_some() && (needs_run || !run.takes(&node, program)) {
            run.end(program, &mut is_held);
        }
        let list = match collective {
            Some(it) if it.is_all_reduce() && to_ignore == 0 => &mut run.members,
            None if needs_run => &mut run.behind,
            _ => {
                to_ignore -= u16::from(collective.is_some_and(Collective::is_all_reduce));
                program.nodes.push(node);
                continue;
            }
        };
        node.outputs.iter().for_each(|&id| is_held[id] = true);
        list.push(node);
    }
    run.end(program, &mut is_held);
}

struct Run {
    members: Vec<Node>,
    behind: Vec<Node>,
    pack_bytes: usize,
}

impl Run {
    fn takes(&self, node: &Node, program: &Program) -> bool {
        let dtype = |node: &Node| program.values[node.outputs[0]].dtype;
        self.members.first().is_some_and(|first| {
            let both = as_collective(first).zip(as_collective(node));
            both.is_some_and(|(a, b)| a.packs_with(b)) && dtype(first) == dtype(node)
        })
    }

    fn end(&mut self, program: &mut Program, is_held: &mut [bool]) {
        let held = self.members.iter().chain(&self.behind).flat_map(|node| &node.outputs);
        held.for_each(|&id| is_held[id] = false);
        let more = self.members.len().saturating_sub(1);
        let merged = self.members.drain(..).reduce(|mut merged, next| {
            merged.inputs.extend(next.inputs);
            merged.outputs.extend(next.outputs);
            Node { priority: merged.priority.min(next.priority), ..merged }
        });
        let Some(mut merged) = merged else { return };
        if let Some(first) = as_collective(&merged).filter(|_| more > 0) {
            let operator = Collective { pack_bytes: self.pack_bytes, ..first.clone() };
            program.options.log(2, format_args!("{} is packed with {more} more", merged.label));
            merged.label = format!("{}, packed with {more} more", merged.label).into();
            merged.operator = std::sync::Arc::new(operator);
        }
        program.nodes.push(merged);
        program.nodes.append(&mut self.behind);
    }
}
