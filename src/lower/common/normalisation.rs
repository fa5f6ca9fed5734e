//! A normalisation whose weights are not simply one row.

use super::chain::Chain;
use crate::base::error::Result;
use crate::ir::Operand;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Binary, Normalisation};

/// Whether each weight has an element for each of those that are normalised together.
pub(crate) fn has_row_weights(operator: &Normalisation, cx: &Lowering<'_>) -> bool {
    let (x, weights) = (cx.inputs[0].shape(), &cx.inputs[1..]);
    let is_aligned =
        |it: &[usize]| it.iter().rev().zip(x.iter().rev().take(operator.axes)).all(|(a, b)| a == b);
    weights.iter().all(|it| it.ty.len() == operator.row_len(x) && is_aligned(it.shape()))
}

pub(crate) fn weighted_apart(operator: &Normalisation, cx: &mut Lowering<'_>) -> Result<()> {
    let (x, mut slots) = (&cx.inputs[..1], Vec::from_iter((0..cx.inputs.len()).map(Slot::Input)));
    slots[0] = cx.scratch(x[0].ty.bytes());
    cx.redirected(x, &[], (slots[0], &x[0].ty), &|cx| cx.lower(operator))?;
    let mut chain = Chain::over_slots(
        &[&[Operand::unknown(x[0].ty.clone())], &cx.inputs[1..]].concat(),
        &slots,
    );
    for (weight, arithmetic) in (1..slots.len()).zip([&Binary::Mul, &Binary::Add]) {
        let so_far = if weight == 1 { 0 } else { slots.len() };
        chain.push(arithmetic, vec![so_far, weight], cx.output().clone(), None);
    }
    chain.store(cx, Slot::Output(0));
    Ok(())
}
