//! Winograd's F(4×4, 3×3) on the CPU: 36 multiplications for 16 pixels, in place of 144.
//!
//! A tile of 6×6 inputs and each filter are evaluated at 36 points, where the convolution is 36
//! matrix products over the channels, and the results are interpolated to 4×4 outputs. The filters
//! are transformed as they are needed. Stored so, they would take four times the memory, and longer
//! to fetch than to compute.

mod transforms;
mod work;

use std::ops::Range;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use work::Work;

use crate::base::error::Result;
use crate::lower::common::conv::Problem;
use crate::lower::common::epilogue::Epilogue;
use crate::lower::context::Lowering;
use crate::lower::cpu::epilogue::sink::{Sink, TaskMemory};
use crate::lower::cpu::layout::{self};
use crate::lower::cpu::linalg::narrow::NarrowPanels;
use crate::lower::cpu::linalg::tile::{MAX_PANEL_WIDTH, ROWS, panel_width};
use crate::ops::Conv;
use crate::platform::simd::{LINE, lanes};

const POINTS: usize = 36;

/// The tiles that are stored at a time, and their pixels.
const STORED_TILES: usize = 8;
const STORED_PIXELS: usize = 16 * STORED_TILES;

/// The floats of a block's transformed inputs and sums, which should stay in the second-level cache.
const CACHED: usize = 160 << 10;

/// The tiles of a block. With fewer, transforming the filters would take most of the time.
const HEIGHTS: [usize; 2] = [24, 96];

/// The channels whose filters are transformed at a time.
const SLICE: usize = 32;

pub(crate) struct Winograd {
    problem: Problem,
    /// Of one group.
    channels: usize,
    /// The numbers of tiles down and across an image.
    sides: [usize; 2],
    tiles: usize,
    /// A thread takes one of so many blocks of tiles, and one of so many parts of the filters.
    blocks: usize,
    parts: usize,
    slice: usize,
    narrow: Option<NarrowPanels>,
}

pub(crate) fn suits_winograd(conv: &Conv, cx: &Lowering<'_>) -> bool {
    conv.may_use_winograd && Winograd::new(Problem::new(conv, cx), cx.device.threads).is_some()
}

pub(crate) fn winograd(conv: &Conv, cx: &mut Lowering<'_>) -> Result<()> {
    let winograd = Winograd::new(Problem::new(conv, cx), cx.device.threads);
    winograd.expect("it suits").lower(cx, cx.epilogue)
}

impl Winograd {
    /// `None` unless it applies, and saves more than its transforms cost.
    fn new(problem: Problem, threads: usize) -> Option<Self> {
        let Problem { images, geometry, filters, .. } = problem;
        let [depth, height, width] = &geometry.axes;
        let channels = problem.channels / problem.groups;
        if (depth.input, depth.padded()) != (1, 1)
            || [height, width].iter().any(|axis| (axis.kernel, axis.stride) != (3, 1))
            || channels < lanes()
        {
            return None;
        }
        let sides = [height, width].map(|axis| {
            let span = 4 * axis.dilation;
            axis.output / span * axis.dilation + (axis.output % span).min(axis.dilation)
        });
        let tiles = images * sides[0] * sides[1];

        let room = CACHED / POINTS / (channels + panel_width());
        let mut blocks = tiles.div_ceil(room.clamp(HEIGHTS[0], HEIGHTS[1]));

        // Roughly in cycles for a channel and a vector of filters. Done directly, a pixel takes 4½.
        // The number of threads has no say, or results would depend on it.
        let per_tile = 25 + 150 / filters.columns + 150 / channels;
        let (cost, pixels) =
            (tiles * per_tile + 250 * blocks, images * height.output * width.output);
        if cost / 9 >= pixels / 2 {
            return None;
        }

        let (groups, panels) = (problem.groups, filters.columns.div_ceil(panel_width()));
        let parts = threads.div_ceil(groups * blocks).min(panels);
        // Threads get even shares, if the blocks can be cut finer.
        while (groups * blocks * parts) % threads != 0
            && (12 * blocks..).contains(&tiles)
            && groups * blocks < 4 * threads
        {
            blocks += 1;
        }
        let slice = SLICE.min(channels);
        Some(Self { problem, channels, sides, tiles, blocks, parts, slice, narrow: None })
    }

