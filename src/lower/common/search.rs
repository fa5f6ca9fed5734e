//! What the devices share of sorting and selecting.

use super::chain::Chain;
use super::movement::View;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Cast, Prefix};

pub(crate) fn prefix(_: &Prefix, cx: &mut Lowering<'_>) -> Result<()> {
    let (view, dtype) = (View::whole(cx.output().shape()), cx.output().dtype());
    cx.target().copy_view(cx, view, dtype, Slot::Input(0), Slot::Output(0));
    Ok(())
}

/// The first input as `f32` or `i64`, so that one routine serves all the dtypes of each kind.
pub(crate) fn widest_input(cx: &mut Lowering<'_>) -> Result<(Slot, DType)> {
    let (mut chain, given) = (Chain::over(&cx.inputs[..1]), cx.inputs[0].ty.dtype());
    if given != given.widest() {
        chain.then(&Cast(DType::I64), 1, DType::I64)?;
    }
    Ok((chain.in_memory(cx), given.widest()))
}
