//! Memory as commands see it.

use std::any::Any;
use std::sync::Arc;

use crate::base::host_memory::HostMemory;

/// One allocation from a driver. Clones share it.
#[derive(Clone)]
pub struct Memory(pub(crate) Storage);

#[derive(Clone)]
pub(crate) enum Storage {
    /// Every backend can copy to and from this; the CPU also computes in it.
    Host(Arc<HostMemory>),
    Device(Arc<dyn DeviceMemory>),
}

pub(crate) trait DeviceMemory: Any + Send + Sync {
    /// Where the allocation starts. Without real addresses, any number that keeps live
    /// allocations apart.
    fn address(&self) -> u64;

    /// False once a driver that reports late has said that the allocation failed, or once it has
    /// been given away.
    fn is_valid(&self) -> bool;
}

impl Memory {
    pub(crate) fn address(&self) -> u64 {
        match &self.0 {
            Storage::Host(memory) => memory.as_ptr().addr() as u64,
            Storage::Device(memory) => memory.address(),
        }
    }

    pub(crate) fn as_host(&self) -> Option<&Arc<HostMemory>> {
        if let Storage::Host(memory) = &self.0 { Some(memory) } else { None }
    }

    pub(crate) fn is_valid(&self) -> bool {
        match &self.0 {
            Storage::Host(_) => true,
            Storage::Device(memory) => memory.is_valid(),
        }
    }
}

/// A range of bytes within an allocation, which it keeps alive.
#[derive(Clone)]
pub(crate) struct Region {
    pub memory: Memory,
    pub offset: usize,
    pub len: usize,
}

impl Region {
    pub fn host(memory: &Arc<HostMemory>) -> Self {
        Self { memory: Memory(Storage::Host(memory.clone())), offset: 0, len: memory.len() }
    }

    pub fn slice(&self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "a region is out of bounds");
        Self { memory: self.memory.clone(), offset: self.offset + offset, len }
    }

    /// The bytes, if they are in host memory.
    pub fn as_host(&self) -> Option<*mut [u8]> {
        let memory = self.memory.as_host()?;
        assert!(self.offset + self.len <= memory.len(), "a region is out of bounds");
        Some(std::ptr::slice_from_raw_parts_mut(
            memory.as_ptr().wrapping_add(self.offset),
            self.len,
        ))
    }
}
