//! Device buffers, and the copies between them and the host.

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::job::History;
use super::pool::Block;
use super::{CompNode, HostBuffer, Job, Marker, MemoryAction, MemoryEvent, MemorySide, Pending};
use crate::backend::{Op, Region, cpu};
use crate::base::error::{Error, Result, invalid};
use crate::base::host_memory::HostMemory;
use crate::platform;
use crate::platform::sync::{Mutex, MutexGuard};

/// Bytes in a device's memory. Clones are the same buffer.
///
/// Every operation is queued on the buffer's node. Uses from several nodes take effect in the
/// order of the calls, and the buffer may be dropped while they are in flight. If the work that
/// last wrote it failed, so does whatever reads it, until it is wholly overwritten. Offsets and
/// ranges count bytes, at any alignment, and one that is out of bounds is refused.
///
/// ```ignore-wasm32
/// use compnode::CompNode;
///
/// let buffer = CompNode::load_blocking("auto")?.alloc(6)?;
/// buffer.write(0, &[1, 2])?;
/// buffer.copy_from(2, &buffer, ..2)?;
/// buffer.fill(9, 4..)?;
/// assert_eq!(*buffer.read_blocking(..)?, [1, 2, 1, 2, 9, 9]);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct Buffer(pub(super) Arc<Inner>);

pub(super) struct Inner {
    node: CompNode,
    block: Block,
    history: Mutex<History>,
}

impl Buffer {
    /// Allocates memory that holds another buffer's leftovers, for a job to overwrite.
    pub(crate) fn uninitialised(node: &CompNode, len: usize) -> Result<Self> {
        Self::with_capacity(node, len, len)
    }

    /// The same, for one of a series of buffers that may grow to `capacity` bytes. Each takes that
    /// much from the pool if there is room, so a later, longer one can reuse an earlier one's memory.
    pub(crate) fn with_capacity(node: &CompNode, len: usize, capacity: usize) -> Result<Self> {
        node.check_usable()?;
        let stream = node.stream();
        let allocate = |len| stream.pool.allocate(node.backend(), stream.id, len);
        let allocated = match allocate(capacity.max(len)) {
            Err(Error::OutOfMemory { .. }) if capacity > len => allocate(len),
            outcome => outcome,
        };
        let (mut block, uses) =
            allocated.map_err(|error| error.within(format_args!("on {node}")))?;
        block.region.len = len;
        let history = Mutex::new(History { last_write: None, uses });
        let inner = Inner { node: node.clone(), block, history };
        inner.tell_hook(MemoryAction::Allocated);
        Ok(Self(Arc::new(inner)))
    }

    /// A new buffer that will hold what `memory`, which must never change, holds.
    pub(crate) fn holding(node: &CompNode, memory: &Arc<HostMemory>) -> Result<Self> {
        let buffer = Self::uninitialised(node, memory.len())?;
        node.submit(buffer.receive(0, Region::host(memory))?)?;
        Ok(buffer)
    }

    /// A new buffer that will hold what this one does now.
    pub(crate) fn duplicate(&self) -> Result<Self> {
        let copy = Self::uninitialised(self.node(), self.len())?;
        self.node().submit(copy.receive(0, self.region().clone())?.reading([self]))?;
        Ok(copy)
    }

    /// Wraps memory that is no pool's.
    #[cfg(all(feature = "wgpu-31", not(target_family = "wasm")))]
    pub(super) fn over(node: &CompNode, region: Region) -> Self {
        let block = Block { region, span: None };
        Self(Arc::new(Inner { node: node.clone(), block, history: Mutex::default() }))
    }

    /// The node that allocated the buffer.
    pub fn node(&self) -> &CompNode {
        &self.0.node
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.region().len
    }

