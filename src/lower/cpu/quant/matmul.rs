//! The exact product of matrices of bytes, less their zero points.

use std::ptr::null;
use std::slice::from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::finish::Scaling;
use super::kernels::{Left, Microkernel, RowTiles, Tile};
use super::packing::flip;
use crate::backend::cpu::{Args, Threads};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::lower::common::matmul::MatrixStack;
use crate::lower::common::matmul_integer::IntegerProduct;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::linalg::vector::STREAMS;
use crate::lower::table::Lazy;
use crate::lower::walk::Walk;
use crate::ops::MatMulInteger;

pub(crate) fn matmul_integer(_: &MatMulInteger, cx: &mut Lowering<'_>) -> Result<()> {
    let product = IntegerProduct::new(cx.inputs);
    let right = match cx.inputs[1].packed {
        Some(_) => Slot::Input(1),
        None => product.pack_right(cx, Slot::Input(1))?,
    };
    let (kernel, this) = (Microkernel::best(), product.clone());
    let left = cx.scratch(product.left_type(kernel)?.bytes());
    cx.host_on(vec![Slot::Input(0), Slot::Input(2)], left, move |args| {
        let (from, zeros, threads) = (args.input(0), args.input(1), args.threads);
        this.pack_left(kernel, from, zeros, args.output(0), threads);
        Ok(())
    });
    let rows = product.dense_rows(kernel);
    product.emit(cx, rows, [left, right])
}

/// Where the rows of all the left matrices are, once packed. See [`Left`].
#[derive(Clone)]
pub(super) struct Rows {
    pub starts: Walk<1>,
    pub runs: Lazy<Vec<usize>>,
    pub run_len: usize,
    pub ends: [usize; 2],
}

impl IntegerProduct {
    /// Emits the packing of a right operand that is not constant.
    pub(super) fn pack_right(&self, cx: &mut Lowering<'_>, from: Slot) -> Result<Slot> {
        let (kernel, shape, dtype) = (Microkernel::best(), self.right, self.dtypes[1]);
        let packed = cx.scratch(kernel.right_bytes(shape)?);
        cx.host_on(vec![from], packed, move |args| {
            let (from, threads) = (args.input(0), args.threads);
            kernel.pack_right(shape, dtype, from, args.output(0), threads);
            Ok(())
        });
        Ok(packed)
    }

    /// Both operands are packed. The operator's inputs from the fourth on are about the columns.
    pub(super) fn emit(
        self,
        cx: &mut Lowering<'_>,
        rows: Rows,
        [left, right]: [Slot; 2],
    ) -> Result<()> {
        let (kernel, shape) = (Microkernel::best(), self.right);
        let rooms =
            TensorType::new(DType::I32, &[cx.device.threads, kernel.room_len(shape.depth)])?;
        let inputs =
            [left, right].into_iter().chain((3..cx.inputs.len()).map(Slot::Input)).collect();
        let (mut outputs, dtype) = (vec![Slot::Output(0)], cx.output().dtype());
        outputs.extend((rooms.len() > 0).then(|| cx.scratch(rooms.bytes())));
        let run = Arc::new(move |args: &mut Args<'_>| {
            let (operands, threads) = ([0, 1].map(|it| args.input(it)), args.threads);
            let scaling = Scaling::new(dtype, args.inputs(), 3);
            let columns = Columns { zeros: args.input(2), scaling };
            let mut outputs = args.all().1;
            let written = [(); 2].map(|()| outputs.next().unwrap_or_default());
            self.run(kernel, &rows, operands, columns, written, threads)
        });
        cx.host_task(inputs, outputs, run);
        Ok(())
    }

    fn left_type(&self, kernel: Microkernel) -> Result<TensorType> {
        TensorType::new(
            DType::I32,
            &[self.left_matrices, self.rows, kernel.row_len(self.right.depth)],
        )
    }

    /// Where [`pack_left`](Self::pack_left) puts them.
    fn dense_rows(&self, kernel: Microkernel) -> Rows {
        let len = kernel.row_len(self.right.depth);
        let starts = Walk::new([(self.left_matrices * self.rows, [len as isize])]);
        Rows { starts, runs: Lazy::new(|| Ok(vec![0])), run_len: len - 2, ends: [len - 2, len] }
    }

    fn pack_left(
        &self,
        kernel: Microkernel,
        from: &[u8],
        zeros: &[u8],
        to: &mut [i32],
        threads: &Threads,
    ) {
        let (depth, [per_matrix, per_row]) = (self.right.depth, self.zeros[0]);
        let len = kernel.row_len(depth);
        threads.split(to, len, |start, to| {
            for (row, to) in (start / len..).zip(to.chunks_exact_mut(len)) {
                let zero = zeros[row / self.rows * per_matrix + row % self.rows * per_row];
                kernel.room_for_row(depth, to).copy_from_slice(&from[row * depth..][..depth]);
                kernel.pack_row(self.dtypes[0], depth, zero, to);
            }
        });
    }

    fn run(
        &self,
        kernel: Microkernel,
        rows: &Rows,
        [left, right]: [&[i32]; 2],
        columns: Columns<'_>,
        [out, rooms]: [&mut [u8]; 2],
        threads: &Threads,
    ) -> Result<()> {
        /// The most rows for which widening a panel in memory does not pay.
        const FEW_ROWS: usize = 2;
        let len = self.batches.len() * self.rows * self.right.columns;
        assert_eq!(out.len(), len * columns.scaling.element_bytes());
        let (work, out) = (len.saturating_mul(self.right.depth), AtomicPtr::new(out.as_mut_ptr()));
        let panels = self.right.columns.div_ceil(kernel.width);
        let run = Run { product: self, kernel, rows, left, right, panels, columns, out };
        let runs = rows.runs.get()?;
        let is_dense = runs == &[0] && rows.ends == [rows.run_len, rows.run_len + 2];
        match self.rows <= FEW_ROWS && is_dense {
            // The time goes on memory, so less arithmetic is worth sharing.
            true => run.by_rows(threads, work >= PARALLEL_WORK / 8),
            false => run.by_tiles(threads, work >= PARALLEL_WORK, runs, words_in(rooms)),
        }
        Ok(())
    }
}

