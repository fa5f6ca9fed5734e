//! Device buffers, and the copies between them and the host.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, OnceLock, Weak};

use super::job::History;
use super::pool::Block;
use super::{
    CompNode, HostBuffer, Job, Marker, MemoryAction, MemoryEvent, MemorySide, Pending, Prefix,
};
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
    len: usize,
    /// A buffer that stands for a prefix has no memory of its own until it is first needed.
    block: OnceLock<Block>,
    /// Until then, where its bytes are.
    prefix: Mutex<Option<Prefix>>,
    history: Mutex<History>,
}

/// Tells whether a buffer is still alive.
#[derive(Clone)]
pub(crate) struct WeakBuffer(Weak<Inner>);

impl WeakBuffer {
    pub fn is_dropped(&self) -> bool {
        self.0.strong_count() == 0
    }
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
        Ok(Self::allocated(node, block, History { last_write: None, uses }))
    }

    /// As [`uninitialised`](Self::uninitialised), for memory of which much may never be used.
    pub(super) fn sparse(node: &CompNode, len: usize) -> Result<Self> {
        node.check_usable()?;
        match node.stream().pool.allocate_sparse(len) {
            Some(block) => Ok(Self::allocated(node, block, History::default())),
            None => Self::uninitialised(node, len),
        }
    }

    fn allocated(node: &CompNode, block: Block, history: History) -> Self {
        let inner = Inner::new(node, block, history);
        inner.tell_hook(MemoryAction::Allocated);
        Self(Arc::new(inner))
    }

    /// A buffer with the bytes of `prefix`, which takes no memory until its [`region`](Self::region)
    /// is asked for. The job that completes the prefix must declare that it overwrites the buffer.
    pub(crate) fn standing_for(node: &CompNode, prefix: Prefix) -> Self {
        Self(Arc::new(Inner {
            node: node.clone(),
            len: prefix.runs().count * prefix.runs().len,
            block: OnceLock::new(),
            prefix: Mutex::new(Some(prefix)),
            history: Mutex::default(),
        }))
    }

    /// A new buffer that will hold what `memory`, which must never change, holds.
    pub(crate) fn holding(node: &CompNode, memory: &Arc<HostMemory>) -> Result<Self> {
        let buffer = Self::uninitialised(node, memory.len())?;
        node.submit(buffer.receive(0, Region::host(memory))?)?;
        Ok(buffer)
    }

    /// A new buffer that will hold what this one does now.
    pub(crate) fn duplicate(&self) -> Result<Self> {
        if let Some(prefix) = self.prefix() {
            let twin = Self::standing_for(self.node(), prefix);
            let last_write = self.history().last_write.clone();
            twin.history().last_write = last_write;
            return Ok(twin);
        }
        let copy = Self::uninitialised(self.node(), self.len())?;
        self.node().submit(copy.receive(0, self.region()?.clone())?.reading([self]))?;
        Ok(copy)
    }

    /// Wraps memory that is no pool's.
    pub(crate) fn over(node: &CompNode, region: Region) -> Self {
        let block = Block { region, span: None };
        Self(Arc::new(Inner::new(node, block, History::default())))
    }

    /// The node that allocated the buffer.
    pub fn node(&self) -> &CompNode {
        &self.0.node
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.0.len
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
        Pending::flatten(self.bounds(range).and_then(|from| {
            let host = self.node().alloc_host(from.len())?;
            Ok(self.node().pending(self.download(from.start, host.region()), host))
        }))
    }

    /// Queues a read that fills `host` from `offset`, and gives it back afterwards.
    pub fn read_into(&self, offset: usize, host: HostBuffer) -> Pending<HostBuffer> {
        let usable = self.node().raise_unreported();
        self.node().pending(usable.and_then(|()| self.download(offset, host.region())), host)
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

    /// Queues a copy from `offset` to host memory that nothing else is using. A buffer that stands for
    /// a prefix goes on doing so.
    pub(super) fn download(&self, offset: usize, to: Region) -> Result<Marker> {
        self.check_fits(offset, to.len)?;
        match self.prefix() {
            Some(prefix) if prefix.is_contiguous() => {
                let (store, job) = (prefix.store(), Job::default());
                let from = store.at(offset, to.len)?;
                self.node().submit(job.reading([self, store]).then(Op::Copy { from, to }))
            }
            Some(prefix) => prefix.gather(self)?.download(offset, to),
            None => self.send(self.at(offset, to.len)?, to),
        }
    }

    fn send(&self, from: Region, to: Region) -> Result<Marker> {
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

    /// Its own memory, which may be written. A buffer that stands for a prefix ceases to, and only
    /// that can fail.
    pub(crate) fn region(&self) -> Result<&Region> {
        if self.0.block.get().is_none() {
            self.leave_prefix()?;
        }
        Ok(&self.0.block.get().expect("it has left its prefix").region)
    }

    /// The prefix that it stands for, if it does.
    pub(crate) fn prefix(&self) -> Option<Prefix> {
        self.0.prefix.lock().clone()
    }

    fn leave_prefix(&self) -> Result<()> {
        let mut held = self.0.prefix.lock();
        if let Some(prefix) = held.take_if(|it| it.is_whole_store()) {
            let store = prefix.store().clone();
            drop(prefix);
            self.take_memory_of(store);
        } else if let Some(prefix) = held.clone() {
            // Queueing may run the user's callbacks, so no lock is held for it.
            drop(held);
            let dense = prefix.gather(self)?;
            let mut held = self.0.prefix.lock();
            // Another thread may have been quicker.
            if held.take().is_some() {
                self.take_memory_of(dense);
            }
        }
        Ok(())
    }

    /// `other` must be its only handle, and hold the same bytes.
    fn take_memory_of(&self, other: Self) {
        let mut other = Arc::into_inner(other.0).expect("no other handle has been made");
        let History { last_write, uses } = std::mem::take(other.history.get_mut());
        let mut history = self.history();
        history.uses.merge(&uses);
        history.last_write = last_write.or(history.last_write.take());
        self.0.block.get_or_init(|| other.block.take().expect("it has memory of its own"));
    }

    pub(crate) fn downgrade(&self) -> WeakBuffer {
        WeakBuffer(Arc::downgrade(&self.0))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.0.history.lock()
    }

    fn at(&self, offset: usize, len: usize) -> Result<Region> {
        self.check_fits(offset, len)?;
        Ok(self.region()?.slice(offset, len))
    }

    fn check_fits(&self, offset: usize, len: usize) -> Result<()> {
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.len());
        fits.then_some(()).ok_or_else(|| {
            invalid!("{len} bytes at offset {offset} do not fit a buffer of {} bytes", self.len())
        })
    }

    fn slice(&self, range: impl RangeBounds<usize>) -> Result<Region> {
        let range = self.bounds(range)?;
        self.at(range.start, range.len())
    }

    fn bounds(&self, range: impl RangeBounds<usize>) -> Result<Range<usize>> {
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
        let len = len.ok_or_else(|| invalid!("{start}..{end} is not a range of a buffer"))?;
        self.check_fits(start, len).map(|()| start..end)
    }
}

impl Inner {
    fn new(node: &CompNode, block: Block, history: History) -> Self {
        let (len, prefix, history) = (block.region.len, Mutex::default(), Mutex::new(history));
        Self { node: node.clone(), len, block: block.into(), prefix, history }
    }

    fn tell_hook(&self, action: MemoryAction) {
        let Some(Block { region: Region { memory, offset, len }, .. }) = self.block.get() else {
            return;
        };
        let address = memory.address() + *offset as u64;
        self.node.tell_hook(MemoryEvent { action, side: MemorySide::Device, bytes: *len, address });
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // In a forked child, the pool's lock may be held by a thread that does not exist.
        let span = self.block.get().and_then(|block| block.span);
        if let (Some(span), Ok(())) = (span, platform::check_not_forked()) {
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
