//! The loops of the elementwise functions.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdUnaryOp};

use super::loops::{CpuArithmetic, Loop};
use crate::ir::Operand;
use crate::ops::Unary;

impl CpuArithmetic for Unary {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        let dtype = inputs[0].ty.dtype();
        let of_integers = |wide: Loop| wide.widened(dtype, dtype);
        match (self, dtype.is_float()) {
            (Self::Abs, false) => of_integers(Loop::unary(i64::wrapping_abs)),
            (Self::Neg, false) => of_integers(Loop::unary(i64::wrapping_neg)),
            (Self::Relu, false) => of_integers(Loop::unary(|x: i64| x.max(0))),
            (Self::Sign, false) => of_integers(Loop::unary(i64::signum)),
            (Self::Abs, _) => Loop::unary(f32::abs),
            (Self::Neg, _) => Loop::unary(|x: f32| -x),
            (Self::Relu, _) => Loop::unary(|x: f32| if x < 0.0 { 0.0 } else { x }),
            (Self::Sign, _) => Loop::unary(|x: f32| if x == 0.0 { 0.0 } else { x.signum() }),
            (Self::Ceil, _) => Loop::unary(f32::ceil),
            (Self::Cos, _) => Loop::of_vectors(rten_vecmath::Cos::new()),
            (Self::Erf, _) => Loop::of_vectors(rten_vecmath::Erf {}),
            (Self::Exp, _) => Loop::of_vectors(rten_vecmath::Exp {}),
            (Self::Floor, _) => Loop::unary(f32::floor),
            (Self::Gelu, _) => Loop::of_vectors(rten_vecmath::Gelu {}),
            (Self::GeluTanh, _) => Loop::of_vectors(rten_vecmath::ApproxGelu {}),
            (Self::HardSwish, _) => {
                Loop::unary(|x: f32| x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0))
            }
            (Self::Log, _) => Loop::of_vectors(rten_vecmath::Ln {}),
            (Self::Reciprocal, _) => Loop::unary(f32::recip),
            (Self::Round, _) => Loop::unary(f32::round_ties_even),
            (Self::Sigmoid, _) => Loop::of_vectors(rten_vecmath::Sigmoid {}),
            (Self::Sin, _) => Loop::of_vectors(rten_vecmath::Sin::new()),
            (Self::Softplus, _) => Loop::of_vectors(rten_vecmath::Softplus {}),
            (Self::Sqrt, _) => Loop::unary(f32::sqrt),
            (Self::Tanh, _) => Loop::of_vectors(Tanh),
        }
    }
}

/// The library's, but for zero, whose sign it turns.
struct Tanh;

impl SimdUnaryOp<f32> for Tanh {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        ops.select(x, rten_vecmath::Tanh::apply(isa, x), ops.eq(x, ops.zero()))
    }
}
