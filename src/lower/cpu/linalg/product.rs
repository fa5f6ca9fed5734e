//! A batch of matrix products on the CPU, cut into blocks for the caches and the threads.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null;
use std::sync::OnceLock;

use super::narrow::{NarrowPanels, Panel};
use super::tile::{MAX_PANEL_WIDTH, ROWS, Tiles, panel_width};
use crate::base::error::{Error, Result};
use crate::lower::common::epilogue::Epilogue;
use crate::lower::common::matmul::MatrixStack;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::epilogue::registers::Destination;
use crate::lower::cpu::epilogue::sink::{Block, Sink, TaskMemory};
use crate::lower::table::table;
use crate::lower::walk::Walk;
use crate::platform::simd::{lanes, vectorised};

/// The most rows of a block, each of which reuses a panel fetched once.
const BLOCK_ROWS: usize = 132;

/// Multiply-adds below which a product is not worth sharing between threads.
pub(crate) const PARALLEL_WORK: usize = 1 << 17;

/// Multiply-adds below which a product is too quick to be timed.
const TIMED_WORK: usize = 1 << 20;

/// The sums of one block, row by row.
#[repr(align(64))]
struct Sums([MaybeUninit<f32>; BLOCK_ROWS * MAX_PANEL_WIDTH]);

/// The most elements of a panel that are taken at a time.
const LARGEST_SLICE: usize = 256 * MAX_PANEL_WIDTH;

/// A slice of a narrow panel, in `f32`.
#[repr(align(64))]
struct Widened([MaybeUninit<f32>; LARGEST_SLICE]);

/// A host task over the left operand and the packed right one.
pub(crate) struct Product {
    /// For each result: the offset of its left matrix, and the number of its right matrix.
    batches: Walk<2>,
    /// The left operand's offset for each row.
    rows: Walk<1>,
    /// The same for each depth, and those offsets once a run has listed them.
    depth: Walk<1>,
    offsets: OnceLock<Result<(Vec<usize>, usize)>>,
    right: MatrixStack,
    narrow: Option<NarrowPanels>,
    /// Whether the results are joined along their columns, rather than one after another.
    is_side_by_side: bool,
}

impl Product {
    /// All strides must be positive or zero.
    pub fn new(batches: Walk<2>, rows: Walk<1>, depth: Walk<1>, right: MatrixStack) -> Self {
        Self {
            batches,
            rows,
            depth,
            offsets: OnceLock::new(),
            right,
            narrow: None,
            is_side_by_side: false,
        }
    }

    /// The left operand's offset for each depth, in bytes, and the largest in elements.
    fn depth_offsets(&self) -> Result<&(Vec<usize>, usize)> {
        let offsets = self.offsets.get_or_init(|| {
            let mut offsets = table(self.depth.len(), |_| 0)?;
            vectorised(
                #[inline(always)]
                || self.depth.list(0, &mut offsets),
            );
            let deepest = self.depth.offsets(offsets.len().saturating_sub(1))[0] as usize;
            offsets.iter_mut().for_each(|offset| *offset *= size_of::<f32>());
            Ok((offsets, deepest))
        });
        offsets.as_ref().map_err(Error::clone)
    }

    pub fn side_by_side(self) -> Self {
        Self { is_side_by_side: true, ..self }
    }

