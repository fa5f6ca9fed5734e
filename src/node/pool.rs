//! The caching memory pool of one memory domain.
//!
//! Memory is taken from the driver in chunks and handed out in blocks. A block that is freed while
//! a stream still uses it goes to that stream's list, where the stream's own order makes it safe
//! to reuse at once. It joins the device's list when the stream has caught up.

use std::collections::BTreeMap;

use super::marker::Fences;
use crate::backend::{CompNodeBackend, Executes, Memory, Properties, Region, Storage, StreamId};
use crate::base::error::{Error, Result, ensure, unsupported};
use crate::base::free_list::{FreeList, Span};
use crate::base::host_memory::HostMemory;
use crate::base::small_map::SmallMap;
use crate::platform::sync::Mutex;

/// How much more than a request the pool takes from the driver. A new chunk has
/// `min(max(size, min_request, reserved × growth), size + max_overhead)` bytes, rounded up to
/// `alignment`. On CUDA, `max_overhead` starts as 0 and `alignment` as 1, which gives exact sizes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prealloc {
    /// The smallest chunk. 32 MiB by default.
    pub min_request: usize,
    /// The most that a chunk exceeds its request by. 256 MiB by default; 1 MiB on 32-bit targets.
    pub max_overhead: usize,
    /// A chunk's size as a multiple of what is already reserved. 2 by default.
    pub growth: f64,
    /// A power of two. 1,024 by default.
    pub alignment: usize,
}

impl Default for Prealloc {
    fn default() -> Self {
        // WebAssembly's memory is small, and never shrinks.
        let max_overhead = if usize::BITS > 32 { 256 << 20 } else { 1 << 20 };
        Self { min_request: 32 << 20, max_overhead, growth: 2.0, alignment: 1024 }
    }
}

impl Prealloc {
    fn chunk_size(&self, size: usize, reserved: usize) -> usize {
        let wanted = size.max(self.min_request).max((reserved as f64 * self.growth) as usize);
        let capped = wanted.min(size.saturating_add(self.max_overhead));
        capped.checked_next_multiple_of(self.alignment).unwrap_or(size)
    }
}

/// The memory of one device, in bytes. All CPU nodes count as one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStatus {
    /// The device's memory; for the CPU, the system's. WebGPU does not tell.
    pub total: Option<u64>,
    /// How much of it is available, if known. On a GPU, that includes what the pool has cached.
    pub free: Option<u64>,
    /// Held by live buffers and sequences, with rounding.
    pub used: u64,
    /// Taken from the driver: `used`, and the cache.
    pub reserved: u64,
    /// The most that may be reserved.
    pub limit: Option<u64>,
}

/// Memory lent by the pool.
pub(super) struct Block {
    pub region: Region,
    /// Absent if the memory is an application's own.
    pub span: Option<Span>,
}

pub(super) struct Pool {
    device: Properties,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    prealloc: Prealloc,
    limit: Option<u64>,
    chunks: BTreeMap<usize, Chunk>,
    chunks_made: usize,
    used: usize,
    reserved: usize,
    /// Spans that nothing is using.
    idle: FreeList,
    streams: SmallMap<StreamId, StreamList>,
    /// Spans that several streams are still using.
    parked: Vec<(Span, Fences)>,
}

struct Chunk {
    memory: Memory,
    len: usize,
    /// Reserved on request, so not to be trimmed for being idle.
    pinned: bool,
    /// One block, which goes back to the system when it is freed.
    is_sparse: bool,
}

#[derive(Default)]
struct StreamList {
    spans: FreeList,
    fences: Fences,
}

impl Pool {
    /// Idle memory up to this, or up to what is in use, is never trimmed.
    const IDLE_ALLOWANCE: usize = 32 << 20;

