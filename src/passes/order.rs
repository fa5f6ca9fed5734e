//! The order in which operators run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::ir::Program;

/// Where an operator runs, as far as the order cares.
const HOST: usize = 0;
const DEVICE: usize = 1;
const EITHER: usize = 2;

/// Among the operators that are ready, takes the one with the lowest priority number, then the one
/// that became ready last, then the one that was added last.
///
/// Where the host stands in for a device, one more test comes second: the work stays on the side
/// where it is, so that it changes sides as seldom as it can.
pub(super) fn run(program: &mut Program) {
    let (nodes, producers) = (&program.nodes, program.producers());
    let (mut waits, mut followers) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (index, node) in nodes.iter().enumerate() {
        for producer in node.inputs.iter().filter_map(|&id| producers[id]) {
            waits[index] += 1;
            followers[producer].push(index);
        }
    }
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    for [earlier, later] in super::collectives::chain(nodes) {
        waits[later] += 1;
        followers[earlier].push(later);
    }

    let side_of = |index: usize| match &nodes[index] {
        node if node.operator.is_free() => EITHER,
        node if program.sites[node.site].is_stand_in => HOST,
        _ => DEVICE,
    };
    let entry = |index: usize, time: usize| (Reverse(nodes[index].priority), time, index);
    let mut ready = [const { BinaryHeap::new() }; 3];
    for index in (0..nodes.len()).filter(|&index| waits[index] == 0) {
        ready[side_of(index)].push(entry(index, 0));
    }
    let uses_host = (0..nodes.len()).any(|index| side_of(index) == HOST);
    let (mut order, mut side) = (Vec::new(), if uses_host { HOST } else { DEVICE });
    loop {
        let best_on = |its: usize| {
            let &(priority, time, index) = ready[its].peek()?;
            Some((priority, its == side || its == EITHER, time, index))
        };
        let Some((.., next)) = (0..ready.len()).filter_map(best_on).max() else { break };
        ready[side_of(next)].pop();
        if side_of(next) != EITHER {
            side = side_of(next);
        }
        order.push(next);
        for &follower in &followers[next] {
            waits[follower] -= 1;
            if waits[follower] == 0 {
                ready[side_of(follower)].push(entry(follower, order.len()));
            }
        }
    }

    let mut nodes: Vec<_> = program.nodes.drain(..).map(Some).collect();
    program.nodes.extend(order.iter().filter_map(|&index| nodes[index].take()));
    program.ranks = order;
    let producers = program.producers();
    program.steps = (0..producers.len()).map(|id| producers[program.current(id)]).collect();
}
