//! Finding adapters, numbering them, and opening each at most once.

use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::Device;
use super::limits::{kernel_limits, requested_limits};
use crate::backend::DeviceInfo;
use crate::base::error::{Error, Result};
use crate::base::locator::DeviceType;
use crate::base::small_map::SmallMap;
use crate::platform::sort_by_key;

pub(super) const MAX_GPUS: usize = 64;

/// The devices in use, by their numbers.
pub(super) static OPEN: Mutex<SmallMap<usize, Weak<Device>>> = Mutex::new(SmallMap::new());

/// The adapters, numbered as in `wgpuN`. They are listed once, so that the numbers stay put.
pub(crate) async fn discover() -> Result<Vec<DeviceInfo>, String> {
    static FOUND: OnceLock<Result<Vec<DeviceInfo>, String>> = OnceLock::new();
    if let Some(found) = FOUND.get() {
        return found.clone();
    }
    let found = adapters().await.map(|all| all.iter().zip(0..).map(describe).collect());
    FOUND.get_or_init(|| found).clone()
}

/// The device of adapter `index`, opened anew if it is not in use or has been lost.
pub(super) async fn open(index: usize) -> Result<Arc<Device>> {
    let usable = |open: &SmallMap<usize, Weak<Device>>| open.get(&index).and_then(usable);
    if let Some(device) = usable(&OPEN.lock()) {
        return Ok(device);
    }

    // A browser's adapter gives only one device, so each opening asks for a fresh one.
    let name = format!("wgpu{index}");
    let gone = |reason| Error::DeviceNotFound(format!("{name} is no longer present: {reason}"));
    let adapter = adapters().await.map_err(gone)?.into_iter().nth(index);
    let adapter = adapter.ok_or_else(|| gone("it was removed".into()))?;
    let dot_products = wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct;
    let has_dot_products =
        INSTANCE.get().is_some_and(|it| it.wgsl_language_features().contains(dot_products));
    let device = Arc::new(Device::open(&adapter, name, has_dot_products).await?);
    if cfg!(target_family = "wasm") {
        // A browser that cannot provide a device may give one that is already lost, rather than
        // reject the request. That is known after one round trip to its GPU process.
        _ = device.scoped(|| ()).1.await;
        if device.check_alive().is_err() {
            let reason = format!("cannot open {}: the browser gave a lost device", device.name);
            return Err(Error::DeviceNotFound(reason));
        }
    }

    let mut open = OPEN.lock();
    Ok(usable(&open).unwrap_or_else(|| {
        open.insert(index, Arc::downgrade(&device));
        device
    }))
}

pub(super) fn usable(device: &Weak<Device>) -> Option<Arc<Device>> {
    device.upgrade().filter(|device| device.check_alive().is_ok())
}

static INSTANCE: OnceLock<wgpu::Instance> = OnceLock::new();

/// Every adapter that can compute, the fastest kind first.
async fn adapters() -> Result<Vec<wgpu::Adapter>, String> {
    if cfg!(target_family = "wasm") && !wgpu::util::is_browser_webgpu_supported().await {
        return Err("this environment has no WebGPU".into());
    }
    let instance = INSTANCE.get_or_init(|| {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        // wgpu's own checks stay on; the drivers' debug layers need `WGPU_VALIDATION=1`.
        descriptor.flags = wgpu::InstanceFlags::empty();
        // A page has no environment, and the code that would parse one is a few kilobytes.
        wgpu::Instance::new(match cfg!(target_family = "wasm") {
            true => descriptor,
            false => descriptor.with_env(),
        })
    });

    let mut found = if cfg!(target_family = "wasm") {
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        instance.request_adapter(&options).await.into_iter().collect()
    } else {
        instance.enumerate_adapters(wgpu::Backends::all()).await
    };
    found.retain(|adapter| {
        wgpu::Limits::defaults().max_compute_invocations_per_workgroup
            <= adapter.limits().max_compute_invocations_per_workgroup
    });
    sort_by_key(&mut found, |adapter| match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => 0,
        wgpu::DeviceType::IntegratedGpu => 1,
        wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => 2,
        wgpu::DeviceType::Cpu => 3,
    });

    // Windows offers each card through both Vulkan and DX12; keep the first.
    let mut apis = SmallMap::new();
    found.retain(|adapter| {
        let info = adapter.get_info();
        *apis.get_or_insert_with((info.vendor, info.device), || info.backend) == info.backend
    });
    found.truncate(MAX_GPUS);
    if found.is_empty() {
        return Err("no Vulkan, Metal, DX12 or WebGPU adapter was found".into());
    }
    Ok(found)
}

fn describe((adapter, index): (&wgpu::Adapter, usize)) -> DeviceInfo {
    let info = adapter.get_info();
    let api = match info.backend {
        wgpu::Backend::BrowserWebGpu => "WebGPU".into(),
        other => format!("{other:?}"),
    };
    let name = if info.name.is_empty() { format!("{api} adapter") } else { info.name };
    let limits = kernel_limits(&requested_limits(adapter), adapter.features());
    DeviceInfo {
        is_software: info.device_type == wgpu::DeviceType::Cpu,
        // Where there is a range, the driver chooses for each kernel.
        warp_size: Some(info.subgroup_min_size)
            .filter(|&it| it > 0 && it == info.subgroup_max_size),
        hardware_id: Some(info.device_pci_bus_id).filter(|id| !id.is_empty()),
        ..DeviceInfo::new(DeviceType::Wgpu, index, name, api).with_limits(&limits)
    }
}