    pub fn new(backend: &dyn CompNodeBackend) -> Result<Self> {
        let pool = Self { device: backend.properties().clone(), state: Mutex::default() };
        if !pool.is_on_host() {
            // A card's memory is scarce, and other processes want it too.
            pool.state.lock().prealloc =
                Prealloc { max_overhead: 0, alignment: 1, ..Prealloc::default() };
        }
        match backend.initial_reserve()? {
            0 => Ok(pool),
            bytes => pool.reserve(backend, bytes).map(|()| pool),
        }
    }

    fn is_on_host(&self) -> bool {
        self.device.executes == Executes::HostTasks
    }

    /// A block of `len` bytes with unknown contents, and the uses that its owner must follow.
    pub fn allocate(
        &self,
        backend: &dyn CompNodeBackend,
        stream: StreamId,
        len: usize,
    ) -> Result<(Block, Fences)> {
        let size = self.block_size(len)?;
        let mut state = self.state.lock();
        state.settle();
        let (span, fences) = match self.reuse(&mut state, stream, size) {
            Some(found) => found,
            None => self.grow(&mut state, backend, stream, size).map_err(|error| match error {
                Error::OutOfMemory { .. } => {
                    Error::out_of_memory(len, state.explain_shortage(size))
                }
                other => other,
            })?,
        };
        state.used += span.len;
        let memory = state.chunks[&span.chunk].memory.clone();
        let region = Region { memory, offset: span.offset, len };
        Ok((Block { region, span: Some(span) }, fences))
    }

    /// A block of which much may never be used, in pages that cost nothing until they are. There is
    /// none on a GPU or in a browser, nor for a size that is not worth a mapping.
    pub fn allocate_sparse(&self, len: usize) -> Option<Block> {
        const SMALLEST: usize = 128 << 10;
        let size = self.block_size(len).ok().filter(|_| self.is_on_host() && len >= SMALLEST)?;
        let mut state = self.state.lock();
        state.check_limit(size).ok()?;
        let memory = Memory(Storage::Host(HostMemory::mapped(size)?.into()));
        let chunk = Chunk { memory: memory.clone(), len: size, pinned: false, is_sparse: true };
        state.used += size;
        Some(Block { region: Region { memory, offset: 0, len }, span: Some(state.insert(chunk)) })
    }

    pub fn release(&self, span: Span, fences: &Fences) {
        let mut state = self.state.lock();
        state.used -= span.len;
        if state.chunks[&span.chunk].is_sparse {
            // Queued commands keep it alive.
            return state.remove_chunk(span.chunk);
        }
        let mut users = fences.unfinished();
        match (users.next(), users.next()) {
            (None, _) => state.idle.insert(span),
            (Some(only), None) => {
                let list = state.streams.get_or_insert_with(only.stream(), Default::default);
                list.spans.insert(span);
                list.fences.add(only);
            }
            _ => state.parked.push((span, fences.clone())),
        }
    }

    /// Takes `len` bytes from the driver now, for later requests.
    pub fn reserve(&self, backend: &dyn CompNodeBackend, len: usize) -> Result<()> {
        let size = self.block_size(len)?;
        let mut state = self.state.lock();
        let span = state.add_chunk(backend, size, true)?;
        state.idle.insert(span);
        Ok(())
    }

    /// Returns every idle chunk to the driver, and says how many bytes that was.
    pub fn coalesce(&self) -> usize {
        let mut state = self.state.lock();
        let before = state.reserved;
        state.settle();
        state.trim(|_, _| true);
        before - state.reserved
    }

    /// The streams' work that freed memory is waiting for.
    pub fn fences(&self) -> Fences {
        let state = self.state.lock();
        let mut all = Fences::default();
        state.streams.values().for_each(|list| all.merge(&list.fences));
        state.parked.iter().for_each(|(_, fences)| all.merge(fences));
        all
    }

    pub fn set_limit(&self, limit: Option<u64>) -> Option<u64> {
        let mut state = self.state.lock();
        state.settle();
        state.trim(|state, _| limit.is_some_and(|limit| state.reserved as u64 > limit));
        std::mem::replace(&mut state.limit, limit)
    }

