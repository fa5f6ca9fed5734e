//! Variables, and what is done through pointers.

use naga::{AtomicFunction, Expression, Handle, Scalar, ScalarKind};

use super::Translator;
use super::place::{Declaration, Elements, Home, Index, Place, misused};
use crate::base::error::Result;
use crate::kernel::cpu::program::{
    Address, AtomicOp, Expr, Input, Leaf, Op, Source, Statement, Value, Variable,
};

/// A larger `var` is in memory, however it is indexed.
const MAX_VARIABLES: u32 = 256;
/// A longer array is zeroed by a loop, and indexed through memory.
const MAX_UNROLLED: u32 = 8;

impl Translator<'_> {
    /// It starts as zero if there is no `initial`.
    #[inline(never)]
    pub(super) fn declare(
        &mut self,
        declaration: Declaration,
        ty: Handle<naga::Type>,
        initial: Option<Vec<Value>>,
    ) -> Result<Place> {
        let words = self.type_words[ty.index()];
        let is_scalar = matches!(self.module.ir.types[ty].inner, naga::TypeInner::Scalar(_));
        let is_indexed = self.indexed.as_ref().map_or(!is_scalar, |it| it.contains(&declaration));
        let place = match words > MAX_VARIABLES || is_indexed {
            true => self.allocate(words)?,
            false => Place::new(Home::Variables(self.code.variables(words), declaration), 0),
        };
        match initial {
            Some(scalars) => self.store_words(place, &scalars),
            None => self.clear(place, words)?,
        }
        Ok(place)
    }

    fn allocate(&mut self, words: u32) -> Result<Place> {
        let program = &mut self.code.program;
        let start = program.private_words;
        program.private_words = start.saturating_add(words);
        program.check_private_memory()?;
        Ok(Place::new(Home::Memory(Source::Private), start))
    }

    fn store_words(&mut self, place: Place, words: &[Value]) {
        for (&word, n) in words.iter().zip(0..) {
            self.store_scalar(place.plus(n), Scalar::U32, word);
        }
    }

    /// `place` is counted in words, and has no index.
    fn clear(&mut self, place: Place, words: u32) -> Result<()> {
        let zero = self.code.word(0);
        if words <= MAX_UNROLLED || matches!(place.home, Home::Variables(..)) {
            self.spend(words as usize)?;
            self.store_words(place, &vec![zero; words as usize]);
            return Ok(());
        }
        let (counter, limit) = (self.code.variables(1), self.code.word(words));
        self.code.set(counter, zero);
        let (mark, label, outer) =
            (self.code.mark(), self.code.program.label(), self.code.enter_loop());
        let value = self.code.get(counter);
        let index = Some(Index::new(value, 1, limit));
        self.store_scalar(Place { index, ..place }, Scalar::U32, zero);
        let next = self.code.with_word(Op::IAdd, value, 1);
        self.code.set(counter, next);
        let is_done = self.code.binary(Op::IEq, next, limit);
        self.code.exit_if(is_done, label);
        self.code.leave_loop(outer);
        self.code.close(mark, label);
        Ok(())
    }

    /// Indexes a value, as opposed to a variable.
    pub(super) fn pick(
        &mut self,
        base: Handle<Expression>,
        index: Handle<Expression>,
    ) -> Result<Vec<Value>> {
        let Some(Elements { stride, count: Some(count), .. }) =
            self.elements(self.type_of(base), false)
        else {
            return Err(misused());
        };
        let (whole, value) = (self.scalars(base)?, self.scalar(index)?);
        if count <= MAX_UNROLLED {
            self.spend(whole.len())?;
            let mut picked = vec![self.code.word(0); stride as usize];
            for (element, n) in whole.chunks(stride as usize).zip(0..) {
                let is_it = self.code.with_word(Op::IEq, value, n);
                picked = self.code.zip(element, &picked, |code, a, b| code.select(is_it, a, b));
            }
            return Ok(picked);
        }
        let place = match self.code.table(&whole) {
            Some(start) => Place::new(Home::Memory(Source::Constants), start),
            None => {
                self.spend(whole.len())?;
                let place = self.allocate(whole.len() as u32)?;
                self.store_words(place, &whole);
                place
            }
        };
        let index = Some(Index::new(value, stride, self.code.word(count)));
        Ok((0..stride)
            .map(|n| self.load_scalar(Place { index, ..place }.plus(n), Scalar::U32))
            .collect())
    }

    #[inline(never)]
    pub(super) fn load(&mut self, pointer: Handle<Expression>) -> Result<Vec<Value>> {
        let leaves = self.pointee_leaves(pointer)?;
        Ok(leaves.into_iter().map(|(place, scalar)| self.load_scalar(place, scalar)).collect())
    }

    fn load_scalar(&mut self, place: Place, scalar: Scalar) -> Value {
        let source = match place.home {
            Home::Variables(first, _) => return self.code.get(Variable(first.0 + place.offset)),
            Home::Memory(source) => source,
        };
        let at = self.address(source, place, scalar);
        let word = match self.code.program.is_read_only(source) {
            true => self.code.pure(Expr::Load(at)),
            false => self.code.define(Expr::Load(at)),
        };
        if at.is_half { self.code.unary(Op::FromHalfBits, word) } else { word }
    }

    #[inline(never)]
    pub(super) fn store(
        &mut self,
        pointer: Handle<Expression>,
        value: Handle<Expression>,
    ) -> Result<()> {
        if self.is_zero(value)
            && let place @ Place { home: Home::Memory(Source::Private), index: None, .. } =
                self.pointer(pointer)?
        {
            return self.clear(place, self.words(self.type_of(value)));
        }
        let leaves = self.pointee_leaves(pointer)?;
        for ((place, scalar), word) in leaves.into_iter().zip(self.scalars(value)?) {
            self.store_scalar(place, scalar, word);
        }
        Ok(())
    }

    fn store_scalar(&mut self, place: Place, scalar: Scalar, word: Value) {
        match place.home {
            Home::Variables(first, _) => self.code.set(Variable(first.0 + place.offset), word),
            Home::Memory(source) => {
                let at = self.address(source, place, scalar);
                let word = if at.is_half { self.code.unary(Op::ToHalfBits, word) } else { word };
                self.code.emit(Statement::Store(at, word));
            }
        }
    }

    /// Returns the old value and, for a compare-and-exchange, whether it was replaced.
    #[inline(never)]
    pub(super) fn atomic(
        &mut self,
        pointer: Handle<Expression>,
        function: AtomicFunction,
        value: Handle<Expression>,
    ) -> Result<Vec<Value>> {
        let [(place @ Place { home: Home::Memory(source), .. }, scalar)] =
            self.pointee_leaves(pointer)?[..]
        else {
            return Err(misused());
        };
        let (at, value) = (self.address(source, place, scalar), self.scalar(value)?);
        let is_signed = scalar.kind == ScalarKind::Sint;
        let mut expected = value;
        let op = match function {
            AtomicFunction::Add => AtomicOp::Apply(Op::IAdd),
            AtomicFunction::Subtract => AtomicOp::Apply(Op::ISub),
            AtomicFunction::And => AtomicOp::Apply(Op::And),
            AtomicFunction::InclusiveOr => AtomicOp::Apply(Op::Or),
            AtomicFunction::ExclusiveOr => AtomicOp::Apply(Op::Xor),
            AtomicFunction::Min => AtomicOp::Apply(if is_signed { Op::SMin } else { Op::UMin }),
            AtomicFunction::Max => AtomicOp::Apply(if is_signed { Op::SMax } else { Op::UMax }),
            AtomicFunction::Exchange { compare: None } => AtomicOp::Exchange,
            AtomicFunction::Exchange { compare: Some(compare) } => {
                expected = self.scalar(compare)?;
                AtomicOp::CompareExchange
            }
        };
        let old = self.code.define(Expr::Atomic(op, at, [value, expected]));
        Ok(match op {
            AtomicOp::CompareExchange => vec![old, self.code.binary(Op::IEq, old, expected)],
            _ => vec![old],
        })
    }

    fn address(&mut self, source: Source, place: Place, scalar: Scalar) -> Address {
        let code = &mut self.code;
        let only = Index::new(code.word(0), 4, code.word(1));
        let Index { value: mut index, mut scale, mut limit, .. } = place.index.unwrap_or(only);
        let mut offset = place.offset;
        if let Source::Buffer(buffer) = source {
            // The real length has the last word, whatever the buffer's type says.
            let end = offset.saturating_add(scalar.width.into());
            let capacity = code.input(Input::Capacity { buffer, end, stride: scale });
            limit = code.binary(Op::UMin, limit, capacity);
            return Address { source, offset, scale, index, limit, is_half: scalar == Scalar::F16 };
        }

        let count = code.program.as_constant(limit).expect("only a buffer has a run-time array");
        let last = (count - 1) * scale;
        let size = match source {
            Source::Workgroup => code.program.workgroup_words,
            Source::Private => code.program.private_words,
            _ => code.program.constants.len() as u32,
        };
        assert!(offset + last < size, "a variable lies within its memory");
        if source == Source::Private {
            let (width, lane) = (code.program.width, code.leaf(Leaf::Lane));
            let clamped = code.binary(Op::UMin, index, limit);
            index = code.scale_and_add(clamped, scale * width, lane);
            (offset, scale, limit) = (offset * width, 1, code.word((last + 1) * width));
        }
        Address { source, offset: offset * 4, scale: scale * 4, index, limit, is_half: false }
    }
}
