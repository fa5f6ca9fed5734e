//! Tensors whose channels are last in memory.
//!
//! The CPU's convolutions run their vectors along the channels, so they want a pixel's channels
//! side by side. A tensor's shape never says so: it is for its writer and readers to agree.

pub(crate) mod operators;
pub(crate) mod transposition;

use operators::lower_last;
use transposition::Transposition;

use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::ir::{Operand, Operator};
use crate::lower::context::{Lowering, Slot};

/// An operator's first input, with its channels last.
pub(crate) fn data(cx: &mut Lowering<'_>) -> Result<Slot> {
    let (data, is_last) = (&cx.inputs[0], cx.is_last(0));
    Ok(bring(cx, Slot::Input(0), data, is_last, data.ty.rank())?.0)
}

/// Lowers an operator for inputs and an output whose channels are last or not, as stated.
pub(crate) fn lower(
    operator: &dyn Operator,
    cx: &mut Lowering<'_>,
    inputs: &[bool],
    output: bool,
) -> Result<()> {
    let ty = cx.output();
    let transposition = Transposition::to_last(ty).filter(|_| !output);
    let to = transposition.map_or(Slot::Output(0), |_| cx.scratch(ty.bytes()));
    cx.redirected(cx.inputs, &[], (to, ty), &|cx| {
        cx.channels_last = inputs.to_vec();
        lower_last(operator, cx)
    })?;
    if let Some(transposition) = transposition {
        transposition.reversed().emit(cx, to, Slot::Output(0));
    }
    Ok(())
}

/// A tensor as one of `rank` axes with its channels last, and with the shape that it has in memory.
pub(crate) fn bring(
    cx: &mut Lowering<'_>,
    mut slot: Slot,
    operand: &Operand,
    is_last: bool,
    rank: usize,
) -> Result<(Slot, Operand)> {
    let shape = [&vec![1; rank - operand.ty.rank()], operand.shape()].concat();
    let ty = TensorType::new(operand.ty.dtype(), &shape)?;
    if !is_last || operand.ty.rank() < rank {
        let back = Transposition::to_last(&operand.ty).filter(|_| is_last);
        let steps = [back.map(Transposition::reversed), Transposition::to_last(&ty)];
        for step in steps.into_iter().flatten() {
            let from = std::mem::replace(&mut slot, cx.scratch(ty.bytes()));
            step.emit(cx, from, slot);
        }
    }
    let value = operand.value.clone().filter(|_| ty.len() == 1);
    Ok((slot, Operand { value, ..Operand::unknown(in_memory(&ty)?) }))
}

/// Where an axis is in memory.
pub(crate) fn axis_in_memory(axis: usize, rank: usize) -> i64 {
    match axis {
        0 => 0,
        1 => rank as i64 - 1,
        spatial => spatial as i64 - 1,
    }
}

/// The type with its second axis moved to the end.
pub(crate) fn in_memory(ty: &TensorType) -> Result<TensorType> {
    let mut shape = ty.shape().to_vec();
    if shape.len() > 2 {
        shape[1..].rotate_left(1);
    }
    TensorType::new(ty.dtype(), &shape)
}
