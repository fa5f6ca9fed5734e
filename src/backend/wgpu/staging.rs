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
    /// Enough for a decoder to download all of its cache in every run.
    const KEPT: usize = 256;
    const KEPT_BYTES: u64 = 64 << 20;
    const LARGEST_KEPT: usize = 32 << 20;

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
            free.push(buffer);
            while free.len() > Self::KEPT
                || free.iter().map(|buffer| buffer.0.size()).sum::<u64>() > Self::KEPT_BYTES
            {
                free.remove(0);
            }
        }
    }
}

pub(super) type Mapped = oneshot::Receiver<Result<(), wgpu::BufferAsyncError>>;

/// Maps the first `len` bytes for reading. A browser copies all that is mapped.
pub(super) fn map(buffer: &Owned, len: usize) -> Mapped {
    let (sender, mapped) = oneshot::channel();
    let len = len.next_multiple_of(WORD) as u64;
    buffer.0.map_async(wgpu::MapMode::Read, ..len, |outcome| _ = sender.send(outcome));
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
