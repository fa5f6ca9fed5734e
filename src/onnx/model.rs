//! A loaded model, before it is compiled.

use std::collections::HashMap;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::OnnxFile;
use super::export::{Export, export};
use crate::base::error::{Error, Result, invalid, listed};
use crate::graph::{Graph, Var};
use crate::ir::Dim;
use crate::node::CompNode;
use crate::sequence::{Comparer, Sequence};

/// An ONNX model as a [`Graph`], to extend or to cut short before compiling.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, Model};
///
/// let model = Model::from_onnx_file(&CompNode::load_blocking("auto")?, "assets/digits.onnx")?;
/// let average = model.value("probabilities")?.mean([0], false)?;
/// let sequence = model.graph().compile([("average", average)])?;
/// assert!(sequence.output_names().eq(["average"]));
/// # Ok::<(), compnode::Error>(())
/// ```
///
/// A sequence may keep the weights in a form of its own, so drop the model once it is compiled.
pub struct Model {
    pub(super) graph: Graph,
    pub(super) values: HashMap<String, Var>,
    /// Why the values that no output needs, and that are unsupported, are not among those.
    pub(super) refused: HashMap<String, Arc<Error>>,
    pub(super) outputs: Vec<(String, Var)>,
    /// What the file says of each output's dimensions.
    pub(super) output_dims: Vec<Option<Vec<Dim>>>,
    /// The names of the initializers that hold floats.
    pub(super) weights: Vec<String>,
    /// How many values the graph had when it was loaded.
    pub(super) loaded_values: usize,
    pub(super) files: Vec<PathBuf>,
}

impl Model {
    /// Loads the model in `bytes` for `node`. If it has weights in separate files, see [`OnnxFile`].
    ///
    /// A damaged model is [`Error::Invalid`]. One with operators that are
    /// missing here is [`Error::Unsupported`], which lists them all.
    pub fn from_onnx(node: &CompNode, bytes: &[u8]) -> Result<Self> {
        Self::from_onnx_reader(node, bytes, bytes.len() as u64)
    }

    /// Loads the model in a file, with any weights that it keeps in separate files in its folder.
    /// They are read straight into place, so this takes about half the memory of reading the file
    /// first.
    pub fn from_onnx_file(node: &CompNode, path: impl AsRef<Path>) -> Result<Self> {
        let loaded = OnnxFile::load_from(node, path.as_ref());
        loaded.map_err(|error| error.within(path.as_ref().display()))
    }

    /// Loads the model in the next `len` bytes of `source`, as a file is loaded.
    pub fn from_onnx_reader(node: &CompNode, source: impl Read, len: u64) -> Result<Self> {
        OnnxFile::read(source, len)?.load(node)
    }

    /// The names of the operators that a model may use. Those of other domains than ONNX's come
    /// last, as `com.microsoft::Name` and `compnode::Name`.
    pub fn operators() -> impl Iterator<Item = &'static str> {
        let control = super::control::OPERATORS.iter().map(|row| row.0);
        let rows = super::operators::OPERATORS.iter().chain(super::operators::MICROSOFT);
        control.chain(rows.map(|row| row.0)).chain(["compnode::Extern", "compnode::Kernel"])
    }

    /// The files that [`from_onnx_file`](Self::from_onnx_file) read: the model's, and then those of
    /// its weights. A model that was loaded in another way has none.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(PathBuf::as_path)
    }

    /// The model's operators.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The input, weight, intermediate value or output that the model calls `name`. Fails for one
    /// that needs something unsupported, which a model may have as long as its outputs do not.
    pub fn value(&self, name: &str) -> Result<Var> {
        if let Some(reason) = self.refused.get(name) {
            return Err(Error::clone(reason).within(format_args!("the value {name:?}")));
        }
        self.values.get(name).cloned().ok_or_else(|| {
            let outputs = listed(self.output_names());
            invalid!("the model has no value {name:?}; its outputs are: {outputs}")
        })
    }

    /// The names of the model's outputs, in order.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(|(name, _)| name.as_str())
    }

    /// Makes `value` the model's output `name`, in place of any that it has of that name.
    ///
    /// Unlike compiling the [`graph`](Self::graph), [`compile`](Self::compile) then frees each weight
    /// as soon as it has been prepared.
    pub fn set_output(&mut self, name: impl Into<String>, value: Var) {
        let name = name.into();
        match self.outputs.iter().position(|(own, _)| *own == name) {
            Some(index) => (self.outputs[index].1, self.output_dims[index]) = (value, None),
            None => {
                self.outputs.push((name, value));
                self.output_dims.push(None);
            }
        }
    }

    /// A comparer of what the model's own outputs need.
    pub fn comparer(&self) -> Result<Comparer> {
        self.graph.comparer(self.outputs.iter().cloned())
    }

    /// Compiles the model's own outputs.
    pub fn compile(self) -> Result<Sequence> {
        // Each value holds the graph, and so the weights that compiling would free.
        drop(self.values);
        Sequence::compile(self.graph, self.outputs)
    }

    /// As [`Graph::to_onnx`], for the model's own outputs. Its values keep their names.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        self.export()?.to_bytes()
    }

    /// As [`Graph::save_onnx`], for the model's own outputs. Its values keep their names.
    #[cfg(not(target_family = "wasm"))]
    pub fn save_onnx(&self, path: impl AsRef<Path>) -> Result<()> {
        super::save::save(&self.export()?, path.as_ref())
    }

    fn export(&self) -> Result<Export> {
        export(&self.graph, self.outputs.clone(), &self.output_dims, &self.values)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({:?}, giving {})", self.graph, listed(self.output_names()))
    }
}
