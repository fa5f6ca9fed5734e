//! What concerns all nodes: discovery, locators, settings and shutting down.

use compnode::{DeviceList, Locator, config};
use js_sys::{Object, Promise};
use wasm_bindgen::prelude::*;

use crate::convert::{array, completion, object, promise};
use crate::error::Result;
use crate::node::CompNode;

#[wasm_bindgen(unchecked_return_type = "Promise<unknown>")]
pub fn devices() -> Promise {
    promise(async {
        let found = compnode::devices().await;
        let present = found.present.iter().map(|device| {
            object! {
                "locator": device.locator.to_string(),
                "name": &device.name,
                "api": &device.api,
                "isSoftware": device.is_software,
                "label": device.label(),
                "memory": device.memory.map(|bytes| bytes as f64),
                "warpSize": device.warp_size,
                "maxGrid": device.max_grid.map(array),
                "maxBlock": device.max_block.map(array),
                "maxBlockThreads": device.max_block_threads,
                "unifiedAddressing": device.unified_addressing,
                "hardwareId": device.hardware_id.as_deref(),
            }
        });
        let absent = found.absent.iter().map(|backend| {
            object! { "deviceType": backend.device_type.name(), "reason": &backend.reason }
        });
        Ok(object! { "present": array(present), "absent": array(absent) })
    })
}

#[wasm_bindgen(js_name = deviceCount, unchecked_return_type = "Promise<number>")]
pub fn device_count(name: String) -> Promise {
    promise(async move { Ok(compnode::device_count(name.parse()?).await) })
}

#[wasm_bindgen(js_name = parseDeviceList, unchecked_return_type = "Promise<string[]>")]
pub fn parse_device_list(text: String) -> Promise {
    promise(async move {
        Ok(array(DeviceList::parse(&text).await?.locators().iter().map(Locator::to_string)))
    })
}

#[wasm_bindgen(js_name = formatDeviceList)]
pub fn format_device_list(locators: Vec<String>) -> Result<String> {
    let locators = locators.iter().map(|text| Locator::parse(text));
    Ok(DeviceList::from_locators(locators.collect::<compnode::Result<Vec<_>>>()?)?.to_text())
}

#[wasm_bindgen(js_name = parseLocator)]
pub fn parse_locator(text: &str) -> Result<Object> {
    let locator = Locator::parse(text)?;
    Ok(object! {
        "deviceType": locator.device_type().name(),
        "device": locator.device(),
        "stream": locator.stream(),
    })
}

#[wasm_bindgen(unchecked_return_type = "Promise<unknown>")]
pub fn resolve(locator: String) -> Promise {
    promise(async move {
        let found = compnode::resolve(&locator).await?;
        Ok(object! { "logical": found.logical.to_string(), "physical": found.physical.to_string() })
    })
}

#[wasm_bindgen(js_name = loadedNodes)]
pub fn loaded_nodes() -> Vec<CompNode> {
    compnode::loaded_nodes().into_iter().map(CompNode).collect()
}

#[wasm_bindgen(js_name = syncAll, unchecked_return_type = "Promise<void>")]
pub fn sync_all() -> Promise {
    completion(compnode::sync_all())
}

#[wasm_bindgen(unchecked_return_type = "Promise<void>")]
pub fn finalize() -> Promise {
    completion(compnode::finalize())
}

#[wasm_bindgen(js_name = setXpuType)]
pub fn set_xpu_type(name: Option<String>) -> Result<Option<String>> {
    let former = config::set_xpu_type(name.as_deref().map(str::parse).transpose()?)?;
    Ok(former.map(|it| it.name().into()))
}

#[wasm_bindgen(js_name = setDeviceMap)]
pub fn set_device_map(name: &str, from: i32, to: Option<i32>) -> Result<Option<i32>> {
    Ok(config::set_device_map(name.parse()?, from, to)?)
}

/// By its index in `AUTOTUNINGS`, which `config.ts` has too.
#[wasm_bindgen(js_name = setAutotuning)]
pub fn set_autotuning(index: usize) -> Option<usize> {
    use config::Autotuning::{self, Always, Never, OnHardware};
    const AUTOTUNINGS: [Autotuning; 3] = [Never, OnHardware, Always];
    let former = config::set_autotuning(*AUTOTUNINGS.get(index)?);
    AUTOTUNINGS.iter().position(|&it| it == former)
}

#[wasm_bindgen(js_name = setGpuFallback)]
pub fn set_gpu_fallback(enabled: bool) -> bool {
    config::set_gpu_fallback(enabled)
}

#[wasm_bindgen(js_name = setAllowSoftwareAdapters)]
pub fn set_allow_software_adapters(allowed: bool) -> bool {
    config::set_allow_software_adapters(allowed)
}
