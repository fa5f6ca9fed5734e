//! What each [`Op`] computes, written so that it vectorises.

use std::array::from_fn;

use half::f16;
use half::slice::HalfFloatSliceExt;
use rten_simd::SimdUnaryOp;
use rten_vecmath::{Cos, Exp, Ln, Sin, Tanh};

use super::lanes_of;
use crate::kernel::cpu::program::{LANES, Op, Row};
use crate::platform::simd;

pub(in crate::kernel::cpu) fn compute_word(op: Op, a: u32, b: u32) -> u32 {
    compute(op, &[a; LANES], &[b; LANES], 1)[0]
}

/// As [`compute_word`], but quickly, for what subgroups reduce by.
#[inline(always)]
pub(super) fn combine(op: Op, a: u32, b: u32) -> u32 {
    let (x, y) = (f32::from_bits(a), f32::from_bits(b));
    match op {
        Op::FAdd => (x + y).to_bits(),
        Op::FMul => (x * y).to_bits(),
        Op::FMin => x.min(y).to_bits(),
        Op::FMax => x.max(y).to_bits(),
        _ => combine_integers(op, a, b),
    }
}

#[inline(always)]
pub(super) fn combine_integers(op: Op, a: u32, b: u32) -> u32 {
    match op {
        Op::IAdd => a.wrapping_add(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::UMin => a.min(b),
        Op::UMax => a.max(b),
        _ => compute_word(op, a, b),
    }
}

/// Only the lanes in `active` are sure to be right.
pub(super) fn compute(op: Op, a: &Row, b: &Row, active: u32) -> Row {
    simd::vectorised(
        #[inline(always)]
        || with_vectors(op, Operands { a, b, active }),
    )
}

#[inline(always)]
fn with_vectors(op: Op, it: Operands<'_>) -> Row {
    match op {
        Op::IAdd => it.map(u32::wrapping_add),
        Op::ISub => it.map(u32::wrapping_sub),
        Op::IMul => it.map(u32::wrapping_mul),
        Op::UDiv => it.map(|a: u32, b: u32| quotient(a, b.max(1))),
        Op::SDiv => it.map(|a: i32, b: i32| quotient(a, nonzero(b))),
        Op::URem => it.map(|a: u32, b: u32| remainder(a, b.max(1))),
        Op::SRem => it.map(|a: i32, b: i32| remainder(a, nonzero(b))),
        Op::UMin => it.map(u32::min),
        Op::UMax => it.map(u32::max),
        Op::SMin => it.map(i32::min),
        Op::SMax => it.map(i32::max),
        Op::And => it.map(|a: u32, b: u32| a & b),
        Op::Or => it.map(|a: u32, b: u32| a | b),
        Op::Xor => it.map(|a: u32, b: u32| a ^ b),
        Op::Shl => it.map(u32::wrapping_shl),
        Op::UShr => it.map(u32::wrapping_shr),
        Op::SShr => it.map(i32::wrapping_shr),
        Op::CountOnes => it.map_one(u32::count_ones),
        Op::LeadingZeros => it.map_one(u32::leading_zeros),
        Op::TrailingZeros => it.map_one(u32::trailing_zeros),
        Op::ReverseBits => it.map_one(u32::reverse_bits),
        Op::IEq => it.test(|a: u32, b: u32| a == b),
        Op::INe => it.test(|a: u32, b: u32| a != b),
        Op::ULt => it.test(|a: u32, b: u32| a < b),
        Op::ULe => it.test(|a: u32, b: u32| a <= b),
        Op::SLt => it.test(|a: i32, b: i32| a < b),
        Op::SLe => it.test(|a: i32, b: i32| a <= b),
        Op::FEq => it.test(|a: f32, b: f32| a == b),
        Op::FNe => it.test(|a: f32, b: f32| a != b),
        Op::FLt => it.test(|a: f32, b: f32| a < b),
        Op::FLe => it.test(|a: f32, b: f32| a <= b),
        Op::FAdd => it.map(|a: f32, b: f32| a + b),
        Op::FSub => it.map(|a: f32, b: f32| a - b),
        Op::FMul => it.map(|a: f32, b: f32| a * b),
        Op::FDiv => it.map(|a: f32, b: f32| a / b),
        Op::FMin => it.map(|a: f32, b: f32| if b < a { b } else { a }),
        Op::FMax => it.map(|a: f32, b: f32| if a < b { b } else { a }),
        Op::Sqrt => it.map_one(f32::sqrt),
        Op::Floor => it.map_one(f32::floor),
        Op::Ceil => it.map_one(f32::ceil),
        Op::Trunc => it.map_one(f32::trunc),
        Op::Round => it.map_one(f32::round_ties_even),
        Op::UToF => it.map_one(|a: u32| a as f32),
        Op::SToF => it.map_one(|a: i32| a as f32),
        Op::FToU => it.map_one(|a: f32| a as u32),
        Op::FToS => it.map_one(|a: f32| a as i32),
        Op::ToHalfBits => to_half_bits(it.a),
        Op::FromHalfBits => from_half_bits(it.a),
        Op::RoundToHalf => from_half_bits(&to_half_bits(it.a)),
        Op::Sin => it.call_vector(Sin::new()),
        Op::Cos => it.call_vector(Cos::new()),
        Op::Tanh => it.call_vector(Tanh::default()),
        Op::Exp => it.call_vector(Exp::default()),
        Op::Log => it.call_vector(Ln::default()),
        Op::Tan => it.call(|a, _| a.tan()),
        Op::Asin => it.call(|a, _| a.asin()),
        Op::Acos => it.call(|a, _| a.acos()),
        Op::Atan => it.call(|a, _| a.atan()),
        Op::Atan2 => it.call(f32::atan2),
        Op::Sinh => it.call(|a, _| a.sinh()),
        Op::Cosh => it.call(|a, _| a.cosh()),
        // The standard library's formulas for these lose too much in single precision.
        Op::Asinh => it.call(|a, _| f64::from(a).asinh() as f32),
        Op::Acosh => it.call(|a, _| f64::from(a).acosh() as f32),
        Op::Atanh => it.call(|a, _| f64::from(a).atanh() as f32),
        Op::Exp2 => it.call(|a, _| a.exp2()),
        Op::Log2 => it.call(|a, _| a.log2()),
        Op::Pow => it.call(f32::powf),
        Op::Ldexp => it.map(ldexp),
        Op::FrexpFraction => it.call(|a, _| ldexp(a, -exponent(a))),
        Op::FrexpExponent => it.map_one(exponent),
    }
}

#[derive(Clone, Copy)]
struct Operands<'a> {
    a: &'a Row,
    b: &'a Row,
    active: u32,
}

