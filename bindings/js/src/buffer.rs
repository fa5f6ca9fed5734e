//! Device buffers.

use compnode::engine;
use js_sys::{ArrayBuffer, Promise, Uint8Array};
use wasm_bindgen::prelude::*;

use crate::convert::promise;
use crate::error::Result;
use crate::node::CompNode;
use crate::tensor::{array_buffer, copied};

#[wasm_bindgen]
pub struct Buffer(pub(crate) compnode::Buffer);

#[wasm_bindgen]
impl Buffer {
    pub fn node(&self) -> CompNode {
        CompNode(self.0.node().clone())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn write(&self, offset: usize, bytes: &Uint8Array) -> Result<()> {
        Ok(self.0.write(offset, &copied(bytes)?)?)
    }

    #[wasm_bindgen(unchecked_return_type = "Promise<ArrayBuffer>")]
    pub fn read(&self, start: usize, end: usize) -> Promise {
        let read = self.0.read(start..end);
        promise(async { Ok(array_buffer(&read.await?)) })
    }

    /// Gives nothing if that would mean waiting for a GPU, or for the callback that asks.
    #[wasm_bindgen(js_name = readNow)]
    pub fn read_now(&self) -> Result<Option<ArrayBuffer>> {
        let read = engine::block_on(self.0.read(..)).transpose()?;
        Ok(read.as_deref().map(array_buffer))
    }

    pub fn fill(&self, start: usize, end: usize, byte: u8) -> Result<()> {
        Ok(self.0.fill(byte, start..end)?)
    }

    #[wasm_bindgen(js_name = copyFrom)]
    pub fn copy_from(
        &self,
        offset: usize,
        source: &Buffer,
        start: usize,
        end: usize,
    ) -> Result<()> {
        Ok(self.0.copy_from(offset, &source.0, start..end)?)
    }

    #[wasm_bindgen(js_name = borrowGpuBuffer, unchecked_return_type = "unknown")]
    pub fn borrow_gpu_buffer(&self) -> Result<JsValue> {
        // SAFETY: only the package's image code calls this, for one copy within the buffer.
        Ok(unsafe { self.0.as_wgpu() }?.as_webgpu().cloned().into())
    }

    #[wasm_bindgen(js_name = exportGpuBuffer, unchecked_return_type = "unknown")]
    pub fn export_gpu_buffer(&self) -> Result<JsValue> {
        // SAFETY: the leftovers beyond the length are the page's own data, and it is told of them.
        Ok(unsafe { self.0.export_wgpu() }?.as_webgpu().cloned().into())
    }
}
