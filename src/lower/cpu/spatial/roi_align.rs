//! RoiAlign. A sample's four taps are worked out once, for all channels.

use std::ops::Range;

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::index::Tuples;
use crate::lower::context::Lowering;
use crate::ops::RoiAlign;

pub(crate) fn roi_align(&operator: &RoiAlign, cx: &mut Lowering<'_>) -> Result<()> {
    let shape: [usize; 4] = cx.inputs[0].shape().try_into().expect("it is checked");
    let images = Tuples::of_input(cx, 2, &shape[..1])?;
    cx.host(3, move |args| pool_regions(args, &operator, shape, &images));
    Ok(())
}

fn pool_regions(
    args: &mut Args<'_>,
    operator: &RoiAlign,
    shape: [usize; 4],
    images: &Tuples,
) -> Result<()> {
    let [_, channels, height, width] = shape;
    let (data, regions) = (args.input::<f32>(0), args.input::<[f32; 4]>(1));
    let (images, [rows, columns]) = (images.checked(args.input(2))?, operator.bins);
    let (bins, plane) = (rows * columns, height * width);
    args.threads.split_weighted(args.output::<f32>(0), channels * bins, 16, |start, out| {
        for (index, out) in (start / (channels * bins)..).zip(out.chunks_mut(channels * bins)) {
            let [left, top, right, bottom] = regions[index];
            let image = &data[images.locate(index) * channels * plane..];
            for bin in 0..bins {
                let down = Samples::new(operator, [top, bottom], bin / columns, rows, height);
                let across = Samples::new(operator, [left, right], bin % columns, columns, width);
                pool_bin(&mut out[bin..], bins, image, [&down, &across], operator.takes_max);
            }
        }
    });
    Ok(())
}

/// Writes one bin of each channel, a `stride` apart.
fn pool_bin(
    out: &mut [f32],
    stride: usize,
    image: &[f32],
    [down, across]: [&Samples; 2],
    takes_max: bool,
) {
    let (width, count) = (across.side, down.count * across.count);
    let is_whole = |it: &Samples| it.count > 0.0 && it.inside().count() == it.count as usize;
    // A sample outside the image is zero.
    let start =
        if takes_max && is_whole(down) && is_whole(across) { f32::NEG_INFINITY } else { 0.0 };
    out.iter_mut().step_by(stride).for_each(|it| *it = start);
    for ([top, bottom], y) in down.inside() {
        for ([left, right], x) in across.inside() {
            let [top, bottom] = [top * width, bottom * width];
            let weights = [(1.0 - y) * (1.0 - x), (1.0 - y) * x, y * (1.0 - x), y * x];
            for (pooled, plane) in
                out.iter_mut().step_by(stride).zip(image.chunks(down.side * width))
            {
                let (a, b) = (plane[top + left] * weights[0], plane[top + right] * weights[1]);
                let (c, d) =
                    (plane[bottom + left] * weights[2], plane[bottom + right] * weights[3]);
                *pooled = if takes_max {
                    pooled.max(a.max(b).max(c).max(d))
                } else {
                    *pooled + (a + b + c + d)
                };
            }
        }
    }
    if !takes_max {
        out.iter_mut().step_by(stride).for_each(|it| *it /= count.max(1.0));
    }
}

/// Those of one bin, along one axis.
struct Samples {
    start: f32,
    bin_len: f32,
    count: f32,
    /// Those that may lie in the image. A region far larger than that so takes no longer.
    candidates: Range<u32>,
    side: usize,
}

impl Samples {
    fn new(operator: &RoiAlign, edges: [f32; 2], bin: usize, bins: usize, side: usize) -> Self {
        /// Beyond it, an `f32` cannot count.
        const MOST: f32 = (1 << 24) as f32;
        let shift = if operator.is_half_pixel { 0.5 } else { 0.0 };
        let [first, last] = edges.map(|edge| edge * operator.scale - shift);
        let len = if operator.is_half_pixel { last - first } else { (last - first).max(1.0) };
        let bin_len = len / bins as f32;
        let start = first + bin as f32 * bin_len;
        if operator.samples > 0 {
            let (count, candidates) = (operator.samples as f32, 0..operator.samples as u32);
            return Self { start, bin_len, count, candidates, side };
        }
        let count = if bin_len <= MOST { bin_len.ceil().max(0.0) } else { 0.0 };
        let number =
            |at: f32, margin: f32| ((at - start) * count / bin_len + margin).min(count) as u32;
        Self {
            start,
            bin_len,
            count,
            candidates: number(-1.0, -2.0)..number(side as f32, 2.0),
            side,
        }
    }

    /// For each sample in the image, the pixels on either side, and how far it is from the first.
    fn inside(&self) -> impl Iterator<Item = ([usize; 2], f32)> {
        self.candidates.clone().filter_map(|sample| {
            let at = self.start + (sample as f32 + 0.5) * self.bin_len / self.count;
            let last = self.side - 1;
            let clamped =
                (-1.0..=self.side as f32).contains(&at).then_some(at.clamp(0.0, last as f32))?;
            let low = (clamped as usize).min(last);
            Some(([low, last.min(low + 1)], clamped - low as f32))
        })
    }
}
