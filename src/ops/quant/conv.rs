//! The exact convolution of bytes, less their zero points.

use super::MatMulInteger;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Expr, Identity, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::{Conv, check_single};

/// Takes the data, the filters, the data's one zero point, and one for all filters or for each.
/// The padding stands for zero. The result, and any further inputs, are as for [`MatMulInteger`].
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ConvInteger(pub Conv);

impl Operator for ConvInteger {
    fn name(&self) -> &'static str {
        "ConvInteger"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        self.0.spell(node)
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        MatMulInteger.dtypes(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let shapes = self.0.shapes(&inputs[..2], assume)?;
        check_single(&inputs[2], assume)?;
        let (filters, zeros) = (&inputs[1].shape, &inputs[3]);
        ensure!(
            zeros.len() == Expr::ONE || assume.same_shape(&zeros.shape, &filters[..1]),
            "zero points of {zeros} do not suit filters of {filters:?}"
        );
        Ok(shapes)
    }
}
