//! Each elementwise operator as an expression in WGSL.

use super::shader::{Expression, GpuArithmetic};
use crate::base::dtype::DType;
use crate::ir::Operand;
use crate::kernel::{Scalar, wgsl};
use crate::lower::common::elementwise::{division_by_zero, is_two};
use crate::ops::{Binary, Bitwise, Cast, Comparison, Logic, Unary};

impl GpuArithmetic for Unary {
    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        use Scalar::{F32, I64};
        let dtype = inputs[0].ty.dtype();
        let (text, library) = match (self, Scalar::of(dtype)) {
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
            (Self::Acos, _) => ("arccosine(x)", wgsl!("elementwise/arctangent")),
            (Self::Acosh, _) => return hyperbolic("inverse_cosh(x)"),
            (Self::Asin, _) => ("arcsine(x)", wgsl!("elementwise/arctangent")),
            (Self::Asinh, _) => return hyperbolic("inverse_sinh(x)"),
            (Self::Atan, _) => ("arctangent(x)", wgsl!("elementwise/arctangent")),
            (Self::Atanh, _) => return hyperbolic("inverse_tanh(x)"),
            (Self::Ceil, _) => ("ceil(x)", ""),
            (Self::Cos, _) => ("sine(magnitude_bits(x), 1u)", wgsl!("elementwise/sine")),
            (Self::Cosh, _) => return hyperbolic("hyperbolic_cosine(x)"),
            (Self::Elu, _) => {
                ("select(x, expm1(x), is_negative(x))", wgsl!("elementwise/exponential"))
            }
            (Self::Erf, _) => ("erf(x)", wgsl!("elementwise/erf")),
            (Self::Exp, _) => ("exponential(x)", wgsl!("elementwise/exponential")),
            (Self::Expm1, _) => ("expm1(x)", wgsl!("elementwise/exponential")),
            (Self::Floor, _) => ("floor(x)", ""),
            (Self::Gelu, _) => ("0.5 * x * (1.0 + erf(x * 0.70710678))", wgsl!("elementwise/erf")),
            (Self::GeluTanh, _) => (
                "x * sigmoid(1.5957691 * (x + 0.044715 * x * x * x))",
                wgsl!("elementwise/exponential"),
            ),
            (Self::HardSwish, _) => ("x * clamp(x * (1.0 / 6.0) + 0.5, 0.0, 1.0)", ""),
            (Self::Log, _) => ("logarithm(x)", wgsl!("elementwise/exponential")),
            (Self::Log1p, _) => ("log1p(x)", wgsl!("elementwise/exponential")),
            (Self::Reciprocal, _) => ("divide(1.0, x)", wgsl!("elementwise/rounded")),
            (Self::Round, _) => ("round(x)", ""),
            (Self::Sigmoid, _) => ("sigmoid(x)", wgsl!("elementwise/exponential")),
            (Self::Sin, _) => ("sine(bitcast<u32>(x), 0u)", wgsl!("elementwise/sine")),
            (Self::Sinh, _) => return hyperbolic("hyperbolic_sine(x)"),
            (Self::Softplus, _) => ("softplus(x)", wgsl!("elementwise/exponential")),
            (Self::Sqrt, _) => ("square_root(x)", wgsl!("elementwise/rounded")),
            (Self::Tan, _) => ("tangent(x)", wgsl!("elementwise/sine")),
            (Self::Tanh, _) => ("hyperbolic_tangent(x)", wgsl!("elementwise/exponential")),
        };
        Expression::new(text).generic_over(dtype).using(library)
    }
}

fn hyperbolic(call: &str) -> Expression {
    Expression::new(call)
        .using(wgsl!("elementwise/exponential"))
        .using(wgsl!("elementwise/hyperbolic"))
}

