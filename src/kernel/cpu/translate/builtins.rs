//! WGSL's numeric and bit functions, in terms of a program's few.

use naga::{MathFunction as F, ScalarKind, TypeInner};

use super::builder::Builder;
use super::expression::{by_kind, component};
use super::packing;
use crate::base::error::{Result, unsupported};
use crate::kernel::cpu::program::{Op, SIGN_BIT, Value};

/// `ty` is the type of the first argument.
pub(super) fn call(
    code: &mut Builder,
    function: F,
    ty: &TypeInner,
    arguments: &[Vec<Value>],
) -> Result<Vec<Value>> {
    let kind = ty.scalar_kind().unwrap_or(ScalarKind::Float);
    let [a, b, c, d] = [0, 1, 2, 3].map(|n| &arguments.get(n).unwrap_or(&arguments[0])[..]);
    let componentwise = |code: &mut Builder| {
        let operands = |n| [a, b, c, d].map(|argument| component(argument, n));
        (0..a.len()).map(|n| of_scalars(code, function, kind, operands(n))).collect()
    };
    of_vectors(code, function, ty, [a, b, c])
        .or_else(|| packing::call(code, function, a, b))
        .or_else(|| componentwise(code))
        .ok_or_else(|| unsupported!("the CPU lacks one of the built-in functions"))
}

fn of_vectors(
    code: &mut Builder,
    function: F,
    ty: &TypeInner,
    [a, b, c]: [&[Value]; 3],
) -> Option<Vec<Value>> {
    let kind = ty.scalar_kind()?;
    let rows = if let TypeInner::Matrix { rows, .. } = *ty { rows as usize } else { a.len() };
    Some(match function {
        F::Dot => vec![code.dot(kind, a, b)],
        F::Length => vec![length(code, a)],
        F::Distance => {
            let difference = code.pairwise(Op::FSub, a, b);
            vec![length(code, &difference)]
        }
        F::Normalize => {
            let length = length(code, a);
            code.pairwise(Op::FDiv, a, &[length])
        }
        F::Cross => [(1, 2), (2, 0), (0, 1)]
            .map(|(i, j)| determinant(code, &[a[i], a[j], b[i], b[j]], 2))
            .into(),
        F::FaceForward => {
            let facing = code.dot(kind, b, c);
            let keep = code.with_float(Op::FLt, facing, 0.0);
            let flip = code.not(keep);
            let sign = code.with_word(Op::And, flip, SIGN_BIT);
            code.pairwise(Op::Xor, a, &[sign])
        }
        F::Reflect => {
            let along = code.dot(kind, b, a);
            let twice = code.binary(Op::FAdd, along, along);
            let change = code.pairwise(Op::FMul, b, &[twice]);
            code.pairwise(Op::FSub, a, &change)
        }
        F::Refract => refract(code, a, b, c[0]),
        F::Transpose => (0..rows).flat_map(|row| a[row..].iter().copied().step_by(rows)).collect(),
        F::Determinant => vec![determinant(code, a, rows)],
        F::Modf => {
            let whole = code.each(a, |code, a| code.unary(Op::Trunc, a));
            [code.pairwise(Op::FSub, a, &whole), whole].concat()
        }
        F::Frexp => [Op::FrexpFraction, Op::FrexpExponent]
            .map(|part| code.each(a, |code, a| code.unary(part, a)))
            .concat(),
        _ => return None,
    })
}

fn length(code: &mut Builder, vector: &[Value]) -> Value {
    if let [scalar] = *vector {
        return code.with_word(Op::And, scalar, !SIGN_BIT);
    }
    let square = code.dot(ScalarKind::Float, vector, vector);
    code.unary(Op::Sqrt, square)
}

/// By expansion along the first column. The minors that recur are computed once.
fn determinant(code: &mut Builder, matrix: &[Value], size: usize) -> Value {
    let mut sum = matrix[0];
    for row in (0..size).filter(|_| size > 1) {
        let others = (size..matrix.len()).filter(|n| n % size != row);
        let minor = determinant(code, &others.map(|n| matrix[n]).collect::<Vec<_>>(), size - 1);
        let term = code.binary(Op::FMul, matrix[row], minor);
        sum = if row == 0 { term } else { code.binary([Op::FAdd, Op::FSub][row % 2], sum, term) };
    }
    sum
}

