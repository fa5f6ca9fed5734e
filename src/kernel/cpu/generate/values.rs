//! Arithmetic, and the forms that a value can be held in.

use std::array::from_fn;
use std::mem::offset_of;

use super::code::{At, Operand, Rvalue, Test, Type, has_scalar, has_vector, is_shift};
use super::shapes::Shape;
use super::{Generator, field};
use crate::kernel::cpu::frame::Frame;
use crate::kernel::cpu::program::{Expr, Leaf, Op, Row, SIGN_BIT, TRUE, Value};

/// Four lanes in each.
pub(super) type Vectors = Vec<Operand>;

#[derive(Clone)]
pub(super) enum Form {
    Word(Operand),
    /// A uniform value, in each lane of one vector. That is how floats are computed.
    Splat(Operand),
    Linear(Linear),
    /// A bit for each lane. The higher ones mean nothing.
    Bits(Operand),
    Lanes(Vectors),
}

/// `first + lane * stride`, provided that all the guards hold.
#[derive(Clone)]
pub(super) struct Linear {
    pub first: Operand,
    pub stride: u32,
    pub guards: Vec<Test>,
}

/// Where the frame has this vector of this row.
pub(super) fn in_row(row: usize, vector: usize) -> At {
    field(offset_of!(Frame, rows) + row * size_of::<Row>() + vector * 16)
}

