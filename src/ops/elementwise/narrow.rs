//! `f16` is a format for storage: arithmetic on it is done in `f32`, and stays in `f32` from one
//! operator to the next.
//!
//! Rounding after every operator would follow ONNX to the letter, but a normalisation that is spelt
//! out then overflows when it squares 256. ONNX Runtime's CPU provider does not round there either.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::Cast;

/// Declares an `f32` value to be `f16`. Unlike a [`Cast`], it rounds only if the value is stored.
/// It ends the operators that are built from others in `f32`, such as a layer normalisation.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Narrow;

impl Narrow {
    const CAST: Cast = Cast(DType::F16);
}

impl Operator for Narrow {
    fn name(&self) -> &'static str {
        Self::CAST.name()
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        Self::CAST.spell(node)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Self::CAST.dtypes(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        Self::CAST.shapes(inputs, assume)
    }
}
