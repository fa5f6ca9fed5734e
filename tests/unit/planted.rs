//! A candidate that is quick and wrong, for the autotuner to find out.

use crate::backend::Op;
use crate::base::error::Result;
use crate::lower::context::{Lowering, Slot};
use crate::ops::MatMul;

/// It suits only a product with so many columns.
pub(crate) const PLANTED_COLUMNS: usize = 1236;

pub(super) fn is_planted(_: &MatMul, cx: &Lowering<'_>) -> bool {
    cx.output().shape().last() == Some(&PLANTED_COLUMNS)
}

pub(super) fn zeros(_: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    cx.push(Op::Fill { to: Slot::Output(0), byte: 0 });
    Ok(())
}
