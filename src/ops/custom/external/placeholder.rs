//! What stands for an extern operator where its loader is not at hand.

use std::fmt;
use std::sync::Arc;

use super::{Call, ExternOperator};
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::ops::common_dtype;

/// An extern operator's name and blob with outputs of fixed shapes, for
/// [`Graph::placeholder`](crate::Graph::placeholder).
#[derive(Clone)]
#[must_use]
pub struct Placeholder {
    pub(super) name: String,
    pub(super) data: Arc<Vec<u8>>,
    pub(super) outputs: Outputs,
}

#[derive(Clone)]
pub(super) struct Outputs(Vec<(Option<DType>, Vec<usize>)>);

impl Placeholder {
    /// One with no outputs yet, for the operator that [`Graph::external`](crate::Graph::external)
    /// would make of `name` and `data`.
    pub fn new(name: &str, data: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), data: Arc::new(data.into()), outputs: Outputs(Vec::new()) }
    }

    /// Adds an output. With `None` for a dtype, it has the one that the inputs share.
    pub fn output(mut self, dtype: impl Into<Option<DType>>, shape: impl AsRef<[usize]>) -> Self {
        self.outputs.0.push((dtype.into(), shape.as_ref().to_vec()));
        self
    }
}

impl ExternOperator for Outputs {
    fn output_count(&self) -> usize {
        self.0.len()
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        self.0.iter().map(|(dtype, _)| dtype.map_or_else(|| common_dtype(inputs), Ok)).collect()
    }

    fn shapes(&self, _inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>> {
        Ok(self.0.iter().map(|(_, shape)| shape.clone()).collect())
    }

    fn execute(&mut self, _call: Call<'_>) -> Result<()> {
        Err(unsupported!("it cannot run; save the graph, and load it where its loader is"))
    }
}

impl fmt::Debug for Placeholder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Placeholder({:?} of {} bytes)", self.name, self.data.len())
    }
}
