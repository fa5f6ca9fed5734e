//! Layer normalisation, and its kin without the mean or the weights.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Operator, Precision, Shapes, TensorInfo, compared_by};
use crate::ops::{all_broadcast, all_floats, axis};

/// `(x - mean) / sqrt(variance + epsilon) × scale + bias`, with the statistics taken over the last
/// axes. It takes `x`, then optionally the scale, then optionally the bias. The weights broadcast as
/// they do for Mul and Add.
pub(crate) struct Normalisation {
    /// How many axes those are.
    pub axes: usize,
    /// If not, the mean is taken as zero.
    pub is_centred: bool,
    pub epsilon: f32,
}

impl Normalisation {
    /// The number of elements that are normalised together.
    pub fn row_len(&self, shape: &[usize]) -> usize {
        shape[shape.len() - self.axes..].iter().product()
    }
}

compared_by!(Normalisation, |it| (it.axes, it.is_centred, it.epsilon.to_bits()));

impl Operator for Normalisation {
    fn name(&self) -> &'static str {
        if self.is_centred { "LayerNormalization" } else { "RMSNormalization" }
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        axis(-(self.axes as i64), inputs[0].rank())?;
        all_broadcast(inputs, assume)
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
