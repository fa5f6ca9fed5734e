//! The exact product of matrices of bytes, less their zero points.

use std::ptr::null;
use std::slice::from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::kernels::{MAX_WIDTH, Microkernel, Tile};
use super::packing::flip;
use crate::backend::cpu::{Args, Threads};
use crate::backend::{HostTask, Op};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::lower::common::matmul::MatrixStack;
use crate::lower::common::matmul_integer::IntegerProduct;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::linalg::vector::STREAMS;
use crate::ops::MatMulInteger;

pub(crate) fn matmul_integer(_: &MatMulInteger, cx: &mut Lowering<'_>) -> Result<()> {
    let product = IntegerProduct::new(cx.inputs);
    let right = match cx.inputs[1].packed {
        Some(_) => Slot::Input(1),
        None => product.pack_right(cx, Slot::Input(1))?,
    };
    product.emit(cx, Slot::Input(0), dense_row, right)
}

/// From the left operand's memory, a row's number and its zero point, writes the row's elements.
pub(super) trait RowSource: Fn(&[u8], usize, u8, &mut [u8]) + Send + Sync + 'static {}
impl<F: Fn(&[u8], usize, u8, &mut [u8]) + Send + Sync + 'static> RowSource for F {}

fn dense_row(from: &[u8], row: usize, _: u8, to: &mut [u8]) {
    to.copy_from_slice(&from[row * to.len()..][..to.len()]);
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

    /// The right operand is packed. The zero points are the operator's third and fourth inputs.
    pub(super) fn emit(
        self,
        cx: &mut Lowering<'_>,
        data: Slot,
        source: impl RowSource,
        right: Slot,
    ) -> Result<()> {
        let (kernel, shape) = (Microkernel::best(), self.right);
        let (left, this) = (cx.scratch(self.left_type(kernel)?.bytes()), self.clone());
        cx.host_on(vec![data, Slot::Input(2)], left, move |args| {
            let (from, zeros, threads) = (args.input(0), args.input(1), args.threads);
            this.pack_left(kernel, &source, from, zeros, args.output(0), threads);
            Ok(())
        });
        let rooms =
            TensorType::new(DType::I32, &[cx.device.threads, kernel.room_len(shape.depth)])?;
        let (inputs, mut outputs) = (vec![left, right, Slot::Input(3)], vec![Slot::Output(0)]);
        outputs.extend((rooms.len() > 0).then(|| cx.scratch(rooms.bytes())));
        let run = Arc::new(move |args: &mut Args<'_>| {
            let (operands, zeros) = ([0, 1].map(|it| args.input(it)), args.input(2));
            let threads = args.threads;
            let mut outputs = args.all().1.map(bytemuck::cast_slice_mut);
            let written = [(); 2].map(|()| outputs.next().unwrap_or_default());
            self.run(kernel, operands, zeros, written, threads);
            Ok(())
        });
        cx.push(Op::Host(HostTask { label: cx.label.clone(), run, inputs, outputs }));
        Ok(())
    }

    /// The packed rows, with enough more that the last tile is whole.
    fn left_type(&self, kernel: Microkernel) -> Result<TensorType> {
        let rows = self.left_matrices * self.rows + kernel.rows - 1;
        TensorType::new(DType::I32, &[rows, kernel.row_len(self.right.depth)])
    }

    fn pack_left(
        &self,
        kernel: Microkernel,
        source: &dyn RowSource,
        from: &[u8],
        zeros: &[u8],
        to: &mut [i32],
        threads: &Threads,
    ) {
        let (depth, [per_matrix, per_row]) = (self.right.depth, self.zeros[0]);
        let len = kernel.row_len(depth);
        let (to, filler) = to.split_at_mut(self.left_matrices * self.rows * len);
        filler.fill(0);
        threads.split(to, len, |start, to| {
            for (row, to) in (start / len..).zip(to.chunks_exact_mut(len)) {
                let zero = zeros[row / self.rows * per_matrix + row % self.rows * per_row];
                source(from, row, zero, kernel.room_for_row(depth, to));
                kernel.pack_row(self.dtypes[0], depth, zero, to);
            }
        });
    }

    fn run(
        &self,
        kernel: Microkernel,
        [left, right]: [&[i32]; 2],
        zeros: &[u8],
        [out, rooms]: [&mut [i32]; 2],
        threads: &Threads,
    ) {
        /// The most rows for which widening a panel in memory does not pay.
        const FEW_ROWS: usize = 2;
        assert_eq!(out.len(), self.batches.len() * self.rows * self.right.columns);
        let (work, out) =
            (out.len().saturating_mul(self.right.depth), AtomicPtr::new(out.as_mut_ptr()));
        let run = Run { product: self, kernel, left, right, zeros, out };
        match self.rows <= FEW_ROWS {
            // The time goes on memory, so less arithmetic is worth sharing.
            true => run.by_rows(threads, work >= PARALLEL_WORK / 8),
            false => run.by_tiles(threads, work >= PARALLEL_WORK, rooms),
        }
    }
}

/// Multiply-adds below which a product is not worth sharing between threads.
const PARALLEL_WORK: usize = 1 << 19;

