//! Pooling on the CPU, a row of the output at a time.
//!
//! The input rows under the window are first combined into one padded line, and then the window
//! slides along that. Both steps work in whole vectors, for which the buffers have room to spare.

use std::ops::Range;

use crate::backend::cpu::Args;
use crate::error::Result;
use crate::ops::table;
use crate::ops::window::{Extent, Geometry};
use crate::simd::vectorised;

const LANES: usize = 16;

/// The most of a line that either a piece of a row or a piece of the window spans.
const SPAN: usize = 512;

type Line = [f32; 2 * SPAN + 3 * LANES];

pub(super) struct Rows {
    geometry: Geometry,
    /// For an average: along each axis, how many taps count for each output.
    counts: Option<[Vec<f32>; 3]>,
    /// How many outputs and how many taps along a row are taken at a time.
    piece: [usize; 2],
}

impl Rows {
    /// For the maximum, or else for an average that counts padding or does not.
    pub fn new(geometry: Geometry, counts_padding: Option<bool>) -> Result<Self> {
        let [depth, height, width] = &geometry.axes;
        let mut counts = None;
        if let Some(counts_padding) = counts_padding {
            let count = |axis: &Extent| {
                let axis = if counts_padding { axis.including_padding() } else { *axis };
                table(axis.output, |at| axis.taps(at).count() as f32)
            };
            counts = Some([count(depth)?, count(height)?, count(width)?]);
        }
        let piece = [width.stride, width.dilation].map(|step| SPAN.div_ceil(step));
        Ok(Self { geometry, counts, piece })
    }

    pub fn run(&self, args: &mut Args<'_>) -> Result<()> {
        let (from, len) = (args.input::<f32>(0), self.geometry.axes[2].output);
        args.threads.split_weighted(args.output(0), len, self.geometry.taps(), |start, out| {
            let larger = |so_far: f32, x: f32| if x > so_far { x } else { so_far };
            vectorised(
                #[inline(always)]
                || match self.counts {
                    None => self.pool(from, start / len, out, f32::NEG_INFINITY, larger),
                    Some(_) => self.pool(from, start / len, out, 0.0, |sum, x| sum + x),
                },
            );
        });
        Ok(())
    }

    /// Fills `out`, which starts at the row `first`. `empty` is the result of no elements.
    #[inline(always)]
    fn pool(
        &self,
        from: &[f32],
        first: usize,
        out: &mut [f32],
        empty: f32,
        combine: impl Fn(f32, f32) -> f32 + Copy,
    ) {
        let [depth, height, width] = &self.geometry.axes;
        let (line, results) = (&mut [empty; _], &mut [[empty; LANES]; SPAN / LANES]);
        let [mut plane, mut z, mut y] = self.geometry.output_row(first);
        for row in out.chunks_exact_mut(width.output) {
            let mut outputs = 0..0;
            while advance(&mut outputs, self.piece[0], width.output) {
                let results = &mut results[..outputs.len().div_ceil(LANES)];
                let mut taps = 0..0;
                while advance(&mut taps, self.piece[1], width.kernel) {
                    // In the padded row, what this piece covers, and the part of it that is input.
                    let start = outputs.start * width.stride + taps.start * width.dilation;
                    let end =
                        (outputs.end - 1) * width.stride + (taps.end - 1) * width.dilation + 1;
                    let inside = [width.before, width.before + width.input];
                    let [left, right] = inside.map(|bound| bound.clamp(start, end) - start);

                    fill(line, 0..end - start, empty);
                    for z in depth.taps(z).filter(|_| left < right) {
                        for y in height.taps(y) {
                            let row = (plane * depth.input + z) * height.input + y;
                            let from = &from[row * width.input + start + left - width.before..];
                            merge(&mut line[left..], from, right - left, combine);
                        }
                    }
                    fill(line, right..end - start, empty);
                    let initial = (taps.start == 0).then_some(empty);
                    slide(results, initial, line, [outputs.len(), taps.len()], width, combine);
                }
                let (to, results) = (&mut row[outputs.clone()], results.as_flattened());
                match &self.counts {
                    None => to.copy_from_slice(&results[..to.len()]),
                    Some([of_z, of_y, of_x]) => {
                        let (rows, sums) =
                            (of_z[z] * of_y[y], results.iter().zip(&of_x[outputs.clone()]));
                        to.iter_mut()
                            .zip(sums)
                            .for_each(|(to, (sum, count))| *to = sum / (rows * count));
                    }
                }
            }
            (plane, z, y) = match (z + 1 < depth.output, y + 1 < height.output) {
                (_, true) => (plane, z, y + 1),
                (true, _) => (plane, z + 1, 0),
                _ => (plane + 1, 0, 0),
            };
        }
    }
}

/// Moves `piece` on to the next `len` below `end`, if there are any.
#[inline(always)]
fn advance(piece: &mut Range<usize>, len: usize, end: usize) -> bool {
    *piece = piece.end..end.min(piece.end + len);
    piece.start < end
}

/// Fills at least `range`.
#[inline(always)]
fn fill(line: &mut Line, range: Range<usize>, value: f32) {
    line[range.start..].as_chunks_mut().0[..range.len().div_ceil(LANES)].fill([value; LANES]);
}

/// Combines at least the first `len` of `from` into `to`.
#[inline(always)]
fn merge(to: &mut [f32], from: &[f32], len: usize, combine: impl Fn(f32, f32) -> f32) {
    let Some(from) = from.get(..len.next_multiple_of(LANES)) else {
        // The tensor ends within the last vector.
        return to.iter_mut().zip(&from[..len]).for_each(|(to, &x)| *to = combine(*to, x));
    };
    for (to, from) in to.as_chunks_mut::<LANES>().0.iter_mut().zip(from.as_chunks::<LANES>().0) {
        *to = lanes(|lane| combine(to[lane], from[lane]));
    }
}

/// Combines the taps of each output into `results`, or into `initial` if there is one.
#[inline(always)]
fn slide(
    results: &mut [[f32; LANES]],
    initial: Option<f32>,
    line: &Line,
    [outputs, taps]: [usize; 2],
    &Extent { stride, dilation, .. }: &Extent,
    combine: impl Fn(f32, f32) -> f32,
) {
    for (index, result) in results.iter_mut().enumerate() {
        let line = &line[index * LANES * stride..];
        let mut so_far = initial.map_or(*result, |it| [it; LANES]);
        // The common strides are spelt out so that they vectorise.
        match stride {
            1 => (0..taps).for_each(|tap| {
                let from = &line[tap * dilation..][..LANES];
                so_far = lanes(|lane| combine(so_far[lane], from[lane]));
            }),
            2 => (0..taps).for_each(|tap| {
                let from = &line[tap * dilation..][..2 * LANES];
                so_far = lanes(|lane| combine(so_far[lane], from[2 * lane]));
            }),
            _ => {
                let mut scalars = so_far;
                for (lane, it) in scalars.iter_mut().enumerate().take(outputs - index * LANES) {
                    *it = (0..taps)
                        .map(|tap| line[lane * stride + tap * dilation])
                        .fold(*it, &combine);
                }
                so_far = scalars;
            }
        }
        *result = so_far;
    }
}

#[inline(always)]
fn lanes(lane: impl Fn(usize) -> f32) -> [f32; LANES] {
    let mut lanes = [0.0; LANES];
    for (index, it) in lanes.iter_mut().enumerate() {
        *it = lane(index);
    }
    lanes
}
