//! Pooling on the CPU, a row of the output at a time.
//!
//! The input rows under the window are first combined into one padded line, and then the window
//! slides along that. Both steps work in whole vectors, for which the buffers have room to spare.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::table::table;
use crate::ops::{Extent, Geometry};
use crate::platform::simd;

/// The most in any vector.
const LANES: usize = 16;

/// The most of a line that either a piece of a row or a piece of the window spans.
const SPAN: usize = 512;

/// Up to this stride, it is quicker to take every position in vectors and then drop most.
const DENSE_STRIDE: usize = 4;

#[repr(align(64))]
struct Line([f32; 2 * SPAN + 2 * LANES]);

pub(crate) struct PoolRows {
    geometry: Geometry,
    /// For an average: along each axis, what each output's sum is multiplied by.
    factors: Option<[Vec<f32>; 3]>,
    /// How many outputs and how many taps along a row are taken at a time.
    piece: [usize; 2],
}

impl PoolRows {
    /// For the maximum, or else for an average that counts padding or does not.
    pub fn new(geometry: Geometry, counts_padding: Option<bool>) -> Result<Self> {
        let [depth, height, width] = &geometry.axes;
        let mut factors = None;
        if let Some(counts_padding) = counts_padding {
            let of = |axis: &Extent| {
                let axis = if counts_padding { axis.including_padding() } else { *axis };
                table(axis.output + LANES, |at| {
                    (axis.taps(at % axis.output).count() as f32).recip()
                })
            };
            factors = Some([of(depth)?, of(height)?, of(width)?]);
        }
        let piece = [width.stride, width.dilation].map(|step| SPAN.div_ceil(step));
        Ok(Self { geometry, factors, piece })
    }

    pub fn run(&self, args: &mut Args<'_>) -> Result<()> {
        let (from, len) = (args.input::<f32>(0), self.geometry.axes[2].output);
        args.threads.split_weighted(args.output(0), len, self.geometry.taps(), |start, out| {
            let (rows, first) = (self, start / len);
            match self.factors {
                None => simd::run(Part::<true> { rows, from, first, out }),
                Some(_) => simd::run(Part::<false> { rows, from, first, out }),
            }
        });
        Ok(())
    }
}

/// Whole rows of the output, from the row `first` on.
struct Part<'a, const IS_MAX: bool> {
    rows: &'a PoolRows,
    from: &'a [f32],
    first: usize,
    out: &'a mut [f32],
}

impl<const IS_MAX: bool> SimdOp for Part<'_, IS_MAX> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (PoolRows { geometry, factors, piece }, combiner) =
            (self.rows, Combiner::<I, IS_MAX>(isa));
        let [depth, height, width] = &geometry.axes;
        let (mut line, mut results) = (Line([0.0; _]), Line([0.0; _]));
        let (line, results) = (&mut line.0, &mut results.0);
        let [mut plane, mut z, mut y] = geometry.output_row(self.first);
        for row in self.out.chunks_exact_mut(width.output) {
            let mut outputs = 0..0;
            while advance(&mut outputs, piece[0], width.output) {
                let mut taps = 0..0;
                while advance(&mut taps, piece[1], width.kernel) {
                    // In the padded row, what this piece covers, and the part of it that is input.
                    let start = outputs.start * width.stride + taps.start * width.dilation;
                    let end =
                        (outputs.end - 1) * width.stride + (taps.end - 1) * width.dilation + 1;
                    let left = width.before.clamp(start, end) - start;
                    let right = (width.before + width.input).clamp(start, end) - start;

                    combiner.clear(line, left);
                    let mut filled = left;
                    for z in depth.taps(z).filter(|_| left < right) {
                        for y in height.taps(y) {
                            let row = (plane * depth.input + z) * height.input + y;
                            let from =
                                &self.from[row * width.input + start + left - width.before..];
                            combiner.merge(&mut line[left..], from, right - left, filled == left);
                            filled = right;
                        }
                    }
                    combiner.clear(&mut line[filled..], end - start - filled);
                    combiner.slide(results, line, outputs.len(), &taps, width);
                }

                let (to, stride) = (&mut row[outputs.clone()], width.stride);
                let results =
                    if stride == 1 { &mut *results } else { thin(line, results, to.len(), stride) };
                if let Some([of_z, of_y, of_x]) = factors.as_ref().filter(|_| !IS_MAX) {
                    let (ops, of_x) = (isa.f32(), &of_x[outputs.start..]);
                    let common = ops.splat(of_z[z] * of_y[y]);
                    for at in (0..to.len()).step_by(ops.len()) {
                        let factor = ops.mul(common, ops.load(&of_x[at..]));
                        ops.store(ops.mul(factor, ops.load(&results[at..])), &mut results[at..]);
                    }
                }
                to.copy_from_slice(&results[..to.len()]);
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

/// Gives `to`, with `len` of `from` at its start, taken a stride apart.
#[inline(always)]
fn thin<'a>(to: &'a mut [f32], from: &[f32], len: usize, stride: usize) -> &'a mut [f32] {
    if stride == 2 {
        let pairs = to[..len.next_multiple_of(LANES)].iter_mut().zip(from.as_chunks().0);
        pairs.for_each(|(to, &[x, _])| *to = x);
    } else {
        (0..len).for_each(|at| to[at] = from[at * stride]);
    }
    to
}

