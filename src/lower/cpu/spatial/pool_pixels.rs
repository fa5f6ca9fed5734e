//! Pooling on the CPU with the channels last, a pixel of the output at a time.

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::layout;
use crate::ops::{Extent, Geometry, Pool, Pooling};
use crate::platform::simd::vectorised;

pub(crate) fn pool_pixels(operator: &Pool, cx: &mut Lowering<'_>) -> Result<()> {
    let geometry = operator.geometry(cx.inputs[0].shape())?;
    let (data, channels, kind) = (layout::data(cx)?, cx.output().shape()[1], operator.kind);
    cx.host_on(vec![data], Slot::Output(0), move |args| pool(args, &geometry, channels, kind));
    Ok(())
}

fn pool(args: &mut Args<'_>, geometry: &Geometry, channels: usize, kind: Pooling) -> Result<()> {
    let (from, [depth, height, width]) = (args.input::<f32>(0), &geometry.axes);
    let len = width.output * channels;
    args.threads.split_weighted(args.output::<f32>(0), len, geometry.taps(), |start, out| {
        for (row, to) in (start / len..).zip(out.chunks_exact_mut(len)) {
            let [image, z, y] = geometry.output_row(row);
            to.fill(if kind == Pooling::Max { f32::NEG_INFINITY } else { 0.0 });
            for z in depth.taps(z) {
                for y in height.taps(y) {
                    let row = (image * depth.input + z) * height.input + y;
                    let from = &from[row * width.input * channels..];
                    vectorised(
                        #[inline(always)]
                        || merge_row(to, from, width, channels, kind == Pooling::Max),
                    );
                }
            }
            if let Pooling::Average { counts_padding } = kind {
                let count = |axis: &Extent, at: usize| {
                    let axis = if counts_padding { axis.including_padding() } else { *axis };
                    axis.taps(at).count() as f32
                };
                let rows = count(depth, z) * count(height, y);
                for (x, pixel) in to.chunks_exact_mut(channels).enumerate() {
                    let count = rows * count(width, x);
                    pixel.iter_mut().for_each(|sum| *sum /= count);
                }
            }
        }
    });
    Ok(())
}

/// Combines each pixel of `to` with those of `from` that are under its window.
#[inline(always)]
fn merge_row(to: &mut [f32], from: &[f32], axis: &Extent, channels: usize, is_max: bool) {
    for (x, to) in to.chunks_exact_mut(channels).enumerate() {
        for x in axis.taps(x) {
            let pairs = to.iter_mut().zip(&from[x * channels..][..channels]);
            match is_max {
                true => pairs.for_each(|(to, &x)| *to = if x > *to { x } else { *to }),
                false => pairs.for_each(|(to, x)| *to += x),
            }
        }
    }
}
