//! The layouts in which the CPU's implementations want their constant inputs.

use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::host_memory::HostMemory;
use crate::base::tensor::Tensor;
use crate::ir::{Operand, Operator, infer};
use crate::lower::common::conv::filter_matrices;
use crate::lower::common::matmul::{MatrixStack, Stack};
use crate::lower::common::matmul_integer::right_of;
use crate::lower::common::recurrent::input_matrix;
use crate::lower::cpu::quant::conv::Filters;
use crate::lower::evaluate::evaluate;
use crate::ops::{ConvInteger, ConvTranspose, MatMulInteger, Recurrent, Transpose, Weight};
use crate::platform::widening::can_load_f16;

/// A constant is rearranged once, when compiling. Any other input is, in each run.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Layout {
    /// For a product of floats, though the elements may be narrower.
    FloatPanels(MatrixStack),
    IntegerPanels(MatrixStack),
    IntegerFilters(Filters),
    /// Each of a stack of so many matrices is transposed.
    Transposed(usize),
}

impl Layout {
    /// That of an operator's weights, and the weights in the shape that it starts from. `is_stored`
    /// says whether they are the operator's input just as they are.
    pub fn of(operator: &dyn Operator, weight: Weight, is_stored: bool) -> Option<(Self, Weight)> {
        let shape = &weight.shape()[..];
        let stack = if shape.is_empty() {
            return None;
        } else if let Some(matmul) = operator.downcast() {
            let stack = Stack::new(matmul, 1, shape)?;
            MatrixStack::of_right(&if weight.is_transposed { stack.flipped() } else { stack })
        } else if let Some(conv) = operator.downcast().filter(|_| !weight.is_transposed) {
            filter_matrices(conv, shape)?
        } else if operator.is::<Recurrent>() {
            input_matrix(shape)?
        } else if let Some(&ConvTranspose { groups, .. }) = operator.downcast() {
            let fits = is_stored && shape[0].checked_rem(groups) == Some(0);
            return fits.then_some((Self::Transposed(groups), weight));
        } else if let Some(ConvInteger(conv)) = operator.downcast() {
            let filters = Filters::new(shape).filter(|_| is_stored && conv.groups == 1)?;
            return Some((Self::IntegerFilters(filters), weight));
        } else {
            let fits = is_stored && operator.is::<MatMulInteger>();
            return fits.then(|| (Self::IntegerPanels(right_of(shape)), weight));
        };
        if weight.elements.dtype() == DType::F16 && !can_load_f16(weight.elements.as_slice().ok()?)
        {
            return None;
        }
        Some((Self::FloatPanels(stack), weight.with_elements_as(&stack.stored_sides())?))
    }
}

/// Transposes each of the matrices that the first axis divides into.
pub(crate) fn transposed(tensor: &Tensor, matrices: usize) -> Result<Arc<HostMemory>> {
    let (rows, columns) = (tensor.shape()[0] / matrices, tensor.shape()[1..].iter().product());
    let stack = [Operand::known(tensor.reshape([matrices, rows, columns])?)];
    let transpose = Transpose { permutation: Some(vec![0, 2, 1]) };
    let types = infer(&transpose, &stack)?;
    Ok(evaluate(&transpose, &"Transpose".into(), &stack, &types)?[0].memory().clone())
}
