//! What a game engine would do: open the device, and own the buffer that is painted into.

use std::sync::mpsc;

use anyhow::Result;
use compnode::{Buffer, CompNode};
use wgpu::BufferUsages as Usage;

pub struct Engine {
    device: wgpu::Device,
    queue: wgpu::Queue,
    frame: wgpu::Buffer,
}

impl Engine {
    /// Opens the default adapter with modest limits, and makes a frame of `len` bytes.
    pub async fn start(len: usize) -> Result<Self> {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle().with_env();
        let adapter = wgpu::Instance::new(descriptor).request_adapter(&Default::default()).await?;
        let required_limits = wgpu::Limits::downlevel_defaults();
        let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
        let (device, queue) = adapter.request_device(&descriptor).await?;
        let frame = buffer(&device, len as u64, Usage::STORAGE | Usage::COPY_SRC);
        Ok(Self { device, queue, frame })
    }

    /// A node on the engine's device, and the frame as that node's buffer.
    pub fn share(&self) -> Result<(CompNode, Buffer)> {
        let node = CompNode::from_wgpu(&self.device, &self.queue)?;
        let frame = Buffer::from_wgpu(&node, &self.frame)?;
        Ok((node, frame))
    }

    /// Reads the frame with wgpu alone, where an engine would draw it.
    pub fn screenshot(&self) -> Result<Vec<u8>> {
        let staging = buffer(&self.device, self.frame.size(), Usage::MAP_READ);
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(&self.frame, 0, &staging, 0, None);
        self.queue.submit([encoder.finish()]);
        let (sender, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |outcome| _ = sender.send(outcome));
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        mapped.recv()??;
        Ok(staging.get_mapped_range(..)?.to_vec())
    }
}

fn buffer(device: &wgpu::Device, size: u64, usage: Usage) -> wgpu::Buffer {
    let (label, usage) = (Some("frame"), usage | Usage::COPY_DST);
    device.create_buffer(&wgpu::BufferDescriptor { label, size, usage, mapped_at_creation: false })
}
