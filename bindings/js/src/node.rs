//! Compute nodes.

use compnode::{DeviceTensor, DeviceType, EventFlags, MemoryAction, MemorySide};
use futures_channel::oneshot;
use js_sys::{Function, Object, Promise, Uint8Array};
use wasm_bindgen::prelude::*;

use crate::abort::Abort;
use crate::buffer::Buffer;
use crate::convert::{array, completion, object, promise};
use crate::error::{Result, Thrown};
use crate::event::Event;
use crate::kernel::{Arguments, Kernel};
use crate::tensor::tensor;

#[wasm_bindgen]
pub struct CompNode(pub(crate) compnode::CompNode);

#[wasm_bindgen]
impl CompNode {
    #[wasm_bindgen(unchecked_return_type = "Promise<CompNode>")]
    pub fn load(locator: String) -> Promise {
        promise(async move { Ok(Self(compnode::CompNode::load(&locator).await?)) })
    }

    #[wasm_bindgen(js_name = changeStream, unchecked_return_type = "Promise<CompNode>")]
    pub fn change_stream(&self, stream: i32) -> Promise {
        let node = self.0.clone();
        promise(async move { Ok(Self(node.change_stream(stream).await?)) })
    }

    pub fn equals(&self, other: &CompNode) -> bool {
        self.0 == other.0
    }

    pub fn locator(&self) -> String {
        self.0.locator().to_string()
    }

    #[wasm_bindgen(js_name = logicalLocator)]
    pub fn logical_locator(&self) -> String {
        self.0.logical_locator().to_string()
    }

    #[wasm_bindgen(js_name = threadCount)]
    pub fn thread_count(&self) -> i32 {
        let locator = self.0.locator();
        if locator.device_type() == DeviceType::Multithread { locator.stream() } else { 1 }
    }

    #[wasm_bindgen(js_name = sharesMemoryWith)]
    pub fn shares_memory_with(&self, other: &CompNode) -> bool {
        self.0.shares_memory_with(&other.0)
    }

    #[wasm_bindgen(js_name = gpuDevice, unchecked_return_type = "unknown")]
    pub fn gpu_device(&self) -> JsValue {
        self.0.wgpu_device().and_then(|(device, _)| device.as_webgpu().cloned()).into()
    }

    #[wasm_bindgen(unchecked_return_type = "Promise<void>")]
    pub fn sync(&self) -> Promise {
        completion(self.0.sync())
    }

    #[wasm_bindgen(js_name = addCallback, unchecked_return_type = "Promise<unknown>")]
    pub fn add_callback(&self, callback: Function) -> Result<Promise> {
        let (called, outcome) = oneshot::channel();
        self.0.add_callback(move || _ = called.send(callback.call0(&JsValue::UNDEFINED)))?;
        let node = self.0.clone();
        Ok(promise(async move {
            match outcome.await {
                Ok(outcome) => outcome.map_err(Thrown),
                // The node never got that far, and knows why.
                Err(oneshot::Canceled) => {
                    node.sync().await?;
                    Err(compnode::Error::Execution("the callback was never reached".into()).into())
                }
            }
        }))
    }

    #[wasm_bindgen(js_name = createEvent)]
    pub fn create_event(&self, timing: bool) -> Result<Event> {
        let flags = if timing { EventFlags::TIMING } else { EventFlags::empty() };
        Ok(Event(self.0.create_event(flags)?))
    }

    pub fn alloc(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer(self.0.alloc(bytes)?))
    }

    pub fn upload(&self, dtype: &str, shape: &[usize], bytes: &Uint8Array) -> Result<Buffer> {
        let uploaded = DeviceTensor::from_host(&self.0, &tensor(dtype, shape, bytes)?)?;
        Ok(Buffer(uploaded.buffer().clone()))
    }

    pub fn launch(
        &self,
        kernel: &Kernel,
        workgroups: &[usize],
        arguments: Arguments,
        abort: Option<Abort>,
    ) -> Result<()> {
        Ok(match abort {
            Some(Abort(signal)) => self.0.launch_until(&signal, &kernel.0, workgroups, arguments.0),
            None => self.0.launch(&kernel.0, workgroups, arguments.0),
        }?)
    }

    #[wasm_bindgen(js_name = memoryStatus)]
    pub fn memory_status(&self) -> Object {
        let status = self.0.memory_status();
        object! {
            "used": status.used as f64,
            "reserved": status.reserved as f64,
            "limit": status.limit.map(|limit| limit as f64),
        }
    }

    #[wasm_bindgen(js_name = setMemoryLimit)]
    pub fn set_memory_limit(&self, bytes: Option<f64>) -> Option<f64> {
        self.0.set_memory_limit(bytes.map(|bytes| bytes as u64)).map(|bytes| bytes as f64)
    }

    #[wasm_bindgen(js_name = reserveMemory)]
    pub fn reserve_memory(&self, bytes: usize) -> Result<()> {
        Ok(self.0.reserve_memory(bytes)?)
    }

    #[wasm_bindgen(js_name = coalesceMemory, unchecked_return_type = "Promise<number>")]
    pub fn coalesce_memory(&self) -> Promise {
        let node = self.0.clone();
        promise(async move { Ok(node.coalesce_memory().await?) })
    }

    #[wasm_bindgen(unchecked_return_type = "Promise<unknown>")]
    pub fn check(&self) -> Promise {
        let node = self.0.clone();
        promise(async move {
            let report = node.check().await?;
            let cases = report.cases.iter().map(|it| {
                object! { "sample": it.sample, "candidate": it.candidate, "failure": it.failure.as_deref() }
            });
            let speeds = (report.speeds.iter())
                .map(|it| object! { "name": &it.name, "value": it.value, "unit": it.unit });
            Ok(object! {
                "device": &report.device,
                "cases": array(cases),
                "speeds": array(speeds),
                "hasPassed": report.has_passed(),
                "text": report.to_string(),
            })
        })
    }

    #[wasm_bindgen(js_name = setMemoryHook)]
    pub fn set_memory_hook(&self, hook: Function) {
        self.0.set_memory_hook(move |event| {
            let event = object! {
                "action": if event.action == MemoryAction::Allocated { "allocated" } else { "freeing" },
                "side": if event.side == MemorySide::Device { "device" } else { "host" },
                "bytes": event.bytes,
                "address": event.address as f64,
            };
            _ = hook.call1(&JsValue::UNDEFINED, &event);
        });
    }

    #[wasm_bindgen(js_name = clearMemoryHook)]
    pub fn clear_memory_hook(&self) {
        self.0.clear_memory_hook();
    }
}
