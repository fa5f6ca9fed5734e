//! Expressions, other than calls of built-in functions.

use naga::{
    BinaryOperator, Expression, Handle, Literal, RelationalFunction, Scalar, ScalarKind, TypeInner,
    UnaryOperator,
};

use super::builder::Builder;
use super::place::{Place, misused};
use super::{Meaning, Translator, builtins};
use crate::base::error::{Result, unsupported};
use crate::kernel::cpu::program::{Op, SIGN_BIT, TRUE, Value};

impl Translator<'_> {
    #[inline(never)]
    pub(super) fn evaluate(&mut self, handle: Handle<Expression>) -> Result<()> {
        let value = self.compute(handle)?;
        self.call.meanings[handle.index()] = Some(value);
        Ok(())
    }

    pub(super) fn meaning(&mut self, handle: Handle<Expression>) -> Result<Meaning> {
        // Constants, arguments and variables' names have no statement that evaluates them.
        let known = self.call.meanings[handle.index()].clone();
        let value = known.map_or_else(|| self.compute(handle), Ok)?;
        if let Meaning::Scalars(scalars) = &value {
            // Naming a value costs far less than an instruction for each scalar would.
            self.spend(scalars.len() / 64)?;
        }
        Ok(value)
    }

    #[inline(never)]
    pub(super) fn scalars(&mut self, handle: Handle<Expression>) -> Result<Vec<Value>> {
        match self.meaning(handle)? {
            Meaning::Scalars(scalars) => Ok(scalars),
            Meaning::Pointer(_) => Err(misused()),
        }
    }

    pub(super) fn scalar(&mut self, handle: Handle<Expression>) -> Result<Value> {
        Ok(self.scalars(handle)?[0])
    }

    pub(super) fn pointer(&mut self, handle: Handle<Expression>) -> Result<Place> {
        match self.meaning(handle)? {
            Meaning::Pointer(place) => Ok(place),
            Meaning::Scalars(_) => Err(misused()),
        }
    }

    fn compute(&mut self, handle: Handle<Expression>) -> Result<Meaning> {
        let is_pointer = self.type_of(handle).pointer_space().is_some();
        Ok(Meaning::Pointer(match self.call.function.expressions[handle] {
            Expression::FunctionArgument(n) => return Ok(self.call.arguments[n as usize].clone()),
            Expression::GlobalVariable(variable) => self.globals[variable.index()],
            Expression::LocalVariable(variable) => self.call.locals[variable.index()],
            Expression::AccessIndex { base, index } if is_pointer => self.part(base, index)?,
            Expression::Access { base, index } if is_pointer => {
                let index = self.scalar(index)?;
                self.element(base, index)?
            }
            _ => return self.compute_scalars(handle).map(Meaning::Scalars),
        }))
    }

    fn compute_scalars(&mut self, handle: Handle<Expression>) -> Result<Vec<Value>> {
        let ty = self.type_of(handle);
        let len = self.words(ty) as usize;
        self.spend(len)?;
        Ok(match self.call.function.expressions[handle] {
            Expression::Literal(literal) => vec![self.literal(literal)?],
            Expression::Constant(it) => self.constant(self.module.ir.constants[it].init)?,
            Expression::ZeroValue(ty) => self.zero(ty)?,
            Expression::Compose { ref components, .. } => {
                let parts = components.iter().map(|&it| self.scalars(it));
                parts.collect::<Result<Vec<_>>>()?.concat()
            }
            Expression::Splat { value, .. } => vec![self.scalar(value)?; len],
            Expression::Swizzle { vector, pattern, .. } => {
                let vector = self.scalars(vector)?;
                pattern[..len].iter().map(|&component| vector[component as usize]).collect()
            }
            Expression::AccessIndex { base, index } => {
                let start = match self.type_of(base) {
                    TypeInner::Struct { members, .. } => {
                        self.member_words(&members[..index as usize]) as usize
                    }
                    _ => index as usize * len,
                };
                self.scalars(base)?.get(start..start + len).ok_or_else(misused)?.to_vec()
            }
            Expression::Access { base, index } => self.pick(base, index)?,
            Expression::Load { pointer } => self.load(pointer)?,
            Expression::ArrayLength(array) => vec![self.array_length(array)?],
            Expression::Unary { op, expr } => {
                let is_float = ty.scalar_kind() == Some(ScalarKind::Float);
                let operand = self.scalars(expr)?;
                self.code.each(&operand, |code, a| match op {
                    UnaryOperator::Negate if is_float => code.with_word(Op::Xor, a, SIGN_BIT),
                    UnaryOperator::Negate => code.word_with(Op::ISub, 0, a),
                    UnaryOperator::LogicalNot | UnaryOperator::BitwiseNot => code.not(a),
                })
            }
            Expression::Binary { op, left, right } => {
                let exact = self.binary(op, left, right)?;
                self.rounded(exact, ty)
            }
            Expression::Select { condition, accept, reject } => {
                let condition = self.scalars(condition)?;
                let (accept, reject) = (self.scalars(accept)?, self.scalars(reject)?);
                let select = |n| self.code.select(component(&condition, n), accept[n], reject[n]);
                (0..len).map(select).collect()
            }
            Expression::Relational { fun: RelationalFunction::All, argument } => {
                let operand = self.scalars(argument)?;
                vec![self.code.fold(Op::And, &operand)]
            }
            Expression::Relational { fun: RelationalFunction::Any, argument } => {
                let operand = self.scalars(argument)?;
                vec![self.code.fold(Op::Or, &operand)]
            }
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                let arguments = [Some(arg), arg1, arg2, arg3].into_iter().flatten();
                let arguments = arguments.map(|it| self.scalars(it)).collect::<Result<Vec<_>>>()?;
                let first = self.type_of(arg);
                let exact = builtins::call(&mut self.code, fun, first, &arguments)?;
                self.rounded(exact, ty)
            }
            Expression::As { expr, target } => {
                let (operand, from) = (self.scalars(expr)?, self.scalar_type(expr)?);
                let exact = self.code.each(&operand, |code, a| convert(code, a, from, target));
                self.rounded(exact, ty)
            }
            Expression::Bitcast { expr, .. } => {
                let (mut words, from) = (self.scalars(expr)?, self.scalar_type(expr)?);
                let to = self.scalar_type(handle)?;
                if from == Scalar::F16 && to != from {
                    words = words.chunks(2).map(|pair| self.code.pack_halves(pair)).collect();
                }
                if to == Scalar::F16 && to != from {
                    words = words.into_iter().flat_map(|it| self.code.unpack_halves(it)).collect();
                }
                words
            }
            _ => {
                return Err(unsupported!("the CPU cannot evaluate one of the expressions"));
            }
        })
    }

    pub(super) fn scalar_type(&self, handle: Handle<Expression>) -> Result<Scalar> {
        self.type_of(handle).scalar().ok_or_else(misused)
    }

    /// Rounds the result of arithmetic in `f32`, if it is meant to be `f16`.
    pub(super) fn rounded(&mut self, exact: Vec<Value>, ty: &TypeInner) -> Vec<Value> {
        match ty.scalar() {
            Some(Scalar::F16) => self.code.each(&exact, |code, it| code.unary(Op::RoundToHalf, it)),
            _ => exact,
        }
    }

    /// Evaluates one of the module's own expressions, which naga has reduced to literals.
    pub(super) fn constant(&mut self, handle: Handle<Expression>) -> Result<Vec<Value>> {
        let ir = &self.module.ir;
        self.spend(1)?;
        Ok(match ir.global_expressions[handle] {
            Expression::Literal(literal) => vec![self.literal(literal)?],
            Expression::Constant(constant) => self.constant(ir.constants[constant].init)?,
            Expression::ZeroValue(ty) => self.zero(ty)?,
            Expression::Splat { size, value } => self.constant(value)?.repeat(size as usize),
            Expression::Compose { ref components, .. } => {
                let parts = components.iter().map(|&it| self.constant(it));
                parts.collect::<Result<Vec<_>>>()?.concat()
            }
            _ => {
                return Err(unsupported!("the CPU cannot evaluate one of the expressions"));
            }
        })
    }

    #[inline(never)]
    pub(super) fn zero(&mut self, ty: Handle<naga::Type>) -> Result<Vec<Value>> {
        let len = self.type_words[ty.index()] as usize;
        self.spend(len)?;
        Ok(vec![self.code.word(0); len])
    }

    pub(super) fn is_zero(&self, handle: Handle<Expression>) -> bool {
        matches!(self.call.function.expressions[handle], Expression::ZeroValue(_))
    }

    fn literal(&mut self, literal: Literal) -> Result<Value> {
        Ok(self.code.word(match literal {
            Literal::F32(value) => value.to_bits(),
            Literal::F16(value) => value.to_f32().to_bits(),
            Literal::U32(value) => value,
            Literal::I32(value) => value as u32,
            Literal::Bool(value) => TRUE * u32::from(value),
            _ => return Err(unsupported!("the CPU has no type for one of the kernel's numbers")),
        }))
    }

    fn binary(
        &mut self,
        operator: BinaryOperator,
        left: Handle<Expression>,
        right: Handle<Expression>,
    ) -> Result<Vec<Value>> {
        use TypeInner::{Matrix, Vector};
        let (a, b) = (self.scalars(left)?, self.scalars(right)?);
        let kind = self.scalar_type(left)?.kind;
        // A vector is one row when on the left, and one column when on the right.
        let rows = match (operator, self.type_of(left), self.type_of(right)) {
            (BinaryOperator::Multiply, Matrix { rows, .. }, Matrix { .. } | Vector { .. }) => {
                *rows as usize
            }
            (BinaryOperator::Multiply, Vector { .. }, Matrix { .. }) => 1,
            _ => {
                return Ok(self.code.zip(&a, &b, |code, a, b| operate(code, operator, kind, a, b)));
            }
        };
        let mut product = Vec::new();
        for column in b.chunks(a.len() / rows) {
            for row in 0..rows {
                let row: Vec<_> = a[row..].iter().copied().step_by(rows).collect();
                product.push(self.code.dot(kind, &row, column));
            }
        }
        Ok(product)
    }
}

