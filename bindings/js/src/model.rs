//! ONNX models.

use std::io::{self, Read, Seek, SeekFrom};

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

use crate::error::Result;
use crate::graph::Graph;
use crate::node::CompNode;
use crate::sequence::Sequence;

#[wasm_bindgen]
pub struct OnnxFile(compnode::OnnxFile);

/// Files are read where they are: the module's memory never shrinks, so a copy would stay.
#[wasm_bindgen]
impl OnnxFile {
    #[wasm_bindgen(constructor)]
    pub fn new(bytes: Uint8Array) -> Result<Self> {
        let len = bytes.length().into();
        Ok(Self(compnode::OnnxFile::read(Cursor { bytes, position: 0 }, len)?))
    }

    /// A location and a tensor's name, or nothing.
    #[wasm_bindgen(js_name = nextMissing)]
    pub fn next_missing(&mut self) -> Result<Vec<String>> {
        Ok(self.0.next_missing()?.map_or_else(Vec::new, |it| vec![it.location, it.tensor]))
    }

    pub fn provide(&mut self, location: &str, bytes: Uint8Array) -> Result<()> {
        Ok(self.0.provide(location, Cursor { bytes, position: 0 })?)
    }

    #[wasm_bindgen(js_name = mayHaveKernels)]
    pub fn may_have_kernels(&self) -> bool {
        self.0.domains().any(|it| it == "compnode")
    }

    pub fn load(self, node: &CompNode) -> Result<Model> {
        Ok(Model(self.0.load(&node.0)?))
    }
}

#[wasm_bindgen]
pub struct Model(pub(crate) compnode::Model);

#[wasm_bindgen]
impl Model {
    pub fn graph(&self) -> Graph {
        self.0.graph().clone().into()
    }

    pub fn value(&self, name: &str, graph: &mut Graph) -> Result<usize> {
        Ok(graph.keep(self.0.value(name)?))
    }

    #[wasm_bindgen(js_name = outputNames)]
    pub fn output_names(&self) -> Vec<String> {
        self.0.output_names().map(String::from).collect()
    }

    #[wasm_bindgen(js_name = setOption)]
    pub fn set_option(&self, name: &str, value: i32) -> Result<()> {
        Ok(self.0.graph().set_option(name, value.into()).map(drop)?)
    }

    pub fn compile(self) -> Result<Sequence> {
        Ok(Sequence(self.0.compile()?))
    }

    #[wasm_bindgen(js_name = toOnnx)]
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        Ok(self.0.to_onnx()?)
    }
}

struct Cursor {
    bytes: Uint8Array,
    position: u32,
}

impl Read for Cursor {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.length().saturating_sub(self.position).min(to.len() as u32);
        self.bytes
            .subarray(self.position, self.position + count)
            .copy_to(&mut to[..count as usize]);
        self.position += count;
        Ok(count as usize)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => u64::from(self.bytes.length()).checked_add_signed(offset),
            SeekFrom::Current(offset) => u64::from(self.position).checked_add_signed(offset),
        };
        let position = position.and_then(|it| it.try_into().ok());
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position.into())
    }
}