fn refract(code: &mut Builder, incident: &[Value], normal: &[Value], ratio: Value) -> Vec<Value> {
    let cosine = code.dot(ScalarKind::Float, normal, incident);
    let cosine_squared = code.binary(Op::FMul, cosine, cosine);
    let sine_squared = one_minus(code, cosine_squared);
    let bent = code.fold(Op::FMul, &[ratio, ratio, sine_squared]);
    let k = one_minus(code, bent);
    let (root, along) = (code.unary(Op::Sqrt, k), code.binary(Op::FMul, ratio, cosine));
    let depth = code.binary(Op::FAdd, along, root);
    let (reflected, zero) = (code.with_float(Op::FLt, k, 0.0), code.float(0.0));
    code.zip(incident, normal, |code, incident, normal| {
        let scaled = code.binary(Op::FMul, ratio, incident);
        let change = code.binary(Op::FMul, depth, normal);
        let refracted = code.binary(Op::FSub, scaled, change);
        code.select(reflected, zero, refracted)
    })
}

fn of_scalars(
    code: &mut Builder,
    function: F,
    kind: ScalarKind,
    operands: [Value; 4],
) -> Option<Value> {
    let [a, b, c, d] = operands;
    let min = by_kind(kind, Op::UMin, Op::SMin, Op::FMin);
    let max = by_kind(kind, Op::UMax, Op::SMax, Op::FMax);
    Some(match (function, kind) {
        (F::Min, _) => code.extreme(min, a, b),
        (F::Max, _) => code.extreme(max, a, b),
        (F::Clamp, _) => {
            let raised = code.extreme(max, a, b);
            code.extreme(min, raised, c)
        }
        (F::Saturate, _) => code.clamp(a, 0.0, 1.0),
        (F::Abs, ScalarKind::Float) => code.with_word(Op::And, a, !SIGN_BIT),
        (F::Abs, ScalarKind::Sint) => {
            let negated = code.word_with(Op::ISub, 0, a);
            code.binary(Op::SMax, a, negated)
        }
        (F::Abs, _) => a,
        (F::Sign, ScalarKind::Float) => {
            let (zero, one, minus_one) = (code.float(0.0), code.float(1.0), code.float(-1.0));
            let (positive, negative) =
                (code.binary(Op::FLt, zero, a), code.binary(Op::FLt, a, zero));
            let otherwise = code.binary(Op::And, negative, minus_one);
            code.select(positive, one, otherwise)
        }
        (F::Sign, _) => {
            let raised = code.with_word(Op::SMax, a, -1i32 as u32);
            code.with_word(Op::SMin, raised, 1)
        }
        (F::Radians, _) => code.with_float(Op::FMul, a, 1f32.to_radians()),
        (F::Degrees, _) => code.with_float(Op::FMul, a, 1f32.to_degrees()),
        (F::Fract, _) => {
            let floor = code.unary(Op::Floor, a);
            code.binary(Op::FSub, a, floor)
        }
        (F::InverseSqrt, _) => {
            let root = code.unary(Op::Sqrt, a);
            code.word_with(Op::FDiv, 1f32.to_bits(), root)
        }
        (F::Fma, _) => {
            let product = code.binary(Op::FMul, a, b);
            code.binary(Op::FAdd, product, c)
        }
        (F::Mix, _) => {
            let rest = one_minus(code, c);
            code.dot(kind, &[a, b], &[rest, c])
        }
        (F::Step, _) => {
            let reached = code.binary(Op::FLe, a, b);
            code.with_float(Op::And, reached, 1.0)
        }
        (F::SmoothStep, _) => {
            let (gone, width) = (code.binary(Op::FSub, c, a), code.binary(Op::FSub, b, a));
            let t = code.binary(Op::FDiv, gone, width);
            let t = code.clamp(t, 0.0, 1.0);
            let twice = code.binary(Op::FAdd, t, t);
            let rest = code.word_with(Op::FSub, 3f32.to_bits(), twice);
            code.fold(Op::FMul, &[t, t, rest])
        }
        (F::QuantizeToF16, _) => code.unary(Op::RoundToHalf, a),
        (F::FirstTrailingBit, _) => {
            let (position, none) =
                (code.unary(Op::TrailingZeros, a), code.with_word(Op::IEq, a, 0));
            code.binary(Op::Or, position, none)
        }
        (F::FirstLeadingBit, _) => {
            let mut bits = a;
            if kind == ScalarKind::Sint {
                let sign = code.with_word(Op::SShr, a, 31);
                bits = code.binary(Op::Xor, a, sign);
            }
            let zeros = code.unary(Op::LeadingZeros, bits);
            code.word_with(Op::ISub, 31, zeros)
        }
        (F::ExtractBits, _) => {
            let field = BitField::new(code, b, c);
            let above = code.binary(Op::ISub, field.others, field.offset);
            let raised = code.binary(Op::Shl, a, above);
            let shift = if kind == ScalarKind::Sint { Op::SShr } else { Op::UShr };
            let lowered = code.binary(shift, raised, field.others);
            code.binary(Op::And, lowered, field.exists)
        }
        (F::InsertBits, _) => {
            let field = BitField::new(code, c, d);
            let ones = code.binary(Op::UShr, field.exists, field.others);
            let mask = code.binary(Op::Shl, ones, field.offset);
            let new = code.binary(Op::Shl, b, field.offset);
            let differences = code.binary(Op::Xor, a, new);
            let changes = code.binary(Op::And, differences, mask);
            code.binary(Op::Xor, a, changes)
        }
        _ => code.binary(native(function)?, a, b),
    })
}

