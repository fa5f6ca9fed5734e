//! What each [`Op`] computes, written so that it vectorises.

use std::cell::Cell;

use half::f16;
use half::slice::HalfFloatSliceExt;
use rten_simd::SimdUnaryOp;
use rten_vecmath::{Cos, Exp, Ln, Sin, Tanh};

use super::registers::{Chunk, Registers, View, WIDTH, combine};
use crate::kernel::cpu::bytecode::{Library, Op, Reg};
use crate::platform::simd;

#[inline(always)]
pub(super) fn compute(registers: Registers<'_>, op: Op, to: Reg, a: Reg, b: Reg) {
    let (a, b) = (registers.view(a), registers.view(b));
    let output = registers.output(to, a.varies() || b.varies());
    let it = Operands { registers, to, output, a, b };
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
        Op::ReverseBits => it.map_one(u32::reverse_bits),
        Op::FAdd => it.map(|a: f32, b: f32| a + b),
        Op::FSub => it.map(|a: f32, b: f32| a - b),
        Op::FMul => it.map(|a: f32, b: f32| a * b),
        Op::FDiv => it.map(|a: f32, b: f32| a / b),
        Op::FMin => it.map(f32::min),
        Op::FMax => it.map(f32::max),
        Op::Sqrt => it.map_one(f32::sqrt),
        Op::Floor => it.map_one(f32::floor),
        Op::Ceil => it.map_one(f32::ceil),
        Op::Trunc => it.map_one(f32::trunc),
        Op::Round => it.map_one(f32::round_ties_even),
        Op::UToF => it.map_one(|a: u32| a as f32),
        Op::SToF => it.map_one(|a: i32| a as f32),
        // WGSL saturates to the last integers that are also floats.
        Op::FToU => it.map_one(|a| saturate(a, 0.0, (u32::MAX as f32).next_down())),
        Op::FToS => it.map_one(|a| saturate(a, i32::MIN as f32, (i32::MAX as f32).next_down())),
        Op::ToHalfBits => it.by_chunk(to_half_bits),
        Op::FromHalfBits => it.by_chunk(from_half_bits),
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
        Op::Both => it.mask(|a, b| a & b),
        Op::Unless => it.mask(|a, b| a & !b),
        Op::Library(function) => library(it, function),
    }
}

#[cfg_attr(for_size, optimize(speed))]
fn library(it: Operands<'_>, function: Library) {
    match function {
        Library::Sin => it.call_vector(Sin::new()),
        Library::Cos => it.call_vector(Cos::new()),
        Library::Tan => it.call_one(f32::tan),
        Library::Asin => it.call_one(f32::asin),
        Library::Acos => it.call_one(f32::acos),
        Library::Atan => it.call_one(f32::atan),
        Library::Sinh => it.call_one(f32::sinh),
        Library::Cosh => it.call_one(f32::cosh),
        Library::Tanh => it.call_vector(Tanh::default()),
        // The standard library's formulas for these lose too much in single precision.
        Library::Asinh => it.call_one(|a| f64::from(a).asinh() as f32),
        Library::Acosh => it.call_one(|a| f64::from(a).acosh() as f32),
        Library::Atanh => it.call_one(|a| f64::from(a).atanh() as f32),
        Library::Exp => it.call_vector(Exp::default()),
        Library::Exp2 => it.call_one(f32::exp2),
        Library::Log => it.call_vector(Ln::default()),
        Library::Log2 => it.call_one(f32::log2),
        Library::Atan2 => it.call(|a, b| f32::from_bits(a).atan2(f32::from_bits(b)).to_bits()),
        Library::Pow => it.call(|a, b| f32::from_bits(a).powf(f32::from_bits(b)).to_bits()),
        Library::Ldexp => it.call(|a, b| ldexp(f32::from_bits(a), b as i32).to_bits()),
        Library::FrexpFraction => it.call_one(|a| ldexp(a, -exponent(a))),
        Library::FrexpExponent => it.call(|a, _| exponent(f32::from_bits(a)) as u32),
    }
}

