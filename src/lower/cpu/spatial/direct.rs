//! Convolution on the CPU as one matrix product, whose left operand is read in place.
//!
//! Pixels are the rows and filters the columns, so that vectors run along the filters whatever the
//! stride. With a window of one pixel, this is a plain product.

use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::lower::common::conv::Problem;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::layout;
use crate::lower::cpu::linalg::product::Product;
use crate::lower::walk::{Walk, strides};
use crate::ops::{Conv, Extent, Geometry};
use crate::platform::simd::LINE;

pub(crate) fn direct(conv: &Conv, cx: &mut Lowering<'_>) -> Result<()> {
    let Problem { images, channels, geometry, filters, bias, .. } = Problem::new(conv, cx);
    // A few planes, such as a picture's colours, are not worth transposing.
    let is_last = cx.is_last(0) || channels >= LINE;
    let mut data = if is_last { layout::data(cx)? } else { Slot::Input(0) };
    let (planes, used) = if is_last { (1, channels) } else { (channels, 1) };
    let is_padded = geometry.axes.iter().any(|axis| axis.padded() != axis.input);
    // Pixels that are a power of two apart would compete for a few sets of the cache.
    let pixel = used + if is_padded && used % (8 * LINE) == 0 { LINE } else { 0 };
    let [depth, height, width] = geometry.axes.map(|axis| axis.padded());
    let padded = TensorType::new(DType::F32, &[images, planes, depth, height, width, pixel])?;
    if is_padded && padded.len() > 0 {
        let from = std::mem::replace(&mut data, cx.scratch(padded.bytes()));
        cx.host_on(vec![from], data, move |args| pad(args, &geometry, used, pixel));
    }

    let strides = strides(padded.shape());
    let spatial = |measure: fn(&Extent) -> (usize, usize)| {
        let axes = geometry.axes.iter().map(measure).zip(&strides[2..]);
        // A step that is taken stays within the image; any other is never used.
        axes.map(|((len, step), stride)| (len, [stride.wrapping_mul(step as isize)]))
    };
    let (groups, channel) = (filters.matrices, if is_last { 1 } else { strides[1] });
    let batches = Walk::new([(groups, [channel * (channels / groups) as isize, 1])]);
    let pixels = spatial(|axis| (axis.output, axis.stride));
    let pixels = Walk::new([(images, [strides[0]])].into_iter().chain(pixels));
    let taps = spatial(|axis| (axis.kernel, axis.dilation));
    let patch = Walk::new([(channels / groups, [channel])].into_iter().chain(taps));
    let inputs = vec![data, filters.of_input(cx, 1)];
    let product = Product::new(batches, pixels, patch, filters).side_by_side();
    product.emit_with(cx, inputs, bias, cx.epilogue);
    Ok(())
}

/// Surrounds each plane with its zeros, and spaces its pixels of `used` floats `pixel` apart.
fn pad(args: &mut Args<'_>, geometry: &Geometry, used: usize, pixel: usize) -> Result<()> {
    let from = args.input::<f32>(0);
    let [depth, height, width] = &geometry.axes;
    let inside =
        |axis: &Extent, at: usize| at.checked_sub(axis.before).filter(|&it| it < axis.input);
    // A thread's share may be a piece of a row, since a sound is only one.
    args.threads.split(args.output::<f32>(0), pixel, |start, mut rest| {
        let (mut row, mut first) = (start / pixel / width.padded(), start / pixel % width.padded());
        while !rest.is_empty() {
            let end = width.padded().min(first + rest.len() / pixel);
            let to = rest.split_off_mut(..(end - first) * pixel).expect("there are so many");
            let (slab, y) = (row / height.padded(), inside(height, row % height.padded()));
            let (plane, z) = (slab / depth.padded(), inside(depth, slab % depth.padded()));
            let xs = first.max(width.before)..end.min(width.before + width.input);
            if let Some((z, y)) = z.zip(y).filter(|_| !xs.is_empty()) {
                let at = ((plane * depth.input + z) * height.input + y) * width.input;
                let from = &from[(at + xs.start - width.before) * used..][..xs.len() * used];
                let (before, to) = to.split_at_mut((xs.start - first) * pixel);
                let (to, after) = to.split_at_mut(xs.len() * pixel);
                before.fill(0.0);
                after.fill(0.0);
                spread(from, used, to, pixel);
            } else {
                to.fill(0.0);
            }
            (row, first) = (row + 1, 0);
        }
    });
    Ok(())
}

fn spread(from: &[f32], used: usize, to: &mut [f32], pixel: usize) {
    if used == pixel {
        return to.copy_from_slice(from);
    }
    for (to, from) in to.chunks_exact_mut(pixel).zip(from.chunks_exact(used)) {
        to[..used].copy_from_slice(from);
    }
}
