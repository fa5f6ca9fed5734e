//! Panels of 4-bit weights.
//!
//! A word holds eight depths of one column, the first in its lowest bits, and the words are laid out
//! as a panel's `f32`s are. So one load serves eight rows of a vector, each a shift from the last.

use std::ops::Range;

use rten_simd::ops::{BitOps, IntOps, NumOps, ToFloat};
use rten_simd::{Isa, SimdOp};

use super::narrow::{FETCHED_AHEAD, Factors, Panel};
use super::tile::panel_vectors;
use crate::lower::common::matmul::MatrixStack;
use crate::ops::Unpack;
use crate::platform::simd::prefetch;

/// The depths in a word.
pub(crate) const PER_WORD: usize = 8;

impl MatrixStack {
    /// The stack of words that holds these matrices, with each column's words together.
    pub fn in_words(self) -> Self {
        Self { depth: self.depth.div_ceil(PER_WORD), transposed: true, ..self }
    }

    /// Whether the source's nibbles are those words already, as MatMulNBits' are.
    pub fn is_in_words(&self) -> bool {
        self.transposed && self.depth.is_multiple_of(PER_WORD)
    }

    /// Writes the source's nibbles as those words.
    pub fn write_words(&self, from: &[u8], to: &mut [u8]) {
        if self.is_in_words() {
            return to[..from.len()].copy_from_slice(from);
        }
        let Self { matrices, depth, columns, transposed } = *self;
        let [across, down] = if transposed { [depth, 1] } else { [1, columns] };
        let all = to.chunks_exact_mut(self.in_words().depth * size_of::<u32>());
        for (column, to) in all.take(matrices * columns).enumerate() {
            let first = column / columns * depth * columns + column % columns * across;
            to.fill(0);
            for k in 0..depth {
                to[k / 2] |= Unpack::nibble(from, first + k * down) << (k % 2 * 4);
            }
        }
    }
}

/// Reads one vector of a panel's columns, a depth at a time.
#[derive(Clone, Copy)]
struct Cursor<I: Isa>(I::I32);

impl<I: Isa> Cursor<I> {
    /// One for the depths from `depth` to the end of its word. A signed nibble is made unsigned, which
    /// [`Panel::read_factors`] allows for.
    ///
    /// # Safety
    /// The panel must have that depth, and a vector from `column` on.
    #[inline(always)]
    unsafe fn at(isa: I, panel: &Panel<'_>, depth: usize, column: usize) -> Self {
        let ops = isa.i32();
        // SAFETY: the caller vouches for the place.
        let words = unsafe { ops.load_ptr(panel.row_of_words(depth / PER_WORD).add(column)) };
        let mut words = ops.xor(words, ops.splat(panel.sign_bits()));
        for _ in 0..depth % PER_WORD {
            words = ops.shift_right::<4>(words);
        }
        Self(words)
    }

    #[inline(always)]
    fn next(&mut self, isa: I, zero: I::F32, scale: I::F32) -> I::F32 {
        let (integers, floats) = (isa.i32(), isa.f32());
        let elements = integers.to_float(integers.and(self.0, integers.splat(0xf)));
        self.0 = integers.shift_right::<4>(self.0);
        floats.mul(floats.sub(elements, zero), scale)
    }
}

/// How many of some depths are in the first one's word.
#[inline(always)]
fn in_first_word(depths: Range<usize>) -> usize {
    (PER_WORD - depths.start % PER_WORD).min(depths.end - depths.start)
}

/// Made only under the contract of [`Panel::widen`].
pub(super) struct Widen<'a> {
    pub panel: &'a Panel<'a>,
    pub depths: Range<usize>,
    pub to: *mut f32,
}

impl SimdOp for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { panel, mut depths, mut to } = self;
        let (ops, width, mut factors) = (isa.f32(), panel.width, Factors::BLANK);
        while !depths.is_empty() {
            let end = panel.read_factors(isa, depths.clone(), &mut factors);
            while depths.start < end {
                let rows = in_first_word(depths.start..end);
                for column in (0..width).step_by(ops.len()) {
                    // SAFETY: the panel and `to` have these rows, which are whole vectors, and no
                    // wider than the factors.
                    unsafe {
                        let scale = ops.load_ptr(factors.scales.as_ptr().add(column));
                        let zero = ops.load_ptr(factors.zeros.as_ptr().add(column));
                        let mut cursor = Cursor::at(isa, panel, depths.start, column);
                        for row in 0..rows {
                            let values = cursor.next(isa, zero, scale);
                            ops.store_ptr(values, to.add(row * width + column));
                        }
                    }
                }
                (to, depths.start) = (to.wrapping_add(rows * width), depths.start + rows);
            }
        }
    }
}

/// Made only under the contract of [`Panel::multiply_row`].
pub(super) struct MultiplyRow<'a> {
    pub panel: &'a Panel<'a>,
    pub row: *const f32,
    pub terms: &'a [usize],
    pub sums: *mut f32,
}

impl SimdOp for MultiplyRow<'_> {
    type Output = ();

    // Indexed loops of constant length unroll fully, which keeps every sum in a register.
    #[expect(clippy::needless_range_loop)]
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { panel, row, terms, sums } = self;
        let (ops, mut factors) = (isa.f32(), Factors::BLANK);
        let (lanes, vectors) = (ops.len(), panel_vectors(ops.len()));
        let [mut totals, mut scales, mut zeros] = [[ops.zero(); 4]; 3];
        let (mut cursors, mut done) = ([Cursor(isa.i32().zero()); 4], 0);
        // SAFETY: the panel has a row of `vectors` for each term, and the caller vouched for the rest.
        unsafe {
            while done < terms.len() {
                let end = panel.read_factors(isa, done..terms.len(), &mut factors);
                for v in 0..vectors {
                    scales[v] = ops.load_ptr(factors.scales.as_ptr().add(v * lanes));
                    zeros[v] = ops.load_ptr(factors.zeros.as_ptr().add(v * lanes));
                }
                while done < end {
                    let words = panel.row_of_words(done / PER_WORD);
                    for v in 0..vectors {
                        prefetch(words.add(v * lanes).cast::<u8>().wrapping_add(FETCHED_AHEAD));
                        cursors[v] = Cursor::at(isa, panel, done, v * lanes);
                    }
                    let count = in_first_word(done..end);
                    for &offset in &terms[done..][..count] {
                        let x = ops.splat(*row.byte_add(offset));
                        for v in 0..vectors {
                            let weight = cursors[v].next(isa, zeros[v], scales[v]);
                            totals[v] = ops.mul_add(x, weight, totals[v]);
                        }
                    }
                    done += count;
                }
            }
            for v in 0..vectors {
                ops.store_ptr(totals[v], sums.add(v * lanes));
            }
        }
    }
}
