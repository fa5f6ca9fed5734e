//! Process-wide settings. Each setter returns the value that it replaced.
//!
//! A change affects nodes loaded afterwards; nodes already loaded keep their devices.

use std::mem::replace;

use parking_lot::{Mutex, MutexGuard};

use super::error::{Result, ensure};
use super::locator::{DeviceType, Locator};
use super::small_map::SmallMap;

/// How a blocking call waits for a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncLevel {
    /// Sleep until woken.
    #[default]
    Sleep,
    /// Spin, giving way to other threads.
    Yield,
    /// Spin: the lowest latency, at the price of a core.
    Spin,
}

/// Where a sequence races a GPU's kernels against each other, and keeps the fastest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Autotuning {
    /// Nowhere. Earlier results are not used either, so the same inputs always give the same bits.
    Never,
    /// On every GPU but a software adapter. `COMPNODE_TUNE=0` or `1` makes this one of the other two.
    #[default]
    OnHardware,
    /// On every GPU.
    Always,
}

pub(crate) struct Settings {
    pub xpu_type: Option<DeviceType>,
    pub device_map: SmallMap<(DeviceType, i32), i32>,
    pub gpu_fallback: bool,
    pub allow_software_adapters: bool,
    pub sync_level: SyncLevel,
    pub affinity: bool,
    pub allow_tf32: bool,
    pub autotuning: Autotuning,
}

pub(crate) fn settings() -> MutexGuard<'static, Settings> {
    static SETTINGS: Mutex<Settings> = Mutex::new(Settings {
        xpu_type: None,
        device_map: SmallMap::new(),
        gpu_fallback: true,
        allow_software_adapters: false,
        sync_level: SyncLevel::Sleep,
        affinity: false,
        allow_tf32: false,
        autotuning: Autotuning::OnHardware,
    });
    SETTINGS.lock()
}

/// Fixes the type that `xpu` stands for. With `None`, the default, it is the best one present.
pub fn set_xpu_type(device_type: Option<DeviceType>) -> Result<Option<DeviceType>> {
    ensure!(device_type != Some(DeviceType::Unspecified), "xpu cannot stand for itself");
    Ok(replace(&mut settings().xpu_type, device_type))
}

/// Sends the logical device `from` to the physical device `to`; `None` removes the mapping.
///
/// `from` may be [`Locator::DEVICE_DEFAULT`]. A map is applied once, never to its own result.
pub fn set_device_map(device_type: DeviceType, from: i32, to: Option<i32>) -> Result<Option<i32>> {
    ensure!(device_type != DeviceType::Unspecified, "xpu uses the map of the type it stands for");
    ensure!(from >= Locator::DEVICE_DEFAULT, "device {from} cannot be mapped");
    let map = &mut settings().device_map;
    let Some(to) = to else { return Ok(map.remove(&(device_type, from))) };
    ensure!(to >= 0, "a device map's target must not be negative, but is {to}");
    Ok(map.insert((device_type, from), to))
}

/// Whether `gpuN` means the hardware adapter `wgpuN` where there is no CUDA. On by default.
pub fn set_gpu_fallback(enabled: bool) -> bool {
    replace(&mut settings().gpu_fallback, enabled)
}

/// Whether a software adapter counts as hardware for `xpu`, `auto` and `gpuN`. Off by default:
/// such an adapter is far slower than the CPU backend. `wgpuN` reaches it either way.
pub fn set_allow_software_adapters(allowed: bool) -> bool {
    replace(&mut settings().allow_software_adapters, allowed)
}

/// Sets how blocking calls wait.
pub fn set_sync_level(level: SyncLevel) -> SyncLevel {
    replace(&mut settings().sync_level, level)
}

/// Whether the worker of CPU device `d` pins itself to processor `d` as it starts. Off by default.
pub fn set_affinity(enabled: bool) -> bool {
    replace(&mut settings().affinity, enabled)
}

/// Whether cuBLAS may round the f32 operands of matrix products and convolutions to TF32, which
/// has 10 bits of mantissa, in order to use tensor cores. Off by default.
pub fn set_allow_tf32(allowed: bool) -> bool {
    replace(&mut settings().allow_tf32, allowed)
}

/// Sets where sequences that are compiled from now on choose a GPU's kernels by timing them.
pub fn set_autotuning(autotuning: Autotuning) -> Autotuning {
    replace(&mut settings().autotuning, autotuning)
}
