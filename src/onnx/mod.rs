//! Loading ONNX models and tensors.

mod elementwise;
mod import;
mod kernel;
mod model;
mod node;
mod operators;
mod proto;
mod reader;
mod tensor;

use std::path::Path;

pub use model::Model;

use crate::error::Result;
use crate::node::CompNode;
use crate::sequence::Sequence;
use crate::tensor::Tensor;

impl Sequence {
    /// Compiles the ONNX model in `bytes` for `node`. To extend it first, see [`Model`].
    pub fn from_onnx(node: &CompNode, bytes: &[u8]) -> Result<Self> {
        Model::from_onnx(node, bytes)?.compile()
    }

    /// Compiles the ONNX model in a file for `node`. The weights are read straight into place, so
    /// this takes about half the memory of reading the file first.
    pub fn from_onnx_file(node: &CompNode, path: impl AsRef<Path>) -> Result<Self> {
        let compiled = Model::from_onnx_file(node, &path)?.compile();
        compiled.map_err(|error| error.within(path.as_ref().display()))
    }
}

impl Tensor {
    /// Decodes a serialised ONNX `TensorProto`, as in the `.pb` files of a model's test data.
    pub fn from_onnx(bytes: &[u8]) -> Result<Self> {
        tensor::decode(reader::decode("tensor", bytes, bytes.len() as u64)?)
    }
}
