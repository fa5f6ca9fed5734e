//! Elementwise functions of one tensor.

use bytemuck::Zeroable;
use rten_simd::SimdUnaryOp;

use super::elementwise::{self, Elementwise, Expression, Loop};
use super::{Identity, Lowering, Operand, Operator, Spelling, all_floats, with_number};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::kernel::wgsl;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    Relu,
    Sqrt,
    Erf,
}

impl Operator for Unary {
    fn name(&self) -> &'static str {
        match self {
            Self::Relu => "Relu",
            Self::Sqrt => "Sqrt",
            Self::Erf => "Erf",
        }
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        ensure!(inputs[0] != DType::Bool, "there is no arithmetic on bool");
        if *self == Self::Relu { Ok(inputs.to_vec()) } else { all_floats(inputs) }
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![inputs[0].shape().to_vec()])
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn elementwise(&self) -> Option<&dyn Elementwise> {
        Some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        elementwise::lower(self, cx)
    }
}

impl Elementwise for Unary {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        match self {
            Self::Relu => with_number!(inputs[0].ty.dtype(), T => {
                Loop::unary(|x: T| if x < T::zeroed() { T::zeroed() } else { x })
            }),
            Self::Sqrt => Loop::unary(f32::sqrt),
            Self::Erf => Loop::of_slices(|from: &[f32], to| {
                to.copy_from_slice(from);
                rten_vecmath::Erf {}.map_mut(to);
            })
            .weighing(8),
        }
    }

    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        let function = |call| Expression::new(call).using(wgsl!("lib/functions"));
        match (self, inputs[0].ty.dtype()) {
            (Self::Relu, DType::I64) => Expression::new("select(x, vec2(0u), i64_is_negative(x))"),
            (Self::Relu, dtype) => {
                Expression::new("select(x, Num(0), x < Num(0))").generic_over(dtype)
            }
            (Self::Sqrt, _) => function("square_root(x)"),
            (Self::Erf, _) => function("erf(x)"),
        }
    }
}
