//! The innermost loop: a few rows of a panel, summed in registers.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::read_ahead::ReadAhead;
use crate::lower::cpu::epilogue::registers::Destination;
use crate::platform::simd::{self, is_wasm_on_x86, lanes, prefetch};

const IS_WASM: bool = cfg!(target_family = "wasm");

/// The rows of a full tile. With the operands, their sums must fit the vector registers.
///
/// A WebAssembly engine may load all of a step's rows before it uses any. On x86 that leaves room for
/// eight sums, so a wide tile there has half as many rows.
pub(crate) const ROWS: usize = if IS_WASM { 4 } else { 6 };

/// The widest panel: four AVX-512 vectors.
pub(crate) const MAX_PANEL_WIDTH: usize = 64;

/// The columns of a full panel.
pub(crate) fn panel_width() -> usize {
    let lanes = lanes();
    lanes * panel_vectors(lanes)
}

/// The same in vectors: four in WebAssembly and where there are 32 registers, else two.
#[inline(always)]
pub(crate) fn panel_vectors(lanes: usize) -> usize {
    if lanes == 16 || IS_WASM || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

/// Puts `earlier[r][c] + Σ left[rows[r] + depth[k]] × right[k][c]`, where `right` and `earlier`
/// have rows of a whole number of vectors.
#[derive(Clone, Copy)]
pub(crate) struct Tiles<'a> {
    pub left: *const f32,
    pub rows: &'a [usize],
    /// In bytes, since WebAssembly's loads cannot scale an index.
    pub depth: &'a [usize],
    pub right: *const f32,
    /// The sums over earlier depths, or null.
    pub earlier: *const f32,
    pub target: &'a Destination<'a>,
    /// What to fetch while computing: as many bytes as `right` has.
    pub upcoming: *const u8,
    /// As much of that as may be read, where there is no instruction to prefetch.
    pub readable: &'a [u8],
}

impl Tiles<'_> {
    /// # Safety
    /// Every element named in the formula must be in bounds for rows of `vectors` vectors, and the
    /// target must be for those rows.
    pub unsafe fn run(&self, vectors: usize) {
        let (mut done, is_cramped) = (0, vectors > 2 && is_wasm_on_x86());
        while done < self.rows.len() {
            // A narrow tile is made taller, or each of its few sums would wait for its last term.
            done = match (self.rows.len() - done, vectors) {
                (8.., 1) if !IS_WASM => self.with_size::<8, 1>(done),
                (6.., 1) if IS_WASM => self.with_size::<6, 1>(done),
                (2.., _) if is_cramped => self.with_rows::<2>(done, vectors),
                (ROWS.., _) => self.with_rows::<ROWS>(done, vectors),
                (len, _) if len >= 4 => self.with_rows::<4>(done, vectors),
                (2.., _) => self.with_rows::<2>(done, vectors),
                _ => self.with_rows::<1>(done, vectors),
            };
        }
    }

    fn with_rows<const R: usize>(&self, first: usize, vectors: usize) -> usize {
        match vectors {
            1 => self.with_size::<R, 1>(first),
            2 => self.with_size::<R, 2>(first),
            3 => self.with_size::<R, 3>(first),
            _ => self.with_size::<R, 4>(first),
        }
    }

    /// Computes all the whole tiles of this size from a row on, and gives the row after them.
    // Inlined, the loop would share its registers with the caller's.
    #[inline(never)]
    fn with_size<const R: usize, const V: usize>(&self, first: usize) -> usize {
        simd::run(Unrolled::<R, V>(self, first))
    }
}

/// Tiles of `R` rows by `V` vectors. Made only under the contract of [`Tiles::run`].
struct Unrolled<'a, const R: usize, const V: usize>(&'a Tiles<'a>, usize);

impl<const R: usize, const V: usize> SimdOp for Unrolled<'_, R, V> {
    type Output = usize;

    // Indexed loops of constant length unroll fully, which keeps every sum in a register.
    #[expect(clippy::needless_range_loop)]
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> usize {
        let Self(tiles, mut first) = self;
        let ops = isa.f32();
        let lanes = ops.len();
        // Each tile fetches its share.
        let upcoming_step =
            (V * lanes * size_of::<f32>()).div_ceil(tiles.rows.len().div_ceil(ROWS));
        let count = (tiles.rows.len() - first) / R;
        let readable = if IS_WASM && first == 0 { tiles.readable } else { &[] };
        let mut ahead = ReadAhead::new(readable, count, tiles.depth.len());

        while let Some(rows) = tiles.rows[first..].first_chunk::<R>() {
            let (mut starts, mut totals) = ([tiles.left; R], [[ops.zero(); V]; R]);
            let share = first / ROWS * upcoming_step * tiles.depth.len();
            let (mut right, mut upcoming) = (tiles.right, tiles.upcoming.wrapping_add(share));
            // SAFETY: all accesses are those of the formula, which `run`'s caller vouched for.
            unsafe {
                for r in 0..R {
                    starts[r] = tiles.left.wrapping_add(rows[r]);
                }
                if !tiles.earlier.is_null() {
                    let earlier = tiles.earlier.add(first * V * lanes);
                    for r in 0..R {
                        for v in 0..V {
                            totals[r][v] = ops.load_ptr(earlier.add((r * V + v) * lanes));
                        }
                    }
                }
                tiles.target.prefetch::<R>([first, 0], V * lanes);
                for depths in tiles.depth.chunks(ahead.interval) {
                    ahead.read();
                    for &offset in depths {
                        let mut row = [ops.zero(); V];
                        for v in 0..V {
                            row[v] = ops.load_ptr(right.add(v * lanes));
                        }
                        right = right.add(V * lanes);
                        prefetch(upcoming);
                        if V * lanes > 32 {
                            prefetch(upcoming.wrapping_add(64));
                        }
                        upcoming = upcoming.wrapping_add(upcoming_step);
                        for r in 0..R {
                            let x = ops.splat(*starts[r].byte_add(offset));
                            for v in 0..V {
                                totals[r][v] = ops.mul_add(x, row[v], totals[r][v]);
                            }
                        }
                    }
                }
                tiles.target.put(isa, [first, 0], totals);
            }
            first += R;
        }
        first
    }
}
