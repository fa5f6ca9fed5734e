//! Pointers, and what is done through them.
//!
//! Buffers have WGSL's layout, counted in bytes. All else gives each scalar one word, with no
//! padding, and is counted in words.

use naga::proc::{IndexableLength, TypeResolution};
use naga::{AtomicFunction, Expression, Handle, Scalar, ScalarKind, TypeInner};

use super::Compiler;
use crate::base::error::{Error, Result, unsupported};
use crate::kernel::cpu::bytecode::{Address, AtomicOp, Index, Input, Instruction, Op, Reg, Source};

#[derive(Clone, Copy)]
pub(super) struct Place {
    home: Home,
    offset: u32,
    /// All the indices that are known only at run time, as one.
    index: Option<Index>,
}

#[derive(Clone, Copy)]
pub(super) enum Home {
    /// `scope` is the mask of the lanes that may yet read the variable.
    Registers {
        first: Reg,
        len: u32,
        scope: Reg,
    },
    Workgroup,
    Buffer {
        buffer: u32,
        read_only: bool,
    },
}

impl Place {
    pub fn new(home: Home, offset: u32) -> Self {
        Self { home, offset, index: None }
    }

    fn in_bytes(&self) -> bool {
        matches!(self.home, Home::Buffer { .. })
    }

    fn plus(self, offset: u32) -> Self {
        Self { offset: self.offset.saturating_add(offset), ..self }
    }
}

/// The parts of a vector, a matrix or an array.
pub(super) struct Elements {
    ty: TypeResolution,
    pub stride: u32,
    /// Absent for a run-time array.
    pub count: Option<u32>,
}

