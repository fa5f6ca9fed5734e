//! Quantizing a tensor by its own range.

use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::ir::{Assumptions, Identity, Operator, Shapes, Spelling, TensorInfo};

/// Gives the data as `u8`, its scale and its zero point. A NaN makes the scale NaN.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct DynamicQuantize;

impl Operator for DynamicQuantize {
    fn name(&self) -> &'static str {
        "DynamicQuantizeLinear"
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        match inputs[0] {
            DType::F32 => Ok(vec![DType::U8, DType::F32, DType::U8]),
            dtype => Err(unsupported!("only f32 is supported, not {dtype}")),
        }
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        Ok(vec![inputs[0].shape.clone(), Vec::new(), Vec::new()])
    }
}
