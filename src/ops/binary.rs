//! Elementwise arithmetic on two tensors, with broadcasting.

use super::comparison::ordered;
use super::elementwise::{self, Elementwise, Expression, Loop};
use super::{Identity, Lowering, Operand, Operator, Precision, Spelling, all_numbers, with_bits};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, ensure};
use crate::kernel::wgsl;

/// Integers wrap, and divide towards zero. Dividing one by zero is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    /// The remainder that has the dividend's sign.
    Rem,
    /// The remainder that has the divisor's sign.
    Mod,
    /// NaN if either is.
    Min,
    /// NaN if either is.
    Max,
    /// The first, times the second where it is negative.
    PRelu,
}

impl Operator for Binary {
    fn name(&self) -> &'static str {
        match self {
            Self::Add => "Add",
            Self::Sub => "Sub",
            Self::Mul => "Mul",
            Self::Div => "Div",
            Self::Pow => "Pow",
            Self::Rem | Self::Mod => "Mod",
            Self::Min => "Min",
            Self::Max => "Max",
            Self::PRelu => "PRelu",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if *self == Self::Rem {
            node.flag("fmod", true);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_numbers(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let (shapes, x, y) = (elementwise::shapes(inputs)?, inputs[0].shape(), inputs[1].shape());
        ensure!(*self != Self::PRelu || shapes[0] == x, "slopes of {y:?} do not fit {x:?}");
        Ok(shapes)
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

impl Elementwise for Binary {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        match inputs[0].ty.dtype() {
            _ if *self == Self::Pow && is_two(&inputs[1]) => Loop::unary(|x: f32| x * x),
            DType::F32 => self.of_f32(),
            dtype => self.of_integers(dtype),
        }
    }

    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        use DType::{F32, I64};
        let dtype = inputs[0].ty.dtype();
        let text = match (self, dtype) {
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
        let expression = match (self, dtype) {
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
        let is_zero = if dtype == I64 { "(y.x | y.y) == 0u" } else { "y == 0" };
        expression.failing_if(is_zero, division_by_zero)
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

/// `x` if it stands in `relation` to `y`, or is NaN; and otherwise `y`.
fn pick(dtype: DType, relation: &str) -> Expression {
    let or_nan = if dtype.is_float() { " || is_nan(x)" } else { "" };
    Expression::new(format!("select(y, x, ({}){or_nan})", ordered(dtype, relation)))
        .using(wgsl!("elementwise/order"))
}

fn is_two(operand: &Operand) -> bool {
    matches!(operand.value.as_ref().map(|it| it.as_slice::<f32>()), Some(Ok([2.0])))
}

fn divisor(y: i64) -> Result<i64> {
    if y == 0 { Err(division_by_zero()) } else { Ok(y) }
}

fn division_by_zero() -> Error {
    Error::Execution("an integer was divided by zero".into())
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