impl Operands<'_> {
    #[inline(always)]
    fn map<A: Word, B: Word, R: Word>(self, f: impl Fn(A, B) -> R) -> Row {
        let mut row = [0; LANES];
        for (lane, word) in row.iter_mut().enumerate() {
            *word = f(A::from_word(self.a[lane]), B::from_word(self.b[lane])).to_word();
        }
        row
    }

    #[inline(always)]
    fn map_one<A: Word, R: Word>(self, f: impl Fn(A) -> R) -> Row {
        self.map(|a, _: u32| f(a))
    }

    #[inline(always)]
    fn test<A: Word>(self, f: impl Fn(A, A) -> bool) -> Row {
        self.map(|a, b| u32::from(f(a, b)).wrapping_neg())
    }

    /// The lanes that are not active are zeroed, since one large angle sends a whole vector the slow way.
    #[inline(always)]
    fn call_vector(self, f: impl SimdUnaryOp<f32>) -> Row {
        let mut row = from_fn(|lane| if self.active >> lane & 1 != 0 { self.a[lane] } else { 0 });
        simd::map_in_place(&f, bytemuck::cast_slice_mut::<u32, _>(&mut row));
        row
    }

    /// For functions that do not vectorise.
    #[inline(never)]
    fn call(self, f: fn(f32, f32) -> f32) -> Row {
        let mut row = [0; LANES];
        for lane in lanes_of(self.active) {
            row[lane] = f(f32::from_bits(self.a[lane]), f32::from_bits(self.b[lane])).to_bits();
        }
        row
    }
}

/// A type that a lane can hold.
trait Word: bytemuck::Pod {
    #[inline(always)]
    fn from_word(word: u32) -> Self {
        bytemuck::cast(word)
    }

    #[inline(always)]
    fn to_word(self) -> u32 {
        bytemuck::cast(self)
    }
}

impl Word for u32 {}
impl Word for i32 {}
impl Word for f32 {}

/// Dividing by zero gives what dividing by one does.
#[inline(always)]
fn nonzero(divisor: i32) -> i32 {
    if divisor == 0 { 1 } else { divisor }
}

/// Vector units divide only floats. An `f64` is precise enough to round down correctly.
#[inline(always)]
fn quotient<T: Into<f64>>(a: T, b: T) -> u32 {
    low_bits((a.into() / b.into()).trunc())
}

#[inline(always)]
fn remainder<T: Word + Into<f64>>(a: T, b: T) -> u32 {
    a.to_word().wrapping_sub(quotient(a, b).wrapping_mul(b.to_word()))
}

/// A whole number modulo 2³². Unlike `as`, this vectorises: the sum's last place is worth one.
#[inline(always)]
fn low_bits(whole: f64) -> u32 {
    (whole + (3u64 << 51) as f64).to_bits() as u32
}

/// Every NaN becomes the same one, since processors differ in which they pass on.
#[inline(always)]
fn to_half_bits(floats: &Row) -> Row {
    let mut halves = [f16::ZERO; LANES];
    halves.convert_from_f32_slice(bytemuck::cast_slice(floats));
    halves.map(|it| if it.is_nan() { f16::NAN } else { it }.to_bits().into())
}

#[inline(always)]
fn from_half_bits(bits: &Row) -> Row {
    let mut floats = [0; LANES];
    bits.map(|it| f16::from_bits(it as u16))
        .convert_to_f32_slice(bytemuck::cast_slice_mut(&mut floats));
    floats
}

fn ldexp(a: f32, exponent: i32) -> f32 {
    let scale = f64::from_bits(((exponent.clamp(-300, 300) + 1023) as u64) << 52);
    (f64::from(a) * scale) as f32
}

/// The power of two by which `a` exceeds a number in ±[0.5, 1).
fn exponent(a: f32) -> i32 {
    if a == 0.0 || !a.is_finite() {
        return 0;
    }
    (f64::from(a).abs().to_bits() >> 52) as i32 - 1022
}
