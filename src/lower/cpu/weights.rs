//! The layouts in which the CPU's implementations want their constant inputs.

use std::sync::Arc;

use super::quant::packing::pack_constant;
use crate::base::error::Result;
use crate::base::host_memory::HostMemory;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Operand, Operator, infer};
use crate::lower::common::conv::filter_matrices;
use crate::lower::common::matmul::{MatrixStack, Stack};
use crate::lower::common::matmul_integer::right_of;
use crate::lower::evaluate::evaluate;
use crate::ops::{ConvTranspose, MatMulInteger, Transpose};

/// A constant is rearranged once, when compiling. Any other input is, in each run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum WeightLayout {
    FloatPanels(MatrixStack),
    IntegerPanels(MatrixStack),
    /// Each of a stack of so many matrices is transposed.
    Transposed(usize),
}

impl WeightLayout {
    pub fn of(operator: &dyn Operator, input: usize, ty: &TensorType) -> Option<Self> {
        let shape = ty.shape();
        if input != 1 || shape.is_empty() {
            None
        } else if let Some(matmul) = operator.downcast() {
            Some(Self::FloatPanels(MatrixStack::of_right(&Stack::new(matmul, 1, shape)?)))
        } else if let Some(conv) = operator.downcast() {
            filter_matrices(conv, shape).map(Self::FloatPanels)
        } else if let Some(&ConvTranspose { groups, .. }) = operator.downcast() {
            (shape[0].checked_rem(groups) == Some(0)).then_some(Self::Transposed(groups))
        } else {
            operator.is::<MatMulInteger>().then(|| Self::IntegerPanels(right_of(shape)))
        }
    }

    pub fn apply(self, tensor: &Tensor) -> Result<Arc<HostMemory>> {
        match self {
            Self::FloatPanels(packing) => packing.apply(tensor),
            Self::IntegerPanels(packing) => pack_constant(packing, tensor),
            Self::Transposed(matrices) => {
                let (rows, columns) =
                    (tensor.shape()[0] / matrices, tensor.shape()[1..].iter().product());
                let stack = [Operand::known(tensor.reshape([matrices, rows, columns])?)];
                let transpose = Transpose { permutation: Some(vec![0, 2, 1]) };
                let types = infer(&transpose, &stack)?;
                Ok(evaluate(&transpose, &"Transpose".into(), &stack, &types)?[0].memory().clone())
            }
        }
    }
}