impl Generator<'_> {
    pub(super) fn define(&mut self, value: Value) {
        let shape = self.shapes.value(value);
        let form = match (self.program.expr(value), shape) {
            (Expr::Get(variable), _) => self.get(variable),
            (Expr::Load(at), _) => self.load(&at),
            (Expr::Select(operands), _) => self.select(operands, shape),
            (Expr::Compute(op, operands), Shape::Flag | Shape::Uniform) => {
                self.uniform(op, operands).unwrap_or_else(|| self.helped(value))
            }
            (Expr::Compute(op, operands), Shape::Linear { stride, .. }) => {
                Form::Linear(self.speculate(op, operands, stride))
            }
            (Expr::Compute(op, [a, b]), Shape::Mask) if op.is_comparison() => {
                self.compare(op, a, b)
            }
            (Expr::Compute(op, [a, b]), Shape::Mask)
                if !(self.has_lanes(a) && self.has_lanes(b)) =>
            {
                let (a, b) = (self.bits(a), self.bits(b));
                Form::Bits(self.code.scalar(op, a, b))
            }
            (Expr::Compute(..), _) => Form::Lanes(self.compute_lanes(value)),
            _ => self.helped(value),
        };
        self.forms[value.index()] = Some(form);
    }

    fn form(&mut self, value: Value) -> Form {
        let Expr::Leaf(leaf) = self.program.expr(value) else {
            return self.forms[value.index()]
                .clone()
                .expect("a value is defined before it is used");
        };
        Form::Word(match leaf {
            Leaf::Constant(word) => Operand::Word(word),
            Leaf::Input(n) => {
                let inputs = Rvalue::Load(Type::Pointer, field(offset_of!(Frame, inputs)));
                let inputs = self.code.pure(inputs);
                self.code.pure(Rvalue::Load(Type::Word, At(inputs, 4 * n)))
            }
            Leaf::Origin(axis) => self
                .code
                .pure(Rvalue::Load(Type::Word, field(offset_of!(Frame, origin) + 4 * axis))),
            Leaf::Start => self.start,
            Leaf::Phase => self.phase,
            Leaf::Lane => {
                return Form::Linear(Linear {
                    first: Operand::Word(0),
                    stride: 1,
                    guards: Vec::new(),
                });
            }
        })
    }

    fn has_lanes(&self, value: Value) -> bool {
        matches!(self.forms[value.index()], Some(Form::Lanes(_)))
    }

    fn is_splat(&self, value: Value) -> bool {
        matches!(self.forms[value.index()], Some(Form::Splat(_)))
    }

    /// Of a uniform value.
    pub(super) fn word(&mut self, value: Value) -> Operand {
        match self.form(value) {
            Form::Word(word) => word,
            Form::Splat(vector) => self.code.pure(Rvalue::FirstLane(vector)),
            _ => unreachable!("a uniform value has one of those forms"),
        }
    }

    fn splat(&mut self, value: Value) -> Operand {
        match self.form(value) {
            Form::Splat(vector) => vector,
            _ => {
                let word = self.word(value);
                self.code.pure(Rvalue::Splat(word))
            }
        }
    }

    pub(super) fn linear(&mut self, value: Value) -> Option<Linear> {
        match self.form(value) {
            Form::Linear(linear) => Some(linear),
            Form::Word(_) | Form::Splat(_) => {
                Some(Linear { first: self.word(value), stride: 0, guards: Vec::new() })
            }
            Form::Bits(_) | Form::Lanes(_) => None,
        }
    }

    /// Of a `bool`.
    pub(super) fn bits(&mut self, value: Value) -> Operand {
        match self.form(value) {
            Form::Bits(bits) => bits,
            Form::Word(_) | Form::Splat(_) => self.word(value),
            Form::Linear(_) | Form::Lanes(_) => {
                let vectors = self.lanes(value);
                self.signs(&vectors)
            }
        }
    }

    pub(super) fn lanes(&mut self, value: Value) -> Vectors {
        match (self.form(value), self.shapes.value(value)) {
            (Form::Lanes(vectors), _) => vectors,
            (Form::Bits(bits), _) => self.expand(bits),
            (Form::Linear(_), Shape::Linear { speculated: 1.., .. }) => self.compute_lanes(value),
            (Form::Linear(Linear { first, stride, .. }), _) => self.count_from(first, stride),
            (Form::Word(_) | Form::Splat(_), _) => vec![self.splat(value); self.vectors()],
        }
    }

    pub(super) fn vectors(&self) -> usize {
        self.program.width as usize / 4
    }

    /// How much more the last lane has than the first.
    pub(super) fn span(&self, stride: u32) -> u32 {
        stride * (self.program.width - 1)
    }

    pub(super) fn each_vector(
        &mut self,
        mut make: impl FnMut(&mut Self, usize) -> Operand,
    ) -> Vectors {
        (0..self.vectors()).map(|n| make(self, n)).collect()
    }

    pub(super) fn count_from(&mut self, first: Operand, stride: u32) -> Vectors {
        let first = self.code.pure(Rvalue::Splat(first));
        self.each_vector(|this, n| {
            let steps = Operand::Vector(from_fn(|lane| (4 * n + lane) as u32 * stride));
            this.code.vector(Op::IAdd, first, steps)
        })
    }

    pub(super) fn expand(&mut self, bits: Operand) -> Vectors {
        let bits = self.code.pure(Rvalue::Splat(bits));
        self.each_vector(|this, n| {
            let own = Operand::Vector(from_fn(|lane| 1 << (4 * n + lane)));
            let bit = this.code.vector(Op::And, bits, own);
            this.code.vector(Op::IEq, bit, own)
        })
    }

    fn signs(&mut self, vectors: &[Operand]) -> Operand {
        vectors.iter().zip(0..).fold(Operand::Word(0), |bits, (&vector, n)| {
            let signs = self.code.pure(Rvalue::Signs(vector));
            let signs = if n == 0 { signs } else { self.code.with_word(Op::Shl, signs, 4 * n) };
            self.code.scalar(Op::Or, bits, signs)
        })
    }

    pub(super) fn blend(
        &mut self,
        mask: &[Operand],
        accept: &[Operand],
        reject: &[Operand],
    ) -> Vectors {
        self.each_vector(|this, n| this.code.pure(Rvalue::Blend(mask[n], accept[n], reject[n])))
    }

    fn select(&mut self, [condition, accept, reject]: [Value; 3], shape: Shape) -> Form {
        if shape == Shape::Mask {
            let [condition, accept, reject] = [condition, accept, reject].map(|it| self.bits(it));
            return Form::Bits(self.blend_bits(condition, accept, reject));
        }
        if !shape.is_uniform() {
            let [condition, accept, reject] = [condition, accept, reject].map(|it| self.lanes(it));
            return Form::Lanes(self.blend(&condition, &accept, &reject));
        }
        let [condition, accept, reject] = [condition, accept, reject].map(|it| self.word(it));
        Form::Word(self.code.pure(Rvalue::Choose(self.code.test_of(condition), accept, reject)))
    }

    pub(super) fn blend_bits(
        &mut self,
        mask: Operand,
        accept: Operand,
        reject: Operand,
    ) -> Operand {
        let differences = self.code.scalar(Op::Xor, accept, reject);
        let changes = self.code.scalar(Op::And, differences, mask);
        self.code.scalar(Op::Xor, reject, changes)
    }

    fn uniform(&mut self, op: Op, [a, b]: [Value; 2]) -> Option<Form> {
        if has_vector(op) && (!has_scalar(op) || self.is_splat(a)) {
            let (a, b) = (self.splat(a), if is_shift(op) { self.word(b) } else { self.splat(b) });
            return Some(Form::Splat(self.code.vector(op, a, b)));
        }
        has_scalar(op).then(|| {
            let (a, b) = (self.word(a), self.word(b));
            Form::Word(self.scalar(op, a, b))
        })
    }

    /// Where a division would trap, WGSL gives what dividing by one does.
    fn scalar(&mut self, op: Op, a: Operand, mut b: Operand) -> Operand {
        let one = Operand::Word(1);
        match (op, b) {
            (Op::SDiv | Op::SRem, Operand::Word(divisor)) if divisor != 0 && divisor != TRUE => {}
            (Op::UDiv | Op::URem, _) => b = self.code.scalar(Op::UMax, b, one),
            (Op::SDiv | Op::SRem, _) => {
                let is_lowest = self.code.with_word(Op::IEq, a, SIGN_BIT);
                let is_minus_one = self.code.with_word(Op::IEq, b, TRUE);
                let overflows = self.code.scalar(Op::And, is_lowest, is_minus_one);
                let trapping = self.code.pure(Rvalue::Choose(
                    Test(Op::IEq, b, Operand::Word(0)),
                    one,
                    overflows,
                ));
                b = self.code.pure(Rvalue::Choose(
                    Test(Op::INe, trapping, Operand::Word(0)),
                    one,
                    b,
                ));
            }
            _ => {}
        }
        self.code.scalar(op, a, b)
    }

    /// The guards are those under which `op` treats every lane as it does the first.
    fn speculate(&mut self, op: Op, operands: [Value; 2], stride: u32) -> Linear {
        let operands = self.shapes.steeper_first(op, operands);
        let [a, b] = operands.map(|it| self.linear(it).expect("its shape is linear"));
        let (x, y, span) = (a.first, b.first, self.span(a.stride));
        let (mut first, mut guards) = (None, [a.guards, b.guards].concat());
        let is_signed = matches!(op, Op::SMin | Op::SMax | Op::SDiv | Op::SRem);
        let (less, at_most) = if is_signed { (Op::SLt, Op::SLe) } else { (Op::ULt, Op::ULe) };
        match op {
            _ if span == 0 => {}
            Op::UMin | Op::SMin => {
                first = Some(x);
                guards.push(Test(less, x, self.less_by(y, span - 1, is_signed)));
            }
            Op::UMax | Op::SMax => {
                first = Some(x);
                guards.extend([Test(at_most, y, x), does_not_wrap(x, span, is_signed)]);
            }
            Op::And | Op::UShr | Op::SShr => {
                // The lanes must differ only in the low bits that are kept, or only in those that are lost.
                let beyond = match op {
                    Op::And => {
                        let (others, next) = (
                            self.code.with_word(Op::Xor, y, TRUE),
                            self.code.with_word(Op::IAdd, y, 1),
                        );
                        self.code.scalar(Op::And, others, next)
                    }
                    _ => self.code.scalar(Op::Shl, Operand::Word(1), y),
                };
                let low_bits = self.code.with_word(Op::ISub, beyond, 1);
                let last = self.code.with_word(Op::IAdd, x, span);
                guards.push(Test(Op::ULe, self.code.scalar(Op::Xor, x, last), low_bits));
            }
            Op::UDiv | Op::URem | Op::SDiv | Op::SRem => {
                let remainder = self.scalar(if is_signed { Op::SRem } else { Op::URem }, x, y);
                let room = self.less_by(y, span, is_signed);
                guards.extend([Test(less, remainder, room), does_not_wrap(x, span, is_signed)]);
                guards.extend(is_signed.then_some(Test(Op::SLe, Operand::Word(0), x)));
            }
            _ => {}
        }
        Linear { first: first.unwrap_or_else(|| self.scalar(op, x, y)), stride, guards }
    }

    /// A subtraction that saturates.
    pub(super) fn less_by(&mut self, a: Operand, amount: u32, is_signed: bool) -> Operand {
        let (max, lowest) = if is_signed { (Op::SMax, SIGN_BIT) } else { (Op::UMax, 0) };
        let raised = self.code.with_word(max, a, lowest + amount);
        self.code.with_word(Op::ISub, raised, amount)
    }

    /// Most strips are wholly on one side of a bound, and then only their first lanes are compared.
    fn compare(&mut self, op: Op, a: Value, b: Value) -> Form {
        let compare_lanes = |this: &mut Self| {
            let (a, b) = (this.lanes(a), this.lanes(b));
            this.each_vector(|this, n| this.code.vector(op, a[n], b[n]))
        };
        let strides = [a, b].map(|it| self.shapes.value(it).stride());
        if !has_scalar(op) || !matches!(strides, [Some(_), Some(0)] | [Some(0), Some(_)]) {
            return Form::Lanes(compare_lanes(self));
        }
        let [a, b] = [a, b].map(|it| self.linear(it).expect("it has a stride"));
        let (rising, bound) = if a.stride > 0 { (&a, &b) } else { (&b, &a) };
        let (span, mut guards) = (self.span(rising.stride), [&a.guards[..], &b.guards].concat());
        if span > 0 {
            let distance = self.code.scalar(Op::ISub, bound.first, rising.first);
            guards.push(Test(Op::ULt, Operand::Word(span), distance));
            if !matches!(op, Op::IEq | Op::INe) {
                guards.push(does_not_wrap(rising.first, span, matches!(op, Op::SLt | Op::SLe)));
            }
        }
        self.guarded(
            &guards,
            |this| {
                let all = this.code.scalar(op, a.first, b.first);
                this.code.write(this.spare_word, all);
            },
            |this| {
                let vectors = compare_lanes(this);
                let bits = this.signs(&vectors);
                this.code.write(this.spare_word, bits);
            },
        );
        Form::Bits(self.code.read(self.spare_word))
    }

    fn compute_lanes(&mut self, value: Value) -> Vectors {
        match self.program.expr(value) {
            Expr::Compute(op, [a, b]) if is_shift(op) && self.shapes.value(b).is_uniform() => {
                let (a, b) = (self.lanes(a), self.word(b));
                self.each_vector(|this, n| this.code.vector(op, a[n], b))
            }
            Expr::Compute(op, [a, b]) if has_vector(op) && !is_shift(op) => {
                let (a, b) = (self.lanes(a), self.lanes(b));
                self.each_vector(|this, n| this.code.vector(op, a[n], b[n]))
            }
            _ => {
                self.ask_for(value, self.mask);
                self.load_row(0)
            }
        }
    }

    fn helped(&mut self, value: Value) -> Form {
        let is_uniform = self.shapes.value(value).is_uniform();
        let is_once = is_uniform && matches!(self.program.expr(value), Expr::Compute(..));
        self.ask_for(value, if is_once { Operand::Word(1) } else { self.mask });
        match is_uniform {
            true => Form::Word(self.code.define(Rvalue::Load(Type::Word, in_row(0, 0)))),
            false => Form::Lanes(self.load_row(0)),
        }
    }

    /// Has the interpreter compute `value` in these lanes, and leave it in the first row.
    fn ask_for(&mut self, value: Value, lanes: Operand) {
        // Computing an operand's lanes may itself use the rows.
        let operands = Vec::from_iter(self.program.expr(value).operands().map(|it| self.lanes(it)));
        operands.iter().enumerate().for_each(|(row, vectors)| self.store_row(row, vectors));
        self.code.store(field(offset_of!(Frame, active)), lanes);
        self.ask(value.0);
    }

    pub(super) fn load_row(&mut self, row: usize) -> Vectors {
        self.each_vector(|this, n| this.code.define(Rvalue::Load(Type::Vector, in_row(row, n))))
    }

    pub(super) fn store_row(&mut self, row: usize, vectors: &[Operand]) {
        vectors.iter().enumerate().for_each(|(n, &vector)| self.code.store(in_row(row, n), vector));
    }
}

fn does_not_wrap(first: Operand, span: u32, is_signed: bool) -> Test {
    match is_signed {
        true => Test(Op::SLe, first, Operand::Word(!SIGN_BIT - span)),
        false => Test(Op::ULe, first, Operand::Word(TRUE - span)),
    }
}
