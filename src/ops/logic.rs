//! Operators on truth values, with broadcasting.

use bytemuck::Pod;

use super::elementwise::{self, Elementwise, Expression, Loop};
use super::{Identity, Lowering, Operand, Operator, Spelling, common_dtype, with_bits};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Logic {
    Not,
    And,
    Or,
    Xor,
    /// The second input where the first is true, and elsewhere the third.
    Where,
}

impl Operator for Logic {
    fn name(&self) -> &'static str {
        match self {
            Self::Not => "Not",
            Self::And => "And",
            Self::Or => "Or",
            Self::Xor => "Xor",
            Self::Where => "Where",
        }
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        ensure!(inputs[0] == DType::Bool, "expected bool, not {}", inputs[0]);
        Ok(vec![common_dtype(if *self == Self::Where { &inputs[1..] } else { inputs })?])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        elementwise::shapes(inputs)
    }

    fn elementwise(&self) -> Option<&dyn Elementwise> {
        Some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        elementwise::lower(self, cx)
    }
}

impl Elementwise for Logic {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        // Whether the result is true for both inputs, and for just one.
        let (both, one) = match self {
            Self::Not => return Loop::unary(|x: u8| x ^ 1),
            Self::Where => return with_bits!(inputs[1].ty.dtype(), T => choose::<T>()),
            Self::And => (1, 0),
            Self::Or => (1, 1),
            Self::Xor => (0, 1),
        };
        Loop::binary(move |x: u8, y| x & y & both | (x ^ y) & one)
    }

    fn in_wgsl(&self, _: &[Operand]) -> Expression {
        Expression::new(match self {
            Self::Not => "x ^ 1u",
            Self::And => "x & y",
            Self::Or => "x | y",
            Self::Xor => "x ^ y",
            Self::Where => "select(z, y, x != 0u)",
        })
    }
}

fn choose<T: Pod>() -> Loop {
    Loop::ternary(|condition: u8, yes: T, no: T| {
        std::hint::select_unpredictable(condition != 0, yes, no)
    })
}