impl Compiler<'_> {
    pub(super) fn words(&self, ty: &TypeInner) -> u32 {
        match (ty, self.elements(ty, false)) {
            (TypeInner::Struct { members, .. }, _) => self.member_words(members),
            (_, Some(elements)) => elements.stride.saturating_mul(elements.count.unwrap_or(0)),
            _ => 1,
        }
    }

    pub(super) fn member_words(&self, members: &[naga::StructMember]) -> u32 {
        members.iter().fold(0, |sum, it| sum.saturating_add(self.type_words[it.ty.index()]))
    }

    pub(super) fn elements(&self, ty: &TypeInner, in_bytes: bool) -> Option<Elements> {
        let (ty, words, bytes, count) = match *ty {
            TypeInner::Vector { size, scalar } => {
                let ty = TypeResolution::Value(TypeInner::Scalar(scalar));
                (ty, 1, scalar.width.into(), Some(size as u32))
            }
            TypeInner::Matrix { columns, rows, scalar } => {
                let ty = TypeResolution::Value(TypeInner::Vector { size: rows, scalar });
                let bytes = (rows as u32).next_power_of_two() * u32::from(scalar.width);
                (ty, rows as u32, bytes, Some(columns as u32))
            }
            TypeInner::Array { base, size, stride } => {
                let count = match size.resolve(self.module.ir.to_ctx()) {
                    Ok(IndexableLength::Known(count)) => Some(count),
                    _ => None,
                };
                (TypeResolution::Handle(base), self.type_words[base.index()], stride, count)
            }
            _ => return None,
        };
        Some(Elements { ty, stride: if in_bytes { bytes } else { words }, count })
    }

    /// Lists the scalars within a `ty` at `place`.
    fn leaves(&self, place: Place, ty: &TypeInner, found: &mut Vec<(Place, Scalar)>) {
        if let TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) = *ty {
            found.push((place, scalar));
        } else if let TypeInner::Struct { members, .. } = ty {
            let start = found.len();
            for member in members {
                let words = (found.len() - start) as u32;
                let offset = if place.in_bytes() { member.offset } else { words };
                self.leaves(place.plus(offset), &self.module.ir.types[member.ty].inner, found);
            }
        } else if let Some(Elements { ty, stride, count }) = self.elements(ty, place.in_bytes()) {
            for n in 0..count.unwrap_or(0) {
                self.leaves(place.plus(n * stride), self.inner(&ty), found);
            }
        }
    }

    /// The place that `pointer` names, and the type of what is there.
    fn pointee(&mut self, pointer: Handle<Expression>) -> Result<(Place, TypeResolution)> {
        let ty = self.type_of(pointer).pointer_base_type().ok_or_else(misused)?;
        Ok((self.pointer(pointer)?, ty))
    }

    fn pointee_leaves(&mut self, pointer: Handle<Expression>) -> Result<Vec<(Place, Scalar)>> {
        let (place, ty) = self.pointee(pointer)?;
        self.spend(self.words(self.inner(&ty)) as usize)?;
        let mut found = Vec::new();
        self.leaves(place, self.inner(&ty), &mut found);
        Ok(found)
    }

    pub(super) fn variable(&mut self, initial: &[Reg], scope: Reg) -> Place {
        let first = self.code.variable(initial);
        Place::new(Home::Registers { first, len: initial.len() as u32, scope }, 0)
    }

    /// A pointer to part `n` of what `base` points to.
    pub(super) fn part(&mut self, base: Handle<Expression>, n: u32) -> Result<Place> {
        let (place, ty) = self.pointee(base)?;
        let ty = self.inner(&ty);
        if let TypeInner::Struct { members, .. } = ty {
            let (before, member) = (&members[..n as usize], &members[n as usize]);
            let offset = if place.in_bytes() { member.offset } else { self.member_words(before) };
            return Ok(place.plus(offset));
        }
        let Elements { stride, count, .. } =
            self.elements(ty, place.in_bytes()).ok_or_else(misused)?;
        if count.is_some_and(|count| n < count) {
            return Ok(place.plus(n * stride));
        }
        let index = self.code.word(n);
        self.element(base, index)
    }

    /// As [`part`](Self::part), for an index that is known only at run time.
    pub(super) fn element(&mut self, base: Handle<Expression>, value: Reg) -> Result<Place> {
        let (place, ty) = self.pointee(base)?;
        let Elements { stride, count, .. } =
            self.elements(self.inner(&ty), place.in_bytes()).ok_or_else(misused)?;
        let limit = match count {
            Some(count) => self.code.word(count),
            None => self.array_length(base)?,
        };
        let Some(outer) = place.index else {
            return Ok(Place { index: Some(Index { value, scale: stride, limit }), ..place });
        };

        // Clamping keeps the sum from wrapping. An outer index that was out of range stays so.
        let code = &mut self.code;
        let scale = greatest_common_divisor(outer.scale, stride);
        let row = code.binary(Op::UMin, outer.value, outer.limit);
        let row = code.with_word(Op::IMul, row, outer.scale / scale);
        let last = code.with_word(Op::ISub, limit, 1);
        let column = code.binary(Op::UMin, value, last);
        let column = code.with_word(Op::IMul, column, stride / scale);
        let value = code.binary(Op::IAdd, row, column);
        let limit = code.with_word(Op::IMul, outer.limit, outer.scale / scale);
        Ok(Place { index: Some(Index { value, scale, limit }), ..place })
    }

    pub(super) fn array_length(&mut self, array: Handle<Expression>) -> Result<Reg> {
        let (Place { home, offset, .. }, ty) = self.pointee(array)?;
        let (Home::Buffer { buffer, .. }, &TypeInner::Array { stride, .. }) =
            (home, self.inner(&ty))
        else {
            return Err(misused());
        };
        Ok(self.code.input(Input::ArrayLength { buffer, offset, stride }))
    }

    pub(super) fn load(&mut self, pointer: Handle<Expression>) -> Result<Vec<Reg>> {
        let leaves = self.pointee_leaves(pointer)?;
        Ok(leaves.into_iter().map(|(place, scalar)| self.load_scalar(place, scalar)).collect())
    }

    fn load_scalar(&mut self, place: Place, scalar: Scalar) -> Reg {
        let mask = self.mask();
        if let Home::Registers { first, len, .. } = place.home {
            let from = first.plus(place.offset);
            let Some(index) = place.index else { return self.code.copy(from) };
            self.code.arrays.push(first.0..first.0 + len);
            return self.code.define(|to| Instruction::Pick { to, first: from, index });
        }
        let at = self.address(place, scalar);
        let word = match place.home {
            Home::Buffer { read_only: true, .. } => self.code.load_read_only(at, mask),
            _ => self.code.define(|to| Instruction::Load { to, at, mask }),
        };
        if at.half { self.code.unary(Op::FromHalfBits, word) } else { word }
    }

    pub(super) fn store(
        &mut self,
        pointer: Handle<Expression>,
        value: Handle<Expression>,
    ) -> Result<()> {
        let leaves = self.pointee_leaves(pointer)?;
        for ((place, scalar), from) in leaves.into_iter().zip(self.scalars(value)?) {
            self.store_scalar(place, scalar, from);
        }
        Ok(())
    }

    fn store_scalar(&mut self, place: Place, scalar: Scalar, from: Reg) {
        let mask = self.mask();
        let instruction = if let Home::Registers { first, len, scope } = place.home {
            let to = first.plus(place.offset);
            match place.index {
                None if mask == scope => Instruction::Copy { to, from },
                None => Instruction::Assign { to, from, mask, scope },
                Some(index) => {
                    self.code.arrays.push(first.0..first.0 + len);
                    Instruction::Put { from, first: to, index, mask }
                }
            }
        } else {
            let at = self.address(place, scalar);
            let from = if at.half { self.code.unary(Op::ToHalfBits, from) } else { from };
            Instruction::Store { from, at, mask }
        };
        self.code.emit(instruction);
    }

    /// Returns the old value and, for a compare-and-exchange, whether it was replaced.
    pub(super) fn atomic(
        &mut self,
        pointer: Handle<Expression>,
        function: AtomicFunction,
        value: Handle<Expression>,
    ) -> Result<Vec<Reg>> {
        let [(place, scalar)] = self.pointee_leaves(pointer)?[..] else { return Err(misused()) };
        let (at, value, mask) = (self.address(place, scalar), self.scalar(value)?, self.mask());
        let signed = scalar.kind == ScalarKind::Sint;
        let mut expected = value;
        let op = match function {
            AtomicFunction::Add => AtomicOp::Add,
            AtomicFunction::Subtract => AtomicOp::Subtract,
            AtomicFunction::And => AtomicOp::And,
            AtomicFunction::InclusiveOr => AtomicOp::Or,
            AtomicFunction::ExclusiveOr => AtomicOp::Xor,
            AtomicFunction::Min if signed => AtomicOp::SMin,
            AtomicFunction::Max if signed => AtomicOp::SMax,
            AtomicFunction::Min => AtomicOp::UMin,
            AtomicFunction::Max => AtomicOp::UMax,
            AtomicFunction::Exchange { compare: None } => AtomicOp::Exchange,
            AtomicFunction::Exchange { compare: Some(compare) } => {
                expected = self.scalar(compare)?;
                AtomicOp::CompareExchange
            }
        };
        let old = self.code.define(|to| Instruction::Atomic { op, to, at, value, expected, mask });
        Ok(match op {
            AtomicOp::CompareExchange => vec![old, self.code.binary(Op::IEq, old, expected)],
            _ => vec![old],
        })
    }

    /// Of a place that is not in registers.
    fn address(&mut self, place: Place, scalar: Scalar) -> Address {
        let index = place.index.unwrap_or_else(|| Index {
            value: self.code.word(0),
            scale: 4,
            limit: self.code.word(1),
        });
        if let Home::Buffer { buffer, .. } = place.home {
            let half = scalar == Scalar::F16;
            return Address { source: Source::Buffer(buffer), offset: place.offset, index, half };
        }
        let index = Index { scale: index.scale * 4, ..index };
        Address { source: Source::Workgroup, offset: place.offset * 4, index, half: false }
    }
}

pub(super) fn misused() -> Error {
    unsupported!("the CPU cannot follow this use of a pointer or an index")
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
