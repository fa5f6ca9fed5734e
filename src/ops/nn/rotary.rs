//! Rotary position embeddings, as Hugging Face's models spell them.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Operator, Precision, Shapes, TensorInfo};
use crate::ops::{all_floats, broadcast};

/// Takes the cosines, the sines, and one tensor or two. Each result is
/// `x × cos + concat(-second half of x, first half of x) × sin`.
///
/// The cosines and the sines have one shape. All have the same even length along their last axis.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Rotary;

impl Rotary {
    pub const MAX_RANK: usize = 4;
}

impl Operator for Rotary {
    fn name(&self) -> &'static str {
        "RotaryEmbedding"
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Ok(all_floats(inputs)?.repeat(inputs.len() - 2))
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        inputs[2..].iter().map(|x| broadcast(&x.shape, &inputs[0].shape, assume)).collect()
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
