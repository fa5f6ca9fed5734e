//! The loops of arithmetic, comparisons, logic and the bitwise operators.

use bytemuck::Pod;

use super::loops::{CpuArithmetic, Loop};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::Operand;
use crate::lower::common::elementwise::{division_by_zero, is_two};
use crate::lower::cpu::dtypes::with_bits;
use crate::ops::{Binary, Bitwise, Comparison, Logic};

impl CpuArithmetic for Binary {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        use DType::{BF16, Bool, F16, F32, I8, I16, I32, I64, U8, U32};
        match inputs[0].ty.dtype() {
            _ if *self == Self::Pow && is_two(&inputs[1]) => Loop::unary(|x: f32| x * x),
            dtype @ (F32 | F16 | BF16) => self.of_f32().widened(dtype, dtype),
            dtype @ (I64 | I32 | U32 | I16 | I8 | U8 | Bool) => self.of_integers(dtype),
        }
    }
}

impl Binary {
    fn of_f32(self) -> Loop {
        match self {
            Self::Add => Loop::binary(|x: f32, y| x + y),
            Self::Sub => Loop::binary(|x: f32, y| x - y),
            Self::Mul => Loop::binary(|x: f32, y| x * y),
            Self::Div => Loop::binary(|x: f32, y| x / y),
            Self::Pow => Loop::of_calls(|x: f32, y| Ok(x.powf(y))),
            Self::Rem => Loop::of_calls(|x: f32, y| Ok(x % y)),
            Self::Mod => Loop::of_calls(|x: f32, y| {
                let rest = x % y;
                let is_short = rest != 0.0 && (rest < 0.0) != (y < 0.0);
                Ok(if is_short { rest + y } else { rest.copysign(y) })
            }),
            Self::Min => Loop::binary(|x: f32, y| if y < x || y.is_nan() { y } else { x }),
            Self::Max => Loop::binary(|x: f32, y| if y > x || y.is_nan() { y } else { x }),
            Self::PRelu => Loop::binary(|x: f32, y| if x < 0.0 { x * y } else { x }),
        }
    }

    fn of_integers(self, dtype: DType) -> Loop {
        let wide = match self {
            // These three give the same bits, signed or not.
            Self::Add => return with_bits!(dtype, T => Loop::binary(T::wrapping_add)),
            Self::Sub => return with_bits!(dtype, T => Loop::binary(T::wrapping_sub)),
            Self::Mul => return with_bits!(dtype, T => Loop::binary(T::wrapping_mul)),
            Self::Div => Loop::of_calls(|x: i64, y| Ok(x.wrapping_div(divisor(y)?))),
            Self::Pow => Loop::of_calls(|x, y| Ok(integer_power(x, y))),
            Self::Rem => Loop::of_calls(|x: i64, y| Ok(x.wrapping_rem(divisor(y)?))),
            Self::Mod => Loop::of_calls(|x: i64, y| {
                let rest = x.wrapping_rem(divisor(y)?);
                Ok(if rest != 0 && (rest < 0) != (y < 0) { rest + y } else { rest })
            }),
            Self::Min => Loop::binary(i64::min),
            Self::Max => Loop::binary(i64::max),
            Self::PRelu => {
                Loop::of_calls(|x: i64, y| Ok(if x < 0 { x.wrapping_mul(y) } else { x }))
            }
        };
        wide.widened(dtype, dtype)
    }
}

fn divisor(y: i64) -> Result<i64> {
    if y == 0 { Err(division_by_zero()) } else { Ok(y) }
}

/// A negative exponent gives a fraction, which rounds to zero unless the base is 1 or -1.
fn integer_power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (mut result, mut bits) = (1i64, exponent as u64);
    while bits != 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    result
}

impl CpuArithmetic for Comparison {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        let dtype = inputs[0].ty.dtype();
        let wide = if dtype.is_float() { self.of::<f32>() } else { self.of::<i64>() };
        wide.widened(dtype, DType::Bool)
    }
}

impl Comparison {
    /// One loop serves all five, since memory bounds its speed.
    fn of<T: Pod + PartialOrd>(self) -> Loop {
        let [less, equal, greater] = b"<=>".map(|it| self.symbol().as_bytes().contains(&it));
        Loop::binary(move |x: T, y| u8::from((x < y) & less | (x == y) & equal | (x > y) & greater))
    }
}

impl CpuArithmetic for Logic {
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
}

fn choose<T: Pod>() -> Loop {
    Loop::ternary(|condition: u8, yes: T, no: T| {
        std::hint::select_unpredictable(condition != 0, yes, no)
    })
}

impl CpuArithmetic for Bitwise {
    /// Widening extends the sign and narrowing keeps the low bits, so a shift needs no width.
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        // As for truth values, each bit is set for both inputs' bits, or for just one.
        let combine = |both: i64, one| Loop::binary(move |x: i64, y| x & y & both | (x ^ y) & one);
        let wide = match self {
            Self::Not => Loop::unary(|x: i64| !x),
            Self::And => combine(!0, 0),
            Self::Or => combine(!0, !0),
            Self::Xor => combine(0, !0),
            Self::ShiftLeft => Loop::of_calls(|x: i64, y| Ok(x.unbounded_shl(distance(y)))),
            Self::ShiftRight => Loop::of_calls(|x: i64, y| Ok(x.unbounded_shr(distance(y)))),
        };
        let dtype = inputs[0].ty.dtype();
        wide.widened(dtype, dtype)
    }
}

fn distance(shift: i64) -> u32 {
    u32::try_from(shift).unwrap_or(u32::MAX)
}
