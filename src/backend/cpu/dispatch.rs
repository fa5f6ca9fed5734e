//! A kernel's launch, bound to its memory and spread over a node's threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::recording::{Runner, overlap};
use crate::backend::{AbortSignal, Dispatch, Region, Storage};
use crate::base::error::{Error, Result};
use crate::kernel::cpu::{Buffer, Executable, Grid};
use crate::kernel::{Binding, Space};

/// Roughly the work that pays for starting the executor on another core.
const GRAIN: u64 = 1 << 20;
/// About a millisecond of plain arithmetic.
const BRIEF: u64 = 1 << 26;
/// More parts than threads, in case some workgroups take longer than others.
const PARTS_PER_THREAD: usize = 8;

pub(super) struct BoundKernel {
    grid: Grid,
    /// How many parts there is enough work for.
    parts: u64,
    pub is_brief: bool,
    _memory: Vec<Region>,
}

impl BoundKernel {
    /// `program` is the dispatch's shader, compiled.
    pub fn new(dispatch: &Dispatch, program: Arc<Executable>) -> Result<Self> {
        let memory: Vec<_> = dispatch.inputs.iter().chain(&dispatch.outputs).cloned().collect();
        let mut buffers: Vec<Buffer> = Vec::new();
        for &Binding { group, index, space } in program.bindings() {
            let fault =
                |what| Error::Execution(format!("@group({group}) @binding({index}) {what}"));
            let position = (dispatch.shader.bindings.iter())
                .position(|it| (it.group, it.index) == (group, index))
                .filter(|&position| position < memory.len())
                .ok_or_else(|| fault("has no operand"))?;
            let buffer =
                bind(&memory[position]).ok_or_else(|| fault("is out of the CPU's reach"))?;

            // `Grid::run` relies on these, so a planning fault must not get past here.
            let written = space == Space::ReadWrite;
            let clashes = |(other, binding): (&Buffer, &Binding)| {
                (written || binding.space == Space::ReadWrite) && overlap(buffer.bytes, other.bytes)
            };
            if written && position < dispatch.inputs.len()
                || buffers.iter().zip(program.bindings()).any(clashes)
            {
                return Err(fault("would overwrite an operand"));
            }
            buffers.push(buffer);
        }

        let grid = Grid::new(program, buffers, dispatch.workgroups)?;
        let cost = grid.batch_cost().map_or(GRAIN, |cost| GRAIN.min(cost as u64));
        let parts = (grid.batches().saturating_mul(cost) / GRAIN).max(1);
        let is_brief =
            grid.batch_cost().is_some_and(|it| grid.batches().saturating_mul(it as u64) <= BRIEF);
        Ok(Self { grid, parts, is_brief, _memory: memory })
    }

    pub fn run(&self, Runner { threads, abort }: Runner<'_>) -> Result<()> {
        AbortSignal::check(abort)?;
        let most = if threads.count() == 1 { 1 } else { threads.count() * PARTS_PER_THREAD };
        let parts = self.parts.min(most as u64);
        let alone = parts == 1;
        // For every thread that could take part, so that a later run allocates nothing.
        for thread in 0..if alone { 1 } else { threads.count() } {
            self.grid.reserve(&mut threads.scratch(thread))?;
        }
        let batches = u128::from(self.grid.batches());
        let start = |part: usize| (batches * part as u128 / u128::from(parts)) as u64;
        let should_stop = || abort.is_some_and(AbortSignal::is_aborted);
        let has_stopped = AtomicBool::new(false);
        threads.run(parts as usize, &|part, thread| {
            let batches = start(part)..start(part + 1);
            // SAFETY: we keep the memory alive, `new` found no overlap, and other streams that use
            // it are ordered before or after the batch. A part is `alone` only if it is the only one.
            let outcome = unsafe {
                self.grid.run(batches, &mut threads.scratch(thread), alone, &should_stop)
            };
            has_stopped.fetch_or(outcome.is_err(), Relaxed);
        });
        abort.filter(|_| has_stopped.into_inner()).map_or(Ok(()), |it| Err(it.error()))
    }
}

/// Binds a region as a GPU would: in whole words, and with two of them if it is empty.
fn bind(region: &Region) -> Option<Buffer> {
    let Storage::Host(memory) = &region.memory.0 else { return None };
    let start = region.as_host()?.cast::<u8>();
    let words = region.len.next_multiple_of(4);
    let len = words.min(memory.len() - region.offset);
    let bytes = std::ptr::slice_from_raw_parts_mut(start, len);
    let bound_size = if words == 0 { 8 } else { words };
    (len == 0 || start.addr().is_multiple_of(4)).then_some(Buffer { bytes, bound_size })
}
