//! For programs that call a vendor's libraries themselves, beside the runtime.

use std::ffi::c_void;
use std::ptr::NonNull;

use crate::backend::{Entry, discovery};
use crate::base::error::{Error, Result, ensure, invalid, unsupported};
use crate::base::locator::{DeviceType, Locator};
use crate::node::{CompNode, Resolution, registry};
use crate::platform;

impl CompNode {
    /// The device's `cublasHandle_t` or `rocblas_handle`, made by the first call. It lasts as long
    /// as this node is held, and must not be destroyed.
    ///
    /// Every node of the device gives the same handle. The runtime's own products use others, so
    /// its stream and modes are the caller's to set. [`activate`](Self::activate) before using it.
    pub fn blas_handle(&self) -> Result<NonNull<c_void>> {
        self.check_usable()?;
        self.backend().blas_handle().map_err(|error| error.within(self))
    }
}

/// The device of a vendor's type that is current on the calling thread, whether
/// [`CompNode::activate`] or other code made it so.
pub fn current_device(device_type: DeviceType) -> Result<Option<Locator>> {
    let current = (vendor(device_type, "current device")?.0.current)()?;
    current.map(|index| Locator::new(device_type, index as i32, 0)).transpose()
}

/// Has the driver spin while it waits, and keep the local memory that kernels have needed: for one
/// CUDA or ROCm device, or with `None` for all of the type. It lasts for the rest of the process.
///
/// Flags precede a device's context, so this fails while one of the devices is in use.
pub fn enable_fast_flags(device_type: DeviceType, device: Option<i32>) -> Result<()> {
    let (entry, count) = vendor(device_type, "fast flags")?;
    let Some(device) = device else { return (entry.enable_fast_flags)(0..count) };
    let index = usize::try_from(device).map_err(|_| invalid!("there is no device {device}"))?;
    if index >= count {
        return Err(Error::DeviceNotFound(format!(
            "there is no device {device_type}{index}: the last is number {}",
            count - 1
        )));
    }
    (entry.enable_fast_flags)(index..index + 1)
}

/// Gives each device of a type access to the memory of each of its
/// [`peers`](crate::DeviceInfo::peers), which loads a node on each. Gives the pairs of a device and
/// a peer for which that is in force; a driver's refusal is logged.
///
/// Copies need none of this, since the first between two devices does the same for them.
pub async fn enable_peer_access(device_type: DeviceType) -> Result<Vec<(Locator, Locator)>> {
    ensure!(device_type != DeviceType::Unspecified, "name the type that xpu stands for");
    let load = |it: Locator| registry::load(Resolution { logical: it, physical: it });
    let devices = discovery::discover(device_type).await.map_err(|it| absent(device_type, it))?;
    let mut enabled = Vec::new();
    for device in devices {
        for &peer in &device.peers {
            let (target, source) = (load(device.locator).await?, load(peer).await?);
            target.alloc(1)?.copy_from(0, &source.alloc(1)?, ..)?;
            target.sync().await?;
            if target.backend().can_copy_from(source.backend()) {
                enabled.push((device.locator, peer));
            }
        }
    }
    Ok(enabled)
}

/// A vendor's backend and its number of devices. Other types have no `what`.
fn vendor(device_type: DeviceType, what: &str) -> Result<(Entry, usize)> {
    use DeviceType::{Cpu, Multithread, Unspecified, Wgpu};
    platform::check_not_forked()?;
    if matches!(device_type, Unspecified | Cpu | Multithread | Wgpu) {
        return Err(unsupported!("{device_type} has no {what}"));
    }
    discovery::registered(device_type)
        .and_then(|entry| (entry.discover)().map(|devices| (entry, devices.len())))
        .map_err(|reason| absent(device_type, reason))
}

fn absent(device_type: DeviceType, reason: String) -> Error {
    Error::DeviceNotFound(format!("there is no {device_type} device: {reason}"))
}
