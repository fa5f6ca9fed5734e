//! Opening a device in a browser, which may be older than wgpu expects.

use wasm_bindgen_futures::js_sys::{self, Array, Function, Object, Proxy, Reflect};
use wasm_bindgen_futures::wasm_bindgen::prelude::{Closure, JsCast, JsValue};

/// As [`wgpu::Adapter::request_device`], but names only the limits that this browser knows.
///
/// wgpu names every limit of the latest WebGPU standard, and a browser rejects the whole request
/// if one of them is new to it. wgpu neither lets a limit be left out nor exposes its `GPUAdapter`,
/// so the call is intercepted on the prototype. wgpu makes it synchronously, so the method is
/// restored before the page's code can run again.
pub(super) async fn request_device(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor<'_>,
) -> Result<(wgpu::Device, wgpu::Queue), String> {
    let request = {
        let _interception = Interception::start();
        adapter.request_device(descriptor)
    };
    request.await.map_err(|error| {
        // wgpu gives the exception in its debug form, which ends with a stack trace.
        let text = error.to_string();
        text.lines().next().unwrap_or_default().trim_start_matches("JsValue(").into()
    })
}

const METHOD: &str = "requestDevice";

/// While this lives, calls of `GPUAdapter.requestDevice` go through [`apply_with_known_limits`].
struct Interception {
    prototype: JsValue,
    original: JsValue,
    _trap: Closure<dyn Fn(Function, JsValue, Array) -> Result<JsValue, JsValue>>,
}

impl Interception {
    fn start() -> Result<Self, JsValue> {
        let prototype = get(&get(&js_sys::global(), "GPUAdapter")?, "prototype")?;
        let original = get(&prototype, METHOD)?.dyn_into::<Function>()?.into();
        let (trap, handler) = (Closure::new(apply_with_known_limits), Object::new());
        Reflect::set(&handler, &"apply".into(), trap.as_ref())?;
        Reflect::set(&prototype, &METHOD.into(), &Proxy::new(&original, &handler))?;
        Ok(Self { prototype, original, _trap: trap })
    }
}

impl Drop for Interception {
    fn drop(&mut self) {
        _ = Reflect::set(&self.prototype, &METHOD.into(), &self.original);
    }
}

fn apply_with_known_limits(
    method: Function,
    adapter: JsValue,
    arguments: Array,
) -> Result<JsValue, JsValue> {
    let known = get(&adapter, "limits")?;
    let required: Object = get(&arguments.get(0), "requiredLimits")?.unchecked_into();
    for name in Object::keys(&required) {
        if Reflect::get(&known, &name)?.is_undefined() {
            Reflect::delete_property(&required, &name)?;
        }
    }
    method.apply(&adapter, &arguments)
}

fn get(object: &JsValue, property: &str) -> Result<JsValue, JsValue> {
    Reflect::get(object, &property.into())
}