    fn lower(mut self, cx: &mut Lowering<'_>, epilogue: &Epilogue) -> Result<()> {
        let Problem { groups, filters, bias, .. } = self.problem;
        let inputs = vec![layout::data(cx)?, filters.of_input(cx, 1)];
        self.narrow = NarrowPanels::of(&cx.inputs[1], filters);
        let room = self.room();
        let workspace = room.end * cx.device.threads;
        let own = TaskMemory { inputs, bias, columns: groups * filters.columns, workspace };
        let depth = Vec::from_iter((0..self.slice).map(|channel| channel * size_of::<f32>()));
        let run = move |sink: &Sink<'_>, workspace: &mut [f32]| {
            assert!(workspace.len() >= room.end * sink.threads.count());
            let workspace = AtomicPtr::new(workspace.as_mut_ptr());
            sink.threads.run(groups * self.blocks * self.parts, &|index, thread| {
                let (part, index) = (index % self.parts, index / self.parts);
                let (block, group) = (index % self.blocks, index / self.blocks);
                let panels = share(filters.columns.div_ceil(panel_width()), part, self.parts);
                // SAFETY: each thread has its own room, and no two indices give the same outputs.
                unsafe {
                    let memory = workspace.load(Relaxed).add(thread * room.end);
                    let work = Work { winograd: &self, sink, room, memory, depth: &depth, group };
                    work.run(self.block(block), panels);
                }
            });
            Ok(())
        };
        epilogue.host(cx, own, Box::new(run));
        Ok(())
    }

    /// Blocks end where the product's register tiles do.
    fn block(&self, block: usize) -> Range<usize> {
        let units = share(self.tiles.div_ceil(ROWS), block, self.blocks);
        units.start * ROWS..self.tiles.min(units.end * ROWS)
    }

    fn room(&self) -> Room {
        let height = self.tiles.div_ceil(ROWS).div_ceil(self.blocks) * ROWS;
        let width = panel_width().min(self.problem.filters.columns.next_multiple_of(lanes()));
        // An odd number of cache lines apart, streams fall in different sets of the cache.
        let odd = |len: usize| (len.div_ceil(LINE) | 1) * LINE;
        let channels = self.channels.next_multiple_of(LINE);
        let [tile, filters_step, sums_step] =
            [POINTS * channels, self.slice * width, height * width].map(odd);
        let filters = channels + height * tile;
        let sums = filters + POINTS * filters_step;
        let spare = sums + POINTS * sums_step;
        let widened = spare + STORED_PIXELS * MAX_PANEL_WIDTH;
        let end = widened + self.narrow.map_or(0, |_| self.problem.filters.depth * width);
        Room { channels, tile, filters, filters_step, sums, sums_step, spare, widened, end }
    }
}

/// One of `parts` nearly equal ranges below `len`.
fn share(len: usize, part: usize, parts: usize) -> Range<usize> {
    let bound = |part: usize| (len as u64 * part as u64 / parts as u64) as usize;
    bound(part)..bound(part + 1)
}

/// The layout of a thread's workspace, in floats. It starts with a pixel of zeros, for padding.
#[derive(Clone, Copy)]
struct Room {
    /// Where the transformed inputs start, and the step between their points.
    channels: usize,
    /// The step between their tiles.
    tile: usize,
    filters: usize,
    filters_step: usize,
    sums: usize,
    sums_step: usize,
    spare: usize,
    /// A panel of the filters, if they are narrow.
    widened: usize,
    end: usize,
}
