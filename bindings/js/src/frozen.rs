//! Frozen sequences, and the shapes that they are frozen for.

use compnode::PlanInput;
use js_sys::{Object, Uint8Array};
use wasm_bindgen::prelude::*;

use crate::error::Result;
use crate::{tensor, tools};

#[wasm_bindgen]
pub struct FrozenSequence(pub(crate) compnode::FrozenSequence);

#[wasm_bindgen]
impl FrozenSequence {
    #[wasm_bindgen(unchecked_return_type = "unknown")]
    pub fn summary(&self) -> Object {
        tools::summary(self.0.summary())
    }
}

#[wasm_bindgen]
#[derive(Default)]
pub struct Shapes(pub(crate) Vec<(String, PlanInput)>);

#[wasm_bindgen]
impl Shapes {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn shape(&mut self, name: String, shape: &[usize]) {
        self.0.push((name, shape.into()));
    }

    pub fn tensor(
        &mut self,
        name: String,
        dtype: &str,
        shape: &[usize],
        bytes: &Uint8Array,
    ) -> Result<()> {
        self.0.push((name, PlanInput::Tensor(tensor::tensor(dtype, shape, bytes)?)));
        Ok(())
    }
}