#[derive(Clone, Copy)]
struct Operands<'a> {
    registers: Registers<'a>,
    to: Reg,
    output: &'a [Cell<Chunk>],
    a: View<'a>,
    b: View<'a>,
}

impl Operands<'_> {
    #[inline(always)]
    fn map<A: Word, B: Word, R: Word>(self, f: impl Fn(A, B) -> R) {
        let f = |a, b| f(A::from_word(a), B::from_word(b)).to_word();
        combine(
            self.output,
            self.a,
            self.b,
            #[inline(always)]
            |a, b| a.zip(b, f),
        );
    }

    #[inline(always)]
    fn map_one<A: Word, R: Word>(self, f: impl Fn(A) -> R) {
        self.map(|a, _: u32| f(a));
    }

    #[inline(always)]
    fn test<A: Word>(self, f: impl Fn(A, A) -> bool) {
        self.mask(|a, b| u32::from(f(A::from_word(a), A::from_word(b))).wrapping_neg());
    }

    /// As [`map`](Self::map), and notices if the lanes all agree.
    #[inline(always)]
    fn mask(self, f: impl Fn(u32, u32) -> u32) {
        let first = f(self.a.first(), self.b.first());
        if self.a.varies() || self.b.varies() {
            let mut differences = Chunk::ZERO;
            combine(
                self.output,
                self.a,
                self.b,
                #[inline(always)]
                |a, b| {
                    let result = a.zip(b, &f);
                    differences = differences.zip(result, |seen, word| seen | word ^ first);
                    result
                },
            );
            if !differences.is_zero() {
                return;
            }
        }
        self.registers.set_uniform(self.to, first);
    }

    #[inline(always)]
    fn by_chunk(self, f: impl Fn(Chunk) -> Chunk) {
        for (n, cell) in self.output.iter().enumerate() {
            cell.set(f(self.a.chunk(n)));
        }
    }

    fn call_vector(self, f: impl SimdUnaryOp<f32>) {
        self.by_chunk(|mut chunk| {
            simd::map_in_place(&f, bytemuck::cast_slice_mut(&mut chunk.0));
            chunk
        });
    }

    /// For functions that do not vectorise, and so are worth calling only once if uniform.
    #[inline(never)]
    #[cfg_attr(for_size, optimize(speed))]
    fn call(self, f: impl Fn(u32, u32) -> u32) {
        if self.a.varies() || self.b.varies() {
            self.map(f);
        } else {
            self.registers.set_uniform(self.to, f(self.a.first(), self.b.first()));
        }
    }

    fn call_one(self, f: fn(f32) -> f32) {
        self.call(|a, _| f(f32::from_bits(a)).to_bits());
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

#[inline(always)]
fn saturate(a: f32, low: f32, high: f32) -> u32 {
    if a.is_nan() { 0 } else { low_bits(a.clamp(low, high).trunc().into()) }
}

/// A whole number modulo 2³². Unlike `as`, this vectorises: the sum's last place is worth one.
#[inline(always)]
fn low_bits(whole: f64) -> u32 {
    (whole + (3u64 << 51) as f64).to_bits() as u32
}

#[inline(always)]
fn to_half_bits(floats: Chunk) -> Chunk {
    let mut halves = [f16::ZERO; WIDTH];
    halves.convert_from_f32_slice(bytemuck::cast_slice(&floats.0));
    Chunk::from_fn(|lane| halves[lane].to_bits().into())
}

#[inline(always)]
fn from_half_bits(mut chunk: Chunk) -> Chunk {
    let halves = chunk.0.map(|bits| f16::from_bits(bits as u16));
    halves.convert_to_f32_slice(bytemuck::cast_slice_mut(&mut chunk.0));
    chunk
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
