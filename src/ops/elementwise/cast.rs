//! Conversion between dtypes.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Attribute, Identity, Kind, Operator, Shapes, Spelling, TensorInfo};

/// Floats round to nearest even. A float becomes an integer by truncating and saturating, with NaN
/// as 0. An integer that does not fit another keeps its low bits, as ONNX specifies.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Cast(pub DType);

impl Operator for Cast {
    fn name(&self) -> &'static str {
        "Cast"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.set("to", Attribute::DType(self.0));
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![self.0])
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        Ok(vec![inputs[0].shape.clone()])
    }

    fn kind(&self) -> Kind {
        Kind::Elementwise
    }
}
