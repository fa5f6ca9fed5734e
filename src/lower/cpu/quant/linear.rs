//! The loops that quantize and dequantize.

use bytemuck::Pod;

use super::packing::flip;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::Operand;
use crate::lower::common::quant::{FromRange, Spread};
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::elementwise::loops::{CpuArithmetic, Loop};
use crate::ops::{Linear, Unpack};
use crate::platform::widening::rounded;

impl CpuArithmetic for Linear {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        use DType::{BF16, Bool, F16, F32, I8, I16, I32, I64, U8, U32};
        let dtype = inputs[2].ty.dtype();
        if dtype.size() == 1
            && self.divides_in == F32
            && inputs[1..].iter().all(|it| it.ty.len() == 1)
        {
            return self.on_bytes_with_one_scale(dtype);
        }
        match (self.quantizes, dtype) {
            (true, U8) => self.quantizing(dtype, |it| it as u8),
            (true, I8) => self.quantizing(dtype, |it| it as i8),
            (true, I16) => self.quantizing(dtype, |it| it as i16),
            (false, U8) => dequantizing::<u8>(),
            (false, I8) => dequantizing::<i8>(),
            (false, I16) => dequantizing::<i16>(),
            (false, I32) => dequantizing::<i32>(),
            (true, I32) | (_, F32 | F16 | BF16 | I64 | U32 | Bool) => {
                unreachable!("the dtypes are checked")
            }
        }
    }
}

impl Linear {
    /// What lies between the layers of a quantized graph. Signed bytes are computed as unsigned ones.
    fn on_bytes_with_one_scale(self, dtype: DType) -> Loop {
        let flip = flip(dtype, DType::U8);
        let step = move |byte: u8| i32::from(byte ^ flip);
        let quantize = move |x, scale, zero: u8| to_byte(x, scale, zero ^ flip) ^ flip;
        match self.quantizes {
            true => Loop::with_scalars(quantize).weighing(4),
            false => {
                Loop::with_scalars(move |x, scale: f32, zero| (step(x) - step(zero)) as f32 * scale)
            }
        }
    }

    fn quantizing<T: Pod + Into<i32>>(
        self,
        dtype: DType,
        narrow: impl Fn(i32) -> T + Copy + Send + Sync + 'static,
    ) -> Loop {
        let (lowest, highest) = dtype.limits();
        let finish = move |quotient: f32, zero: T| {
            narrow((nearest(quotient) + zero.into()).max(lowest as i32).min(highest as i32))
        };
        match self.divides_in.is_narrow_float() {
            true => Loop::ternary(move |x: f32, scale: f32, zero| {
                finish(rounded(x / scale, self.divides_in), zero)
            }),
            false => Loop::ternary(move |x: f32, scale: f32, zero| finish(x / scale, zero)),
        }
        .weighing(4)
    }
}

/// The nearest integer, as far as a quantized type can tell; or 0 for a NaN.
#[inline(always)]
fn nearest(x: f32) -> i32 {
    // Adding this leaves the integer in the low bits, and vectorises where `as` does not.
    const SHIFT: f32 = (3 << 22) as f32;
    let shifted = if x.is_nan() { SHIFT } else { x.clamp(-1e6, 1e6) + SHIFT };
    shifted.to_bits() as i32 - SHIFT.to_bits() as i32
}

fn dequantizing<T: Pod + Into<i32>>() -> Loop {
    Loop::ternary(|x: T, scale: f32, zero: T| x.into().wrapping_sub(zero.into()) as f32 * scale)
}

impl CpuArithmetic for FromRange {
    fn on_cpu(&self, _: &[Operand]) -> Loop {
        match self {
            Self::Scale => Loop::of_calls(|lowest, highest| Ok(scale_of(lowest, highest))),
            Self::Zero => Loop::binary(zero_of),
        }
    }
}

pub(super) fn scale_of(lowest: f32, highest: f32) -> f32 {
    let range = highest.clamp(0.0, f32::INFINITY) - lowest.clamp(f32::NEG_INFINITY, 0.0);
    if range == 0.0 { 1.0 } else { range / 255.0 }
}

#[inline(always)]
pub(super) fn zero_of(lowest: f32, scale: f32) -> u8 {
    to_byte(-lowest, scale, 0)
}

#[inline(always)]
pub(super) fn to_byte(x: f32, scale: f32, zero: u8) -> u8 {
    (nearest(x / scale) + i32::from(zero)).clamp(0, 255) as u8
}

pub(crate) fn unpack(Unpack(ty): &Unpack, cx: &mut Lowering<'_>) -> Result<()> {
    let is_signed = ty.dtype() == DType::I8;
    cx.host(1, move |args| {
        let bytes = args.input::<u8>(0);
        for (index, to) in args.output::<u8>(0).iter_mut().enumerate() {
            let nibble = Unpack::nibble(bytes, index);
            *to = if is_signed { Unpack::sign_extended(nibble).cast_unsigned() } else { nibble };
        }
        Ok(())
    });
    Ok(())
}

pub(crate) fn spread(
    cx: &mut Lowering<'_>,
    Spread { dtype, sizes, block }: Spread,
    from: Slot,
    to: Slot,
) {
    let [_, len, inner] = sizes;
    let (blocks, bytes) = (len.div_ceil(block), inner * dtype.size());
    cx.host_on(vec![from], to, move |args| {
        let from = args.input::<u8>(0);
        for (row, to) in args.output::<u8>(0).chunks_exact_mut(bytes).enumerate() {
            to.copy_from_slice(&from[(row / len * blocks + row % len / block) * bytes..][..bytes]);
        }
        Ok(())
    });
}
