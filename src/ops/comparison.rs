//! Comparing two tensors, with broadcasting.

use bytemuck::Pod;

use super::elementwise::{self, Elementwise, Expression, Loop};
use super::{Identity, Lowering, Operand, Operator, Spelling, all_numbers, common_dtype};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::wgsl;

/// None holds for a NaN, and -0 equals 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Comparison {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }

    /// One loop serves all five, since memory bounds its speed.
    fn of<T: Pod + PartialOrd>(self) -> Loop {
        let [less, equal, greater] = b"<=>".map(|it| self.symbol().as_bytes().contains(&it));
        Loop::binary(move |x: T, y| u8::from((x < y) & less | (x == y) & equal | (x > y) & greater))
    }
}

impl Operator for Comparison {
    fn name(&self) -> &'static str {
        match self {
            Self::Equal => "Equal",
            Self::Less => "Less",
            Self::LessOrEqual => "LessOrEqual",
            Self::Greater => "Greater",
            Self::GreaterOrEqual => "GreaterOrEqual",
        }
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        match self {
            Self::Equal => _ = common_dtype(inputs)?,
            _ => _ = all_numbers(inputs)?,
        }
        Ok(vec![DType::Bool])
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

impl Elementwise for Comparison {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        let dtype = inputs[0].ty.dtype();
        let wide = if dtype.is_float() { self.of::<f32>() } else { self.of::<i64>() };
        wide.widened(dtype, DType::Bool)
    }

    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        let holds = ordered(inputs[0].ty.dtype(), self.symbol());
        Expression::new(format!("u32({holds})")).using(wgsl!("elementwise/order"))
    }
}

/// The condition, in terms of `order.wgsl`, that `x` stands in `relation` to `y`.
pub(super) fn ordered(dtype: DType, relation: &str) -> String {
    match dtype {
        DType::F32 | DType::F16 => {
            format!("!is_nan(x) && !is_nan(y) && (rank(x) {relation} rank(y))")
        }
        DType::I64 => format!("(i64_order(x, y) {relation} 0)"),
        _ => format!("(x {relation} y)"),
    }
}
