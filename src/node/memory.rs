//! A node's view of its device's memory: allocation, the pool's settings and the hook.

use std::sync::Arc;

use super::{Buffer, CompNode, HostBuffer, Job, MemoryStatus, Prealloc};
use crate::backend::Op;
use crate::base::error::{Result, catch_panic};

pub(super) type Hook = Arc<dyn Fn(MemoryEvent) + Send + Sync>;

/// What a memory hook is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryEvent {
    /// What happened.
    pub action: MemoryAction,
    /// To which kind of memory.
    pub side: MemorySide,
    /// The size that was asked for.
    pub bytes: usize,
    /// Where it starts. wgpu has no addresses, and gives numbers that serve to tell buffers apart.
    pub address: u64,
}

/// The moment at which a memory hook is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryAction {
    /// Just after allocating.
    Allocated,
    /// Just before freeing.
    Freeing,
}

/// The kind of memory that a hook is told about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemorySide {
    /// A [`Buffer`], or a sequence's storage.
    Device,
    /// A [`HostBuffer`].
    Host,
}

impl CompNode {
    /// Allocates `bytes` of zeroed device memory from the device's pool. Fails with
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) if that has no room, even without its cache.
    pub fn alloc(&self, bytes: usize) -> Result<Buffer> {
        let buffer = Buffer::uninitialised(self, bytes)?;
        let clear = Op::Fill { to: buffer.region()?.clone(), byte: 0 };
        self.queue(Job::default().overwriting([&buffer]).then(clear))?;
        Ok(buffer)
    }

    /// Allocates `bytes` of zeroed host memory that this node can copy to and from directly.
    pub fn alloc_host(&self, bytes: usize) -> Result<HostBuffer> {
        self.raise_unreported()?;
        HostBuffer::new(self, bytes)
    }

    /// The state of the device's memory and of its pool.
    pub fn memory_status(&self) -> MemoryStatus {
        self.stream().pool.status(self.backend().memory_status())
    }

    /// Caps the bytes that the device's pool takes from the driver, and returns the former cap.
    /// Memory already in use is left alone.
    pub fn set_memory_limit(&self, bytes: Option<u64>) -> Option<u64> {
        self.stream().pool.set_limit(bytes)
    }

    /// Sets how the device's pool sizes chunks from now on, and returns the former settings.
    /// Unsupported on wgpu, whose buffers are never divided.
    pub fn set_prealloc(&self, prealloc: Prealloc) -> Result<Prealloc> {
        self.stream().pool.set_prealloc(prealloc).map_err(|error| error.within(self))
    }

    /// Takes `bytes` from the driver now and keeps them in the pool. On wgpu they can serve only
    /// a request of the same size class.
    pub fn reserve_memory(&self, bytes: usize) -> Result<()> {
        self.check_usable()?;
        self.stream().pool.reserve(self.backend(), bytes).map_err(|error| error.within(self))
    }

    /// Waits for the work that still uses freed memory, then returns every wholly free chunk to
    /// the driver. Gives the number of bytes returned.
    pub async fn coalesce_memory(&self) -> Result<usize> {
        self.check_usable()?;
        let pool = &self.stream().pool;
        for marker in pool.fences().unfinished() {
            marker.wait().await?;
        }
        Ok(pool.coalesce())
    }

    /// Calls `hook` after each of this node's allocations and before each is freed, in place of
    /// any earlier hook. It may be called on any thread, and must not wait for a node. A panic
    /// becomes the node's error.
    pub fn set_memory_hook(&self, hook: impl Fn(MemoryEvent) + Send + Sync + 'static) {
        let _former = self.0.hook.lock().replace(Arc::new(hook));
    }

    /// Removes the memory hook.
    pub fn clear_memory_hook(&self) {
        let _former = self.0.hook.lock().take();
    }

    pub(super) fn tell_hook(&self, event: MemoryEvent) {
        let Some(hook) = self.0.hook.lock().clone() else { return };
        if let Err(error) = catch_panic(move || hook(event)) {
            let error = error.within(format_args!("on {self}: the memory hook"));
            self.stream().unreported.report(&Arc::new(error));
        }
    }
}
