//! `f16` and `bf16` are formats for storage: arithmetic on them is done in `f32`, and stays in `f32`
//! from one operator to the next.
//!
//! Rounding after every operator would follow ONNX to the letter, but a normalisation that is spelt
//! out then overflows when it squares 256. ONNX Runtime's CPU provider does not round there either.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::Cast;

/// Declares an `f32` value to be a narrow float. Unlike a [`Cast`], it rounds only if the value is
/// stored. It ends the operators that are built from others in `f32`, such as a Gemm.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Narrow(pub DType);

impl Operator for Narrow {
    fn name(&self) -> &'static str {
        Cast(self.0).name()
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        Cast(self.0).spell(node)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Cast(self.0).dtypes(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        Cast(self.0).shapes(inputs, assume)
    }
}
