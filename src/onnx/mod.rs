//! Loading and saving ONNX models.

mod census;
mod control;
mod export;
mod external_data;
mod file;
mod float64;
mod folder;
mod foreign;
mod four_bit;
mod import;
mod inline;
mod kernel;
mod model;
#[cfg(target_family = "wasm")]
mod needs;
mod node;
mod operators;
mod order;
mod plugin;
pub(crate) mod proto;
mod reader;
#[cfg(not(target_family = "wasm"))]
mod save;
mod scope;
mod state;
mod subgraph;
mod support;
#[cfg(all(test, not(target_family = "wasm")))]
mod table;
pub(crate) mod tensor;
mod training;
mod writer;

use std::collections::HashMap;
use std::path::Path;

use census::Holder;
use export::Export;
pub use file::{ExternalData, OnnxFile};
pub use model::Model;

use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::graph::{Graph, Var};
use crate::node::CompNode;
use crate::sequence::Sequence;

impl Sequence {
    /// Compiles the ONNX model in `bytes` for `node`. To extend it first, see [`Model`].
    pub fn from_onnx(node: &CompNode, bytes: &[u8]) -> Result<Self> {
        Model::from_onnx(node, bytes)?.compile()
    }

    /// Compiles the ONNX model in a file for `node`, as [`Model::from_onnx_file`] loads it.
    pub fn from_onnx_file(node: &CompNode, path: impl AsRef<Path>) -> Result<Self> {
        let compiled = Model::from_onnx_file(node, &path)?.compile();
        compiled.map_err(|error| error.within(path.as_ref().display()))
    }
}

impl Graph {
    /// What the named outputs need, as an ONNX model. Kernels and extern operators are in the
    /// domain `compnode`. Options, placement, priorities and kernels' native variants are not saved.
    ///
    /// ```ignore-wasm32
    /// use compnode::{CompNode, DType, Graph, Sequence};
    ///
    /// let node = CompNode::load_blocking("auto")?;
    /// let graph = Graph::new(&node);
    /// let x = graph.input("x", DType::F32, ["n"])?;
    /// let bytes = graph.to_onnx([("y", x.relu()?)])?;
    /// assert!(Sequence::from_onnx(&node, &bytes)?.output_names().eq(["y"]));
    /// # Ok::<(), compnode::Error>(())
    /// ```
    ///
    /// The format holds 2 GB in one file; [`save_onnx`](Self::save_onnx) has no such limit.
    pub fn to_onnx(
        &self,
        outputs: impl IntoIterator<Item = (impl Into<String>, Var)>,
    ) -> Result<Vec<u8>> {
        self.export(outputs)?.to_bytes()
    }

    /// Saves what [`to_onnx`](Self::to_onnx) gives. A file at `path` is replaced atomically.
    ///
    /// The weights of a model over 2 GB go beside it, in `NAME.HASH.data`.
    #[cfg(not(target_family = "wasm"))]
    pub fn save_onnx(
        &self,
        path: impl AsRef<Path>,
        outputs: impl IntoIterator<Item = (impl Into<String>, Var)>,
    ) -> Result<()> {
        save::save(&self.export(outputs)?, path.as_ref())
    }

    fn export(
        &self,
        outputs: impl IntoIterator<Item = (impl Into<String>, Var)>,
    ) -> Result<Export> {
        let outputs = outputs.into_iter().map(|(name, var)| (name.into(), var)).collect();
        export::export(self, outputs, &[], &HashMap::new())
    }
}

impl Tensor {
    /// Decodes a serialised ONNX `TensorProto`, as in the `.pb` files of a model's test data.
    pub fn from_onnx(bytes: &[u8]) -> Result<Self> {
        tensor::decode(reader::decode("an ONNX tensor", Holder::Tensor, bytes, bytes.len() as u64)?)
    }
}
