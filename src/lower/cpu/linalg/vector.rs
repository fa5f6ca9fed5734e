//! The product of one row and a matrix that is not packed, which is read once and in order.

use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::product::PARALLEL_WORK;
use super::tile::MAX_PANEL_WIDTH;
use crate::lower::common::epilogue::Epilogue;
use crate::lower::common::matmul::MatrixStack;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::epilogue::registers::Destination;
use crate::lower::cpu::epilogue::sink::{Block, Sink, TaskMemory};
use crate::lower::walk::Walk;
use crate::platform::simd::{self, LINE};

/// The most columns that a thread takes at a time. Their sums stay in the first-level cache.
const WIDTH: usize = 4096;

/// The stretches of a matrix that are read side by side, which keeps more reads in flight.
pub(crate) const STREAMS: usize = 4;

#[repr(align(64))]
struct Sums([f32; WIDTH]);

/// `batches` has the offset of each dense row, and the number of its matrix. No size is zero.
pub(crate) fn multiply_rows(
    cx: &mut Lowering<'_>,
    batches: Walk<2>,
    matrices: MatrixStack,
    epilogue: &Epilogue,
) {
    let MatrixStack { depth, columns, transposed, .. } = matrices;
    let cuts = cx.device.threads.div_ceil(batches.len()).max(columns.div_ceil(WIDTH));
    let width = columns.div_ceil(cuts).next_multiple_of(MAX_PANEL_WIDTH);
    let cuts = columns.div_ceil(width);
    let is_parallel = cx.output().len().saturating_mul(depth) >= PARALLEL_WORK / 4;
    let run = move |sink: &Sink<'_>, _: &mut [f32]| {
        sink.threads.run_if(is_parallel, batches.len() * cuts, &|index, _| {
            let (batch, first) = (index / cuts, index % cuts * width);
            let [row, matrix] = batches.offsets(batch).map(|offset| offset as usize);
            let row = &sink.input(0)[row..][..depth];
            let matrix = &sink.input(1)[matrix * depth * columns..][..depth * columns];
            let (mut sums, columns) = (Sums([0.0; _]), first..columns.min(first + width));
            simd::run(Stream {
                row,
                matrix,
                transposed,
                columns: columns.clone(),
                sums: &mut sums.0,
            });

            // SAFETY: no two indices give the same columns.
            unsafe { put_row(sink, batch * matrices.columns, first, &sums.0[..columns.len()]) };
        });
        Ok(())
    };
    let inputs = vec![Slot::Input(0), Slot::Input(1)];
    epilogue.host(cx, TaskMemory { inputs, bias: None, columns, workspace: 0 }, Box::new(run));
}

/// Writes `sums` to the output's row that starts at `row`, from the column `first` on.
///
/// # Safety
/// Nothing else may be using those elements.
pub(super) unsafe fn put_row(sink: &Sink<'_>, row: usize, first: usize, sums: &[f32]) {
    let rows = &[row];
    for (start, sums) in (first..).step_by(MAX_PANEL_WIDTH).zip(sums.chunks(MAX_PANEL_WIDTH)) {
        let (block, mut spare) =
            (Block::new(rows, start..start + sums.len()), [0.0; MAX_PANEL_WIDTH]);
        let spare = Destination::plain(spare.as_mut_ptr(), &[0]);
        // SAFETY: the caller vouches for the block, and all of it is put.
        unsafe { sink.write(&block, spare, &|target| simd::run(Put { sums, target })) };
    }
}

/// Adds some columns of the product to `sums`.
struct Stream<'a> {
    row: &'a [f32],
    matrix: &'a [f32],
    transposed: bool,
    columns: Range<usize>,
    sums: &'a mut [f32; WIDTH],
}

impl SimdOp for Stream<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let lines = if self.transposed { self.columns.len() } else { self.row.len() };
        let whole = lines - lines % STREAMS;
        for line in (0..whole).step_by(STREAMS) {
            self.add::<I, STREAMS>(isa, line);
        }
        for line in whole..lines {
            self.add::<I, 1>(isa, line);
        }
    }
}

impl Stream<'_> {
    /// Takes in `N` of the matrix's rows as it is stored.
    #[inline(always)]
    fn add<I: Isa, const N: usize>(&mut self, isa: I, first: usize) {
        let (ops, depth, start) = (isa.f32(), self.row.len(), self.columns.start);
        let (mut lines, mut vectors) = ([self.matrix; N], [ops.zero(); N]);
        if self.transposed {
            for (line, index) in lines.iter_mut().zip(start + first..) {
                *line = &self.matrix[index * depth..][..depth];
            }
            for at in (0..depth).step_by(ops.len()) {
                let x = load(isa, &self.row[at..]);
                for (sum, line) in vectors.iter_mut().zip(lines) {
                    *sum = ops.mul_add(x, load(isa, &line[at..]), *sum);
                }
            }
            for (to, sum) in self.sums[first..].iter_mut().zip(vectors) {
                *to = ops.sum(sum);
            }
            return;
        }
        let (stride, len) = (self.matrix.len() / depth, self.columns.len());
        for ((line, x), index) in lines.iter_mut().zip(&mut vectors).zip(first..) {
            (*line, *x) =
                (&self.matrix[index * stride + start..][..len], ops.splat(self.row[index]));
        }
        for (at, sums) in (0..len).step_by(ops.len()).zip(self.sums.chunks_exact_mut(ops.len())) {
            let mut sum = ops.load(sums);
            for (x, line) in vectors.into_iter().zip(lines) {
                sum = ops.mul_add(x, load(isa, &line[at..]), sum);
            }
            ops.store(sum, sums);
        }
    }
}

/// A vector from the start of `from`, filled up with zeros.
#[inline(always)]
fn load<I: Isa>(isa: I, from: &[f32]) -> I::F32 {
    let ops = isa.f32();
    if from.len() >= ops.len() { ops.load(from) } else { ops.load(&padded(from)) }
}

#[cold]
fn padded(from: &[f32]) -> [f32; LINE] {
    let mut padded = [0.0; _];
    padded[..from.len()].copy_from_slice(from);
    padded
}

/// Made only for a target of one row, as long as `sums`.
struct Put<'a> {
    sums: &'a [f32],
    target: &'a Destination<'a>,
}

impl SimdOp for Put<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        for at in (0..self.sums.len()).step_by(isa.f32().len()) {
            // SAFETY: the column is within the row.
            unsafe { self.target.put(isa, [0, at], [[load(isa, &self.sums[at..])]]) };
        }
    }
}
