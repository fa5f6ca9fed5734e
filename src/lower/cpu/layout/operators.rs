//! The implementations that read either layout and write channels last.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Operand, Operator};
use crate::lower::candidate::{Candidate, candidates};
use crate::lower::common::epilogue::emit_with_epilogue;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::layout;
use crate::lower::cpu::layout::transposition::Transposition;
use crate::lower::cpu::nn::batch_norm::batch_norm_pixels;
use crate::lower::cpu::quant::conv::conv_integer;
use crate::lower::cpu::spatial::conv_transpose::conv_transpose;
use crate::lower::cpu::spatial::depthwise::{depthwise, suits_depthwise};
use crate::lower::cpu::spatial::direct::direct;
use crate::lower::cpu::spatial::pool_pixels::pool_pixels;
use crate::lower::cpu::spatial::winograd::{suits_winograd, winograd};
use crate::ops::{
    Axes, BatchNorm, Concat, Conv, ConvInteger, Pool, Reduce, Relaid, Resize, WithEpilogue, around,
    axis,
};

/// [`Lowering::is_last`] tells them of their inputs.
static CHANNELS_LAST: &[Candidate] = candidates! {
    Conv => depthwise if suits_depthwise,
    Conv => winograd if suits_winograd,
    Conv => direct,
    ConvInteger => conv_integer,
    WithEpilogue => conv_with_epilogue,
    BatchNorm => batch_norm_pixels,
    Pool => pool_pixels,
    Reduce => mean_of_pixels,
    Resize => resize,
    Concat => concat,
};

pub(crate) fn lower_last(operator: &dyn Operator, cx: &mut Lowering<'_>) -> Result<()> {
    match CHANNELS_LAST.iter().find(|it| it.applies(operator, cx)) {
        Some(candidate) => (candidate.lower)(operator, cx),
        None => pointwise(operator, cx),
    }
}

pub(crate) fn relaid(
    Relaid { operator, inputs, output }: &Relaid,
    cx: &mut Lowering<'_>,
) -> Result<()> {
    let Some(transposed_conv) = operator.downcast() else {
        return layout::lower(&**operator, cx, inputs, *output);
    };
    // Unlike the others, it writes the usual layout.
    let transposition = Transposition::to_last(cx.output()).filter(|_| *output);
    let to = transposition.map_or(Slot::Output(0), |_| cx.scratch(cx.output().bytes()));
    cx.redirected(cx.inputs, &[], (to, cx.output()), &|cx| {
        cx.channels_last = inputs.clone();
        conv_transpose(transposed_conv, cx)
    })?;
    if let Some(transposition) = transposition {
        transposition.emit(cx, to, Slot::Output(0));
    }
    Ok(())
}

pub(crate) fn needs_channels_last<T: Operator>(operator: &T, _: &Lowering<'_>) -> bool {
    Relaid::is_needed_by(operator)
}

/// For a convolution whose input and output have the usual layout.
pub(crate) fn transposing<T: Operator>(operator: &T, cx: &mut Lowering<'_>) -> Result<()> {
    layout::lower(operator, cx, &[], false)
}

fn conv_with_epilogue(operator: &WithEpilogue, cx: &mut Lowering<'_>) -> Result<()> {
    let relay = |cx: &mut Lowering<'_>, index: usize, slot, source: &Operand| {
        let was_last = index == 0 || cx.is_last(operator.arity + index - 1);
        layout::bring(cx, slot, source, was_last, cx.output().rank())
    };
    emit_with_epilogue(operator, cx, &|cx| lower_last(&*operator.product, cx), Some(&relay))
}

/// Gives an operator its operands' shapes as they are in memory.
fn pointwise(operator: &dyn Operator, cx: &mut Lowering<'_>) -> Result<()> {
    let (mut slots, mut operands) = (Vec::new(), Vec::new());
    for (index, input) in cx.inputs.iter().enumerate() {
        let (is_last, rank) = (cx.is_last(index), cx.output().rank());
        let (slot, operand) = layout::bring(cx, Slot::Input(index), input, is_last, rank)?;
        slots.push(slot);
        operands.push(operand);
    }
    let output = (Slot::Output(0), &layout::in_memory(cx.output())?);
    cx.redirected(&operands, &slots, output, &|cx| cx.lower(operator))
}

fn concat(operator: &Concat, cx: &mut Lowering<'_>) -> Result<()> {
    let rank = cx.output().rank();
    pointwise(&Concat { axis: layout::axis_in_memory(axis(operator.axis, rank)?, rank) }, cx)
}

fn mean_of_pixels(operator: &Reduce, cx: &mut Lowering<'_>) -> Result<()> {
    let [images, channels, pixels] = around(cx.inputs[0].shape(), 1..2);
    let inputs = [
        Operand::unknown(TensorType::new(DType::F32, &[images, pixels, channels])?),
        Operand::known(Tensor::scalar(1i64)),
    ];
    let mean = Reduce { axes: Axes::Given { keep_dims: true, empty_is_none: false }, ..*operator };
    let (data, output) = (layout::data(cx)?, (Slot::Output(0), cx.output()));
    cx.redirected(&inputs, &[data], output, &|cx| cx.lower(&mean))
}

fn resize(operator: &Resize, cx: &mut Lowering<'_>) -> Result<()> {
    let (mut inputs, rank) = (cx.inputs.to_vec(), cx.output().rank());
    inputs[0] = Operand::unknown(layout::in_memory(&inputs[0].ty)?);
    let named = operator.named_axes(rank)?.into_iter();
    let moved = Resize {
        axes: Some(named.map(|it| layout::axis_in_memory(it, rank)).collect()),
        ..*operator
    };
    let (data, output) = (layout::data(cx)?, (Slot::Output(0), &layout::in_memory(cx.output())?));
    cx.redirected(&inputs, &[data], output, &|cx| cx.lower(&moved))
}
