//! Device memory: one wgpu buffer per allocation.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use wgpu::BufferUsages as Usage;

use super::device::{Device, create_buffer};
use crate::backend::memory::DeviceMemory;
use crate::backend::{Memory, Region, Storage};
use crate::base::error::{Error, Result};

/// A buffer that is released when dropped. A browser would wait for its garbage collector.
pub(super) struct Owned(pub wgpu::Buffer);

impl Drop for Owned {
    fn drop(&mut self) {
        // Work already submitted still sees it.
        self.0.destroy();
    }
}

struct Allocation {
    buffer: wgpu::Buffer,
    address: u64,
    failed: Arc<AtomicBool>,
    /// Whether the user has the buffer too, for as long as they like.
    given_away: AtomicBool,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !self.given_away.load(Relaxed) {
            self.buffer.destroy();
        }
    }
}

impl DeviceMemory for Allocation {
    fn address(&self) -> u64 {
        self.address
    }

    fn is_valid(&self) -> bool {
        !self.failed.load(Relaxed) && !self.given_away.load(Relaxed)
    }
}

pub(super) fn allocate(device: &Device, bytes: usize) -> Result<Memory> {
    let size = bytes.max(1).next_multiple_of(device.properties.alignment);
    let failed = Arc::new(AtomicBool::new(false));
    let flag = failed.clone();
    // The last three are for those who draw from it.
    let usage = Usage::STORAGE
        | Usage::UNIFORM
        | Usage::COPY_SRC
        | Usage::COPY_DST
        | Usage::VERTEX
        | Usage::INDEX
        | Usage::INDIRECT;
    let buffer = device
        .checked(|| create_buffer(&device.raw, size, usage), move |_| flag.store(true, Relaxed))
        .map_err(|error| match error {
            Error::OutOfMemory { .. } => Error::out_of_memory(bytes, "the driver refused"),
            other => other,
        })?;
    Ok(memory(buffer, size, failed, false))
}

/// `buffer`, of `size` bytes, as commands name it.
pub(super) fn memory(
    buffer: wgpu::Buffer,
    size: usize,
    failed: Arc<AtomicBool>,
    given_away: bool,
) -> Memory {
    static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(1 << 32);
    let address = NEXT_ADDRESS.fetch_add(size as u64, Relaxed);
    let allocation = Allocation { buffer, address, failed, given_away: given_away.into() };
    Memory(Storage::Device(Arc::new(allocation)))
}

/// A short-lived region outside any pool.
pub(super) fn temporary(device: &Device, len: usize) -> Result<Region> {
    Ok(Region { memory: allocate(device, len)?, offset: 0, len })
}

/// The buffer that a region lies in.
pub(crate) fn buffer(region: &Region) -> Result<&wgpu::Buffer> {
    allocation(region).map(|allocation| &allocation.buffer)
}

/// Keeps a region's buffer from ever being reused or destroyed.
#[cfg(feature = "wgpu-31")]
pub(crate) fn give_away(region: &Region) -> Result<()> {
    allocation(region).map(|allocation| allocation.given_away.store(true, Relaxed))
}

fn allocation(region: &Region) -> Result<&Allocation> {
    let allocation = match &region.memory.0 {
        Storage::Device(memory) => (&**memory as &dyn Any).downcast_ref(),
        Storage::Host(_) => None,
    };
    allocation
        .ok_or_else(|| Error::Execution("a wgpu command names memory of another backend".into()))
}