    pub fn set_prealloc(&self, prealloc: Prealloc) -> Result<Prealloc> {
        if !self.device.divisible {
            return Err(unsupported!(
                "this device's buffers cannot be divided, so none is preallocated"
            ));
        }
        let Prealloc { alignment, growth, .. } = prealloc;
        ensure!(alignment.is_power_of_two(), "the alignment {alignment} is not a power of two");
        ensure!(growth.is_finite() && growth >= 0.0, "the growth {growth} is not a valid factor");
        Ok(std::mem::replace(&mut self.state.lock().prealloc, prealloc))
    }

    pub fn status(&self, device: Option<(u64, u64)>) -> MemoryStatus {
        let state = self.state.lock();
        let pooled = if self.is_on_host() { 0 } else { state.reserved - state.used };
        MemoryStatus {
            total: device.map(|(total, _)| total),
            free: device.map(|(total, free)| total.min(free + pooled as u64)),
            used: state.used as u64,
            reserved: state.reserved as u64,
            limit: state.limit,
        }
    }

    /// Rounds a request up: to its padded size, or where chunks are never divided, to one of four
    /// size classes per doubling.
    fn block_size(&self, len: usize) -> Result<usize> {
        self.device.check_allocation(len)?;
        let size = self.device.padded(len);
        let class = size.next_multiple_of((1usize << size.ilog2()).div_ceil(4));
        Ok(if self.device.divisible { size } else { class.min(self.device.max_allocation) })
    }

    fn fits(&self, span: Span, size: usize) -> bool {
        if self.device.divisible { span.len >= size } else { span.len == size }
    }

    /// The best fit among the stream's own spans and the idle ones.
    fn reuse(&self, state: &mut State, stream: StreamId, size: usize) -> Option<(Span, Fences)> {
        let fit = |list: &FreeList| list.best_fit(size).filter(|&span| self.fits(span, size));
        loop {
            let idle = fit(&state.idle);
            let own =
                state.streams.get_mut(&stream).and_then(|list| Some((fit(&list.spans)?, list)));
            let (span, fences) = match (own, idle) {
                (Some((span, list)), _) if idle.is_none_or(|idle| span.len <= idle.len) => {
                    (list.spans.split(span, size), list.fences.clone())
                }
                _ => (state.idle.split(idle?, size), Fences::default()),
            };
            // Only undivided chunks can turn out invalid, so the span is all of this one.
            if state.chunks[&span.chunk].memory.is_valid() {
                return Some((span, fences));
            }
            state.remove_chunk(span.chunk);
        }
    }

    fn grow(
        &self,
        state: &mut State,
        backend: &dyn CompNodeBackend,
        stream: StreamId,
        size: usize,
    ) -> Result<(Span, Fences)> {
        let allowance = state.used.max(Self::IDLE_ALLOWANCE);
        state.trim(|state, chunk| !chunk.pinned && state.reserved - state.used > allowance);

        let generous = match self.device.divisible {
            true => state.prealloc.chunk_size(size, state.reserved).min(self.device.max_allocation),
            false => size,
        };
        let generous = generous.next_multiple_of(self.device.alignment).max(size);
        let is_short = |chunk: &Result<Span>| matches!(chunk, Err(Error::OutOfMemory { .. }));
        let mut chunk = state.add_chunk(backend, generous, false);
        if is_short(&chunk) {
            chunk = state.add_chunk(backend, size, false);
        }
        if is_short(&chunk) {
            state.trim(|_, _| true);
            chunk = state.add_chunk(backend, size, false);
        }
        match chunk {
            Ok(chunk) => {
                state.idle.insert(chunk);
                Ok((state.idle.split(chunk, size), Fences::default()))
            }
            Err(Error::OutOfMemory { .. }) => self.scavenge(state, backend, stream, size),
            Err(error) => Err(error),
        }
    }

