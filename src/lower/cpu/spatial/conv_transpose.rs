//! Transposed convolution, and Col2Im, which is its second half.

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::conv::patches;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Col2Im, ConvTranspose, Extent, Geometry};

pub(crate) fn conv_transpose(operator: &ConvTranspose, cx: &mut Lowering<'_>) -> Result<()> {
    let ((geometry, inputs), is_biased) = (patches(operator, cx)?, cx.inputs.len() > 2);
    cx.host_on(inputs, Slot::Output(0), move |args| add_patches(args, &geometry, is_biased));
    Ok(())
}

pub(crate) fn col2im(operator: &Col2Im, cx: &mut Lowering<'_>) -> Result<()> {
    let geometry = operator.geometry(&cx.inputs[1].sizes()?, &cx.inputs[2].sizes()?)?;
    cx.host(1, move |args| add_patches(args, &geometry, false));
    Ok(())
}

/// The patches are a plane for each of the output's planes and each tap.
fn add_patches(args: &mut Args<'_>, geometry: &Geometry, is_biased: bool) -> Result<()> {
    let (patches, bias) =
        (args.input::<f32>(0), if is_biased { args.input(1) } else { &[0.0][..] });
    let [depth, height, width] = &geometry.axes;
    let len = geometry.volume(|axis| axis.input);
    let (taps, pixels) = (geometry.volume(|axis| axis.kernel), geometry.volume(|axis| axis.output));
    args.threads.split_weighted(args.output::<f32>(0), len, taps, |start, out| {
        for (plane, to) in (start / len..).zip(out.chunks_exact_mut(len)) {
            to.fill(bias[plane % bias.len()]);
            for tap in 0..taps {
                let from = &patches[(plane * taps + tap) * pixels..][..pixels];
                let (row, tap_x) = (tap / width.kernel, tap % width.kernel);
                let (tap_z, tap_y) = (row / height.kernel, row % height.kernel);
                let (ys, xs) = (height.outputs_reached(tap_y), width.outputs_reached(tap_x));
                for z in depth.outputs_reached(tap_z).filter(|_| !xs.is_empty()) {
                    for y in ys.clone() {
                        let row =
                            depth.position(z, tap_z) * height.input + height.position(y, tap_y);
                        let to = &mut to[row * width.input + width.position(xs.start, tap_x)..];
                        add_row(
                            to,
                            &from[(z * height.output + y) * width.output..][xs.clone()],
                            width,
                        );
                    }
                }
            }
        }
    });
    Ok(())
}

#[inline(always)]
fn add_row(to: &mut [f32], from: &[f32], axis: &Extent) {
    match axis.stride {
        1 => to.iter_mut().zip(from).for_each(|(to, x)| *to += x),
        2 => {
            let (last, from) = from.split_last().expect("some pixel is reached");
            // Adding to both of each pair is what lets it vectorise.
            let pairs = to.as_chunks_mut().0.iter_mut().zip(from);
            pairs.for_each(|([even, odd], x)| (*even, *odd) = (*even + x, *odd + 0.0));
            to[2 * from.len()] += last;
        }
        stride => (0..).zip(from).for_each(|(at, x)| to[at * stride] += x),
    }
}
