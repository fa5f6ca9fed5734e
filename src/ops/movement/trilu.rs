//! Keeping a triangle of each matrix.

use std::hash::Hash;

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Identity, Operator, Role, Shapes, Spelling, TensorInfo};
use crate::ops::{check_single, data_and_integers};

/// Takes the matrices, and the last diagonal to keep, counted up from the main one.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Trilu {
    pub upper: bool,
}

impl Operator for Trilu {
    fn name(&self) -> &'static str {
        "Trilu"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.flag("upper", self.upper);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        ensure!(inputs[0].rank() >= 2, "expected matrices, not {}", inputs[0]);
        check_single(&inputs[1], assume)?;
        Ok(vec![inputs[0].shape.clone()])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }
}
