//! The exact product of matrices of bytes, less their zero points.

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
use crate::ops::MatMulInteger;

pub(crate) fn matmul_integer(_: &MatMulInteger, cx: &mut Lowering<'_>) -> Result<()> {
    IntegerProduct::new(cx.inputs).emit(cx)
}

impl IntegerProduct {
    fn emit(self, cx: &mut Lowering<'_>) -> Result<()> {
        let (kernel, shape, dtype) = (Microkernel::best(), self.right, self.dtypes[1]);
        let mut right = Slot::Input(1);
        if cx.inputs[1].packed.is_none() {
            right = cx.scratch(kernel.right_bytes(shape)?);
            cx.host_on(vec![Slot::Input(1)], right, move |args| {
                let (from, threads) = (args.input(0), args.threads);
                kernel.pack_right(shape, dtype, from, args.output(0), threads);
                Ok(())
            });
        }
        let (left, this) = (cx.scratch(self.left_type(kernel)?.bytes()), self.clone());
        cx.host_on(vec![Slot::Input(0), Slot::Input(2)], left, move |args| {
            let (from, zeros, threads) = (args.input(0), args.input(1), args.threads);
            this.pack_left(kernel, from, zeros, args.output(0), threads);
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
                kernel.pack_row(self.dtypes[0], &from[row * depth..][..depth], zero, to);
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
        /// The tiles that pass over a panel in turn, whose rows stay in the second-level cache.
        const TILES: usize = 32;
        /// Multiply-adds below which a product is not worth sharing between threads.
        const PARALLEL_WORK: usize = 1 << 19;
        let (rows, MatrixStack { depth, columns, .. }) = (self.rows, self.right);
        assert_eq!(out.len(), self.batches.len() * rows * columns);
        let (row_len, panel_len) = (kernel.row_len(depth), kernel.panel_len(depth));
        let (height, panels) = (TILES * kernel.rows, columns.div_ceil(kernel.width));
        let (cuts, is_parallel) =
            (rows.div_ceil(height), out.len().saturating_mul(depth) >= PARALLEL_WORK);
        let (flip, [per_matrix, per_column]) = (flip(self.dtypes[1], DType::I8), self.zeros[1]);

        let room_len = kernel.room_len(depth);
        assert!(rooms.len() >= room_len * threads.count());
        let [out, rooms] = [out, rooms].map(|it| AtomicPtr::new(it.as_mut_ptr()));
        let work = |index: usize, thread: usize| {
            let (panel, cut, batch) =
                (index % panels, index / panels % cuts, index / panels / cuts);
            let [a, b] = self.batches.offsets(batch).map(|it| it as usize);
            let column = panel * kernel.width;
            let width = kernel.width.min(columns - column);
            let mut own_zeros = [0; MAX_WIDTH];
            for (at, zero) in (column..).zip(&mut own_zeros[..width]) {
                *zero = ((zeros[b * per_matrix + at * per_column] ^ flip) as i8).into();
            }
            let panel = &right[(b * panels + panel) * panel_len..][..panel_len];
            // Each tile fetches its share of the next panel.
            let firsts = (cut * height..rows.min((cut + 1) * height)).step_by(kernel.rows);
            let step = (kernel.width * size_of::<i32>()).div_ceil(firsts.len() * kernel.words);
            let mut upcoming = panel.as_ptr_range().end.cast::<u8>();
            // SAFETY: there is a room for each thread, which does one piece of work at a time.
            let room =
                unsafe { from_raw_parts_mut(rooms.load(Relaxed).add(thread * room_len), room_len) };
            let panel = kernel.widened(panel, room);
            for row in firsts {
                let tile = Tile {
                    left: &left[(a * rows + row) * row_len..][..kernel.rows * row_len],
                    panel,
                    zeros: &own_zeros,
                    out: out.load(Relaxed).wrapping_add((batch * rows + row) * columns + column),
                    out_stride: columns,
                    stored: [kernel.rows.min(rows - row), width],
                    upcoming: (upcoming, step),
                };
                // SAFETY: `out` has the size asserted above, and no two tiles store the same part.
                unsafe { kernel.run(&tile) };
                upcoming = upcoming.wrapping_add(step * (row_len - 2));
            }
        };
        let count = self.batches.len() * cuts * panels;
        match is_parallel {
            true => threads.run(count, &work),
            false => (0..count).for_each(|index| work(index, 0)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::Operand;

    /// The suite meets only the best one.
    #[test]
    fn every_kernel_is_exact() -> Result<()> {
        let (mut random, threads) = (fastrand::Rng::with_seed(1), Threads::single());
        let [rows, depth, columns] = [19, 70, 45];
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
            product.run(kernel, [&left, &right], &q, [&mut out, &mut room], &threads);
            assert_eq!(out, expected, "{} by {}", kernel.rows, kernel.width);
        }
        Ok(())
    }
}
