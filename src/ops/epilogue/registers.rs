//! What is done to sums on their way out of the vector registers.

use std::ptr::null;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

/// Stores `clamp(sum + bias[c] + residual[rows[r] + c])` at `to[rows[r] + c]`. Any of the three
/// steps may be absent, a pointer by being null.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Target<'a> {
    pub(super) to: *mut f32,
    pub(super) rows: &'a [usize],
    pub(super) bias: *const f32,
    pub(super) residual: *const f32,
    pub(super) bounds: Option<[f32; 2]>,
}

impl<'a> Target<'a> {
    /// Stores the sums as they are.
    pub fn plain(to: *mut f32, rows: &'a [usize]) -> Self {
        Self { to, rows, bias: null(), residual: null(), bounds: None }
    }

    /// Stores `R` rows from `row` on, by `V` vectors from `column` on.
    ///
    /// # Safety
    /// They must be within the block that this is for, its width rounded up to whole vectors.
    // Indexed loops of constant length unroll fully, which keeps every sum in a register.
    #[expect(clippy::needless_range_loop)]
    #[inline(always)]
    pub unsafe fn put<I: Isa, const R: usize, const V: usize>(
        &self,
        isa: I,
        [row, column]: [usize; 2],
        mut sums: [[I::F32; V]; R],
    ) {
        let ops = isa.f32();
        let (rows, lanes) = (&self.rows[row..][..R], ops.len());
        // SAFETY: all accesses are those of the formula, within the block.
        unsafe {
            if !self.bias.is_null() {
                for v in 0..V {
                    let bias = ops.load_ptr(self.bias.add(column + v * lanes));
                    for r in 0..R {
                        sums[r][v] = ops.add(sums[r][v], bias);
                    }
                }
            }
            if !self.residual.is_null() {
                for r in 0..R {
                    let from = self.residual.add(rows[r] + column);
                    for v in 0..V {
                        sums[r][v] = ops.add(sums[r][v], ops.load_ptr(from.add(v * lanes)));
                    }
                }
            }
            if let Some([low, high]) = self.bounds {
                let (low, high) = (ops.splat(low), ops.splat(high));
                for r in 0..R {
                    for v in 0..V {
                        // A NaN stays, as does a zero's sign.
                        let raised = ops.select(low, sums[r][v], ops.lt(sums[r][v], low));
                        sums[r][v] = ops.select(high, raised, ops.lt(high, raised));
                    }
                }
            }
            for r in 0..R {
                let to = self.to.add(rows[r] + column);
                for v in 0..V {
                    ops.store_ptr(sums[r][v], to.add(v * lanes));
                }
            }
        }
    }
}