    /// The last resort: uses memory that other streams have yet to finish with, at the price of
    /// waiting for them.
    fn scavenge(
        &self,
        state: &mut State,
        backend: &dyn CompNodeBackend,
        stream: StreamId,
        size: usize,
    ) -> Result<(Span, Fences)> {
        let mut gathered =
            StreamList { spans: std::mem::take(&mut state.idle), ..Default::default() };
        for list in std::mem::take(&mut state.streams).into_values() {
            gathered.spans.absorb(list.spans);
            gathered.fences.merge(&list.fences);
        }
        for (span, fences) in std::mem::take(&mut state.parked) {
            gathered.spans.insert(span);
            gathered.fences.merge(&fences);
        }
        // Queued commands keep a chunk alive, so one that is wholly free can be let go already.
        for span in state.whole_chunks(&gathered.spans) {
            if !self.fits(span, size) {
                gathered.spans.remove(span);
                state.remove_chunk(span.chunk);
            }
        }
        state.streams.insert(stream, gathered);
        match self.reuse(state, stream, size) {
            Some(found) => Ok(found),
            None => Ok((state.add_chunk(backend, size, false)?, Fences::default())),
        }
    }
}

impl State {
    /// Moves to the idle list whatever the streams have finished with.
    fn settle(&mut self) {
        for list in self.streams.extract_if(|list| list.fences.are_passed()) {
            self.idle.absorb(list.spans);
        }
        for (span, _) in self.parked.extract_if(.., |(_, fences)| fences.are_passed()) {
            self.idle.insert(span);
        }
    }

    fn add_chunk(
        &mut self,
        backend: &dyn CompNodeBackend,
        len: usize,
        pinned: bool,
    ) -> Result<Span> {
        self.check_limit(len)?;
        Ok(self.insert(Chunk { memory: backend.allocate(len)?, len, pinned, is_sparse: false }))
    }

    fn check_limit(&self, len: usize) -> Result<()> {
        if self.limit.is_some_and(|limit| len as u64 > limit.saturating_sub(self.reserved as u64)) {
            return Err(Error::out_of_memory(len, self.explain_shortage(len)));
        }
        Ok(())
    }

    fn insert(&mut self, chunk: Chunk) -> Span {
        self.chunks_made += 1;
        self.reserved += chunk.len;
        let span = Span { chunk: self.chunks_made, offset: 0, len: chunk.len };
        self.chunks.insert(span.chunk, chunk);
        span
    }

    fn remove_chunk(&mut self, id: usize) {
        self.reserved -= self.chunks.remove(&id).map_or(0, |chunk| chunk.len);
    }

    fn whole_chunks(&self, list: &FreeList) -> Vec<Span> {
        list.spans().filter(|span| span.len == self.chunks[&span.chunk].len).collect()
    }

    /// Releases the wholly idle chunks that `should_go` picks, oldest first.
    fn trim(&mut self, should_go: impl Fn(&Self, &Chunk) -> bool) {
        for span in self.whole_chunks(&self.idle) {
            if should_go(self, &self.chunks[&span.chunk]) {
                self.idle.remove(span);
                self.remove_chunk(span.chunk);
            }
        }
    }

    fn explain_shortage(&self, size: usize) -> String {
        let Self { used, reserved, .. } = self;
        let cause = match self.limit {
            Some(limit) if size as u64 > limit.saturating_sub(*reserved as u64) => {
                format!("the limit is {limit}")
            }
            _ => "the driver refused more".into(),
        };
        format!("{used} are in use, {reserved} are reserved, and {cause}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunk_sizes_follow_the_formula() {
        const MIB: usize = 1 << 20;
        let prealloc = Prealloc { max_overhead: 256 * MIB, ..Prealloc::default() };
        for (size, reserved, expected) in [
            (1, 0, 32 * MIB),
            (40 * MIB + 1, 0, 40 * MIB + 1024),
            (MIB, 64 * MIB, 128 * MIB),
            (MIB, 512 * MIB, 257 * MIB),
        ] {
            assert_eq!(prealloc.chunk_size(size, reserved), expected);
        }
    }
}
