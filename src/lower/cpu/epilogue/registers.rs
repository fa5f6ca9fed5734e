//! What is done to sums on their way out of the vector registers.

use std::ptr::null;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, NumOps};

use crate::lower::cpu::linalg::tile::MAX_PANEL_WIDTH;
use crate::platform::simd::{LINE, at_least, at_most, first_lanes, prefetch};

/// Whether part of a vector is stored as quickly as a whole one, which takes AVX-512.
#[inline(always)]
pub(crate) fn is_masked(lanes: usize) -> bool {
    lanes == 16
}

/// Stores `clamp(sum + bias[c] + residual[rows[r] + c])` at `to[rows[r] + c]`. Any of the three
/// steps may be absent, a pointer by being null.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub to: *mut f32,
    pub rows: &'a [usize],
    /// Where [`is_masked`], nothing is touched beyond this many.
    pub columns: usize,
    pub bias: *const f32,
    pub residual: *const f32,
    pub bounds: Option<[f32; 2]>,
    /// The rows of the residual, or else of the output: they are unlikely to be in the cache.
    pub upcoming: Option<(*const f32, &'a [usize])>,
}

impl<'a> Destination<'a> {
    /// Stores the sums as they are, in rows of at most a panel.
    pub fn plain(to: *mut f32, rows: &'a [usize]) -> Self {
        Self {
            to,
            rows,
            columns: MAX_PANEL_WIDTH,
            bias: null(),
            residual: null(),
            bounds: None,
            upcoming: None,
        }
    }

    /// Asks for what `R` rows by `floats` columns will soon need, to be fetched while computing.
    #[inline(always)]
    pub fn prefetch<const R: usize>(&self, [row, column]: [usize; 2], floats: usize) {
        let Some((start, rows)) = self.upcoming.filter(|_| cfg!(target_arch = "x86_64")) else {
            return;
        };
        for &row in &rows[row..][..R] {
            for line in 0..floats.div_ceil(LINE) {
                prefetch(start.wrapping_add(row + column + line * LINE).cast());
            }
        }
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
        let mask = first_lanes(isa, self.columns - column - (V - 1) * lanes);
        let is_cut = |v: usize| is_masked(lanes) && v == V - 1;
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
                        let residual = match from.add(v * lanes) {
                            from if is_cut(v) => ops.load_ptr_mask(from, mask),
                            from => ops.load_ptr(from),
                        };
                        sums[r][v] = ops.add(sums[r][v], residual);
                    }
                }
            }
            if let Some([low, high]) = self.bounds {
                let (low, high) = (ops.splat(low), ops.splat(high));
                for r in 0..R {
                    for v in 0..V {
                        sums[r][v] = at_most(isa, at_least(isa, sums[r][v], low), high);
                    }
                }
            }
            for r in 0..R {
                let to = self.to.add(rows[r] + column);
                for v in 0..V {
                    match to.add(v * lanes) {
                        to if is_cut(v) => ops.store_ptr_mask(sums[r][v], to, mask),
                        to => ops.store_ptr(sums[r][v], to),
                    }
                }
            }
        }
    }
}
