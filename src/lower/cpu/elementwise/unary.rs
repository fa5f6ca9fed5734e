//! The loops of the elementwise functions.

use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdUnaryOp};

use super::arctangent::{arccosine, arcsine, arctangent};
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
            (Self::Acos, _) => Loop::unary(arccosine).weighing(8),
            // The standard library's inverse hyperbolic functions lose range and digits in `f32`.
            (Self::Acosh, _) => Loop::of_function(|x| f64::from(x).acosh() as f32),
            (Self::Asin, _) => Loop::unary(arcsine).weighing(8),
            (Self::Asinh, _) => Loop::of_function(|x| f64::from(x).asinh() as f32),
            (Self::Atan, _) => Loop::unary(arctangent).weighing(8),
            (Self::Atanh, _) => Loop::of_function(|x| f64::from(x).atanh() as f32),
            (Self::Ceil, _) => Loop::unary(f32::ceil),
            (Self::Cos, _) => Loop::of_vectors(rten_vecmath::Cos::new()),
            (Self::Cosh, _) => Loop::of_function(f32::cosh),
            (Self::Elu, _) => Loop::of_vectors(Elu),
            (Self::Erf, _) => Loop::of_vectors(rten_vecmath::Erf {}),
            (Self::Exp, _) => Loop::of_vectors(rten_vecmath::Exp {}),
            (Self::Expm1, _) => Loop::of_vectors(Expm1),
            (Self::Floor, _) => Loop::unary(f32::floor),
            (Self::Gelu, _) => Loop::of_vectors(rten_vecmath::Gelu {}),
            (Self::GeluTanh, _) => Loop::of_vectors(rten_vecmath::ApproxGelu {}),
            (Self::HardSwish, _) => {
                Loop::unary(|x: f32| x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0))
            }
            (Self::Log, _) => Loop::of_vectors(rten_vecmath::Ln {}),
            (Self::Log1p, _) => Loop::of_vectors(rten_vecmath::Ln1p {}),
            (Self::Reciprocal, _) => Loop::unary(f32::recip),
            (Self::Round, _) => Loop::unary(f32::round_ties_even),
            (Self::Sigmoid, _) => Loop::of_vectors(rten_vecmath::Sigmoid {}),
            (Self::Sin, _) => Loop::of_vectors(rten_vecmath::Sin::new()),
            (Self::Sinh, _) => Loop::of_function(f32::sinh),
            (Self::Softplus, _) => Loop::of_vectors(rten_vecmath::Softplus {}),
            (Self::Sqrt, _) => Loop::unary(f32::sqrt),
            (Self::Tan, _) => Loop::of_function(f32::tan),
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

/// `exp(x) - 1`, by its Taylor series where the subtraction would cancel.
struct Expm1;

impl SimdUnaryOp<f32> for Expm1 {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        let mut series = ops.splat(1.0 / 40320.0);
        for factorial in [5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0] {
            series = ops.mul_add(series, x, ops.splat(1.0 / factorial));
        }
        let difference = ops.sub(rten_vecmath::Exp::apply(isa, x), ops.one());
        ops.select(ops.mul(series, x), difference, ops.lt(ops.abs(x), ops.splat(0.5)))
    }
}

struct Elu;

impl SimdUnaryOp<f32> for Elu {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        let ops = isa.f32();
        ops.select(Expm1.eval(isa, x), x, ops.lt(x, ops.zero()))
    }
}
