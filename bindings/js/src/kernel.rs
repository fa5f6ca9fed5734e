//! Kernels, their arguments, and their calls in a graph.

use compnode::{Argument, Size, TypeLayout, f16};
use js_sys::{Object, Uint8Array};
use wasm_bindgen::prelude::*;

use crate::buffer::Buffer;
use crate::convert::{array, object};
use crate::error::Result;
use crate::tensor::copied;

#[wasm_bindgen]
pub struct Kernel(pub(crate) compnode::Kernel);

#[wasm_bindgen]
impl Kernel {
    #[wasm_bindgen(constructor)]
    pub fn new(source: &str, entry: &str, names: Vec<String>, values: &[f64]) -> Result<Self> {
        let mut builder = compnode::Kernel::builder(source).entry(entry);
        for (name, &value) in names.iter().zip(values) {
            builder = builder.constant(name, value);
        }
        Ok(Self(builder.build()?))
    }

    #[wasm_bindgen(js_name = workgroupSize)]
    pub fn workgroup_size(&self) -> Vec<u32> {
        self.0.workgroup_size().into()
    }

    pub fn layout(&self, name: &str) -> Option<Object> {
        self.0.layout(name).as_ref().map(layout_object)
    }
}

/// Gives the `Layout` of `../lib/layout.ts`.
fn layout_object(layout: &TypeLayout) -> Object {
    match layout {
        TypeLayout::Scalar(dtype) => object! { "dtype": dtype.to_string() },
        TypeLayout::Array { element, count, stride, is_matrix } => object! {
            "element": layout_object(element),
            "count": *count,
            "stride": *stride,
            "isMatrix": *is_matrix,
        },
        TypeLayout::Struct { members, size } => {
            let members = members.iter().map(|(name, offset, layout)| {
                object! { "name": name, "offset": *offset, "layout": layout_object(layout) }
            });
            object! { "members": array(members), "size": *size }
        }
    }
}

/// Rounds to the nearest `f16`. Not every engine has `Float16Array`.
#[wasm_bindgen(js_name = f16Bits)]
pub fn f16_bits(value: f64) -> u16 {
    f16::from_f64(value).to_bits()
}

#[wasm_bindgen]
#[derive(Default)]
pub struct Arguments(pub(crate) Vec<(String, Argument)>);

#[wasm_bindgen]
impl Arguments {
    #[wasm_bindgen(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    pub fn buffer(&mut self, name: String, buffer: &Buffer) {
        self.0.push((name, (&buffer.0).into()));
    }

    pub fn value(&mut self, name: String, bytes: &Uint8Array) -> Result<()> {
        self.0.push((name, Argument::bytes(copied(bytes)?)));
        Ok(())
    }
}

#[wasm_bindgen]
pub struct KernelCall(pub(crate) compnode::KernelCall);

#[wasm_bindgen]
impl KernelCall {
    #[wasm_bindgen(constructor)]
    pub fn new(kernel: &Kernel, workgroups: Vec<String>) -> Result<Self> {
        Ok(Self(compnode::KernelCall::new(&kernel.0, sizes(&workgroups)?)))
    }

    pub fn output(&mut self, dtype: &str, shape: Vec<String>) -> Result<()> {
        self.0 = self.0.clone().output(dtype.parse()?, sizes(&shape)?);
        Ok(())
    }

    #[wasm_bindgen(js_name = outputLike)]
    pub fn output_like(&mut self, input: usize) {
        self.0 = self.0.clone().output_like(input);
    }
}

fn sizes(texts: &[String]) -> compnode::Result<Vec<Size>> {
    texts.iter().map(|text| text.parse()).collect()
}
