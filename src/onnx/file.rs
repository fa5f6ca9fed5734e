//! A model's file, and the separate files of its weights.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use super::census::Holder;
use super::{Model, external_data, folder, import, proto, reader, tensor};
use crate::base::error::{Result, ensure, listed};
use crate::node::CompNode;
use crate::platform;

/// An ONNX file that has been read but not yet loaded, so that weights which it keeps in separate
/// files can be given from anywhere. [`Model::from_onnx_file`] finds those that lie beside it.
///
/// ```
/// use compnode::{CompNode, Model, OnnxFile, Result};
/// use std::io::Cursor;
///
/// fn load(node: &CompNode, fetch: impl Fn(&str) -> Vec<u8>) -> Result<Model> {
///     let bytes = fetch("model.onnx");
///     let mut file = OnnxFile::read(&bytes[..], bytes.len() as u64)?;
///     while let Some(missing) = file.next_missing()? {
///         file.provide(&missing.location, Cursor::new(fetch(&missing.location)))?;
///     }
///     file.load(node)
/// }
/// ```
pub struct OnnxFile(pub(super) proto::Model);

/// A separate file that an [`OnnxFile`] has weights in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExternalData {
    /// A relative path that stays within the model's folder.
    pub location: String,
    /// The name of the first tensor that is in it.
    pub tensor: String,
}

impl OnnxFile {
    /// Reads the next `len` bytes of `source`. The weights go straight into place.
    pub fn read(source: impl Read, len: u64) -> Result<Self> {
        reader::decode("an ONNX model", Holder::Model, source, len).map(Self)
    }

    /// The first separate file that has yet to be provided. Fails if its location is absolute or
    /// hidden, or leads out of the model's folder.
    pub fn next_missing(&mut self) -> Result<Option<ExternalData>> {
        let Some((name, tensor)) = self.external_tensors().into_iter().next() else {
            return Ok(None);
        };
        let location = external_data::location(tensor).map_err(|it| tensor::within(it, &name))?;
        Ok(Some(ExternalData { location: location.into(), tensor: name }))
    }

    /// Reads the tensors that are at `location` from `file`, in the order of their offsets.
    pub fn provide(&mut self, location: &str, mut file: impl Read + Seek) -> Result<()> {
        let mut tensors = self.external_tensors();
        tensors.retain(|(_, it)| external_data::location(it).is_ok_and(|it| it == location));
        ensure!(!tensors.is_empty(), "no tensor lacks data from {location:?}");
        let offset = |it: &proto::Tensor| external_data::offset(it).unwrap_or(0);
        platform::sort_by_key(&mut tensors, |(_, it)| offset(it));
        external_data::check_file(&mut file).map_err(|it| it.within(location))?;
        let mut tensors = tensors.into_iter().peekable();
        while let Some((name, tensor)) = tensors.next() {
            let next = tensors.peek().map_or(u64::MAX, |(_, it)| offset(it));
            external_data::read(tensor, &mut file, next).map_err(|it| tensor::within(it, &name))?;
        }
        Ok(())
    }

    /// Makes it a graph for `node`. Fails if a separate file is still missing.
    pub fn load(self, node: &CompNode) -> Result<Model> {
        import::import(node, self.0)
    }

    /// Reads a file, and the separate files in its folder, and makes them a graph for `node`.
    pub(super) fn load_from(node: &CompNode, path: &Path) -> Result<Model> {
        let mut source = File::open(path)?;
        let metadata = source.metadata()?;
        let mut file = if metadata.is_file() {
            Self::read(source, metadata.len())?
        } else {
            // A pipe does not know its length.
            let mut bytes = Vec::new();
            source.read_to_end(&mut bytes)?;
            Self::read(&bytes[..], bytes.len() as u64)?
        };
        let mut files = vec![path.into()];
        while let Some(ExternalData { location, tensor }) = file.next_missing()? {
            let beside = path.with_file_name(&location);
            let data =
                folder::open_weights(path, &beside).map_err(|it| it.within(beside.display()));
            file.provide(&location, data.map_err(|it| tensor::within(it, &tensor))?)?;
            files.push(beside);
        }
        Ok(Model { files, ..file.load(node)? })
    }

    /// Each with its name. One in an attribute goes by that of its node's output.
    fn external_tensors(&mut self) -> Vec<(String, &mut proto::Tensor)> {
        let is_external = |tensor: &&mut proto::Tensor| tensor.data_location == proto::EXTERNAL;
        let mut graphs = Vec::from_iter(&mut self.0.graph);
        let (mut tensors, mut nodes, mut attributes) = (Vec::new(), Vec::new(), Vec::new());
        for function in &mut self.0.functions {
            nodes.extend(&mut function.nodes);
            attributes.extend(function.defaults.iter_mut().map(|it| (it.name.clone(), it)));
        }
        while !(graphs.is_empty() && nodes.is_empty() && attributes.is_empty()) {
            for graph in graphs.drain(..) {
                let external = graph.initializers.iter_mut().filter(is_external);
                tensors.extend(external.map(|it| (it.name.clone(), it)));
                nodes.extend(&mut graph.nodes);
            }
            for proto::Node { outputs, attributes: own, .. } in nodes.drain(..) {
                let holders =
                    own.iter_mut().filter(|it| it.tensor.is_some() || it.subgraph.is_some());
                attributes.extend(holders.map(|it| (listed(&*outputs), it)));
            }
            for (name, proto::Attribute { tensor, subgraph, .. }) in attributes.drain(..) {
                tensors.extend(tensor.as_deref_mut().filter(is_external).map(|it| (name, it)));
                graphs.extend(subgraph.as_deref_mut());
            }
        }
        tensors
    }
}

impl fmt::Debug for OnnxFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "OnnxFile({} nodes)", self.0.graph.as_ref().map_or(0, |it| it.nodes.len()))
    }
}
