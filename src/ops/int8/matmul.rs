//! The exact product of matrices of bytes, less their zero points.

use std::slice::from_raw_parts_mut;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::kernels::{Kernel, MAX_WIDTH, Tile};
use super::packing::flip;
use crate::backend::cpu::{Args, Threads};
use crate::backend::{HostTask, Op};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::tensor::TensorType;
use crate::kernel::{Template, wgsl};
use crate::ops::lowering::{Launch, words};
use crate::ops::walk::{Walk, broadcast};
use crate::ops::{
    Identity, Lowering, MatMul, Operand, Operator, Packing, Slot, Spelling, common_dtype,
};

/// Of two operands as for [`MatMul`], and then their zero points. The result is `i32`, and wraps.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct MatMulInteger;

impl Operator for MatMulInteger {
    fn name(&self) -> &'static str {
        "MatMulInteger"
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        for side in 0..2 {
            let dtype = common_dtype(&[inputs[side], inputs[side + 2]])?;
            ensure!(matches!(dtype, DType::U8 | DType::I8), "expected u8 or i8, not {dtype}");
        }
        Ok(vec![DType::I32])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let shapes = MatMul::Stacked.shapes(&inputs[..2])?;
        Product::new(inputs).map(|_| shapes)
    }

    fn packing(&self, input: usize, ty: &TensorType) -> Option<Packing> {
        (input == 1 && ty.rank() > 0).then(|| right_of(ty.shape()))
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let product = Product::new(cx.inputs)?;
        if cx.on_cpu() {
            return product.emit(cx);
        }
        let Product { batches, rows, right, zeros: [a, b], .. } = product;
        let mut template = Template::new(self.name(), DType::I32);
        for (name, input) in ["a", "b", "a_zero", "b_zero"].into_iter().zip(cx.inputs) {
            template = template.input(name, input.ty.dtype()).include(
                &"fn quad_of_#(at: vec4<u32>) -> vec4<i32> {
                    return vec4<i32>(vec4(load_#(at.x), load_#(at.y), load_#(at.z), load_#(at.w)));
                }"
                .replace('#', name),
            );
        }
        let template = template.with_faults().include(wgsl!("lib/walk"));
        let sizes =
            words([batches.len(), rows, right.columns, right.depth, a[0], a[1], b[0], b[1]]);
        cx.dispatch(
            Launch::new(
                template.include(wgsl!("quant/matmul_integer")),
                4,
                batches.append_to(sizes),
            ),
            batches.len() * rows.div_ceil(64) * right.columns.div_ceil(64),
        );
        Ok(())
    }
}

/// The axes before the last two.
fn batch_of(shape: &[usize]) -> &[usize] {
    &shape[..shape.len().saturating_sub(2)]
}

fn right_of(shape: &[usize]) -> Packing {
    let batch = batch_of(shape);
    let (depth, columns) = (shape[batch.len()], shape.get(batch.len() + 1).copied().unwrap_or(1));
    Packing { matrices: batch.iter().product(), depth, columns, transposed: false }
}

#[derive(Clone)]
struct Product {
    /// To the numbers of each result's two matrices.
    batches: Walk<2>,
    left_matrices: usize,
    rows: usize,
    right: Packing,
    dtypes: [DType; 2],
    /// For each side, its zero points' strides per matrix and per row or column.
    zeros: [[usize; 2]; 2],
}

impl Product {
    /// The first two shapes must be those of a product.
    fn new(inputs: &[Operand]) -> Result<Self> {
        let (a, b) = (inputs[0].shape(), inputs[1].shape());
        let (stacks, right) = ([batch_of(a), batch_of(b)], right_of(b));
        let rows = if a.len() > 1 { a[a.len() - 2] } else { 1 };
        let mut product = Self {
            batches: Walk::broadcasting(&broadcast(stacks[0], stacks[1])?, stacks),
            left_matrices: stacks[0].iter().product(),
            rows,
            right,
            dtypes: [0, 1].map(|side| inputs[side].ty.dtype()),
            zeros: [
                zero_strides(&inputs[2].ty, stacks[0], [rows, 1])?,
                zero_strides(&inputs[3].ty, stacks[1], [1, right.columns])?,
            ],
        };
        let [per_matrix, per_row] = product.zeros[0];
        if right.matrices == 1 && per_matrix == rows * per_row {
            // Every matrix meets the same right operand, so they are one tall matrix.
            product.rows *= std::mem::replace(&mut product.left_matrices, 1);
            product.batches = Walk::new([]);
        }
        Ok(product)
    }

    fn emit(self, cx: &mut Lowering<'_>) -> Result<()> {
        let (kernel, shape, dtype) = (Kernel::best(), self.right, self.dtypes[1]);
        let mut right = Slot::Input(1);
        if cx.inputs[1].packed.is_none() {
            right = cx.scratch(kernel.right_bytes(shape)?);
            cx.host_on(vec![Slot::Input(1)], right, move |args| {
                let from = args.input(0);
                kernel.pack_right(shape, dtype, from, args.output(0));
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
    fn left_type(&self, kernel: Kernel) -> Result<TensorType> {
        let rows = self.left_matrices * self.rows + kernel.rows - 1;
        TensorType::new(DType::I32, &[rows, kernel.row_len(self.right.depth)])
    }

    fn pack_left(
        &self,
        kernel: Kernel,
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
        kernel: Kernel,
        [left, right]: [&[i32]; 2],
        zeros: &[u8],
        [out, rooms]: [&mut [i32]; 2],
        threads: &Threads,
    ) {
        /// The tiles that pass over a panel in turn, whose rows stay in the second-level cache.
        const TILES: usize = 32;
        /// Multiply-adds below which a product is not worth sharing between threads.
        const PARALLEL_WORK: usize = 1 << 19;
        let (rows, Packing { depth, columns, .. }) = (self.rows, self.right);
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

/// The strides of zero points for a `batch` of matrices, which may each have `most` of them: a
/// column or a row. A vector stands for either.
fn zero_strides(zeros: &TensorType, batch: &[usize], most: [usize; 2]) -> Result<[usize; 2]> {
    let (own_batch, lines) = (batch_of(zeros.shape()), most[0] * most[1]);
    let each = match zeros.shape()[own_batch.len()..] {
        [] | [1] | [1, 1] => 1,
        [len] if len == lines => lines,
        [rows, columns] if [rows, columns] == most => lines,
        _ => return Err(invalid!("zero points of {zeros} do not fit {most:?}")),
    };
    let per_matrix = match own_batch {
        _ if own_batch.iter().all(|&len| len == 1) => 0,
        _ if own_batch == batch => each,
        _ => return Err(unsupported!("zero points of {zeros} are not for a stack of {batch:?}")),
    };
    Ok([per_matrix, usize::from(each > 1)])
}

#[cfg(test)]
mod tests {
    use super::*;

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

        let product = Product::new(&inputs)?;
        for kernel in Kernel::available() {
            let mut left = vec![-1; product.left_type(kernel)?.len()];
            let mut right = vec![-1; kernel.right_bytes(product.right)? / 4];
            let mut out = vec![-1; rows * columns];
            product.pack_left(kernel, &a, &p, &mut left, &threads);
            kernel.pack_right(product.right, DType::I8, &b, &mut right);
            let mut room = vec![-1; kernel.room_len(depth)];
            product.run(kernel, [&left, &right], &q, [&mut out, &mut room], &threads);
            assert_eq!(out, expected, "{} by {}", kernel.rows, kernel.width);
        }
        Ok(())
    }
}
