//! Abort signals.

use std::time::Duration;

use compnode::AbortSignal;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub struct Abort(pub(crate) AbortSignal);

#[wasm_bindgen]
impl Abort {
    #[wasm_bindgen(constructor)]
    pub fn new(timeout: Option<f64>) -> Self {
        Self(AbortSignal::new()).copy(timeout)
    }

    /// `timeout` is in milliseconds.
    pub fn copy(&self, timeout: Option<f64>) -> Self {
        let with = |it: f64| self.0.with_timeout(Duration::from_micros((it * 1e3) as u64));
        Self(timeout.map_or_else(|| self.0.clone(), with))
    }

    pub fn abort(&self) {
        self.0.abort();
    }
}