    /// Emits the product. If its depth takes several slices, the best depth for one depends on
    /// the shape and on the caches, and is found by timing. The sums keep their order with any.
    pub fn emit_with(
        mut self,
        cx: &mut Lowering<'_>,
        inputs: Vec<Slot>,
        bias: Option<Slot>,
        epilogue: &Epilogue,
    ) {
        self.narrow = NarrowPanels::of(&cx.inputs[1], self.right);
        let slices @ [usual, ..] = match panel_width() {
            // WebAssembly relies on the hardware's prefetcher, which does best through a long slice.
            _ if cfg!(target_family = "wasm") => [512, 1024, 2048],
            33.. => [128, 64, 256],
            _ => [256, 128, 512],
        };
        let choice = (self.depth.len() > usual && self.work() >= TIMED_WORK)
            .then(|| cx.tuning.choice(cx.label, self.work(), cx.device.threads));
        let memory = TaskMemory { inputs, bias, columns: self.row_len(), workspace: 0 };
        let run = move |sink: &Sink<'_>, _: &mut [f32]| {
            self.depth_offsets()?;
            match &choice {
                Some(choice) => {
                    choice.run(slices.len(), self.work(), |variant| self.run(sink, slices[variant]))
                }
                None => self.run(sink, usual),
            }
            Ok(())
        };
        epilogue.host(cx, memory, Box::new(run));
    }

    fn work(&self) -> usize {
        let sizes = [self.batches.len(), self.rows.len(), self.right.columns, self.depth.len()];
        sizes.into_iter().fold(1, usize::saturating_mul)
    }

    /// The length of the output's rows.
    fn row_len(&self) -> usize {
        self.right.columns * if self.is_side_by_side { self.batches.len() } else { 1 }
    }

    fn run(&self, sink: &Sink<'_>, slice: usize) {
        let (batches, rows, columns) = (self.batches.len(), self.rows.len(), self.right.columns);
        let is_parallel = self.work() >= PARALLEL_WORK;
        let workers = if is_parallel { sink.threads.count() } else { 1 };
        let mut cuts = rows.div_ceil(BLOCK_ROWS);
        // Panels that would follow each other over the same rows go together, and list them once.
        let takes_whole_rows =
            (rows > self.row_len() || cuts == 1) && (workers == 1 || batches * cuts >= 8 * workers);
        let width = if takes_whole_rows { columns.max(1) } else { panel_width() };
        let panels = columns.div_ceil(width);
        // With few panels, the rows are cut finer so that the threads get even shares.
        let across = batches * panels;
        while (across * cuts) % workers != 0 && across * cuts < 8 * workers {
            cuts += 1;
        }
        let height = rows.div_ceil(cuts).next_multiple_of(ROWS);
        let cuts = rows.div_ceil(height);
        // The larger operand is read once, and the smaller again and again.
        let inner = match rows > self.row_len() {
            true if self.is_side_by_side => across,
            true => panels,
            false => 1,
        };

        let work = |index: usize, _| {
            let (cut, panel) = (index / inner % cuts, index / inner / cuts * inner + index % inner);
            let (batch, column) = (panel / panels, panel % panels * width);
            let rows = cut * height..rows.min((cut + 1) * height);
            // SAFETY: no two indices give the same block.
            unsafe { self.multiply(sink, batch, rows, column..columns.min(column + width), slice) };
        };
        sink.threads.run_if(is_parallel, across * cuts, &work);
    }

    /// Computes some rows of some panels of one result, taking `step` of the depth at a time.
    ///
    /// # Safety
    /// Nothing else may be using that block of the output.
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    unsafe fn multiply(
        &self,
        sink: &Sink<'_>,
        batch: usize,
        rows: Range<usize>,
        columns: Range<usize>,
        step: usize,
    ) {
        let (terms, deepest) = self.depth_offsets().expect("the task has listed them");
        let (depth, lanes, full_width) = (terms.len(), lanes(), panel_width());
        let step = if self.narrow.is_some() { step.min(LARGEST_SLICE / full_width) } else { step };
        let [start, matrix] = self.batches.offsets(batch).map(|offset| offset as usize);
        let (top, shift) = match self.is_side_by_side {
            true => (rows.start, batch * self.right.columns),
            false => (rows.start + batch * self.rows.len(), 0),
        };
        let mut offsets = [[0; BLOCK_ROWS]; 3];
        let [in_left, in_sums, in_output] = offsets.each_mut().map(|it| &mut it[..rows.len()]);
        let row_len = self.row_len();
        let furthest = vectorised(
            #[inline(always)]
            || {
                self.rows.list(rows.start, in_left);
                in_output.iter_mut().zip(top..).for_each(|(offset, row)| *offset = row * row_len);
                in_left.iter().fold(0, |furthest, &row| row.max(furthest))
            },
        );
        let left = sink.input(0).get(start..).unwrap_or_default();
        assert!(depth == 0 || furthest + deepest < left.len());
        let mut sums = Sums([const { MaybeUninit::uninit() }; _]);
        let (sums, block) = (sums.0.as_mut_ptr().cast::<f32>(), Block::new(in_output, 0..0));

        for column in columns.clone().step_by(full_width) {
            let last = columns.end.min(column + full_width);
            let width = (last - column).next_multiple_of(lanes);
            if column == columns.start || width < full_width {
                in_sums.iter_mut().zip(0..).for_each(|(offset, row)| *offset = row * width);
            }
            let partial = Destination::plain(sums, in_sums);
            let compute = |target: &Destination<'_>| {
                let slices = Slices {
                    left: left.as_ptr(),
                    in_left,
                    terms,
                    step,
                    width,
                    partial: &partial,
                    target,
                };
                // SAFETY: the assertion bounds `left`, and `sums` has a row for each of `rows`.
                unsafe {
                    match &self.narrow {
                        Some(narrow) => {
                            slices.of_narrow(&narrow.panel(sink.bytes(1), matrix, column))
                        }
                        None => slices
                            .of_floats(&sink.input(1)[self.right.panel(matrix, column).start..]),
                    }
                }
            };
            // SAFETY: the block is ours, the last slice puts all of it, and `sums` has room for it.
            unsafe { sink.write(&block.at(shift + column..shift + last), partial, &compute) };
        }
    }
}

