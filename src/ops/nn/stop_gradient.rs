//! Keeping gradients from a value.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Kind, Operator, Shapes, Spelling, TensorInfo};

/// Gives its input. Only differentiating tells the two apart.
pub(crate) struct StopGradient;

impl Operator for StopGradient {
    fn name(&self) -> &'static str {
        "Identity"
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Ok(inputs.to_vec())
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        Ok(vec![inputs[0].shape.clone()])
    }

    fn kind(&self) -> Kind {
        Kind::Free
    }
}
