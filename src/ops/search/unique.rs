//! The distinct slices along an axis.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::axis;

/// Gives where each distinct slice first is, which of those each slice equals, and how often each
/// comes. The first and the last are padded with zeros to the length of the axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Unique {
    pub axis: i64,
    /// Otherwise they are in the order in which they first come.
    pub sorted: bool,
}

impl Operator for Unique {
    fn name(&self) -> &'static str {
        "Unique"
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("axis", self.axis).flag("sorted", self.sorted).skips_first_output = true;
        Ok(())
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![DType::I64; 3])
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        Ok(vec![vec![inputs[0].shape[axis(self.axis, inputs[0].rank())?]]; 3])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