/// A product with its packed operands, the right one's zero points, and room for all of its results.
struct Run<'a> {
    product: &'a IntegerProduct,
    kernel: Microkernel,
    left: &'a [i32],
    right: &'a [i32],
    zeros: &'a [u8],
    out: AtomicPtr<i32>,
}

impl<'a> Run<'a> {
    fn panels(&self) -> usize {
        self.product.right.columns.div_ceil(self.kernel.width)
    }

    /// The first rows of one result, `height` of them, by one panel as it is stored.
    #[inline]
    fn tile(&self, batch: usize, panel: usize, height: usize) -> Tile<'a> {
        let (Self { product, kernel, .. }, MatrixStack { depth, columns, .. }) =
            (self, self.product.right);
        let [a, b] = product.batches.offsets(batch).map(|it| it as usize);
        let (row_len, panel_len, column) =
            (kernel.row_len(depth), kernel.panel_len(depth), panel * kernel.width);
        let (flip, [per_matrix, per_column]) =
            (flip(product.dtypes[1], DType::I8), product.zeros[1]);
        let (width, mut zeros) = (kernel.width.min(columns - column), [0; MAX_WIDTH]);
        for (at, zero) in (column..).zip(&mut zeros[..width]) {
            *zero = (self.zeros[b * per_matrix + at * per_column] ^ flip).cast_signed().into();
        }
        Tile {
            left: &self.left[a * product.rows * row_len..][..height * row_len],
            panel: &self.right[(b * self.panels() + panel) * panel_len..][..panel_len],
            zeros,
            out: self.out.load(Relaxed).wrapping_add(batch * product.rows * columns + column),
            out_stride: columns,
            stored: [height.min(product.rows), width],
            upcoming: (null(), 0),
        }
    }

    fn by_rows(&self, threads: &Threads, is_parallel: bool) {
        let (rows, groups) = (self.product.rows, self.panels().div_ceil(STREAMS));
        threads.run_if(is_parallel, self.product.batches.len() * groups, &|index, _| {
            // Each stream reads on where it left off. One that has ended repeats the first.
            let mut tiles = std::array::from_fn(|stream| {
                let panel = Some(index % groups + stream * groups).filter(|&it| it < self.panels());
                self.tile(index / groups, panel.unwrap_or(index % groups), rows)
            });
            let all: &[i32] = tiles[0].left;
            for left in all.chunks(all.len() / rows) {
                tiles.iter_mut().for_each(|tile| tile.left = left);
                // SAFETY: no two indices store the same columns, and these are a row of them.
                unsafe { self.kernel.run_row(&tiles) };
                tiles.iter_mut().for_each(|tile| tile.out = tile.out.wrapping_add(tile.out_stride));
            }
        });
    }

    fn by_tiles(&self, threads: &Threads, is_parallel: bool, rooms: &mut [i32]) {
        /// The tiles that pass over a panel in turn, whose rows stay in the second-level cache.
        const TILES: usize = 32;
        let (kernel, rows, depth) = (self.kernel, self.product.rows, self.product.right.depth);
        let (row_len, room_len) = (kernel.row_len(depth), kernel.room_len(depth));
        let (height, panels) = (TILES * kernel.rows, self.panels());
        let cuts = rows.div_ceil(height);
        assert!(rooms.len() >= room_len * threads.count());
        let rooms = AtomicPtr::new(rooms.as_mut_ptr());
        threads.run_if(
            is_parallel,
            self.product.batches.len() * cuts * panels,
            &|index, thread| {
                let (panel, cut, batch) =
                    (index % panels, index / panels % cuts, index / panels / cuts);
                let mut tile = self.tile(batch, panel, rows.next_multiple_of(kernel.rows));
                let Tile { left, out, .. } = tile;
                // Each tile fetches its share of the next panel.
                let firsts = (cut * height..rows.min((cut + 1) * height)).step_by(kernel.rows);
                let step = (kernel.width * size_of::<i32>()).div_ceil(firsts.len() * kernel.words);
                tile.upcoming = (tile.panel.as_ptr_range().end.cast(), step);
                // SAFETY: there is a room for each thread, which does one piece of work at a time.
                let room = unsafe {
                    from_raw_parts_mut(rooms.load(Relaxed).add(thread * room_len), room_len)
                };
                tile.panel = kernel.widened(tile.panel, room);
                for row in firsts {
                    tile.left = &left[row * row_len..][..kernel.rows * row_len];
                    (tile.out, tile.stored[0]) =
                        (out.wrapping_add(row * tile.out_stride), kernel.rows.min(rows - row));
                    // SAFETY: no two tiles store the same part.
                    unsafe { kernel.run(&tile) };
                    tile.upcoming.0 = tile.upcoming.0.wrapping_add(step * (row_len - 2));
                }
            },
        );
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
            product.pack_left(kernel, &dense_row, &a, &p, &mut left, &threads);
            kernel.pack_right(product.right, DType::I8, &b, &mut right, &threads);
            let mut room = vec![-1; kernel.room_len(depth)];
            product.run(kernel, [&left, &right], &q, [&mut out, &mut room], &threads);
            assert_eq!(out, expected, "{} by {}", kernel.rows, kernel.width);
        }
        Ok(())
    }
}