    /// Whether the size is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Queues a write of `bytes` at `offset`. They are copied before this returns.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.node().raise_unreported()?;
        let staged = Arc::new(HostMemory::copy_of(bytes)?);
        self.node().queue(self.receive(offset, Region::host(&staged))?)
    }

    /// Queues a write of all of `host` at `offset`, with no staging copy, and gives it back
    /// afterwards.
    pub fn write_from(&self, offset: usize, host: HostBuffer) -> Pending<HostBuffer> {
        let node = self.node();
        let job = node.raise_unreported().and_then(|()| self.receive(offset, host.region()));
        let marker = job.and_then(|job| node.submit(job.reporting_to(&node.stream().unreported)));
        node.pending(marker, host)
    }

    /// Queues a read of `range`.
    pub fn read(&self, range: impl RangeBounds<usize>) -> Pending<HostBuffer> {
        Pending::flatten(self.slice(range).and_then(|from| {
            let host = self.node().alloc_host(from.len)?;
            Ok(self.node().pending(self.send(from, host.region()), host))
        }))
    }

    /// Queues a read that fills `host` from `offset`, and gives it back afterwards.
    pub fn read_into(&self, offset: usize, host: HostBuffer) -> Pending<HostBuffer> {
        let from = self.node().raise_unreported().and_then(|()| self.at(offset, host.len()));
        self.node().pending(from.and_then(|from| self.send(from, host.region())), host)
    }

    /// Queues setting every byte of `range` to `byte`.
    pub fn fill(&self, byte: u8, range: impl RangeBounds<usize>) -> Result<()> {
        let to = self.slice(range)?;
        self.node().queue(self.job_writing(&to).then(Op::Fill { to, byte }))
    }

    /// Queues a copy of `range` of `source` to `offset` of this buffer. The source may be on any
    /// node, or be this very buffer, with overlap.
    pub fn copy_from(
        &self,
        offset: usize,
        source: &Buffer,
        range: impl RangeBounds<usize>,
    ) -> Result<()> {
        self.node().raise_unreported()?;
        let from = source.slice(range)?;
        let to = self.at(offset, from.len)?;
        self.node().queue(source.copied_in(self.job_writing(&to), self.node(), &from, to)?)
    }

    /// Adds to `job`, which is for `node`, a copy from part of this buffer. Between two devices that
    /// are not peers, the bytes first go to the host, on this buffer's own queue.
    pub(crate) fn copied_in<'a>(
        &'a self,
        job: Job<'a>,
        node: &CompNode,
        from: &Region,
        to: Region,
    ) -> Result<Job<'a>> {
        self.node().check_usable()?;
        let is_near = from.as_host().is_some() || node.shares_memory_with(self.node());
        if is_near || node.backend().can_copy_from(self.node().backend()) {
            return Ok(job.reading([self]).then(Op::Copy { from: from.clone(), to }));
        }
        let staged = Region::host(&cpu::allocate(from.len)?);
        Ok(job.after(self.send(from.clone(), staged.clone())?).then(Op::Copy { from: staged, to }))
    }

    /// Queues a copy from part of this buffer to host memory that nothing else is using.
    pub(super) fn send(&self, from: Region, to: Region) -> Result<Marker> {
        self.node().submit(Job::default().reading([self]).then(Op::Copy { from, to }))
    }

    /// A job that copies `from` to `offset`.
    fn receive(&self, offset: usize, from: Region) -> Result<Job<'_>> {
        let to = self.at(offset, from.len)?;
        Ok(self.job_writing(&to).then(Op::Copy { from, to }))
    }

    fn job_writing(&self, part: &Region) -> Job<'_> {
        let partial = part.len < self.len();
        Job::default().reading(partial.then_some(self)).overwriting([self])
    }

    /// Whether the work that last wrote it is known to have failed.
    pub(crate) fn is_poisoned(&self) -> bool {
        self.failure().is_some()
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.history().last_write.as_ref()?.failure().map(|failure| (**failure).clone())
    }

    pub(crate) fn region(&self) -> &Region {
        &self.0.block.region
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.0.history.lock()
    }

    fn at(&self, offset: usize, len: usize) -> Result<Region> {
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.len());
        fits.then(|| self.region().slice(offset, len)).ok_or_else(|| {
            invalid!("{len} bytes at offset {offset} do not fit a buffer of {} bytes", self.len())
        })
    }

    fn slice(&self, range: impl RangeBounds<usize>) -> Result<Region> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        let len = end.checked_sub(start);
        self.at(start, len.ok_or_else(|| invalid!("{start}..{end} is not a range of a buffer"))?)
    }
}

impl Inner {
    fn tell_hook(&self, action: MemoryAction) {
        let Region { memory, offset, len } = &self.block.region;
        let address = memory.address() + *offset as u64;
        self.node.tell_hook(MemoryEvent { action, side: MemorySide::Device, bytes: *len, address });
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // In a forked child, the pool's lock may be held by a thread that does not exist.
        if let (Some(span), Ok(())) = (self.block.span, platform::check_not_forked()) {
            self.tell_hook(MemoryAction::Freeing);
            self.node.stream().pool.release(span, &self.history.get_mut().uses);
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes on {})", self.len(), self.node())
    }
}
