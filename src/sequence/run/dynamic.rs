//! `force_dynamic_alloc`: each value comes from the pool when it is computed, and goes back after
//! its last use.
//!
//! Each task is a job of its own. The pool then knows what still uses a block that it is given back,
//! and the buffers order the tasks between nodes.

use super::defragment;
use super::queue::{Request, Run};
use super::recorded::Part;
use crate::backend::Region;
use crate::base::error::Result;
use crate::ir::Program;
use crate::node::{Buffer, Job, Marker};
use crate::plan::{Place, Storage, StorageId, Task};
use crate::sequence::diagnostics::sanity::Audit;
use crate::sequence::instance::Bound;
use crate::sequence::state::States;

/// Queues a run. If memory runs out, the tasks already queued run to no effect, unless one of them
/// has written to the state.
#[inline(never)]
pub(in crate::sequence) fn queue(
    program: &Program,
    bound: &Bound,
    request: &Request<'_>,
    audit: Option<&mut Audit>,
) -> Result<Run> {
    let mut values = Values::new(bound, request.states);
    queue_tasks(program, &mut values, request, audit).inspect_err(|error| {
        if values.has_written_state {
            request.states.spoil(error);
        }
    })
}

fn queue_tasks(
    program: &Program,
    values: &mut Values<'_>,
    request: &Request<'_>,
    mut audit: Option<&mut Audit>,
) -> Result<Run> {
    let bound = values.bound;
    let start = request.states.used_by(Job::default()).reading(&bound.recorded().memory.constants);
    let start = request.submit(request.own(), start)?;
    let mut spans: Vec<Option<[Marker; 2]>> = vec![None; request.sites.len()];

    for (index, task) in bound.plan.tasks.iter().enumerate() {
        let moves = values.allocate(task, program, request)?;
        let is_state = |&id: &StorageId| matches!(bound.plan.storages[id].place, Place::State(_));
        values.has_written_state |= task.work.operands().1.iter().any(is_state);
        let region = |id| values.region(id);
        let parts = match &mut audit {
            Some(audit) => audit.parts(program, &bound.plan, task, &region)?,
            None => vec![Part::new(&bound.plan.as_planned(), task, &region)?],
        };
        let (reads, writes) = task.work.operands();
        let site_of = |part: &Part| request.site_for(task.site, part);
        for parts in parts.chunk_by(|a, b| site_of(a) == site_of(b)) {
            let site = site_of(&parts[0]);
            let previous = spans[site].as_ref().map_or(&start, |[_, last]| last);
            let job = request.job_on(site).after(previous.clone());
            let job = moves.iter().cloned().fold(job, Job::after);
            let job = job.reading(values.buffers(reads)).overwriting(values.buffers(writes));
            let node = &request.sites[site].node;
            let marker = request.submit(node, request.fill(node, job, parts)?)?;
            spans[site].get_or_insert_with(|| [marker.clone(), marker.clone()])[1] = marker.clone();
        }
        values.free(task, index);
    }

    let spans: Vec<_> = spans.into_iter().flatten().collect();
    let written = request.outputs.iter().flat_map(|(_, buffer)| buffer);
    let end = request.last_job().reading(&bound.recorded().memory.constants).overwriting(written);
    let end = spans.iter().fold(end, |job, [_, last]| job.after(last.clone()));
    Ok(Run { end: request.submit(request.own(), end)?, spans })
}

/// The memory of the values that are alive.
struct Values<'a> {
    bound: &'a Bound,
    live: Vec<Option<Buffer>>,
    /// The last task that uses each storage.
    last_use: Vec<usize>,
    has_written_state: bool,
}

impl<'a> Values<'a> {
    fn new(bound: &'a Bound, states: &States) -> Self {
        let mut last_use = vec![0; bound.plan.storages.len()];
        for (index, task) in bound.plan.tasks.iter().enumerate() {
            operands(task).for_each(|id| last_use[id] = index);
        }
        let state = |storage: &Storage| match storage.place {
            Place::State(index) => Some(states.buffer(index).clone()),
            _ => None,
        };
        let live = bound.plan.storages.iter().map(state).collect();
        Self { bound, live, last_use, has_written_state: false }
    }

    /// Gives the markers of any defragmenting, whose failure must be the task's.
    fn allocate(
        &mut self,
        task: &Task,
        program: &Program,
        request: &Request<'_>,
    ) -> Result<Vec<Marker>> {
        let mut moves = Vec::new();
        for id in operands(task) {
            if self.bound.recorded().memory.regions[id].is_none() && self.live[id].is_none() {
                let storage = &self.bound.plan.storages[id];
                let (node, bytes) = (&program.sites[storage.site].node, storage.bytes);
                let buffer = Buffer::uninitialised(node, bytes).or_else(|error| {
                    let is_on = program.options.enable_var_mem_defragment;
                    if !is_on || !defragment::may_help(&error, node, bytes) {
                        return Err(error);
                    }
                    program.options.log(1, format_args!("defragmenting {node} for {bytes} bytes"));
                    let (buffer, moved) = defragment::compact(
                        &mut self.live,
                        &self.bound.plan,
                        node,
                        bytes,
                        request,
                    )?;
                    moves.push(moved);
                    Ok(buffer)
                });
                self.live[id] = Some(buffer.map_err(|error| match task.step {
                    Some(step) => error.within(&program.nodes[step].label),
                    None => error,
                })?);
            }
        }
        Ok(moves)
    }

    fn free(&mut self, task: &Task, index: usize) {
        operands(task).filter(|&id| self.last_use[id] == index).for_each(|id| self.live[id] = None);
    }

    fn region(&self, id: StorageId) -> Region {
        match &self.live[id] {
            Some(buffer) => buffer.region().expect("it stands for no prefix").clone(),
            None => self.bound.recorded().memory.region(id),
        }
    }

    fn buffers(&self, ids: &[StorageId]) -> impl Iterator<Item = &Buffer> {
        ids.iter().filter_map(|&id| self.live[id].as_ref())
    }
}

fn operands(task: &Task) -> impl Iterator<Item = StorageId> {
    let (reads, writes) = task.work.operands();
    reads.iter().chain(writes).copied()
}
