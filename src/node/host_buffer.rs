//! Host memory that a node can copy to and from.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::{CompNode, MemoryAction, MemoryEvent, MemorySide};
use crate::backend::Region;
use crate::base::error::Result;
use crate::base::host_memory::HostMemory;

/// Aligned host memory, used as a `[u8]`. For a CUDA node it is pinned.
///
/// A queued copy takes the buffer and gives it back when done, so it cannot be touched in flight.
pub struct HostBuffer {
    node: CompNode,
    memory: Arc<HostMemory>,
}

impl HostBuffer {
    pub(super) fn new(node: &CompNode, len: usize) -> Result<Self> {
        let memory = node.backend().allocate_host(len)?;
        let memory = memory.as_host().expect("host memory was asked for").clone();
        let buffer = Self { node: node.clone(), memory };
        buffer.tell_hook(MemoryAction::Allocated);
        Ok(buffer)
    }

    /// For a command. The buffer must be kept from the user until that has completed.
    pub(super) fn region(&self) -> Region {
        Region::host(&self.memory)
    }

    fn tell_hook(&self, action: MemoryAction) {
        let (bytes, address) = (self.memory.len(), self.memory.as_ptr().addr() as u64);
        self.node.tell_hook(MemoryEvent { action, side: MemorySide::Host, bytes, address });
    }
}

impl Deref for HostBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: no command uses the memory while the user has the buffer; see `region`.
        unsafe { self.memory.bytes() }
    }
}

impl DerefMut for HostBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`; and the buffer is neither `Clone` nor otherwise borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_ptr(), self.memory.len()) }
    }
}

impl AsRef<[u8]> for HostBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for HostBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        self.tell_hook(MemoryAction::Freeing);
    }
}

impl fmt::Debug for HostBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostBuffer({} bytes for {})", self.memory.len(), self.node)
    }
}
