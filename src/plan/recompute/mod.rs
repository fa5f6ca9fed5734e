//! `enable_sublinear_memory_opt`: computing values a second time, in place of keeping them.
//!
//! What to recompute depends on sizes, so it is chosen for each plan. The program is then lowered
//! again with those operators in it twice, which settles views, overwriting and transfers as usual.

mod blocks;
mod search;

use std::cmp::Reverse;

use blocks::Steps;

use super::layout::lifetimes;
use super::tighten::peak;
use super::{Plan, Relist};
use crate::base::error::Result;
use crate::ir::{Program, Role};
use crate::platform::sort_by_key;

/// Gives `plan`, which is lowered but not laid out, or one that needs less memory.
#[inline(never)]
pub(super) fn recompute(plan: Plan, program: &Program, list: Relist<'_>) -> Result<Plan> {
    let (options, settings) = (&program.options, &program.options.sublinear_mem_config);
    let affordable = (settings.lb_memory as usize).saturating_mul(1 << 20);
    if plan.peak() <= affordable {
        return Ok(plan);
    }
    let steps = Steps::new(program, &plan);
    let ends = search::best_ends(&steps, settings);
    let schedule = steps.schedule(&ends, &[]);
    let mut best = lower_as(&schedule, &plan.order, program, list)?;

    // Bisects for how many of the costliest steps can keep their results after all.
    let mut repeated = repeats(&schedule);
    sort_by_key(&mut repeated, |&step| Reverse(steps.cost(step)));
    let (mut fitting, mut too_many) = (0, repeated.len());
    while best.peak() <= affordable && fitting + 1 < too_many {
        let count = usize::midpoint(fitting, too_many);
        let other =
            lower_as(&steps.schedule(&ends, &repeated[..count]), &plan.order, program, list)?;
        if other.peak() <= affordable {
            (best, fitting) = (other, count);
        } else {
            too_many = count;
        }
    }

    let (saved, count) = (plan.peak().saturating_sub(best.peak()), repeated.len() - fitting);
    if saved == 0 {
        return Ok(plan);
    }
    options.log(1, format_args!("recomputing {count} operators saves {saved} bytes"));
    Ok(best)
}

impl Plan {
    /// The most bytes that are alive at once, on all its nodes together.
    fn peak(&self) -> usize {
        let mut lives = Vec::new();
        for (storage, life) in self.storages.iter().zip(lifetimes(self)) {
            lives
                .extend(storage.span().and(life).map(|(first, last)| (first, last, storage.bytes)));
        }
        peak(lives.into_iter())
    }
}

/// The steps that a schedule has for the second time.
fn repeats(schedule: &[usize]) -> Vec<usize> {
    let (mut repeated, mut next) = (Vec::new(), 0);
    for &step in schedule {
        if step < next { repeated.push(step) } else { next += 1 }
    }
    repeated
}

/// Lowers the operators that `schedule` picks from `order`. Once one has been repeated, its readers
/// take the new results.
fn lower_as(
    schedule: &[usize],
    order: &[usize],
    program: &Program,
    list: Relist<'_>,
) -> Result<Plan> {
    let mut other = program.clone();
    other.nodes.clear();
    let mut latest = vec![None; program.values.len()];
    for &step in schedule {
        let mut node = program.nodes[order[step]].clone();
        for (index, id) in node.inputs.iter_mut().enumerate() {
            if node.operator.role(index) == Role::Data {
                *id = latest[*id].unwrap_or(*id);
            }
        }
        for id in &mut node.outputs {
            let original = *id;
            if latest[original].is_some() {
                *id = other.values.len();
                other.values.push(program.values[original].clone());
            }
            latest[original] = Some(*id);
        }
        other.nodes.push(node);
    }
    let mut plan = list(&other)?;
    plan.tasks.iter_mut().for_each(|task| task.step = task.step.map(|it| order[schedule[it]]));
    Ok(plan)
}
