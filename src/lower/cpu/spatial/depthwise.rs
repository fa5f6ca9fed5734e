//! Convolution on the CPU with one filter for each channel.
//!
//! Vectors run along the channels. Nothing is padded: the output is cut into rectangles whose
//! pixels all have the same taps inside the input.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::LazyLock;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::base::error::Result;
use crate::lower::common::conv::{Problem, is_depthwise};
use crate::lower::context::Lowering;
use crate::lower::cpu::epilogue::registers::Destination;
use crate::lower::cpu::epilogue::sink::{Block, Sink, TaskMemory};
use crate::lower::cpu::layout;
use crate::lower::cpu::linalg::product::PARALLEL_WORK;
use crate::lower::cpu::linalg::tile::{MAX_PANEL_WIDTH, panel_width};
use crate::ops::{Conv, Extent};
use crate::platform::simd::{self, first_lanes, lanes};

/// The largest rectangle: tall enough to use an input row several times while it is in the cache.
const SIDES: [usize; 3] = [1, 4, 32];
const PIXELS: usize = SIDES[1] * SIDES[2];

#[repr(align(64))]
struct Spare([MaybeUninit<f32>; PIXELS * MAX_PANEL_WIDTH]);

/// Neighbouring outputs along one axis, and their taps that fall inside the input.
struct Run {
    outputs: Range<usize>,
    taps: Range<usize>,
}

fn runs(axis: &Extent, longest: usize) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for output in 0..axis.output {
        let first_at = |bound: usize| {
            bound.saturating_sub(output * axis.stride).div_ceil(axis.dilation).min(axis.kernel)
        };
        let taps = first_at(axis.before)..first_at(axis.before + axis.input);
        match runs.last_mut() {
            Some(run) if run.taps == taps && run.outputs.len() < longest => run.outputs.end += 1,
            _ => runs.push(Run { outputs: output..output + 1, taps }),
        }
    }
    runs
}

pub(crate) fn suits_depthwise(conv: &Conv, cx: &Lowering<'_>) -> bool {
    is_depthwise(conv, cx.inputs[1].shape())
}

pub(crate) fn depthwise(conv: &Conv, cx: &mut Lowering<'_>) -> Result<()> {
    let (problem, epilogue) = (Problem::new(conv, cx), cx.epilogue);
    let inputs = vec![layout::data(cx)?, problem.filters.of_input_in_f32(cx, 1)];
    let own = TaskMemory { inputs, bias: problem.bias, columns: problem.channels, workspace: 0 };
    let runs = LazyLock::new(move || {
        [0, 1, 2].map(|axis| runs(&problem.geometry.axes[axis], SIDES[axis]))
    });
    let is_parallel = cx.output().len().saturating_mul(problem.filters.depth) >= PARALLEL_WORK / 4;
    let run = move |sink: &Sink<'_>, _: &mut [f32]| {
        let [deep, down, across] = runs.each_ref().map(Vec::len);
        let count = problem.images * deep * down * across;
        let share = count.div_ceil(sink.threads.count());
        let work = |index: usize, _| {
            // Each thread goes backwards: the end of its share was written last, and is in its cache.
            let first = index / share * share;
            let index = first + count.min(first + share) - 1 - index;
            let (row, slab) = (index / across, index / across / down);
            let runs = [&runs[0][slab % deep], &runs[1][row % down], &runs[2][index % across]];
            // SAFETY: no two indices give the same rectangle.
            unsafe { convolve(sink, &problem, slab / deep, runs) };
        };
        sink.threads.run_if(is_parallel, count, &work);
        Ok(())
    };
    epilogue.host(cx, own, Box::new(run));
    Ok(())
}

