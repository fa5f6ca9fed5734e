//! The harness in a browser.

use compnode::{CompNode, EventFlags, Result};
use wasm_bindgen::prelude::*;

wasm_bindgen_test::wasm_bindgen_test_configure!(run_in_browser);

#[wasm_bindgen]
extern "C" {
    type Response;

    async fn fetch(url: &str) -> JsValue;

    #[wasm_bindgen(method, getter)]
    fn ok(this: &Response) -> bool;

    #[wasm_bindgen(method, js_name = arrayBuffer)]
    async fn array_buffer(this: &Response) -> JsValue;
}

/// A page cannot report a test as partly run, so it fails.
pub fn leave_out(reason: &str) {
    panic!("cannot run: {reason}");
}

pub fn note(line: &str) {
    wasm_bindgen_test::console_log!("{line}");
}

/// A browser has no vendor's backend.
pub fn vendors() -> impl Iterator<Item = compnode::DeviceType> {
    std::iter::empty()
}

pub async fn card(_: compnode::DeviceType) -> Option<CompNode> {
    None
}

/// So no test needs to be moved away from it.
pub fn delegated_without_cuda() -> bool {
    false
}

/// A file that `scripts/test` generates. The test runner serves the crate's folder.
pub async fn fixture(name: &str) -> Option<Vec<u8>> {
    let response: Response = fetch(&format!("/target/fixtures/{name}")).await.unchecked_into();
    if !response.ok() {
        leave_out(&format!("{name} is missing; scripts/test generates it"));
    }
    Some(js_sys::Uint8Array::new(&response.array_buffer().await).to_vec())
}

/// The native run leaves the same models.
pub fn keep_for_peer(_name: &str, _model: &[u8]) {}

/// Holds back the work queued on a node from now on, until the test next really waits: WebGPU
/// reports progress only through the event loop.
pub struct Gate;

impl Gate {
    pub async fn before(node: &CompNode) -> Result<Self> {
        let event = CompNode::load("wgpu0:9").await?.create_event(EventFlags::empty())?;
        event.record()?;
        event.device_wait_by(node)?;
        Ok(Self)
    }

    pub fn open(self) {}
}
