//! A thread's part of the convolution: some tiles by some filters.

use std::ops::Range;
use std::ptr::null;

use super::transforms::{Filters, Inputs, Outputs, Tile};
use super::{HEIGHTS, POINTS, Room, STORED_PIXELS, STORED_TILES, Winograd};
use crate::lower::common::conv::Problem;
use crate::lower::cpu::epilogue::registers::Destination;
use crate::lower::cpu::epilogue::sink::{Block, Sink};
use crate::lower::cpu::linalg::tile::{ROWS, Tiles, panel_width};
use crate::ops::Extent;
use crate::platform::simd::{self, lanes};

/// One thread's view of one group.
pub(crate) struct Work<'a> {
    pub winograd: &'a Winograd,
    pub sink: &'a Sink<'a>,
    pub room: Room,
    pub memory: *mut f32,
    pub depth: &'a [usize],
    pub group: usize,
}

impl Work<'_> {
    /// The most tiles of a block.
    const HEIGHT: usize = HEIGHTS[1] + ROWS;

    /// # Safety
    /// `memory` must be a room of our own, and nothing else may be using these outputs.
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    pub unsafe fn run(&self, tiles: Range<usize>, panels: Range<usize>) {
        let (Winograd { problem, channels, .. }, room) = (self.winograd, self.room);
        let Problem { images, geometry, filters: packing, .. } = *problem;
        let len = images * geometry.volume(|axis| axis.input) * problem.channels;
        assert!(self.sink.input(0).len() == len);
        let [inputs, filters, sums] =
            [room.channels, room.filters, room.sums].map(|at| self.memory.wrapping_add(at));
        // SAFETY: the room starts with this many floats.
        unsafe { self.memory.write_bytes(0, room.channels) };

        let mut offsets = [[0; Self::HEIGHT]; 2];
        let [in_inputs, in_sums] = offsets.each_mut().map(|it| &mut it[..tiles.len()]);
        for (index, tile) in tiles.clone().enumerate() {
            in_inputs[index] = index * room.tile;
            let to = inputs.wrapping_add(in_inputs[index]);
            simd::run(Inputs {
                tile: &self.tile(tile),
                channels: *channels,
                to,
                step: room.channels,
            });
        }

        for first in panels.map(|panel| panel * panel_width()) {
            let columns = first..packing.columns.min(first + panel_width());
            let width = columns.len().next_multiple_of(lanes());
            let elements = packing.panel(self.group, first);
            let panel = match &self.winograd.narrow {
                // SAFETY: the room has space for a whole panel.
                Some(narrow) => unsafe {
                    let to = self.memory.add(room.widened);
                    narrow.panel(self.sink.bytes(1), self.group, first).widen(0..packing.depth, to);
                    std::slice::from_raw_parts(to, elements.len())
                },
                None => &self.sink.input(1)[elements],
            };
            (0..).zip(&mut *in_sums).for_each(|(index, offset)| *offset = index * width);

            for (index, slice) in panel.chunks(self.depth.len() * 9 * width).enumerate() {
                simd::run(Filters { from: slice, width, to: filters, step: room.filters_step });
                for point in 0..POINTS {
                    let sums = sums.wrapping_add(point * room.sums_step);
                    let product = Tiles {
                        left: inputs.wrapping_add(point * room.channels + index * self.depth.len()),
                        rows: in_inputs,
                        depth: &self.depth[..slice.len() / (9 * width)],
                        right: filters.wrapping_add(point * room.filters_step),
                        earlier: if index > 0 { sums } else { null() },
                        target: &Destination::plain(sums, in_sums),
                        upcoming: slice
                            .as_ptr_range()
                            .end
                            .wrapping_add(point / 4 * slice.len() / 9)
                            .cast(),
                        readable: &[],
                    };
                    // SAFETY: the transforms have filled both operands, and the room has the sums.
                    unsafe { product.run(width / lanes()) };
                }
            }
            for start in tiles.clone().step_by(STORED_TILES) {
                let sums = sums.wrapping_add((start - tiles.start) * width);
                let tiles = start..tiles.end.min(start + STORED_TILES);
                // SAFETY: the caller's contract is the same.
                unsafe { self.store(tiles, columns.clone(), sums, panel) };
            }
        }
    }

    /// # Safety
    /// As for `run`, and `sums` must be those of the first tile.
    unsafe fn store(
        &self,
        tiles: Range<usize>,
        columns: Range<usize>,
        sums: *const f32,
        panel: &[f32],
    ) {
        let Problem { groups, geometry, filters, .. } = self.winograd.problem;
        let [_, height, width] = &geometry.axes;
        let row = columns.len().next_multiple_of(lanes());
        let (mut in_output, mut in_spare, mut count) = ([0; STORED_PIXELS], [0; STORED_PIXELS], 0);
        let mut sizes = [[0; 2]; STORED_TILES];
        for (tile, size) in tiles.clone().zip(&mut sizes) {
            let [image, top, left] = self.place(tile);
            let outputs =
                |axis: &Extent, first| (first..axis.output).step_by(axis.dilation).take(4);
            *size = [outputs(height, top).len(), outputs(width, left).len()];
            for y in outputs(height, top) {
                for x in outputs(width, left) {
                    let pixel = (image * height.output + y) * width.output + x;
                    (in_output[count], in_spare[count]) =
                        (pixel * groups * filters.columns, count * row);
                    count += 1;
                }
            }
        }
        let compute = |target: &Destination<'_>| {
            let mut first = 0;
            for (index, (tile, size)) in tiles.clone().zip(sizes).enumerate() {
                let (sums, step) = (sums.wrapping_add(index * row), self.room.sums_step);
                let tile = &self.tile(tile);
                let blank = self.blank_windows(tile);
                simd::run(Outputs {
                    sums,
                    step,
                    width: row,
                    size,
                    target,
                    first,
                    tile,
                    blank,
                    panel,
                });
                first += size[0] * size[1];
            }
        };
        let shift = self.group * filters.columns;
        let block = Block::new(&in_output[..count], shift + columns.start..shift + columns.end);
        let spare = Destination::plain(self.memory.wrapping_add(self.room.spare), &in_spare);
        // SAFETY: the block is ours, and each tile puts its pixels.
        unsafe { self.sink.write(&block, spare, &compute) };
    }

    /// Bit `4 × i + j` is set if the window of the output at `i`, `j` holds only zeros.
    fn blank_windows(&self, tile: &Tile) -> u16 {
        let is_zero = |pixel: *const f32| {
            // SAFETY: each pixel has this many floats, and the padding's is at the room's start.
            let channels = unsafe { std::slice::from_raw_parts(pixel, self.winograd.channels) };
            pixel == self.memory.cast_const() || channels.iter().all(|&it| it == 0.0)
        };
        // Every window has one of the four pixels in the middle.
        if !tile[2..4].iter().any(|row| row[2..4].iter().any(|&pixel| is_zero(pixel))) {
            return 0;
        }
        let is_blank =
            |at: &usize| (0..9).all(|tap| is_zero(tile[at / 4 + tap / 3][at % 4 + tap % 3]));
        (0..16).filter(is_blank).fold(0, |bits, at| bits | 1 << at)
    }

    /// A tile's image, and its first output. With dilation, the tiles interleave.
    fn place(&self, tile: usize) -> [usize; 3] {
        let ([down, across], [_, height, width]) =
            (self.winograd.sides, &self.winograd.problem.geometry.axes);
        let origin = |axis: &Extent, index: usize| match axis.dilation {
            1 => 4 * index,
            dilation => index / dilation * 4 * dilation + index % dilation,
        };
        let row = tile / across;
        [row / down, origin(height, row % down), origin(width, tile % across)]
    }

    fn tile(&self, tile: usize) -> Tile {
        let Winograd { problem, channels, .. } = self.winograd;
        let ([image, top, left], [_, height, width]) = (self.place(tile), &problem.geometry.axes);
        let position = |axis: &Extent, first: usize, step: usize| {
            let position = (first + step.checked_mul(axis.dilation)?).checked_sub(axis.before)?;
            (position < axis.input).then_some(position)
        };
        let data = self.sink.input(0).as_ptr().wrapping_add(self.group * channels);
        let mut pixels = [[self.memory.cast_const(); 6]; 6];
        for (i, row) in pixels.iter_mut().enumerate() {
            let Some(y) = position(height, top, i) else { continue };
            for (j, pixel) in row.iter_mut().enumerate() {
                let Some(x) = position(width, left, j) else { continue };
                let offset = ((image * height.input + y) * width.input + x) * problem.channels;
                *pixel = data.wrapping_add(offset);
            }
        }
        pixels
    }
}
