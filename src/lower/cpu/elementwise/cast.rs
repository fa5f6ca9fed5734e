//! The loops that convert between dtypes.

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::loops::{CpuArithmetic, Loop};
use crate::base::dtype::DType;
use crate::ir::Operand;
use crate::lower::cpu::dtypes::with_number;
use crate::ops::Cast;

impl CpuArithmetic for Cast {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        conversion(inputs[0].ty.dtype(), self.0)
    }
}

/// Only conversions from and to `f32` and `i64` have loops of their own. The others are rare, and go
/// through whichever of the two holds their values: a loop for each pair would weigh on a download.
pub(crate) fn conversion(from: DType, to: DType) -> Loop {
    use DType::{BF16, Bool, F16, F32, I8, I16, I32, I64, U8, U32};
    match (from, to) {
        (F16, F32) => Loop::of_slices(<[f16]>::convert_to_f32_slice),
        (F32, F16) => Loop::of_slices(|from, to: &mut [f16]| to.convert_from_f32_slice(from)),
        (F32, Bool) => Loop::unary(|x: f32| u8::from(x != 0.0)),
        (I64, Bool) => Loop::unary(|x: i64| u8::from(x != 0)),
        (F32, _) => with_number!(to, U => direct::<f32, U>()),
        (I64, _) => with_number!(to, U => direct::<i64, U>()),
        (_, F32) => with_number!(from, T => direct::<T, f32>()),
        (_, I64) => with_number!(from, T => direct::<T, i64>()),
        (F16 | BF16 | I32 | U32 | I16 | I8 | U8 | Bool, _) => {
            let wide = from.widest();
            conversion(wide, if to == Bool { Bool } else { wide }).widened(from, to)
        }
    }
}

fn direct<T: Convert + Pod, U: Convert + Pod>() -> Loop {
    Loop::unary(|x: T| U::narrow(x.widen()))
}

/// Any element, without loss.
#[derive(Clone, Copy)]
enum Wide {
    Float(f32),
    Integer(i64),
}

trait Convert {
    fn widen(self) -> Wide;
    fn narrow(value: Wide) -> Self;
}

macro_rules! primitives {
    ($($type:ty: $kind:ident),*) => {$(
        impl Convert for $type {
            #[inline(always)]
            fn widen(self) -> Wide {
                Wide::$kind(self.into())
            }

            #[inline(always)]
            fn narrow(value: Wide) -> Self {
                match value {
                    Wide::Float(x) => x as Self,
                    Wide::Integer(x) => x as Self,
                }
            }
        }
    )*};
}

primitives!(f32: Float, i64: Integer, i32: Integer, u32: Integer, i16: Integer, i8: Integer, u8: Integer);

impl Convert for f16 {
    #[inline(always)]
    fn widen(self) -> Wide {
        Wide::Float(self.into())
    }

    #[inline(always)]
    fn narrow(value: Wide) -> Self {
        // An integer that `f32` has to round is infinite in `f16` anyway.
        Self::from_f32(f32::narrow(value))
    }
}

impl Convert for bf16 {
    #[inline(always)]
    fn widen(self) -> Wide {
        Wide::Float(f32::from_bits(u32::from(self.to_bits()) << 16))
    }

    #[inline(always)]
    fn narrow(value: Wide) -> Self {
        Self::from_f32(match value {
            Wide::Float(x) => x,
            Wide::Integer(x) => rounded_to_odd(x),
        })
    }
}

/// The leading bits of `x`, of which the last is set if any after it is. Unlike the nearest `f32`,
/// which may land on a tie, this rounds to the same `bf16` as `x` does.
#[inline(never)]
fn rounded_to_odd(x: i64) -> f32 {
    let lost = (u64::BITS - x.unsigned_abs().leading_zeros()).saturating_sub(f32::MANTISSA_DIGITS);
    let sticky = i64::from(x.trailing_zeros() < lost);
    ((x >> lost | sticky) << lost) as f32
}
