//! From what the user asked for to the device that will do it.

use std::sync::Once;

use super::auto;
use crate::backend::{DeviceInfo, cpu, discover};
use crate::base::config::settings;
use crate::base::error::{Result, ensure};
use crate::base::locator::{DeviceType, Locator};
use crate::platform::{self, HAS_THREADS};

/// The types of device that `xpu` and `auto` prefer to the CPU, best first.
pub(super) const ACCELERATORS: &[DeviceType] = DeviceType::WITH_DEVICES.split_at(1).1;

/// The two locators of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Resolution {
    /// What was asked for, in the strict grammar.
    pub logical: Locator,
    /// Where it leads, after `xpu`, device maps and fallback.
    pub physical: Locator,
}

/// Works out what [`CompNode::load`](crate::CompNode::load) would load. The device need not be
/// present. Nothing is opened, so `auto` passes over only the devices that it has already failed on.
pub async fn resolve(locator: &str) -> Result<Resolution> {
    platform::check_not_forked()?;
    if auto::is_auto(locator) {
        return auto::resolve().await;
    }
    resolve_locator(Locator::parse_loosely(locator, cpu::all_cores())?).await
}

/// The number of devices of a type: for the CPU its logical processors, for an absent backend 0.
/// Fallback does not count, so without CUDA there is no `gpu`.
pub async fn device_count(device_type: DeviceType) -> usize {
    match concrete_type(device_type).await {
        cpu if cpu.is_cpu() => platform::logical_processors(),
        other => discover(other).await.map_or(0, |devices| devices.len()),
    }
}

pub(super) async fn resolve_locator(logical: Locator) -> Result<Resolution> {
    platform::check_not_forked()?;
    let mut stream = logical.stream();
    ensure!(stream >= 0, "{logical} is a special stream, which only `change_stream` reaches");
    let mut device_type = concrete_type(logical.device_type()).await;
    if device_type == DeviceType::Multithread && logical.device_type() != device_type {
        // `xpu` has a stream where a pool has a thread count.
        stream = cpu::all_cores().stream();
    }

    let mapped = settings().device_map.get(&(device_type, logical.device())).copied();
    let device = match mapped.unwrap_or(logical.device()) {
        Locator::DEVICE_DEFAULT => 0,
        device => device,
    };
    if device_type == DeviceType::Cuda && falls_back_to_wgpu(device).await {
        static LOGGED: Once = Once::new();
        LOGGED.call_once(|| log::warn!("there is no CUDA, so gpu{device} runs on wgpu{device}"));
        device_type = DeviceType::Wgpu;
    }

    let is_pool = device_type == DeviceType::Multithread && platform::has_helpers();
    let needs_thread = device_type.is_cpu() && device != Locator::DEVICE_CPU_DEFAULT;
    let physical = if !HAS_THREADS && needs_thread && !is_pool {
        cpu::threadless()
    } else {
        Locator::new(device_type, device, stream)?
    };
    Ok(Resolution { logical, physical })
}

async fn concrete_type(device_type: DeviceType) -> DeviceType {
    if device_type == DeviceType::Unspecified { xpu_type().await } else { device_type }
}

/// Devices are listed once, so the answer changes only with the settings.
pub(super) async fn xpu_type() -> DeviceType {
    let configured = settings().xpu_type;
    if let Some(device_type) = configured {
        return device_type;
    }
    for &candidate in ACCELERATORS {
        if discover(candidate).await.is_ok_and(|devices| devices.iter().any(counts_as_hardware)) {
            return candidate;
        }
    }
    DeviceType::Cpu
}

async fn falls_back_to_wgpu(device: i32) -> bool {
    let allowed = settings().gpu_fallback;
    allowed
        && discover(DeviceType::Cuda).await.is_err()
        && discover(DeviceType::Wgpu)
            .await
            .is_ok_and(|adapters| adapters.get(device as usize).is_some_and(counts_as_hardware))
}

pub(super) fn counts_as_hardware(device: &DeviceInfo) -> bool {
    !device.is_software || settings().allow_software_adapters
}