/// Takes maxima or sums. Each method writes at least as many elements as it is asked to.
#[derive(Clone, Copy)]
struct Combiner<I, const IS_MAX: bool>(I);

impl<I: Isa, const IS_MAX: bool> Combiner<I, IS_MAX> {
    /// The result of no elements.
    const EMPTY: f32 = if IS_MAX { f32::NEG_INFINITY } else { 0.0 };

    #[inline(always)]
    fn one(so_far: f32, x: f32) -> f32 {
        match IS_MAX {
            true if x > so_far => x,
            true => so_far,
            false => so_far + x,
        }
    }

    #[inline(always)]
    fn vector(self, so_far: I::F32, x: I::F32) -> I::F32 {
        let ops = self.0.f32();
        if IS_MAX { ops.select(x, so_far, ops.gt(x, so_far)) } else { ops.add(so_far, x) }
    }

    #[inline(always)]
    fn clear(self, to: &mut [f32], len: usize) {
        let ops = self.0.f32();
        for at in (0..len).step_by(ops.len()) {
            ops.store(ops.splat(Self::EMPTY), &mut to[at..]);
        }
    }

    /// Combines `len` of `from` into `to`, or in place of it if they are the first.
    #[inline(always)]
    fn merge(self, to: &mut [f32], from: &[f32], len: usize, is_first: bool) {
        let ops = self.0.f32();
        let (whole, empty) = (len.next_multiple_of(ops.len()), ops.splat(Self::EMPTY));
        let Some(from) = from.get(..whole) else {
            // The tensor ends within the last vector.
            let pairs = to.iter_mut().zip(&from[..len]);
            return pairs
                .for_each(|(to, &x)| *to = Self::one(if is_first { Self::EMPTY } else { *to }, x));
        };
        for (to, from) in to.chunks_exact_mut(ops.len()).zip(from.chunks_exact(ops.len())) {
            ops.store(self.vector(if is_first { empty } else { ops.load(to) }, ops.load(from)), to);
        }
    }

    /// Combines some taps of each output into `results`, where the outputs are a stride apart.
    #[inline(always)]
    fn slide(
        self,
        results: &mut [f32],
        line: &[f32],
        outputs: usize,
        taps: &Range<usize>,
        axis: &Extent,
    ) {
        let (ops, end) = (self.0.f32(), (outputs - 1) * axis.stride + 1);
        if axis.stride > DENSE_STRIDE || outputs == 1 {
            for at in (0..outputs).map(|output| output * axis.stride) {
                let so_far = if taps.start == 0 { Self::EMPTY } else { results[at] };
                let under = (0..taps.len()).map(|tap| line[at + tap * axis.dilation]);
                results[at] = under.fold(so_far, Self::one);
            }
            return;
        }
        for at in (0..end).step_by(ops.len()) {
            let mut so_far =
                if taps.start == 0 { ops.splat(Self::EMPTY) } else { ops.load(&results[at..]) };
            for tap in 0..taps.len() {
                so_far = self.vector(so_far, ops.load(&line[at + tap * axis.dilation..]));
            }
            ops.store(so_far, &mut results[at..]);
        }
    }
}
