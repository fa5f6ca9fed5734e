//! Saving the memory that the order of the steps would waste.
//!
//! Operators on inputs and constants alone are all ready at the start, and the last added runs
//! first. So a model that prepares something for each layer prepares it all before its first layer.
//! Where that is costly, and no operator can tell, the commands go in the order of building.
//!
//! A training step is the same, with one exception: its updates of the weights are built last, but
//! each is best done as soon as the old weight is finished with, in place.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::tighten::peak;
use super::{Plan, Relist};
use crate::base::error::Result;
use crate::ir::{Node, Program, Role, State};
use crate::ops::Fused;

/// A saving counts if it is this many bytes, and a tenth of the whole.
const WORTHWHILE: usize = 1 << 16;

/// Gives `plan`, which is lowered but not laid out, or one that needs less memory.
pub(super) fn postpone(plan: Plan, program: &Program, list: Relist<'_>) -> Result<Plan> {
    let may_move = |node: &Node| node.priority == 0 && node.operator.is_foldable();
    let mut sites = program.nodes.iter().filter(|it| !it.operator.is_free()).map(|it| it.site);
    let first = sites.next();
    if !program.nodes.iter().all(may_move) || sites.any(|site| Some(site) != first) {
        return Ok(plan);
    }
    let before = peak_when(&plan, |step| step);
    let is_worthwhile = |after: usize| before.saturating_sub(after) >= WORTHWHILE.max(before / 10);
    let steps = if program.states.iter().any(State::is_assigned) {
        with_early_updates(&plan, program)
    } else {
        // An estimate, since what can be overwritten in place depends on the order too.
        is_worthwhile(peak_when(&plan, |step| program.ranks[step])).then(|| as_built(program))
    };
    let Some(steps) = steps else { return Ok(plan) };
    let nodes = steps.iter().map(|&step| program.nodes[step].clone()).collect();
    let mut other = list(&Program { nodes, ..program.clone() })?;
    let after = peak_when(&other, |rank| rank);
    if !is_worthwhile(after) {
        return Ok(plan);
    }
    program.options.log(1, format_args!("the order of building saves {} bytes", before - after));
    other.tasks.iter_mut().for_each(|task| task.step = task.step.map(|rank| steps[rank]));
    other.order = steps;
    Ok(other)
}

fn as_built(program: &Program) -> Vec<usize> {
    let mut steps = vec![0; program.nodes.len()];
    program.ranks.iter().enumerate().for_each(|(step, &rank)| steps[rank] = step);
    steps
}

/// The steps as built, but with the elementwise ones that only update states as early as the other
/// readers of those states allow. There is no such order if one of those reads the new value too.
fn with_early_updates(plan: &Plan, program: &Program) -> Option<Vec<usize>> {
    let (nodes, producers) = (&program.nodes, program.producers());
    let mut followers = vec![Vec::new(); nodes.len()];
    for (step, node) in nodes.iter().enumerate() {
        node.inputs.iter().filter_map(|&id| producers[id]).for_each(|it| followers[it].push(step));
    }
    let (mut updater, mut is_update) = (vec![None; producers.len()], vec![false; nodes.len()]);
    for state in &program.states {
        updater[state.value] = producers[state.next];
        producers[state.next].into_iter().for_each(|step| is_update[step] = true);
    }
    for (step, Node { operator, .. }) in nodes.iter().enumerate().rev() {
        let is_light = operator.is_free() || operator.is_elementwise() || operator.is::<Fused>();
        let only_feeds =
            !followers[step].is_empty() && followers[step].iter().all(|&it| is_update[it]);
        is_update[step] = is_light && (is_update[step] || only_feeds);
    }
    for (step, node) in nodes.iter().enumerate().filter(|&(step, _)| !is_update[step]) {
        let updaters = node.inputs_as(Role::Data).filter_map(|id| updater[plan.values[id].0]);
        followers[step].extend(updaters.filter(|&it| is_update[it]));
    }

    let mut waits = vec![0; nodes.len()];
    followers.iter().flatten().for_each(|&step| waits[step] += 1);
    let entry = |step: usize| (is_update[step], Reverse(program.ranks[step]), step);
    let mut ready = BinaryHeap::from_iter((0..nodes.len()).filter(|&it| waits[it] == 0).map(entry));
    let mut steps = Vec::new();
    while let Some((.., step)) = ready.pop() {
        steps.push(step);
        for &follower in &followers[step] {
            waits[follower] -= 1;
            ready.extend((waits[follower] == 0).then(|| entry(follower)));
        }
    }
    (steps.len() == nodes.len()).then_some(steps)
}

/// The peak of live bytes, to the nearest step, if each step ran at its `time`.
fn peak_when(plan: &Plan, time: impl Fn(usize) -> usize) -> usize {
    let end = plan.tasks.iter().filter_map(|task| task.step.map(&time)).max().unwrap_or(0);
    let mut lives = vec![(usize::MAX, 0); plan.storages.len()];
    for task in &plan.tasks {
        let (reads, writes) = task.work.operands();
        // What is part of no step brings a value in at the start, or takes it out at the end.
        let at = |id: usize, otherwise: usize| (id, task.step.map_or(otherwise, &time));
        let uses = reads.iter().map(|&id| at(id, end)).chain(writes.iter().map(|&id| at(id, 0)));
        uses.for_each(|(id, now)| lives[id] = (lives[id].0.min(now), lives[id].1.max(now)));
    }
    let in_arena = plan.storages.iter().zip(lives).filter(|(it, _)| it.span().is_some());
    let used = in_arena.filter(|(_, (first, last))| first <= last);
    peak(used.map(|(storage, (first, last))| (first, last, storage.bytes)))
}
