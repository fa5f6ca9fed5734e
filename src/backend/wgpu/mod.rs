//! The wgpu backend: Vulkan, Metal, DX12 and WebGPU.
//!
//! A device has a single queue, which all its streams share. They are independent all the same,
//! because a stream that waits holds its work back on the host.

mod adapters;
#[cfg(all(feature = "wgpu-31", not(target_family = "wasm")))]
pub(crate) mod adoption;
#[cfg(target_family = "wasm")]
mod browser;
mod callers;
mod device;
mod disk_cache;
mod encoder;
mod limits;
mod memory;
mod pipeline;
mod recording;
mod report;
mod staging;
mod steps;
mod submission;
mod tail;
#[cfg(test)]
#[path = "../../../tests/unit/wgpu.rs"]
pub(crate) mod tests;
mod transfer;

use std::sync::Arc;

pub(super) use adapters::discover;
use device::Device;
#[cfg(feature = "wgpu-31")]
pub(crate) use memory::{buffer, give_away};
use recording::Recorded;

use super::{Batch, Command, CompNodeBackend, Memory, Properties, Recording, sealed};
use crate::base::error::Result;
use crate::base::locator::Locator;

pub(super) struct WgpuBackend {
    device: Arc<Device>,
}

impl WgpuBackend {
    pub async fn open(locator: Locator) -> Result<Self> {
        Ok(Self { device: adapters::open(locator.device() as usize).await? })
    }
}

impl sealed::Sealed for WgpuBackend {}

impl CompNodeBackend for WgpuBackend {
    fn properties(&self) -> &Properties {
        &self.device.properties
    }

    fn check_alive(&self) -> Result<()> {
        self.device.check_alive()
    }

    fn allocate(&self, bytes: usize) -> Result<Memory> {
        memory::allocate(&self.device, bytes)
    }

    fn memory_status(&self) -> Option<(u64, u64)> {
        None
    }

    fn record(&self, commands: Vec<Command>) -> Result<Recording> {
        let commands = commands.into_iter().map(|command| command.0).collect();
        let recorded = self.device.checked(|| Recorded::new(&self.device, commands), |_| ())?;
        self.device.disk_cache.iter().for_each(|it| it.save());
        recorded.map(Recording::new)
    }

    fn rebind(&self, recording: &Recording, changes: Vec<(usize, Command)>) -> Result<Recording> {
        let original = recording.downcast::<Recorded>()?;
        let rebound = self.device.checked(|| original.rebind(&self.device, changes), |_| ())?;
        rebound.map(Recording::new)
    }

    fn submit(&self, batch: Batch) {
        submission::submit(&self.device, batch);
    }
}

#[cfg(feature = "wgpu-31")]
pub(crate) fn device_of(backend: &dyn CompNodeBackend) -> Option<(&wgpu::Device, &wgpu::Queue)> {
    let WgpuBackend { device } = (backend as &dyn std::any::Any).downcast_ref()?;
    Some((&device.raw, &device.queue))
}

/// Destroys a device behind its users' backs, as a driver reset would.
#[cfg(test)]
pub(crate) async fn lose_device(index: usize) {
    adapters::open(index).await.expect("the device is open").raw.destroy();
}