impl Builder {
    pub(super) fn each(
        &mut self,
        a: &[Value],
        f: impl Fn(&mut Self, Value) -> Value,
    ) -> Vec<Value> {
        a.iter().map(|&a| f(self, a)).collect()
    }

    /// Pairs the components of `a` and `b`, either of which may be a scalar.
    pub(super) fn zip(
        &mut self,
        a: &[Value],
        b: &[Value],
        f: impl Fn(&mut Self, Value, Value) -> Value,
    ) -> Vec<Value> {
        (0..a.len().max(b.len())).map(|n| f(self, component(a, n), component(b, n))).collect()
    }

    pub(super) fn pairwise(&mut self, op: Op, a: &[Value], b: &[Value]) -> Vec<Value> {
        self.zip(a, b, |code, a, b| code.binary(op, a, b))
    }

    pub(super) fn dot(&mut self, kind: ScalarKind, a: &[Value], b: &[Value]) -> Value {
        let products = self.pairwise(by_kind(kind, Op::IMul, Op::IMul, Op::FMul), a, b);
        self.fold(by_kind(kind, Op::IAdd, Op::IAdd, Op::FAdd), &products)
    }
}

/// Component `n` of a vector, or a scalar that stands for all of them.
pub(super) fn component(value: &[Value], n: usize) -> Value {
    value[n.min(value.len() - 1)]
}

