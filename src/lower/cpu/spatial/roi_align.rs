//! RoiAlign. A sample's four taps are worked out once, for all channels.

use std::ops::Range;

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::index::Tuples;
use crate::lower::context::Lowering;
use crate::ops::RoiAlign;

/// The samples that are taken from one plane before going on to the next.
const BLOCK: usize = 256;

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
        let mut room = [Sample::default(); BLOCK];
        for (index, out) in (start / (channels * bins)..).zip(out.chunks_mut(channels * bins)) {
            let [left, top, right, bottom] = regions[index];
            let image = &data[images.locate(index) * channels * plane..];
            let add = |out: &mut [f32], samples: &[Sample]| {
                for (bins, plane) in out.chunks_mut(bins).zip(image.chunks(plane)) {
                    add_samples(bins, plane, samples, operator.takes_max);
                }
            };
            let mut listed = 0;
            for bin in 0..bins {
                let down = Samples::new(operator, [top, bottom], bin / columns, rows, height);
                let across = Samples::new(operator, [left, right], bin % columns, columns, width);
                // A sample outside the image is zero.
                let is_open =
                    operator.takes_max && down.are_all_inside() && across.are_all_inside();
                let initial = if is_open { f32::NEG_INFINITY } else { 0.0 };
                out[bin..].iter_mut().step_by(bins).for_each(|it| *it = initial);
                let share =
                    if operator.takes_max { 1.0 } else { (down.count * across.count).recip() };
                for ([top, bottom], y) in down.inside() {
                    for ([left, right], x) in across.inside() {
                        let (top, bottom) = (top * width, bottom * width);
                        let (upper, lower) = ((1.0 - y) * share, y * share);
                        room[listed] = Sample {
                            bin,
                            offsets: [top + left, top + right, bottom + left, bottom + right],
                            weights: [upper * (1.0 - x), upper * x, lower * (1.0 - x), lower * x],
                        };
                        listed = (listed + 1) % BLOCK;
                        if listed == 0 {
                            add(out, &room);
                        }
                    }
                }
            }
            add(out, &room[..listed]);
        }
    });
    Ok(())
}

#[cfg_attr(for_size, optimize(speed), inline(never))]
fn add_samples(bins: &mut [f32], plane: &[f32], samples: &[Sample], takes_max: bool) {
    for Sample { bin, offsets, weights } in samples {
        let term = |tap: usize| plane[offsets[tap]] * weights[tap];
        let (pooled, [a, b, c, d]) = (&mut bins[*bin], [term(0), term(1), term(2), term(3)]);
        *pooled = if takes_max {
            pooled.max(a.max(b).max(c).max(d))
        } else {
            *pooled + ((a + b) + (c + d))
        };
    }
}

/// The four pixels around a position in a plane.
#[derive(Clone, Copy, Default)]
struct Sample {
    bin: usize,
    offsets: [usize; 4],
    weights: [f32; 4],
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

    fn are_all_inside(&self) -> bool {
        self.count > 0.0 && self.inside().count() == self.count as usize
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
