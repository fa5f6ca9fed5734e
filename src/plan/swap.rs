//! `enable_memory_swap`: a device's values wait in host memory between uses that are far apart.

use std::sync::Arc;

use super::layout::lifetimes;
use super::{Plan, StorageId, Task, Work};
use crate::backend::cpu::Args;
use crate::backend::{Executes, HostTask, Op};
use crate::ir::{Program, SiteId};
use crate::platform::sort_by_key;

/// Less than this is not worth two transfers and a wait.
const MIN_BYTES: usize = 1 << 16;
/// Nor is an absence of fewer tasks than this.
const MIN_TASKS: usize = 4;

/// The tasks `start..end`, which lie between two uses of a storage.
#[derive(Clone, Copy)]
struct Gap {
    storage: StorageId,
    start: usize,
    end: usize,
}

/// Adds the transfers to a plan that is lowered but not laid out.
#[inline(never)]
pub(super) fn swap(plan: &mut Plan, program: &Program) {
    let is_host = |site: &SiteId| program.sites[*site].executes() == Executes::HostTasks;
    let sites = 0..program.sites.len();
    let Some(host) = sites.clone().find(is_host) else { return };
    for site in sites.filter(|site| !is_host(site)) {
        let gaps = choose(plan, site);
        let (count, node) = (gaps.len(), &program.sites[site].node);
        program.options.log(1, format_args!("swapping parks {count} values of {node}"));
        park(plan, &gaps, site, host);
    }
}

/// Gaps that bring the site's peak as low as all of them would.
fn choose(plan: &Plan, site: SiteId) -> Vec<Gap> {
    let bytes = |id: StorageId| match &plan.storages[id] {
        storage if storage.site == site && storage.span().is_some() => storage.bytes as u64,
        _ => 0,
    };
    let (mut gaps, mut idle_from) = (Vec::new(), vec![usize::MAX; plan.storages.len()]);
    // The outputs all leave at the end, so parking them would only put their peak off.
    for (end, task) in plan.tasks[..plan.tasks.len() - plan.outputs.len()].iter().enumerate() {
        let (reads, writes) = task.work.operands();
        for &storage in reads.iter().chain(writes) {
            let start = std::mem::replace(&mut idle_from[storage], end + 1);
            if bytes(storage) >= MIN_BYTES as u64 && end.saturating_sub(start) >= MIN_TASKS {
                gaps.push(Gap { storage, start, end });
            }
        }
    }

    // The live bytes at each task, with all of them parked.
    let mut live = vec![0; plan.tasks.len()];
    for (id, life) in lifetimes(plan).into_iter().enumerate().filter(|&(id, _)| bytes(id) > 0) {
        let Some((first, last)) = life else { continue };
        live[first..=last].iter_mut().for_each(|it| *it += bytes(id));
    }
    for gap in &gaps {
        live[gap.start..gap.end].iter_mut().for_each(|it| *it -= bytes(gap.storage));
    }
    let peak = live.iter().copied().max().unwrap_or(0);
    // A value stays after all if there is room for it, and the short gaps need the least.
    sort_by_key(&mut gaps, |gap| gap.end - gap.start);
    gaps.retain(|gap| {
        let (during, bytes) = (&mut live[gap.start..gap.end], bytes(gap.storage));
        let fits = during.iter().all(|it| it + bytes <= peak);
        during.iter_mut().filter(|_| fits).for_each(|it| *it += bytes);
        !fits
    });
    gaps
}

/// Sends each storage to `host` for its gap. It comes back as a new one, so the layout can reuse
/// the old.
fn park(plan: &mut Plan, gaps: &[Gap], site: SiteId, host: SiteId) {
    let mut latest: Vec<_> = (0..plan.storages.len()).collect();
    for (time, mut task) in std::mem::take(&mut plan.tasks).into_iter().enumerate() {
        let leaving = gaps.iter().filter(|gap| gap.start == time).map(|gap| (gap, host));
        let returning = gaps.iter().filter(|gap| gap.end == time).map(|gap| (gap, site));
        for (gap, target) in leaving.chain(returning) {
            let (from, to) = (latest[gap.storage], plan.storages.len());
            plan.storages.push(plan.storages[from].twin(target));
            latest[gap.storage] = to;
            if target == site {
                plan.tasks.push(Task::new(host, arrival(from)));
            }
            plan.tasks.push(Task::new(site, Work::Transfer { from, to }));
        }
        match &mut task.work {
            Work::Input(_, id) | Work::Upload(id) | Work::Output(_, id) => *id = latest[*id],
            Work::Command(command) => *command = command.map(|&id| latest[id]),
            Work::Transfer { from, to } => (*from, *to) = (latest[*from], latest[*to]),
        }
        plan.tasks.push(task);
    }
}

/// Bytes reach the host only when their batch ends, so a stream's own order is not enough to read
/// them back. This task counts as writing them, and so the schedule waits on both sides of it.
fn arrival(parked: StorageId) -> Work {
    let (label, run) = ("a parked value".into(), Arc::new(|_: &mut Args<'_>| Ok(())));
    Work::Command(Op::Host(HostTask {
        label,
        run,
        is_pure: true,
        inputs: Vec::new(),
        outputs: vec![parked],
    }))
}
