//! Shapes, and the layouts in which operators take the heads of attention.
//!
//! A tensor with its *heads first* is `[batch, heads, length, size]`. One with its *heads merged* is
//! `[batch, length, heads × size]`. A size is a list of one `i64`.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::graph::Var;
use crate::onnx::operators::movement::reshaped;
use crate::ops::{Slice, Split};

/// The size of an axis, which must exist.
pub(super) fn size(x: &Var, axis: i64) -> Result<Var> {
    x.shape()?.gather(&number(x, axis)?, 0)
}

/// A constant size, in the graph of `x`.
pub(super) fn number(x: &Var, value: i64) -> Result<Var> {
    x.integers(vec![value])
}

/// The `i32`s from 0 up to a size.
pub(super) fn count_to(len: &Var) -> Result<Var> {
    let [zero, one] = [0, 1].map(|it| len.graph().scalar(DType::I32, it));
    Var::range(&zero?, &len.cast(DType::I32)?.reshape([])?, &one?)
}

/// One number for each sequence of a batch, in the shape in which it broadcasts to the scores.
pub(super) fn per_sequence(numbers: &Var, batch: &Var) -> Result<Var> {
    reshaped(numbers, &[batch, &batch.integers(vec![1; 3])?])
}

/// `x` with so many `more` of `filler` at the end of each row.
pub(super) fn extended(x: &Var, more: &Var, filler: &Var) -> Result<Var> {
    let sizes = Var::concat([&x.sizes(0, -1)?, more], 0)?;
    Var::concat([x, &filler.expand_to(&sizes)?], -1)
}

/// A slice whose bounds are sizes.
pub(super) fn between(x: &Var, axis: i64, start: &Var, end: &Var) -> Result<Var> {
    x.graph().apply(Slice { has_axes: true }, &[x, start, end, &number(x, axis)?])
}

/// Cuts the last axis into parts of three `widths`.
pub(super) fn thirds(x: &Var, widths: &Var) -> Result<[Var; 3]> {
    let parts = x.graph().apply_all(Split { axis: -1, parts: 3 }, &[x, widths])?;
    Ok([0, 1, 2].map(|it| parts[it].clone()))
}

/// Puts the `past` keys and values before the `new`, all with their heads first, and gives its length.
pub(super) fn prepend(past: Option<[Var; 2]>, new: [&mut Var; 2]) -> Result<Var> {
    let Some(past) = past else { return number(new[0], 0) };
    for (past, new) in past.iter().zip(new) {
        *new = Var::concat([past, new], 2)?;
    }
    size(&past[0], 2)
}

/// Puts first the heads that are merged.
pub(super) fn split_heads(x: &Var, heads: i64) -> Result<Var> {
    let sizes = [&size(x, 0)?, &size(x, 1)?, &number(x, heads)?, &size(x, 2)?.div(heads)?];
    reshaped(x, &sizes)?.transpose([0, 2, 1, 3])
}

/// Merges the heads that are first.
pub(super) fn merge_heads(x: &Var) -> Result<Var> {
    let width = size(x, 1)?.mul(&size(x, 3)?)?;
    reshaped(&x.transpose([0, 2, 1, 3])?, &[&size(x, 0)?, &size(x, 2)?, &width])
}

/// Repeats each of the heads that are first, until there are as many as the `queries` have.
pub(super) fn repeat_heads(x: &Var, queries: &Var) -> Result<Var> {
    let heads = size(queries, 1)?;
    let ones = x.integers(vec![1, 1])?;
    let repeats = Var::concat([&ones, &heads.div(&size(x, 1)?)?, &ones], 0)?;
    let repeated = x.unsqueeze([2])?.expand_to(&repeats)?;
    reshaped(&repeated, &[&size(x, 0)?, &heads, &x.sizes(2, i64::MAX)?])
}

/// The sizes `[batch, outer, length, inner]` of a tensor in either layout, less a head's own.
///
/// Some operators take both layouts, and a file need not say which it has. With its heads first, a
/// tensor has them all `outer`, and with its heads merged it has them all `inner`.
pub(super) struct EitherLayout {
    pub batch: Var,
    pub outer: Var,
    pub len: Var,
    pub inner: Var,
}

impl EitherLayout {
    pub fn with_heads(x: &Var, heads: i64) -> Result<Self> {
        let layout = Self::with_inner(x, number(x, heads)?)?;
        Ok(Self { inner: layout.inner.div(&layout.outer)?, ..layout })
    }

    pub fn with_inner(x: &Var, inner: Var) -> Result<Self> {
        let outer = Var::concat([&number(x, 1)?, &x.sizes(1, -2)?], 0)?;
        let outer = outer.gather(&number(x, -1)?, 0)?;
        Ok(Self { batch: size(x, 0)?, outer, len: size(x, -2)?, inner })
    }

    pub fn head_size(&self, x: &Var) -> Result<Var> {
        size(x, -1)?.div(&self.inner)
    }

    /// `x` under these four sizes, and then those of a `head`.
    pub fn view(&self, x: &Var, head: &Var) -> Result<Var> {
        reshaped(x, &[&self.batch, &self.outer, &self.len, &self.inner, head])
    }

    /// Puts first the heads of `x`, which has this layout.
    pub fn heads_first(&self, x: &Var) -> Result<Var> {
        let (heads, head) = (self.outer.mul(&self.inner)?, self.head_size(x)?);
        let moved = self.view(x, &head)?.transpose([0, 1, 3, 2, 4])?;
        reshaped(&moved, &[&self.batch, &heads, &self.len, &head])
    }

    /// Gives `x`, whose heads are first, the layout of `original`, which is this one.
    pub fn restore(&self, x: &Var, original: &Var) -> Result<Var> {
        let head = size(x, 3)?;
        let split = reshaped(x, &[&self.batch, &self.outer, &self.inner, &self.len, &head])?;
        let width = self.inner.mul(&head)?;
        reshaped(&split.transpose([0, 1, 3, 2, 4])?, &[&original.sizes(0, -1)?, &width])
    }
}