/// An absent room is an empty slice of any alignment.
fn words_in(bytes: &mut [u8]) -> &mut [i32] {
    bytemuck::try_cast_slice_mut(bytes).unwrap_or_default()
}

/// Multiply-adds below which a product is not worth sharing between threads.
const PARALLEL_WORK: usize = 1 << 19;

/// The right operand's zero points, and what becomes of each column's sums.
struct Columns<'a> {
    zeros: &'a [u8],
    scaling: Scaling<'a>,
}

/// A product with its packed operands, and room for all of its results.
struct Run<'a> {
    product: &'a IntegerProduct,
    kernel: Microkernel,
    rows: &'a Rows,
    left: &'a [i32],
    right: &'a [i32],
    /// Those of each right matrix.
    panels: usize,
    columns: Columns<'a>,
    out: AtomicPtr<u8>,
}

impl<'a> Run<'a> {
    /// The number of a result's first row, among those of all the left matrices.
    fn first_row(&self, batch: usize) -> usize {
        self.product.batches.offsets(batch)[0] as usize * self.product.rows
    }

    /// One panel of one result, as it is stored.
    #[inline]
    #[cfg_attr(for_size, optimize(speed))]
    fn tile(&self, batch: usize, panel: usize) -> Tile<'a> {
        let (Self { product, kernel, .. }, MatrixStack { depth, columns, .. }) =
            (self, self.product.right);
        let b = product.batches.offsets(batch)[1] as usize;
        let (panel_len, column) = (kernel.panel_len(depth), panel * kernel.width);
        let (flip, [per_matrix, per_column]) =
            (flip(product.dtypes[1], DType::I8), product.zeros[1]);
        let Columns { zeros, scaling } = &self.columns;
        let zero =
            |at: usize| (zeros[b * per_matrix + at * per_column] ^ flip).cast_signed().into();
        let (first, size) = (batch * product.rows * columns + column, scaling.element_bytes());
        Tile {
            panel: &self.right[(b * self.panels + panel) * panel_len..][..panel_len],
            finish: scaling.finish(column..columns.min(column + kernel.width), zero),
            out: self.out.load(Relaxed).wrapping_add(first * size),
            out_stride: columns * size,
            upcoming: (null(), 0),
        }
    }

    fn by_rows(&self, threads: &Threads, is_parallel: bool) {
        let groups = self.panels.div_ceil(STREAMS);
        threads.run_if(is_parallel, self.product.batches.len() * groups, &|index, _| {
            // SAFETY: no two indices give the same panels of the same result.
            unsafe { self.side_by_side(index / groups, index % groups, groups) }
        });
    }

    /// Computes a result's `first` panel, and those that follow it at this `stride`. So each stream
    /// reads on where it left off.
    ///
    /// # Safety
    /// Nothing else may be using those columns.
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    unsafe fn side_by_side(&self, batch: usize, first: usize, stride: usize) {
        // A stream that has ended repeats the first.
        let tile = |panel| self.tile(batch, if panel < self.panels { panel } else { first });
        // Written out, they are built in place. WebAssembly would copy each by a call out of the module.
        let mut tiles: RowTiles<'_> =
            [tile(first), tile(first + stride), tile(first + 2 * stride), tile(first + 3 * stride)];
        let (top, len) = (self.first_row(batch), self.rows.ends[1]);
        for row in top..top + self.product.rows {
            // SAFETY: the caller vouches for the columns, and these are a row of them.
            unsafe { self.kernel.run_row(&self.left[row * len..][..len], &tiles) };
            tiles.iter_mut().for_each(|tile| tile.out = tile.out.wrapping_add(tile.out_stride));
        }
    }

    fn by_tiles(&self, threads: &Threads, is_parallel: bool, runs: &[usize], rooms: &mut [i32]) {
        /// The most rows that pass over a panel in turn. They stay in the second-level cache.
        const HEIGHT: usize = 192;
        let (kernel, rows, depth) = (self.kernel, self.product.rows, self.product.right.depth);
        let Rows { run_len, ends: [first_end, stride], .. } = *self.rows;
        let (room_len, panels, cuts) = (kernel.room_len(depth), self.panels, rows.div_ceil(HEIGHT));
        let height = rows.div_ceil(cuts).next_multiple_of(kernel.rows).min(HEIGHT);
        assert!(rooms.len() >= room_len * threads.count());
        let (rooms, cuts) = (AtomicPtr::new(rooms.as_mut_ptr()), rows.div_ceil(height));
        let work = |index: usize, thread: usize| {
            let (panel, top, batch) =
                (index % panels, index / panels % cuts * height, index / panels / cuts);
            let (mut tile, first) = (self.tile(batch, panel), self.first_row(batch) + top);
            let starts = &mut [0; HEIGHT][..height.min(rows - top)];
            self.rows.starts.list(first, starts);
            // Each tile fetches its share of the next panel.
            let tiles = starts.len().div_ceil(kernel.rows);
            let step = (kernel.width * size_of::<i32>()).div_ceil(tiles * kernel.words);
            tile.upcoming = (tile.panel.as_ptr_range().end.cast(), step);
            // SAFETY: there is a room for each thread, which does one piece of work at a time.
            let room =
                unsafe { from_raw_parts_mut(rooms.load(Relaxed).add(thread * room_len), room_len) };
            tile.panel = kernel.widened(tile.panel, room);
            tile.out = tile.out.wrapping_add(top * tile.out_stride);
            let ends = [first_end + first * stride, stride];
            // SAFETY: no two indices store the same part.
            unsafe { kernel.run(Left { words: self.left, starts, runs, run_len, ends }, tile) };
        };
        threads.run_if(is_parallel, self.product.batches.len() * cuts * panels, &work);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Operand;

    /// The suite meets only the best one.
    #[test]
    fn every_kernel_is_exact() -> Result<()> {
        [1, 2, 19].into_iter().try_for_each(check)
    }

    fn check(rows: usize) -> Result<()> {
        let (mut random, threads) = (fastrand::Rng::with_seed(1), Threads::single());
        let [depth, columns] = [70, 77];
        let shapes = [&[rows, depth][..], &[depth, columns], &[rows], &[columns]];
        let dtypes = [DType::U8, DType::I8, DType::U8, DType::I8];
        let types = shapes.iter().zip(dtypes).map(|(shape, dtype)| TensorType::new(dtype, shape));
        let inputs: Vec<_> = types.map(|ty| ty.map(Operand::unknown)).collect::<Result<_>>()?;
        // Half are extremes, whose pairs overflow 16 bits.
        let mut byte = || [255, 127, 128, random.u8(..), random.u8(..), 0][random.usize(..6)];
        let [a, b, p, q] =
            shapes.map(|it| Vec::from_iter((0..it.iter().product()).map(|_: usize| byte())));
        let expected = Vec::from_iter((0..rows * columns).map(|at| {
            let (r, c) = (at / columns, at % columns);
            let left = |k| i32::from(a[r * depth + k]) - i32::from(p[r]);
            let right = |k: usize| i32::from(b[k * columns + c] as i8) - i32::from(q[c] as i8);
            (0..depth).map(|k| left(k) * right(k)).sum::<i32>()
        }));

        let product = IntegerProduct::new(&inputs);
        for kernel in Microkernel::available() {
            let mut left = vec![-1; product.left_type(kernel)?.len()];
            let mut right = vec![-1; kernel.right_bytes(product.right)? / 4];
            let mut out = vec![-1; rows * columns];
            product.pack_left(kernel, &a, &p, &mut left, &threads);
            kernel.pack_right(product.right, DType::I8, &b, &mut right, &threads);
            let mut room = vec![-1; kernel.room_len(depth)];
            product.run(
                kernel,
                &product.dense_rows(kernel),
                [&left, &right],
                Columns { zeros: &q, scaling: Scaling::NONE },
                [&mut out, &mut room].map(|it| bytemuck::cast_slice_mut(it)),
                &threads,
            )?;
            assert_eq!(out, expected, "{} by {}", kernel.rows, kernel.width);
        }
        Ok(())
    }
}
