//! Extern operators in JavaScript. `../lib/external.ts` checks what they answer, and throws text.

use compnode::plugin::{self, Call, ExternOperator};
use compnode::{DType, Error};
use js_sys::{Array, ArrayBuffer, Uint8Array};
use wasm_bindgen::prelude::*;

use crate::convert::array;
use crate::error::Result;
use crate::tensor::array_buffer;

#[wasm_bindgen]
extern "C" {
    pub type Loader;

    #[wasm_bindgen(method, catch)]
    fn create(this: &Loader, data: ArrayBuffer, inputs: usize) -> Answer<Adapter>;

    type Adapter;

    #[wasm_bindgen(method, getter, js_name = outputCount)]
    fn output_count(this: &Adapter) -> usize;

    /// Both lists are names with spaces between them.
    #[wasm_bindgen(method, catch)]
    fn dtypes(this: &Adapter, inputs: &str) -> Answer<String>;

    /// Gives each output's rank, and then its sizes.
    #[wasm_bindgen(method, catch)]
    fn shapes(this: &Adapter, inputs: Array) -> Answer<Vec<usize>>;

    /// Takes the parts of each input and then of each output, and leaves the buffers at their sizes.
    #[wasm_bindgen(method, catch)]
    fn execute(this: &Adapter, tensors: &Array) -> Answer<()>;

    #[wasm_bindgen(method, js_name = isSame)]
    fn is_same(this: &Adapter, other: &Adapter) -> bool;

    #[wasm_bindgen(method)]
    fn release(this: &Adapter);
}

type Answer<T> = std::result::Result<T, JsValue>;

fn text(thrown: JsValue) -> String {
    thrown.as_string().unwrap_or_default()
}

fn refusal(thrown: JsValue) -> Error {
    Error::Invalid(text(thrown))
}

struct Operator(Adapter);

impl ExternOperator for Operator {
    fn output_count(&self) -> usize {
        self.0.output_count()
    }

    fn dtypes(&self, inputs: &[DType]) -> compnode::Result<Vec<DType>> {
        let names = inputs.iter().fold(String::new(), |names, dtype| format!("{names} {dtype}"));
        let names = self.0.dtypes(&names).map_err(refusal)?;
        Ok(names.split(' ').flat_map(str::parse).collect())
    }

    fn shapes(&self, inputs: &[&[usize]]) -> compnode::Result<Vec<Vec<usize>>> {
        let flat = self.0.shapes(array(inputs.iter().map(|it| sizes(it)))).map_err(refusal)?;
        let (mut rest, mut shapes) = (&flat[..], Vec::new());
        while let Some((&rank, after)) = rest.split_first() {
            shapes.push(after[..rank].to_vec());
            rest = &after[rank..];
        }
        Ok(shapes)
    }

    fn execute(&mut self, call: Call<'_>) -> compnode::Result<()> {
        let tensors = Array::new();
        let add = |dtype: DType, shape: &[usize], bytes: &[u8]| {
            let buffer = array_buffer(bytes);
            let parts: [JsValue; 3] = [dtype.to_string().into(), sizes(shape), (&buffer).into()];
            tensors.push(&array(parts));
            buffer
        };
        call.inputs.iter().for_each(|it| _ = add(it.dtype(), it.shape(), it.as_bytes()));
        let outputs = call.outputs.iter_mut();
        let buffers =
            Vec::from_iter(outputs.map(|it| add(it.dtype(), it.shape(), it.as_mut_bytes())));
        self.0.execute(&tensors).map_err(|thrown| Error::Execution(text(thrown)))?;
        for (output, buffer) in call.outputs.iter_mut().zip(&buffers) {
            Uint8Array::new(buffer).copy_to(output.as_mut_bytes());
        }
        Ok(())
    }

    fn is_same(&self, other: &Self) -> bool {
        self.0.is_same(&other.0)
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.0.release();
    }
}

fn sizes(shape: &[usize]) -> JsValue {
    array(shape.iter().copied()).into()
}

#[wasm_bindgen(js_name = registerLoader)]
pub fn register_loader(name: &str, loader: Loader) -> Result<()> {
    Ok(plugin::register_loader(name, move |data, inputs| {
        loader.create(array_buffer(data), inputs).map(Operator).map_err(refusal)
    })?)
}

#[wasm_bindgen(js_name = unregisterLoader)]
pub fn unregister_loader(name: &str) -> bool {
    plugin::unregister_loader(name)
}

#[wasm_bindgen]
pub fn loaders() -> Vec<String> {
    plugin::loaders().into_iter().map(|loader| loader.name).collect()
}
