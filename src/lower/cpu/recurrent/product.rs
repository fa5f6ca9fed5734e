//! A state times the recurrent weights, which are read once, row by row.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

/// The rows that are added for each load and store of the sums.
const ROWS: usize = 8;

/// Adds `Σ state[k] × weights[k × stride + j]` to each `sums[j]`.
pub(super) struct Product<'a> {
    pub sums: &'a mut [f32],
    pub state: &'a [f32],
    pub weights: &'a [f32],
    pub stride: usize,
    /// Whether the last rows are taken first. A step that starts where the one before ended finds
    /// those rows in the cache, even if all of them do not fit.
    pub is_upward: bool,
}

impl SimdOp for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let whole = self.state.len() / ROWS * ROWS;
        for first in (0..whole).step_by(ROWS) {
            self.add_rows::<I, ROWS>(
                isa,
                if self.is_upward { whole - ROWS - first } else { first },
            );
        }
        for first in whole..self.state.len() {
            self.add_rows::<I, 1>(isa, first);
        }
    }
}

impl Product<'_> {
    #[inline(always)]
    fn add_rows<I: Isa, const N: usize>(&mut self, isa: I, first: usize) {
        let (ops, len) = (isa.f32(), self.sums.len());
        let (mut rows, mut factors) = ([self.weights; N], [ops.zero(); N]);
        for ((row, factor), k) in rows.iter_mut().zip(&mut factors).zip(first..) {
            (*row, *factor) = (&self.weights[k * self.stride..][..len], ops.splat(self.state[k]));
        }
        let whole = len / ops.len() * ops.len();
        for (index, sums) in self.sums.chunks_exact_mut(ops.len()).enumerate() {
            let mut sum = ops.load(sums);
            for (&factor, row) in factors.iter().zip(&rows) {
                // SAFETY: each row is as long as the sums, which have a whole vector here.
                let weights = unsafe { ops.load_ptr(row.as_ptr().add(index * ops.len())) };
                sum = ops.mul_add(factor, weights, sum);
            }
            ops.store(sum, sums);
        }
        for at in whole..len {
            for (factor, row) in self.state[first..].iter().zip(&rows) {
                self.sums[at] += factor * row[at];
            }
        }
    }
}
