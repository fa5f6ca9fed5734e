//! Lending wgpu's own objects to a program that draws or computes with them.

use super::{Buffer, CompNode};
use crate::backend::wgpu as backend;
use crate::base::error::{Result, unsupported};

impl CompNode {
    /// The device and queue behind a wgpu node.
    ///
    /// What the caller submits follows the work queued on the node so far, unless that work waits
    /// for another node or for a callback, or is handed over by another thread: one of the caller's,
    /// or that of a sequence which dispatches or swaps. Then [`sync`](Self::sync) first.
    pub fn wgpu_device(&self) -> Option<(&wgpu::Device, &wgpu::Queue)> {
        backend::device_of(self.backend())
    }
}

impl Buffer {
    /// The memory of a wgpu node's buffer. The data starts at offset 0. It can be bound in every
    /// way, and be either end of a copy.
    ///
    /// # Safety
    /// Keep to the first [`len`](Self::len) bytes: the rest hold another buffer's leftovers. Submit
    /// nothing that uses the memory once this buffer is dropped, since the pool lends it out again.
    pub unsafe fn as_wgpu(&self) -> Result<&wgpu::Buffer> {
        let node = self.node();
        node.check_usable()?;
        backend::buffer(self.region()?)
            .map_err(|_| unsupported!("the buffer is on {node}, which is not a wgpu node"))
    }

    /// As [`as_wgpu`](Self::as_wgpu), for memory that must outlive this buffer: the pool never
    /// reuses or destroys it.
    ///
    /// # Safety
    /// Keep to the first [`len`](Self::len) bytes: the rest hold another buffer's leftovers.
    pub unsafe fn export_wgpu(&self) -> Result<wgpu::Buffer> {
        // SAFETY: the caller keeps to the length, and the next line ends the reuse.
        let raw = unsafe { self.as_wgpu() }?.clone();
        backend::give_away(self.region()?)?;
        Ok(raw)
    }
}
