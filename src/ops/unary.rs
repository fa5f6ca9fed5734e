//! Elementwise functions of one tensor.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdUnaryOp};

use super::elementwise::{self, Elementwise, Expression, Loop};
use super::{Identity, Lowering, Operand, Operator, Precision, Spelling, all_floats, all_numbers};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::wgsl;

/// Each keeps a NaN. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    // Of any number.
    Abs,
    Neg,
    Relu,
    Sign,
    // Of floats.
    Ceil,
    Cos,
    Erf,
    Exp,
    Floor,
    Gelu,
    /// The approximation that has `tanh` in place of `erf`.
    GeluTanh,
    HardSwish,
    Log,
    Reciprocal,
    /// Ties go to even.
    Round,
    Sigmoid,
    Sin,
    Softplus,
    Sqrt,
    Tanh,
}

impl Operator for Unary {
    fn name(&self) -> &'static str {
        match self {
            Self::Abs => "Abs",
            Self::Neg => "Neg",
            Self::Relu => "Relu",
            Self::Sign => "Sign",
            Self::Ceil => "Ceil",
            Self::Cos => "Cos",
            Self::Erf => "Erf",
            Self::Exp => "Exp",
            Self::Floor => "Floor",
            Self::Gelu | Self::GeluTanh => "Gelu",
            Self::HardSwish => "HardSwish",
            Self::Log => "Log",
            Self::Reciprocal => "Reciprocal",
            Self::Round => "Round",
            Self::Sigmoid => "Sigmoid",
            Self::Sin => "Sin",
            Self::Softplus => "Softplus",
            Self::Sqrt => "Sqrt",
            Self::Tanh => "Tanh",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if *self == Self::GeluTanh {
            node.string("approximate", "tanh");
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let numbers = all_numbers(inputs)?;
        match self {
            Self::Abs | Self::Neg | Self::Relu | Self::Sign => Ok(numbers),
            _ => all_floats(inputs),
        }
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        elementwise::shapes(inputs)
    }

    fn precision(&self) -> Precision {
        Precision::Wide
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

    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        use DType::{F32, I64};
        let dtype = inputs[0].ty.dtype();
        let (text, library) = match (self, dtype) {
            (Self::Abs, I64) => ("i64_magnitude(x)", ""),
            (Self::Neg, I64) => ("i64_negate(x)", ""),
            (Self::Relu, I64) => ("select(x, vec2(0u), i64_is_negative(x))", ""),
            (Self::Sign, I64) => {
                ("select(vec2(u32((x.x | x.y) != 0u), 0u), vec2(~0u), i64_is_negative(x))", "")
            }
            (Self::Abs, F32) => ("from_bits(magnitude_bits(x))", ""),
            (Self::Neg, F32) => ("from_bits(bitcast<u32>(x) ^ SIGN_BIT)", ""),
            (Self::Sign, F32) => ("select(f32(x > 0.0) - f32(x < 0.0), x, is_nan(x))", ""),
            (Self::Relu, F32) => ("select(x, 0.0, is_negative(x))", ""),
            (Self::Abs, _) => ("select(x, Num(0) - x, x < Num(0))", ""),
            (Self::Neg, _) => ("Num(0) - x", ""),
            (Self::Relu, _) => ("select(x, Num(0), x < Num(0))", ""),
            (Self::Sign, _) => ("Num(x > Num(0)) - Num(x < Num(0))", ""),
            (Self::Ceil, _) => ("ceil(x)", ""),
            (Self::Cos, _) => ("sine(magnitude_bits(x), 1u)", wgsl!("elementwise/sine")),
            (Self::Erf, _) => ("erf(x)", wgsl!("elementwise/erf")),
            (Self::Exp, _) => ("exponential(x)", wgsl!("elementwise/exponential")),
            (Self::Floor, _) => ("floor(x)", ""),
            (Self::Gelu, _) => ("0.5 * x * (1.0 + erf(x * 0.70710678))", wgsl!("elementwise/erf")),
            (Self::GeluTanh, _) => (
                "x * sigmoid(1.5957691 * (x + 0.044715 * x * x * x))",
                wgsl!("elementwise/exponential"),
            ),
            (Self::HardSwish, _) => ("x * clamp(x * (1.0 / 6.0) + 0.5, 0.0, 1.0)", ""),
            (Self::Log, _) => ("logarithm(x)", wgsl!("elementwise/exponential")),
            (Self::Reciprocal, _) => ("divide(1.0, x)", wgsl!("elementwise/rounded")),
            (Self::Round, _) => ("round(x)", ""),
            (Self::Sigmoid, _) => ("sigmoid(x)", wgsl!("elementwise/exponential")),
            (Self::Sin, _) => ("sine(bitcast<u32>(x), 0u)", wgsl!("elementwise/sine")),
            (Self::Softplus, _) => ("softplus(x)", wgsl!("elementwise/exponential")),
            (Self::Sqrt, _) => ("square_root(x)", wgsl!("elementwise/rounded")),
            (Self::Tanh, _) => ("hyperbolic_tangent(x)", wgsl!("elementwise/exponential")),
        };
        Expression::new(text).generic_over(dtype).using(library)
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