/// The product of some rows and one panel. A slice of the panel stays in the first-level cache while
/// all the rows pass over it, and meanwhile the next is fetched.
struct Slices<'a> {
    left: *const f32,
    /// The left operand's offset for each row, and in bytes for each depth.
    in_left: &'a [usize],
    terms: &'a [usize],
    /// The depth of a slice, and the length of its rows.
    step: usize,
    width: usize,
    /// Where the sums are kept between slices, and where they go after the last.
    partial: &'a Destination<'a>,
    target: &'a Destination<'a>,
}

impl Slices<'_> {
    /// The panel is the first of `panels`.
    ///
    /// # Safety
    /// The left operand's offsets must be in bounds, and both destinations must be for its rows.
    #[inline(always)]
    unsafe fn of_floats(&self, panels: &[f32]) {
        for depths in self.depths() {
            let len = depths.len() * self.width;
            let (slice, rest) = panels[depths.start * self.width..].split_at(len);
            let upcoming = bytemuck::cast_slice(&rest[..len.min(rest.len())]);
            // SAFETY: the slice has a row for each depth.
            unsafe { self.add(depths, slice.as_ptr(), upcoming) };
        }
    }

    /// # Safety
    /// As for [`of_floats`](Self::of_floats).
    // Inlined, its large frame would slow the other way too.
    #[inline(never)]
    #[cfg_attr(for_size, optimize(speed))]
    unsafe fn of_narrow(&self, panel: &Panel<'_>) {
        assert!(self.step * self.width <= LARGEST_SLICE);
        let mut widened = Widened([const { MaybeUninit::uninit() }; _]);
        let slice = widened.0.as_mut_ptr().cast();
        for depths in self.depths() {
            // SAFETY: the assertion leaves room for a row at each depth.
            unsafe {
                panel.widen(depths.clone(), slice);
                self.add(depths.clone(), slice, panel.after(depths));
            }
        }
    }

    /// Those of each slice. There is one even if it is empty, to put the zeros.
    #[inline(always)]
    fn depths(&self) -> impl Iterator<Item = Range<usize>> {
        let (depth, step) = (self.terms.len(), self.step);
        (0..depth.max(1)).step_by(step).map(move |first| first..depth.min(first + step))
    }

    /// # Safety
    /// `right` must have a row for each of `depths`, and the earlier depths must have been added.
    #[inline(always)]
    unsafe fn add(&self, depths: Range<usize>, right: *const f32, upcoming: &[u8]) {
        let tiles = Tiles {
            left: self.left,
            rows: self.in_left,
            earlier: if depths.start > 0 { self.partial.to } else { null() },
            target: if depths.end == self.terms.len() { self.target } else { self.partial },
            depth: &self.terms[depths],
            right,
            upcoming: upcoming.as_ptr(),
            readable: upcoming,
        };
        // SAFETY: the caller vouches for all that the tiles read.
        unsafe { tiles.run(self.width / lanes()) };
    }
}
