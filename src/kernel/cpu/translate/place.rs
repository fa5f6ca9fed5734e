//! Pointers, and the layout of what they point to.
//!
//! Buffers have WGSL's layout, counted in bytes. All else gives each scalar one word, with no
//! padding, and is counted in words.

use naga::proc::{IndexableLength, TypeResolution};
use naga::{Expression, Handle, Scalar, TypeInner};

use super::Translator;
use crate::base::error::{Error, Result, unsupported};
use crate::kernel::cpu::program::{Input, Op, Source, Value, Variable};

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub home: Home,
    pub offset: u32,
    /// All the indices that are known only at run time, as one.
    pub index: Option<Index>,
}

#[derive(Clone, Copy)]
pub(super) enum Home {
    /// A variable for each scalar, from this one on.
    Variables(Variable, Declaration),
    Memory(Source),
}

/// A `var` of one invocation's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Declaration {
    Global(Handle<naga::GlobalVariable>),
    Local(Option<Handle<naga::Function>>, Handle<naga::LocalVariable>),
}

/// `value * scale` further on, if `value` is below `limit`.
#[derive(Clone, Copy)]
pub(super) struct Index {
    pub value: Value,
    pub scale: u32,
    pub limit: Value,
    /// A value that was out of range at its outermost level is at least this, which is at least `limit`.
    beyond: Value,
}

impl Index {
    pub fn new(value: Value, scale: u32, limit: Value) -> Self {
        Self { value, scale, limit, beyond: limit }
    }
}

impl Place {
    pub fn new(home: Home, offset: u32) -> Self {
        Self { home, offset, index: None }
    }

    fn in_bytes(&self) -> bool {
        matches!(self.home, Home::Memory(Source::Buffer(_)))
    }

    pub fn plus(self, offset: u32) -> Self {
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

impl Translator<'_> {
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

    pub(super) fn pointee_leaves(
        &mut self,
        pointer: Handle<Expression>,
    ) -> Result<Vec<(Place, Scalar)>> {
        let (place, ty) = self.pointee(pointer)?;
        self.spend(self.words(self.inner(&ty)) as usize)?;
        let mut found = Vec::new();
        self.leaves(place, self.inner(&ty), &mut found);
        Ok(found)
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
        let index = self.code.word(n);
        self.element(base, index)
    }

    /// As [`part`](Self::part), for an index that is known only at run time.
    pub(super) fn element(&mut self, base: Handle<Expression>, value: Value) -> Result<Place> {
        let (place, ty) = self.pointee(base)?;
        let Elements { stride, count, .. } =
            self.elements(self.inner(&ty), place.in_bytes()).ok_or_else(misused)?;
        if let Some(n) = self.code.program.as_constant(value).filter(|&n| Some(n) < count) {
            return Ok(place.plus(n * stride));
        }
        if let Home::Variables(_, declaration) = place.home {
            self.indexed.iter_mut().for_each(|it| _ = it.insert(declaration));
            self.must_retry = true;
            return Ok(place);
        }
        let limit = match count {
            Some(count) => self.code.word(count),
            None => self.array_length(base)?,
        };
        let Some(outer) = place.index else {
            return Ok(Place { index: Some(Index::new(value, stride, limit)), ..place });
        };

        // Clamping keeps the sum from wrapping. An outer index that was out of range stays so.
        let code = &mut self.code;
        let scale = greatest_common_divisor(outer.scale, stride);
        let row = code.binary(Op::UMin, outer.value, outer.beyond);
        let row = code.with_word(Op::IMul, row, outer.scale / scale);
        let last = code.with_word(Op::ISub, limit, 1);
        let column = code.binary(Op::UMin, value, last);
        let column = code.with_word(Op::IMul, column, stride / scale);
        let value = code.binary(Op::IAdd, row, column);
        let last_row = code.with_word(Op::ISub, outer.limit, 1);
        let one = code.word(1);
        let end_of_row = code.scale_and_add(last, stride / scale, one);
        let limit = code.scale_and_add(last_row, outer.scale / scale, end_of_row);
        let beyond = code.with_word(Op::IMul, outer.beyond, outer.scale / scale);
        Ok(Place { index: Some(Index { value, scale, limit, beyond }), ..place })
    }

    pub(super) fn array_length(&mut self, array: Handle<Expression>) -> Result<Value> {
        let (Place { home, offset, .. }, ty) = self.pointee(array)?;
        let (Home::Memory(Source::Buffer(buffer)), &TypeInner::Array { stride, .. }) =
            (home, self.inner(&ty))
        else {
            return Err(misused());
        };
        Ok(self.code.input(Input::ArrayLength { buffer, offset, stride }))
    }
}

pub(super) fn misused() -> Error {
    unsupported!("the CPU cannot follow this use of a pointer or an index")
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
