//! The few words that a batch sends back about itself, and its proof that all of it ran.
//!
//! When macOS ends a command buffer that has run for too long, Metal still signals its fence and
//! goes on to the next. Nothing fails, and the staging buffers hold an earlier batch's results.
//!
//! wgpu makes a command buffer of a submission's writes, another of each compute pass, and another of
//! the copies between two passes. So each of those ends by touching the device's [`Tally`]. The
//! writes set it to a number that it has not had before, a pass adds one, and copies end with a copy
//! of it to the [`Report`]. The host counts along, and finds another number if any was cut short.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::device::Device;
use super::memory::Owned;
use super::pipeline::FixedKernel;
use super::staging;
use super::transfer::WORD;
use crate::base::error::Result;
use crate::kernel::wgsl;

/// A counter on the device.
pub(super) struct Tally {
    kernel: FixedKernel,
    /// What it will be when all that has been encoded has run. One batch is encoded at a time.
    expected: AtomicU32,
}

impl Tally {
    pub fn new(device: &wgpu::Device) -> Self {
        let kernel = FixedKernel::new(device, "tally", wgsl!("runtime/tally"), WORD);
        Self { kernel, expected: AtomicU32::new(0) }
    }

    /// Starts a submission, whose last write must [`set`](Self::set) the number that this gives.
    pub fn restart(&self) -> u32 {
        self.expected.fetch_add(1, Relaxed).wrapping_add(1)
    }

    pub fn set(&self, queue: &wgpu::Queue, number: u32) {
        queue.write_buffer(&self.kernel.buffer, 0, &number.to_le_bytes());
    }

    /// Ends a pass.
    pub fn increment(&self, mut pass: wgpu::ComputePass<'_>) {
        pass.set_pipeline(&self.kernel.pipeline);
        pass.set_bind_group(0, &self.kernel.bindings[0], &[]);
        pass.dispatch_workgroups(1, 1, 1);
        self.expected.fetch_add(1, Relaxed);
    }
}

/// Words that a batch copies to the host, one after another, in as many staging buffers as it takes.
#[derive(Default)]
pub(super) struct Report {
    pub pages: Vec<Owned>,
    /// In words.
    len: usize,
    /// Where each copy of the tally is, and what it must be.
    checkpoints: Vec<(usize, u32)>,
}

impl Report {
    const PAGE_WORDS: usize = 256;

    /// Copies all of the small buffer `from`, and gives the index of its first word in the report.
    pub fn append(
        &mut self,
        device: &Device,
        encoder: &mut wgpu::CommandEncoder,
        from: &wgpu::Buffer,
    ) -> usize {
        let (words, capacity) = (from.size() as usize / WORD, self.pages.len() * Self::PAGE_WORDS);
        if self.len + words > capacity {
            self.pages.push(device.instruments.staging.take(&device.raw, Self::PAGE_WORDS * WORD));
            self.len = capacity;
        }
        let (page, offset) = (self.len / Self::PAGE_WORDS, self.len % Self::PAGE_WORDS * WORD);
        encoder.copy_buffer_to_buffer(from, 0, &self.pages[page].0, offset as u64, from.size());
        self.len += words;
        self.len - words
    }

    /// Ends a run of copies.
    pub fn checkpoint(&mut self, device: &Device, encoder: &mut wgpu::CommandEncoder) {
        let Tally { kernel, expected } = &device.instruments.tally;
        let index = self.append(device, encoder, &kernel.buffer);
        self.checkpoints.push((index, expected.load(Relaxed)));
    }

    /// The words, once the pages are mapped, if the whole batch ran.
    pub fn read(self, device: &Device) -> Result<Vec<u32>> {
        let mut words = vec![0; self.len];
        for (page, words) in self.pages.into_iter().zip(words.chunks_mut(Self::PAGE_WORDS)) {
            staging::read(device, page, 0, bytemuck::cast_slice_mut(words))?;
        }
        if self.checkpoints.iter().any(|&(index, expected)| words[index] != expected) {
            // The work that is missing may have been to upload weights or a recording's parameters,
            // so later batches cannot be trusted either.
            device.lose("the system ended its work early, perhaps for taking too long")?;
        }
        Ok(words)
    }
}
