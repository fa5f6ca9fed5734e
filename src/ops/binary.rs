//! Elementwise arithmetic on two tensors, with broadcasting.

use bytemuck::Pod;
use half::f16;

use super::elementwise::{self, Elementwise, Expression, Loop};
use super::walk::broadcast;
use super::{Identity, Lowering, Operand, Operator, Spelling, common_dtype, with_number};
use crate::dtype::DType;
use crate::error::{Error, Result, ensure};
use crate::kernel::wgsl;

/// Integers wrap, and divide towards zero. Dividing one by zero is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
}

impl Operator for Binary {
    fn name(&self) -> &'static str {
        match self {
            Self::Add => "Add",
            Self::Sub => "Sub",
            Self::Mul => "Mul",
            Self::Div => "Div",
            Self::Pow => "Pow",
        }
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let dtype = common_dtype(inputs)?;
        ensure!(dtype != DType::Bool, "there is no arithmetic on bool");
        Ok(vec![dtype])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![broadcast(inputs[0].shape(), inputs[1].shape())?])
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
        if *self == Self::Pow && is_two(&inputs[1]) {
            return Loop::unary(|x: f32| x * x);
        }
        with_number!(inputs[0].ty.dtype(), T => {
            let anything = |_: &[T]| Ok(());
            match self {
                Self::Add => Loop::binary(anything, <T as Number>::add),
                Self::Sub => Loop::binary(anything, <T as Number>::sub),
                Self::Mul => Loop::binary(anything, <T as Number>::mul),
                Self::Div => Loop::binary(T::check_divisors, <T as Number>::div),
                Self::Pow => Loop::binary(anything, <T as Number>::pow).weighing(16),
            }
        })
    }

    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        let dtype = inputs[0].ty.dtype();
        let of_i64 = |call| Expression::new(call).using(wgsl!("arithmetic/i64"));
        match (self, dtype) {
            (Self::Add, DType::I64) => of_i64("i64_add(x, y)"),
            (Self::Sub, DType::I64) => of_i64("i64_sub(x, y)"),
            (Self::Mul, DType::I64) => of_i64("i64_mul(x, y)"),
            (Self::Div, DType::I64) => {
                of_i64("i64_div(x, y)").failing_if("(y.x | y.y) == 0u", division_by_zero)
            }
            (Self::Pow, DType::I64) => of_i64("i64_pow(x, y)"),
            (Self::Add, _) => Expression::new("x + y"),
            (Self::Sub, _) => Expression::new("x - y"),
            (Self::Mul, _) => Expression::new("x * y"),
            (Self::Div, DType::F32 | DType::F16) => Expression::new("x / y"),
            (Self::Div, _) => Expression::new("x / y").failing_if("y == 0", division_by_zero),
            (Self::Pow, _) if is_two(&inputs[1]) => Expression::new("x * x"),
            (Self::Pow, DType::F32 | DType::F16) => {
                Expression::new("f32_pow(x, y)").using(wgsl!("arithmetic/float"))
            }
            (Self::Pow, _) => Expression::new("Num_pow(x, y)")
                .using(wgsl!("arithmetic/integer"))
                .generic_over(dtype),
        }
    }
}

fn is_two(operand: &Operand) -> bool {
    matches!(operand.value.as_ref().map(|it| it.as_slice::<f32>()), Some(Ok([2.0])))
}

fn division_by_zero() -> Error {
    Error::Execution("an integer was divided by zero".into())
}

trait Number: Pod + Send + Sync {
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    fn pow(self, exponent: Self) -> Self;

    fn check_divisors(_: &[Self]) -> Result<()> {
        Ok(())
    }
}

macro_rules! methods {
    ($($name:ident($x:ident, $y:ident) = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $y: Self) -> Self {
            let $x = self;
            $body
        }
    )*};
}

macro_rules! floats {
    ($($type:ty: $narrow:expr),*) => {$(
        impl Number for $type {
            methods! {
                add(x, y) = $narrow(f32::from(x) + f32::from(y));
                sub(x, y) = $narrow(f32::from(x) - f32::from(y));
                mul(x, y) = $narrow(f32::from(x) * f32::from(y));
                div(x, y) = $narrow(f32::from(x) / f32::from(y));
                pow(x, y) = $narrow(f32::from(x).powf(f32::from(y)));
            }
        }
    )*};
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            methods! {
                add(x, y) = x.wrapping_add(y);
                sub(x, y) = x.wrapping_sub(y);
                mul(x, y) = x.wrapping_mul(y);
                div(x, y) = x.wrapping_div(y);
                pow(x, y) = integer_power(x.into(), y.into()) as Self;
            }

            fn check_divisors(divisors: &[Self]) -> Result<()> {
                if divisors.contains(&0) { Err(division_by_zero()) } else { Ok(()) }
            }
        }
    )*};
}

floats!(f32: f32::from, f16: f16::from_f32);
integers!(i64, i32, u32, i16, i8, u8);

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
