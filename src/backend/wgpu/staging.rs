//! The mappable buffers through which the host reads a device's memory.

use futures_channel::oneshot;
use parking_lot::Mutex;
use wgpu::BufferUsages as Usage;

use super::device::{Device, create_buffer};
use super::memory::Owned;
use super::transfer::WORD;
use crate::base::error::Result;

/// The buffers that are free for reuse, each a power of two in size. They still hold whatever was
/// last read through them.
pub(super) struct Staging {
    free: Mutex<Vec<Owned>>,
    largest_kept: usize,
}

impl Staging {
    const KEPT: usize = 16;
    const LARGEST_KEPT: usize = 4 << 20;

    pub fn new(max_allocation: usize) -> Self {
        let largest_kept = Self::LARGEST_KEPT.min(1 << max_allocation.ilog2());
        Self { free: Mutex::default(), largest_kept }
    }

    pub fn take(&self, device: &wgpu::Device, len: usize) -> Owned {
        let size = if len > self.largest_kept { len } else { len.next_power_of_two() };
        let mut free = self.free.lock();
        match free.iter().position(|buffer| buffer.0.size() == size as u64) {
            Some(index) => free.remove(index),
            None => Owned(create_buffer(device, size, Usage::MAP_READ | Usage::COPY_DST)),
        }
    }

    fn give_back(&self, buffer: Owned) {
        buffer.0.unmap();
        if buffer.0.size() <= self.largest_kept as u64 {
            let mut free = self.free.lock();
            if free.len() == Self::KEPT {
                free.remove(0);
            }
            free.push(buffer);
        }
    }
}

pub(super) type Mapped = oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>;

pub(super) fn map_for_reading(buffer: &Owned) -> Mapped {
    let (sender, mapped) = oneshot::channel();
    buffer.0.map_async(wgpu::MapMode::Read, .., |outcome| _ = sender.send(outcome));
    mapped
}

/// Fills `to` from a mapped buffer, after its first `skip` bytes, and frees the buffer for reuse.
pub(super) fn read(device: &Device, buffer: Owned, skip: usize, to: &mut [u8]) -> Result<()> {
    let len = (skip + to.len()).next_multiple_of(WORD) as u64;
    match buffer.0.get_mapped_range(..len) {
        Ok(view) => to.copy_from_slice(&view[skip..][..to.len()]),
        Err(error) => device.lose(error)?,
    }
    device.instruments.staging.give_back(buffer);
    Ok(())
}
