//! The built-in functions that treat a word as two or four fields.

use naga::{MathFunction as F, ScalarKind};

use super::builder::Builder;
use crate::kernel::cpu::program::{Op, Value};

pub(super) fn call(
    code: &mut Builder,
    function: F,
    a: &[Value],
    b: &[Value],
) -> Option<Vec<Value>> {
    use ScalarKind::{Sint, Uint};
    Some(match function {
        F::Pack4x8snorm => vec![code.pack_normalised(a, -1.0, 127.0)],
        F::Pack4x8unorm => vec![code.pack_normalised(a, 0.0, 255.0)],
        F::Pack2x16snorm => vec![code.pack_normalised(a, -1.0, 32_767.0)],
        F::Pack2x16unorm => vec![code.pack_normalised(a, 0.0, 65_535.0)],
        F::Pack2x16float => vec![code.pack_halves(a)],
        F::Pack4xI8 | F::Pack4xU8 => vec![code.pack(a)],
        F::Pack4xI8Clamp => {
            let fields = code.each(a, |code, a| {
                let raised = code.with_word(Op::SMax, a, -128i32 as u32);
                code.with_word(Op::SMin, raised, 127)
            });
            vec![code.pack(&fields)]
        }
        F::Pack4xU8Clamp => {
            let fields = code.each(a, |code, a| code.with_word(Op::UMin, a, 255));
            vec![code.pack(&fields)]
        }
        F::Unpack4x8snorm => code.unpack_normalised(a[0], 4, Sint, 127.0),
        F::Unpack4x8unorm => code.unpack_normalised(a[0], 4, Uint, 255.0),
        F::Unpack2x16snorm => code.unpack_normalised(a[0], 2, Sint, 32_767.0),
        F::Unpack2x16unorm => code.unpack_normalised(a[0], 2, Uint, 65_535.0),
        F::Unpack2x16float => code.unpack_halves(a[0]),
        F::Unpack4xI8 => code.unpack(a[0], 4, Sint),
        F::Unpack4xU8 => code.unpack(a[0], 4, Uint),
        F::Dot4I8Packed | F::Dot4U8Packed => {
            let kind = if function == F::Dot4I8Packed { Sint } else { Uint };
            let (a, b) = (code.unpack(a[0], 4, kind), code.unpack(b[0], 4, kind));
            vec![code.dot(kind, &a, &b)]
        }
        _ => return None,
    })
}

impl Builder {
    pub(super) fn pack_halves(&mut self, pair: &[Value]) -> Value {
        let fields = self.each(pair, |code, a| code.unary(Op::ToHalfBits, a));
        self.pack(&fields)
    }

    pub(super) fn unpack_halves(&mut self, word: Value) -> Vec<Value> {
        let fields = self.unpack(word, 2, ScalarKind::Uint);
        self.each(&fields, |code, a| code.unary(Op::FromHalfBits, a))
    }

    fn pack_normalised(&mut self, values: &[Value], low: f32, scale: f32) -> Value {
        let fields = self.each(values, |code, a| {
            let clamped = code.clamp(a, low, 1.0);
            let scaled = code.with_float(Op::FMul, clamped, scale);
            let biased = code.with_float(Op::FAdd, scaled, 0.5);
            let whole = code.unary(Op::Floor, biased);
            code.unary(Op::FToS, whole)
        });
        self.pack(&fields)
    }

    fn unpack_normalised(
        &mut self,
        word: Value,
        count: u32,
        kind: ScalarKind,
        scale: f32,
    ) -> Vec<Value> {
        let fields = self.unpack(word, count, kind);
        self.each(&fields, |code, a| {
            let whole = code.unary(Op::SToF, a);
            let scaled = code.with_float(Op::FDiv, whole, scale);
            code.with_float(Op::FMax, scaled, -1.0)
        })
    }

    /// Joins the low bits of `fields`, with the first lowest.
    fn pack(&mut self, fields: &[Value]) -> Value {
        let bits = 32 / fields.len() as u32;
        let placed = fields.iter().zip(0..).map(|(&field, n)| {
            let low = self.with_word(Op::And, field, u32::MAX >> (32 - bits));
            self.with_word(Op::Shl, low, n * bits)
        });
        let placed: Vec<_> = placed.collect();
        self.fold(Op::Or, &placed)
    }

    fn unpack(&mut self, word: Value, count: u32, kind: ScalarKind) -> Vec<Value> {
        let bits = 32 / count;
        let shift = if kind == ScalarKind::Sint { Op::SShr } else { Op::UShr };
        let field = |n| {
            let raised = self.with_word(Op::Shl, word, 32 - bits * n);
            self.with_word(shift, raised, 32 - bits)
        };
        (1..=count).map(field).collect()
    }
}
