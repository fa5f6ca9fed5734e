//! Where the largest or the smallest element along an axis is.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Expr, Identity, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::{all_numbers, axis};

/// A NaN counts as beyond every number, either way.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ArgExtreme {
    pub largest: bool,
    pub axis: i64,
    pub keep_dims: bool,
    /// Whether a tie goes to the last, rather than the first.
    pub last: bool,
}

impl Operator for ArgExtreme {
    fn name(&self) -> &'static str {
        if self.largest { "ArgMax" } else { "ArgMin" }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("axis", self.axis).flag("keepdims", self.keep_dims);
        node.flag("select_last_index", self.last);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_numbers(inputs).map(|_| vec![DType::I64])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let mut shape = inputs[0].shape.clone();
        let axis = axis(self.axis, shape.len())?;
        let len = std::mem::replace(&mut shape[axis], Expr::ONE);
        let is_valid = shape.contains(&Expr::ZERO) || assume.positive(len);
        ensure!(is_valid, "axis {axis} of {} is empty", inputs[0]);
        if !self.keep_dims {
            shape.remove(axis);
        }
        Ok(vec![shape])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