pub(super) fn by_kind(kind: ScalarKind, unsigned: Op, signed: Op, float: Op) -> Op {
    match kind {
        ScalarKind::Sint => signed,
        ScalarKind::Float => float,
        _ => unsigned,
    }
}

fn operate(
    code: &mut Builder,
    operator: BinaryOperator,
    kind: ScalarKind,
    a: Value,
    b: Value,
) -> Value {
    use BinaryOperator as B;
    let op = match operator {
        B::Add => by_kind(kind, Op::IAdd, Op::IAdd, Op::FAdd),
        B::Subtract => by_kind(kind, Op::ISub, Op::ISub, Op::FSub),
        B::Multiply => by_kind(kind, Op::IMul, Op::IMul, Op::FMul),
        B::Divide => by_kind(kind, Op::UDiv, Op::SDiv, Op::FDiv),
        B::Modulo if kind == ScalarKind::Uint => Op::URem,
        B::Modulo if kind == ScalarKind::Sint => Op::SRem,
        B::Modulo => {
            let quotient = code.binary(Op::FDiv, a, b);
            let whole = code.unary(Op::Trunc, quotient);
            let multiple = code.binary(Op::FMul, whole, b);
            return code.binary(Op::FSub, a, multiple);
        }
        B::Equal => by_kind(kind, Op::IEq, Op::IEq, Op::FEq),
        B::NotEqual => by_kind(kind, Op::INe, Op::INe, Op::FNe),
        B::Less => by_kind(kind, Op::ULt, Op::SLt, Op::FLt),
        B::LessEqual => by_kind(kind, Op::ULe, Op::SLe, Op::FLe),
        B::Greater => return operate(code, B::Less, kind, b, a),
        B::GreaterEqual => return operate(code, B::LessEqual, kind, b, a),
        B::And | B::LogicalAnd => Op::And,
        B::InclusiveOr | B::LogicalOr => Op::Or,
        B::ExclusiveOr => Op::Xor,
        B::ShiftLeft => Op::Shl,
        B::ShiftRight if kind == ScalarKind::Sint => Op::SShr,
        B::ShiftRight => Op::UShr,
    };
    code.binary(op, a, b)
}

fn convert(code: &mut Builder, a: Value, from: Scalar, to: Scalar) -> Value {
    use ScalarKind::{Bool, Float, Sint, Uint};
    match (from.kind, to.kind) {
        (Float, Bool) => code.with_float(Op::FNe, a, 0.0),
        (Sint | Uint, Bool) => code.with_word(Op::INe, a, 0),
        (Bool, Float) => code.with_float(Op::And, a, 1.0),
        (Bool, Sint | Uint) => code.with_word(Op::And, a, 1),
        (Uint, Float) => code.unary(Op::UToF, a),
        (Sint, Float) => code.unary(Op::SToF, a),
        // WGSL saturates to the last integers that are also floats.
        (Float, Uint | Sint) => {
            let (op, end) =
                if to.kind == Uint { (Op::FToU, 1u64 << 32) } else { (Op::FToS, 1 << 31) };
            let lowered = code.with_float(Op::FMin, a, (end as f32).next_down());
            code.unary(op, lowered)
        }
        _ => a,
    }
}
