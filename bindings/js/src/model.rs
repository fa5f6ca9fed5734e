//! ONNX models.

use std::io::{self, Read, Seek, SeekFrom};

use js_sys::{Promise, Uint8Array};
use wasm_bindgen::prelude::*;

use crate::convert::promise;
use crate::error::Result;
use crate::graph::Graph;
use crate::node::CompNode;
use crate::sequence::Sequence;

#[wasm_bindgen]
pub struct OnnxFile(compnode::OnnxFile);

#[wasm_bindgen]
impl OnnxFile {
    #[wasm_bindgen(constructor)]
    pub fn new(contents: Contents) -> Result<Self> {
        let len = contents.length() as u64;
        let cursor = Cursor { contents, position: 0, will_seek: false };
        Ok(Self(compnode::OnnxFile::read(cursor, len)?))
    }

    /// A location and a tensor's name, or nothing.
    #[wasm_bindgen(js_name = nextMissing)]
    pub fn next_missing(&mut self) -> Result<Vec<String>> {
        Ok(self.0.next_missing()?.map_or_else(Vec::new, |it| vec![it.location, it.tensor]))
    }

    pub fn provide(&mut self, location: &str, contents: Contents) -> Result<()> {
        Ok(self.0.provide(location, Cursor { contents, position: 0, will_seek: true })?)
    }

    pub fn operators(&self) -> Vec<String> {
        self.0.operators().collect()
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

    #[wasm_bindgen(js_name = weightNames)]
    pub fn weight_names(&self) -> Vec<String> {
        self.0.weight_names().map(String::from).collect()
    }

    #[wasm_bindgen(js_name = makeState)]
    pub fn make_state(&self, name: &str, graph: &mut Graph) -> Result<usize> {
        Ok(graph.keep(self.0.make_state(name)?))
    }

    #[wasm_bindgen(unchecked_return_type = "Promise<Model>")]
    pub fn trained(&self, sequence: &Sequence) -> Promise {
        let trained = self.0.trained(&sequence.0);
        promise(async { Ok(Self(trained.await?)) })
    }

    #[wasm_bindgen(js_name = setOption)]
    pub fn set_option(&self, name: &str, value: i32) -> Result<()> {
        Ok(self.0.graph().set_option(name, value.into()).map(drop)?)
    }

    #[wasm_bindgen(js_name = computesHeavilyOnHost)]
    pub fn computes_heavily_on_host(&self) -> bool {
        self.0.computes_heavily_on_host()
    }

    #[wasm_bindgen(js_name = mayHaveStages)]
    pub fn may_have_stages(&self) -> bool {
        self.0.may_have_stages()
    }

    pub fn pads(&self) -> bool {
        self.0.pads()
    }

    pub fn compile(self) -> Result<Sequence> {
        Ok(Sequence(self.0.compile()?))
    }

    #[wasm_bindgen(js_name = toOnnx)]
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        Ok(self.0.to_onnx()?)
    }
}

#[wasm_bindgen]
extern "C" {
    /// See `../lib/contents.ts`.
    #[wasm_bindgen(typescript_type = "object")]
    pub type Contents;
    #[wasm_bindgen(method, getter)]
    fn length(this: &Contents) -> f64;
    #[wasm_bindgen(method)]
    fn view(this: &Contents, position: f64, most: usize) -> Uint8Array;
    #[wasm_bindgen(method)]
    fn release(this: &Contents, position: f64);
}

/// Reads a file where it is: the module's memory never shrinks, so a copy would stay.
struct Cursor {
    contents: Contents,
    position: u64,
    /// Tensors may overlap in a separate file, so only a seek tells what has been finished with.
    will_seek: bool,
}

impl Read for Cursor {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if !self.will_seek {
            self.contents.release(self.position as f64);
        }
        let view = self.contents.view(self.position as f64, to.len());
        let count = view.length() as usize;
        view.copy_to(&mut to[..count]);
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => {
                self.contents.release(offset as f64);
                Some(offset)
            }
            SeekFrom::End(offset) => (self.contents.length() as u64).checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
