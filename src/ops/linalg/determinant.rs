//! Determinants.

use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::ir::{Assumptions, Identity, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::all_floats;

/// One number for each square matrix of a stack.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Determinant;

impl Operator for Determinant {
    fn name(&self) -> &'static str {
        "Det"
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        match inputs[0].shape[..] {
            [ref batch @ .., rows, columns] if assume.equal(rows, columns) => {
                Ok(vec![batch.into()])
            }
            _ => Err(invalid!("expected square matrices, not {}", inputs[0])),
        }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