/// # Safety
/// Nothing else may be using this rectangle of the output.
#[cfg_attr(for_size, optimize(speed), inline(never))]
unsafe fn convolve(sink: &Sink<'_>, problem: &Problem, image: usize, runs: [&Run; 3]) {
    let (Problem { channels, geometry, filters, .. }, [z, ys, xs]) = (*problem, runs);
    let [depth, height, width] = &geometry.axes;
    let (data, weights) = (sink.input(0), sink.input(1));
    assert!(data.len() == problem.images * geometry.volume(|axis| axis.input) * channels);

    // Where a pixel's first tap is along an axis. If it has none, this is never used.
    let start = |axis: &Extent, run: &Run, output: usize| {
        (output * axis.stride + run.taps.start * axis.dilation).saturating_sub(axis.before)
    };
    let mut offsets = [[0; PIXELS]; 3];
    let [in_data, in_spare, in_output] =
        offsets.each_mut().map(|it| &mut it[..ys.outputs.len() * xs.outputs.len()]);
    let slabs = [
        image * depth.input + start(depth, z, z.outputs.start),
        image * depth.output + z.outputs.start,
    ];
    let mut pixel = 0;
    for y in ys.outputs.clone() {
        let from = (slabs[0] * height.input + start(height, ys, y)) * width.input;
        let to = (slabs[1] * height.output + y) * width.output;
        for x in xs.outputs.clone() {
            in_data[pixel] = (from + start(width, xs, x)).wrapping_mul(channels);
            in_output[pixel] = (to + x) * channels;
            pixel += 1;
        }
    }

    let first_tap = (z.taps.start * height.kernel + ys.taps.start) * width.kernel + xs.taps.start;
    let steps = [
        (depth.dilation, height.input * width.input),
        (height.dilation, width.input),
        (width.dilation, 1),
    ];
    let mut spare = Spare([const { MaybeUninit::uninit() }; _]);
    let (block, panel, lanes) = (Block::new(in_output, 0..0), panel_width(), lanes());
    for first in (0..channels).step_by(panel) {
        let columns = first..channels.min(first + panel);
        let row = columns.len().next_multiple_of(lanes);
        if first == 0 || row < panel {
            (0..).zip(&mut *in_spare).for_each(|(pixel, offset)| *offset = pixel * row);
        }
        let weights = &weights[first * filters.depth..][..filters.depth * row];
        let compute = |target: &Destination<'_>| {
            simd::run(Taps {
                data: data.as_ptr().wrapping_add(first),
                pixels: in_data,
                weights: weights.as_ptr().wrapping_add(first_tap * row),
                counts: runs.map(|run| run.taps.len()),
                data_steps: steps.map(|(step, pixels)| step.wrapping_mul(pixels * channels)),
                weight_steps: [height.kernel * width.kernel * row, width.kernel * row, row],
                columns: columns.len(),
                target,
            });
        };
        let spare = Destination::plain(spare.0.as_mut_ptr().cast(), in_spare);
        // SAFETY: the block is ours, and all of it is put.
        unsafe { sink.write(&block.at(columns.clone()), spare, &compute) };
    }
}

/// Puts `Σ data[pixels[r] + tap + c] × weights[tap + c]`, for taps along three axes. Made only where
/// those are in bounds, the weights to whole vectors.
struct Taps<'a> {
    data: *const f32,
    pixels: &'a [usize],
    weights: *const f32,
    counts: [usize; 3],
    data_steps: [usize; 3],
    weight_steps: [usize; 3],
    columns: usize,
    target: &'a Destination<'a>,
}

impl SimdOp for Taps<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let mut pixel = 0;
        while pixel + 4 <= self.pixels.len() {
            self.rows::<I, 4>(isa, pixel);
            pixel += 4;
        }
        for pixel in pixel..self.pixels.len() {
            self.rows::<I, 1>(isa, pixel);
        }
    }
}

impl Taps<'_> {
    #[inline(always)]
    fn rows<I: Isa, const R: usize>(&self, isa: I, pixel: usize) {
        let (lanes, mut column) = (isa.f32().len(), 0);
        while column < self.columns {
            column += match (self.columns - column) / lanes {
                0 => self.tile::<I, R, 1, true>(isa, pixel, column),
                1 => self.tile::<I, R, 1, false>(isa, pixel, column),
                4.. if lanes == 16 => self.tile::<I, R, 4, false>(isa, pixel, column),
                _ => self.tile::<I, R, 2, false>(isa, pixel, column),
            };
        }
    }

    /// Computes `R` pixels by `V` vectors, and gives the number of columns.
    // Indexed loops of constant length unroll fully, which keeps every sum in a register.
    #[expect(clippy::needless_range_loop)]
    #[inline(always)]
    fn tile<I: Isa, const R: usize, const V: usize, const IS_PARTIAL: bool>(
        &self,
        isa: I,
        pixel: usize,
        column: usize,
    ) -> usize {
        let ops = isa.f32();
        let lanes = ops.len();
        let mask = first_lanes(isa, self.columns - column);
        let (mut starts, mut sums) = ([self.data; R], [[ops.zero(); V]; R]);
        for r in 0..R {
            starts[r] = self.data.wrapping_add(self.pixels[pixel + r]).wrapping_add(column);
        }
        self.target.prefetch::<R>([pixel, column], V * lanes);
        let ([of_z, of_y, of_x], [by_z, by_y, by_x]) = (self.data_steps, self.weight_steps);
        // SAFETY: all accesses are those of the formula.
        unsafe {
            for z in 0..self.counts[0] {
                for y in 0..self.counts[1] {
                    let mut tap = z * of_z + y * of_y;
                    let mut weights = self.weights.wrapping_add(z * by_z + y * by_y + column);
                    for _ in 0..self.counts[2] {
                        for v in 0..V {
                            let weight = ops.load_ptr(weights.add(v * lanes));
                            for r in 0..R {
                                let x = match starts[r].add(tap + v * lanes) {
                                    x if IS_PARTIAL => ops.load_ptr_mask(x, mask),
                                    x => ops.load_ptr(x),
                                };
                                sums[r][v] = ops.mul_add(x, weight, sums[r][v]);
                            }
                        }
                        (tap, weights) = (tap.wrapping_add(of_x), weights.wrapping_add(by_x));
                    }
                }
            }
            self.target.put(isa, [pixel, column], sums);
        }
        V * lanes
    }
}
