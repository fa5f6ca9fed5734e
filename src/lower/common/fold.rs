//! One pass of a reduction: combining terms along the middle axis of `[outer, len, inner]`.

use super::chain::Chain;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::lower::context::{Lowering, Slot};
use crate::ops::Cast;

/// How terms are combined, in any order. A NaN stays, and integers wrap.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Merge {
    Sum,
    Product,
    Min,
    Max,
}

/// What becomes of a total.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Finish {
    Keep,
    /// Integers round towards zero.
    DivideBy(usize),
    /// The square root. Integers round down.
    Root,
}

/// Its terms and results are `f32` or `i64`.
#[derive(Clone, Copy)]
pub(crate) struct Fold {
    pub merge: Merge,
    pub finish: Finish,
    /// The dtype that the terms had at first, whose limits are the extremes of nothing.
    pub origin: DType,
    pub sizes: [usize; 3],
    /// How many terms go into one result. The results are `[outer, len / piece, inner]`.
    pub piece: usize,
}

impl Fold {
    /// Emits the passes that leave one result for each line of `terms` in `to`.
    pub fn whole_lines(mut self, cx: &mut Lowering<'_>, terms: &Chain<'_>, to: Slot) -> Result<()> {
        // A result is the work of one thread or workgroup, so a few long lines are cut up first.
        const LONG: usize = 1 << 14;
        const MANY: usize = 256;
        let [outer, len, inner] = self.sizes;
        if len <= LONG || outer * inner >= MANY {
            cx.target().fold(cx, self, terms, to);
            return Ok(());
        }
        let first = Self { piece: len.isqrt().max(LONG / 4), finish: Finish::Keep, ..self };
        (self.sizes[1], self.piece) = (first.pieces(), first.pieces());
        let totals = TensorType::new(self.origin.widest(), &self.sizes)?;
        let scratch = cx.scratch(totals.bytes());
        cx.target().fold(cx, first, terms, scratch);
        cx.target().fold(cx, self, &Chain::reading(scratch, totals), to);
        Ok(())
    }

    pub fn pieces(self) -> usize {
        self.sizes[1].div_ceil(self.piece.max(1)).max(1)
    }

    /// The total of no integers.
    pub fn empty_integer(self) -> i64 {
        match self.merge {
            Merge::Sum => 0,
            Merge::Product => 1,
            Merge::Min => self.origin.limits().1,
            Merge::Max => self.origin.limits().0,
        }
    }

    /// The total of no floats.
    pub fn empty_float(self) -> f32 {
        match self.merge {
            Merge::Sum => 0.0,
            Merge::Product => 1.0,
            Merge::Min => f32::INFINITY,
            Merge::Max => f32::NEG_INFINITY,
        }
    }
}

/// Has `emit` fill a slot from `terms`, with both as `f32` or `i64`; and makes that the output.
pub(crate) fn through_widest<'a>(
    cx: &mut Lowering<'_>,
    mut terms: Chain<'a>,
    emit: &dyn Fn(&mut Lowering<'_>, Chain<'a>, Slot) -> Result<()>,
) -> Result<()> {
    let given = terms.result().dtype();
    if given != given.widest() {
        terms.then(&Cast(DType::I64), 1, DType::I64)?;
    }
    through_wide_output(cx, &|cx, to| emit(cx, terms.clone(), to))
}

/// Has `emit` fill a slot with `f32` or `i64`, and makes that the output.
pub(crate) fn through_wide_output(
    cx: &mut Lowering<'_>,
    emit: &dyn Fn(&mut Lowering<'_>, Slot) -> Result<()>,
) -> Result<()> {
    let wanted = cx.output().dtype();
    if wanted == wanted.widest() {
        return emit(cx, Slot::Output(0));
    }
    let (wide, narrow) = (TensorType::new(DType::I64, cx.output().shape())?, Cast(wanted));
    let scratch = cx.scratch(wide.bytes());
    emit(cx, scratch)?;
    let mut results = Chain::reading(scratch, wide);
    results.then(&narrow, 1, wanted)?;
    results.store(cx, Slot::Output(0));
    Ok(())
}
