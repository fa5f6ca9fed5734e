//! The exact product of matrices of bytes, less their zero points.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::ir::{Assumptions, Expr, Identity, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::{MatMul, common_dtype};

/// Of two operands as for [`MatMul`], and then their zero points. The result is `i32`, and wraps.
///
/// On the CPU, three more inputs may give each column an offset, a factor and a term. The result is
/// then the `f32` `(sum + offset) × factor + term`. With a zero point as one more, it is that quantized.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct MatMulInteger;

impl Operator for MatMulInteger {
    fn name(&self) -> &'static str {
        "MatMulInteger"
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        for side in 0..2 {
            let dtype = common_dtype(&[inputs[side], inputs[side + 2]])?;
            ensure!(matches!(dtype, DType::U8 | DType::I8), "expected u8 or i8, not {dtype}");
        }
        Ok(vec![match inputs[4..] {
            [] => DType::I32,
            [_, _, _, zero] => zero,
            _ => DType::F32,
        }])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let shapes = MatMul::Stacked.shapes(&inputs[..2], assume)?;
        for side in 0..2 {
            let stack = MatMul::Stacked.axes(side, &inputs[side].shape).expect("it is checked");
            let mut most = [Expr::ONE; 2];
            most[side] = stack.kept.unwrap_or(Expr::ONE);
            check_zeros(&inputs[side + 2], stack.batch, most, assume)?;
        }
        Ok(shapes)
    }
}

/// Checks the zero points of a `batch` of matrices, which may each have `most` of them: a column
/// or a row. A vector stands for either.
fn check_zeros(
    zeros: &TensorInfo,
    batch: &[Expr],
    most: [Expr; 2],
    assume: &Assumptions,
) -> Result<()> {
    let (own_batch, each) = zeros.shape.split_at(zeros.rank().saturating_sub(2));
    let is_single = |shape: &[Expr]| shape.iter().all(|&len| len == Expr::ONE);
    ensure!(
        is_single(each)
            || assume.same_shape(each, &[most[0] * most[1]])
            || assume.same_shape(each, &most),
        "zero points of {zeros} do not fit {most:?}"
    );
    if !is_single(own_batch) && !assume.same_shape(own_batch, batch) {
        return Err(unsupported!("zero points of {zeros} are not for a stack of {batch:?}"));
    }
    Ok(())
}
