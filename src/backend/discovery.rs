//! The registry of backends: which devices are present, and how to open one.

use std::sync::Arc;

use super::{CompNodeBackend, DeviceInfo, Entry, cpu};
use crate::base::error::{Error, Result, listed};
use crate::base::locator::{DeviceType, Locator};

/// A backend that has no device here.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AbsentBackend {
    /// The type of device that it would serve.
    pub device_type: DeviceType,
    /// What is missing: a feature, a library or a device.
    pub reason: String,
}

/// What [`devices`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Devices {
    /// The devices that can be loaded, the CPU first.
    pub present: Vec<DeviceInfo>,
    /// The backends without any.
    pub absent: Vec<AbsentBackend>,
}

impl Devices {
    /// The device that a physical locator is on, such as a node's.
    pub fn get(&self, locator: Locator) -> Option<&DeviceInfo> {
        let hardware = |it: Locator| {
            Some((it.device_type(), it.device())).filter(|_| !it.device_type().is_cpu())
        };
        self.present.iter().find(|device| hardware(device.locator) == hardware(locator))
    }
}

/// Lists every device, and says why each backend without one has none.
pub async fn devices() -> Devices {
    let mut found = Devices::default();
    for device_type in DeviceType::WITH_DEVICES {
        match discover(device_type).await {
            Ok(devices) => found.present.extend(devices),
            Err(reason) => found.absent.push(AbsentBackend { device_type, reason }),
        }
    }
    found
}

/// The vendor's backend for a type of device, or why this build has none.
pub(crate) fn registered(device_type: DeviceType) -> Result<Entry, String> {
    #[cfg(not(target_family = "wasm"))]
    #[allow(clippy::single_match, clippy::match_single_binding, reason = "a build has any number")]
    match device_type {
        #[cfg(feature = "cuda")]
        DeviceType::Cuda => return Ok(super::vendor::entry::<super::cuda::Cuda>()),
        #[cfg(feature = "cambricon")]
        DeviceType::Cambricon => return Ok(super::vendor::entry::<super::cambricon::Cambricon>()),
        #[cfg(feature = "atlas")]
        DeviceType::Atlas => return Ok(super::vendor::entry::<super::atlas::Atlas>()),
        #[cfg(feature = "rocm")]
        DeviceType::Rocm => return Ok(super::vendor::entry::<super::rocm::Rocm>()),
        _ => {}
    }
    let feature = if device_type == DeviceType::Cuda { "cuda" } else { device_type.name() };
    Err(match cfg!(target_family = "wasm") {
        true => format!("a browser has no `{feature}` backend"),
        false => format!("this build lacks the `{feature}` feature"),
    })
}

/// The devices of one type, or why there are none.
pub(crate) async fn discover(device_type: DeviceType) -> Result<Vec<DeviceInfo>, String> {
    match device_type {
        DeviceType::Cpu | DeviceType::Multithread => Ok(vec![cpu::describe()]),
        #[cfg(feature = "wgpu")]
        DeviceType::Wgpu => super::wgpu::discover().await,
        #[cfg(not(feature = "wgpu"))]
        DeviceType::Wgpu => Err("this build lacks the `wgpu` feature".into()),
        other => (registered(other)?.discover)(),
    }
}

/// Opens the stream that a physical locator names.
pub(crate) async fn open(locator: Locator) -> Result<Arc<dyn CompNodeBackend>> {
    let device_type = locator.device_type();
    if device_type.is_cpu() {
        return Ok(Arc::new(cpu::CpuBackend::new(locator)?));
    }
    check_present(locator).await?;
    match device_type {
        #[cfg(feature = "wgpu")]
        DeviceType::Wgpu => Ok(Arc::new(super::wgpu::WgpuBackend::open(locator).await?)),
        other => (registered(other).map_err(Error::DeviceNotFound)?.open)(locator),
    }
}

/// Waits until the drivers have been given back all that has been dropped.
pub(crate) fn finish_releasing() {
    #[cfg(all(feature = "_vendor", not(target_family = "wasm")))]
    super::vendor::disposal::finish();
}

/// Fails, with the devices that are present, unless an accelerator's physical locator is on one.
pub(crate) async fn check_present(locator: Locator) -> Result<()> {
    let device_type = locator.device_type();
    #[cfg(all(feature = "wgpu-31", not(target_family = "wasm")))]
    if device_type == DeviceType::Wgpu && super::wgpu::adoption::is_adopted(locator.device() as _) {
        return Ok(());
    }
    let reason = match discover(device_type).await {
        Ok(found) if (locator.device() as usize) < found.len() => return Ok(()),
        Ok(found) => format!("the last {device_type} device is number {}", found.len() - 1),
        Err(reason) => reason,
    };
    let present = listed(devices().await.present.iter().map(|device| {
        let software = if device.is_software { ", a software adapter" } else { "" };
        format!("{} ({}{software})", device.locator, device.name)
    }));
    let device = locator.device();
    Err(Error::DeviceNotFound(format!(
        "there is no device {device_type}{device}: {reason}; the devices present are {present}"
    )))
}
