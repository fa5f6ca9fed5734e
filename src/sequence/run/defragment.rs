//! `enable_var_mem_defragment`: closing the holes between dynamically allocated values.
//!
//! They go to the host and come back side by side. All of it is queued, so nothing waits.

use super::queue::Request;
use crate::backend::{Executes, Op, Region, cpu};
use crate::base::error::{Error, Result};
use crate::node::{Buffer, CompNode, Job, Marker};
use crate::plan::Plan;

/// Whether a request for `bytes` failed with `error` only because the free memory is in pieces.
pub(in crate::sequence) fn may_help(error: &Error, node: &CompNode, bytes: usize) -> bool {
    let status = node.memory_status();
    let within_limit = status.limit.map(|limit| limit.saturating_sub(status.used));
    matches!(error, Error::OutOfMemory { .. })
        && node.properties().divisible
        && within_limit.or(status.free).is_some_and(|room| room >= bytes as u64)
}

/// Moves those of the `live` buffers that are in `node`'s memory, and allocates `bytes` beside them.
/// The marker fires once they have their contents again. After a failure, they are lost.
pub(in crate::sequence) fn compact(
    live: &mut [Option<Buffer>],
    plan: &Plan,
    node: &CompNode,
    bytes: usize,
    request: &Request<'_>,
) -> Result<(Buffer, Marker)> {
    let device = node.properties();
    let (mut parked, mut total, mut job) = (Vec::new(), bytes, Job::default());
    for (index, buffer) in live.iter().enumerate() {
        // What outlives the run is not the run's to move.
        let buffer = plan.storages[index].span().and(buffer.as_ref());
        let Some(buffer) = buffer.filter(|it| it.node().shares_memory_with(node)) else {
            continue;
        };
        let to = Region::host(&cpu::allocate(buffer.len())?);
        parked.push((index, buffer.node().clone(), to.clone()));
        total = total.saturating_add(device.padded(buffer.len()));
        job = job.reading([buffer]).then(Op::Copy { from: buffer.region()?.clone(), to });
    }
    let mut sent = request.submit(node, job)?;
    if device.executes != Executes::HostTasks {
        // The bytes arrive only when the batch ends, which its own stream would not wait for.
        sent = request.submit(&CompNode::host()?, Job::default().after(sent))?;
    }

    parked.iter().for_each(|&(index, ..)| live[index] = None);
    // Asking for the whole has the pool join its pieces. Failing that, the parts may still fit.
    drop(Buffer::uninitialised(node, total));
    let wanted = Buffer::uninitialised(node, bytes)?;
    let mut job = Job::default().after(sent);
    for (index, owner, from) in &parked {
        let buffer = live[*index].insert(Buffer::uninitialised(owner, from.len)?);
        job = job.then(Op::Copy { from: from.clone(), to: buffer.region()?.clone() });
    }
    let job = job.overwriting(parked.iter().filter_map(|&(index, ..)| live[index].as_ref()));
    Ok((wanted, request.submit(node, job)?))
}