/// The instruction for a function that has one of its own.
fn native(function: F) -> Option<Op> {
    Some(match function {
        F::Ceil => Op::Ceil,
        F::Floor => Op::Floor,
        F::Round => Op::Round,
        F::Trunc => Op::Trunc,
        F::Sqrt => Op::Sqrt,
        F::CountLeadingZeros => Op::LeadingZeros,
        F::CountTrailingZeros => Op::TrailingZeros,
        F::CountOneBits => Op::CountOnes,
        F::ReverseBits => Op::ReverseBits,
        F::Sin => Op::Sin,
        F::Cos => Op::Cos,
        F::Tan => Op::Tan,
        F::Asin => Op::Asin,
        F::Acos => Op::Acos,
        F::Atan => Op::Atan,
        F::Atan2 => Op::Atan2,
        F::Sinh => Op::Sinh,
        F::Cosh => Op::Cosh,
        F::Tanh => Op::Tanh,
        F::Asinh => Op::Asinh,
        F::Acosh => Op::Acosh,
        F::Atanh => Op::Atanh,
        F::Exp => Op::Exp,
        F::Exp2 => Op::Exp2,
        F::Log => Op::Log,
        F::Log2 => Op::Log2,
        F::Pow => Op::Pow,
        F::Ldexp => Op::Ldexp,
        _ => return None,
    })
}

/// A range of bits, cut to fit in a word.
struct BitField {
    offset: Value,
    /// How many bits are outside it.
    others: Value,
    /// False if it is empty, which shifts cannot express: they count modulo 32.
    exists: Value,
}

impl BitField {
    fn new(code: &mut Builder, offset: Value, count: Value) -> Self {
        let offset = code.with_word(Op::UMin, offset, 32);
        let room = code.word_with(Op::ISub, 32, offset);
        let count = code.binary(Op::UMin, count, room);
        let others = code.word_with(Op::ISub, 32, count);
        Self { offset, others, exists: code.with_word(Op::INe, count, 0) }
    }
}

fn one_minus(code: &mut Builder, a: Value) -> Value {
    code.word_with(Op::FSub, 1f32.to_bits(), a)
}

impl Builder {
    /// A minimum or a maximum. Of floats, it passes over a NaN.
    pub(super) fn extreme(&mut self, op: Op, a: Value, b: Value) -> Value {
        let is_number =
            |it| self.program.as_constant(it).is_some_and(|it| !f32::from_bits(it).is_nan());
        if !matches!(op, Op::FMin | Op::FMax) || is_number(a) {
            return self.binary(op, a, b);
        }
        if is_number(b) {
            return self.binary(op, b, a);
        }
        let (is_nan, otherwise) = (self.binary(Op::FNe, a, a), self.binary(op, a, b));
        self.select(is_nan, b, otherwise)
    }

    pub(super) fn clamp(&mut self, a: Value, low: f32, high: f32) -> Value {
        let raised = self.word_with(Op::FMax, low.to_bits(), a);
        self.word_with(Op::FMin, high.to_bits(), raised)
    }
}
