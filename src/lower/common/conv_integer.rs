//! A ConvInteger by im2col: the patches are copied out, and the filters are multiplied by them.

use super::movement::View;
use super::remap;
use crate::backend::Op;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::Operand;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Conv, ConvInteger, Geometry, MatMulInteger, Pad, PadMode};

pub(crate) fn conv_integer(operator: &ConvInteger, cx: &mut Lowering<'_>) -> Result<()> {
    let ConvInteger(Conv { window, groups, .. }) = operator;
    let [data, filters, data_zero, filter_zeros] = [0, 1, 2, 3].map(|it| &cx.inputs[it].ty);
    if filters.len() == 0 {
        cx.push(Op::Fill { to: Slot::Output(0), byte: 0 });
        return Ok(());
    }
    let geometry = window.place(data.shape(), &filters.shape()[2..])?;
    let (images, pixels) = (data.shape()[0], geometry.volume(|axis| axis.output));
    let (rows, depth) = (filters.shape()[0] / groups, filters.len() / filters.shape()[0]);
    let each = if filter_zeros.len() == 1 { &[][..] } else { &[*groups, rows, 1] };
    let reshaped = |ty: &TensorType, shape: &[usize]| TensorType::new(ty.dtype(), shape);
    let factors = [
        reshaped(filters, &[*groups, rows, depth])?,
        reshaped(data, &[images, *groups, depth, pixels])?,
        reshaped(filter_zeros, each)?,
        reshaped(data_zero, &[])?,
    ];

    let (padded, shape) = padded(cx, &geometry)?;
    let patches = cx.scratch(factors[1].bytes());
    cx.target().copy_view(cx, patches_of(&shape, &geometry), data.dtype(), padded, patches);

    let slots = [Slot::Input(1), patches, Slot::Input(3), Slot::Input(2)];
    let result = reshaped(cx.output(), &[images, *groups, rows, pixels])?;
    cx.redirected(&factors.map(Operand::unknown), &slots, (Slot::Output(0), &result), &|cx| {
        cx.lower(&MatMulInteger)
    })
}

/// The data with its zero point around it, and the shape of that.
fn padded(cx: &mut Lowering<'_>, geometry: &Geometry) -> Result<(Slot, Vec<usize>)> {
    let (data, zero) = (&cx.inputs[0], &cx.inputs[2]);
    let shape = [&data.shape()[..2], &geometry.sizes(|it| it.including_padding().input)].concat();
    if shape == data.shape() {
        return Ok((Slot::Input(0), shape));
    }
    let sides = [geometry.sizes(|axis| axis.before), geometry.sizes(|axis| axis.after)];
    let amounts = [&[0; 2], &sides[0][..], &[0; 2], &sides[1]].concat();
    let amounts = Vec::from_iter(amounts.into_iter().map(|it| it as i64));
    let amounts = Operand::known(Tensor::from_vec([amounts.len()], amounts)?);
    let ty = TensorType::new(data.ty.dtype(), &shape)?;
    let (inputs, to) = ([data.clone(), amounts, zero.clone()], cx.scratch(ty.bytes()));
    cx.redirected(&inputs, &[], (to, &ty), &|cx| remap::pad(&Pad(PadMode::Constant), cx))?;
    Ok((to, shape))
}

/// For each image, channel and tap, the padded data under that tap at every place of the window.
fn patches_of(padded: &[usize], geometry: &Geometry) -> View {
    let mut view = View::whole(padded);
    let spatial = view.axes.split_off(2);
    let (mut taps, mut places) = (Vec::new(), Vec::new());
    for (axis, (_, [stride])) in geometry.axes[3 - spatial.len()..].iter().zip(spatial) {
        // A step that is never taken may be too large to multiply.
        let steps = |count, step| (count, [if count > 1 { stride * step as isize } else { 0 }]);
        taps.push(steps(axis.kernel, axis.dilation));
        places.push(steps(axis.output, axis.stride));
    }
    view.axes.extend(taps.into_iter().chain(places));
    view
}