impl GpuArithmetic for Binary {
    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        use Scalar::{F32, I64};
        let dtype = inputs[0].ty.dtype();
        let text = match (self, Scalar::of(dtype)) {
            (Self::Min, _) => return pick(dtype, "<"),
            (Self::Max, _) => return pick(dtype, ">"),
            (Self::Add, I64) => "i64_add(x, y)",
            (Self::Sub, I64) => "i64_sub(x, y)",
            (Self::Mul, I64) => "i64_mul(x, y)",
            (Self::Div, I64) => "i64_div(x, y)",
            (Self::Pow, I64) => "i64_pow(x, y)",
            (Self::Rem, I64) => "i64_rem(x, y)",
            (Self::Mod, I64) => "i64_mod(x, y)",
            (Self::PRelu, I64) => "select(x, i64_mul(x, y), i64_is_negative(x))",
            (Self::Div, F32) => "divide(x, y)",
            (Self::PRelu, F32) => "select(x, x * y, is_negative(x))",
            (Self::Add, _) => "x + y",
            (Self::Sub, _) => "x - y",
            (Self::Mul, _) => "x * y",
            (Self::Div, _) => "x / y",
            (Self::Pow, _) if is_two(&inputs[1]) => "x * x",
            (Self::Pow, _) => "Num_pow(x, y)",
            (Self::Rem, _) => "Num_rem(x, y)",
            (Self::Mod, _) => "Num_mod(x, y)",
            (Self::PRelu, _) => "select(x, x * y, x < Num(0))",
        };
        let expression = Expression::new(text);
        let expression = match (self, Scalar::of(dtype)) {
            (_, I64) => expression.using(wgsl!("elementwise/i64")),
            (Self::Div, F32) => expression.using(wgsl!("elementwise/rounded")),
            _ if !text.starts_with("Num_") => expression,
            (_, F32) => {
                expression.using(wgsl!("elementwise/rounded")).using(wgsl!("elementwise/float"))
            }
            _ => expression.using(wgsl!("elementwise/integer")),
        };
        let expression = expression.generic_over(dtype);
        if dtype.is_float() || !matches!(self, Self::Div | Self::Rem | Self::Mod) {
            return expression;
        }
        let is_zero = if dtype == DType::I64 { "(y.x | y.y) == 0u" } else { "y == 0" };
        expression.failing_if(is_zero, division_by_zero)
    }
}

/// `x` if it stands in `relation` to `y`, or is NaN; and otherwise `y`.
fn pick(dtype: DType, relation: &str) -> Expression {
    let or_nan = if dtype.is_float() { " || is_nan(x)" } else { "" };
    Expression::new(format!("select(y, x, ({}){or_nan})", ordered(dtype, relation)))
        .using(wgsl!("elementwise/order"))
}

impl GpuArithmetic for Comparison {
    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        let holds = ordered(inputs[0].ty.dtype(), self.symbol());
        Expression::new(format!("u32({holds})")).using(wgsl!("elementwise/order"))
    }
}

/// The condition, in terms of `order.wgsl`, that `x` stands in `relation` to `y`.
fn ordered(dtype: DType, relation: &str) -> String {
    match Scalar::of(dtype) {
        Scalar::F32 => {
            format!("!is_nan(x) && !is_nan(y) && (rank(x) {relation} rank(y))")
        }
        Scalar::I64 => format!("(i64_order(x, y) {relation} 0)"),
        Scalar::I32 | Scalar::U32 => format!("(x {relation} y)"),
    }
}

impl GpuArithmetic for Logic {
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

impl GpuArithmetic for Bitwise {
    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        let is_i64 = inputs[0].ty.dtype() == DType::I64;
        let of_i64 = |call| Expression::new(call).using(wgsl!("elementwise/i64"));
        Expression::new(match self {
            Self::Not => "~x",
            Self::And => "x & y",
            Self::Or => "x | y",
            Self::Xor => "x ^ y",
            Self::ShiftLeft if is_i64 => return of_i64("i64_shift_left(x, y)"),
            Self::ShiftRight if is_i64 => return of_i64("i64_shift_right(x, y)"),
            // WGSL takes a distance modulo 32, so shifting everything out takes two steps.
            Self::ShiftLeft => "(x << min(u32(y), 31u)) << u32(u32(y) > 31u)",
            Self::ShiftRight => "(x >> min(u32(y), 31u)) >> u32(u32(y) > 31u)",
        })
    }
}

impl GpuArithmetic for Cast {
    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        use Scalar::{F32, I32, I64, U32};
        let (from, to) = (Scalar::of(inputs[0].ty.dtype()), self.0);
        if to == DType::Bool {
            return Expression::new(match from {
                F32 => "u32((bitcast<u32>(x) << 1u) != 0u)",
                I64 => "u32((x.x | x.y) != 0u)",
                I32 | U32 => "u32(x != 0)",
            });
        }
        let as_i64 = match from {
            F32 => "i64_from_f32(x)",
            I64 => "x",
            I32 => "i64_from_i32(x)",
            U32 => "vec2(x, 0u)",
        };
        let text = match (from, Scalar::of(to)) {
            (F32, F32) => "x",
            (_, I64) => as_i64,
            (F32, I32 | U32) => {
                let (lowest, highest) = to.limits();
                let call = format!("Num_from_f32(x, {lowest}, {highest}, {})", highest + 1);
                return Expression::new(call).using(wgsl!("lib/saturate")).generic_over(to);
            }
            // The nearest `f32` may be a tie that the integer is not, and would round again.
            (I64 | I32 | U32, F32) if to == DType::BF16 => {
                let call = format!("i64_rounded_to_odd({as_i64})");
                return Expression::new(call).computing_in(DType::I64);
            }
            (I64, F32) => "i64_to_f32(x)",
            (I32 | U32, F32) => "f32(x)",
            (I64, I32 | U32) => "bitcast<Num>(x.x)",
            (I32 | U32, I32 | U32) => "bitcast<Num>(x)",
        };
        Expression::new(text).generic_over(to)
    }
}
