//! Where the largest or the smallest few elements along an axis are.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{
    Assumptions, Expr, Identity, Operator, Precision, Role, Shapes, Spelling, TensorInfo,
};
use crate::ops::{all_numbers, axis, single};

/// Takes the data and `k`, and gives the indices in order. Of equal elements the first comes first,
/// and a NaN is above every number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TopK {
    pub axis: i64,
    pub largest: bool,
}

impl Operator for TopK {
    fn name(&self) -> &'static str {
        "TopK"
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("axis", self.axis).flag("largest", self.largest).skips_first_output = true;
        Ok(())
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        ensure!(inputs[1] == DType::I64, "k must be i64, not {}", inputs[1]);
        all_numbers(&inputs[..1]).map(|_| vec![DType::I64])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (mut shape, k) = (inputs[0].shape.clone(), single(&inputs[1], assume)?);
        let axis = axis(self.axis, shape.len())?;
        let fits = assume.at_most(Expr::ZERO, k) && assume.at_most(k, shape[axis]);
        ensure!(fits, "axis {axis} of {} does not have {k:?} elements", inputs[0]);
        shape[axis] = k;
        Ok(vec![shape])
    }

    fn role(&self, input: usize) -> Role {
        [Role::Data, Role::Parameter][input]
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
