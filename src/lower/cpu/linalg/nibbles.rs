//! Panels of 4-bit weights.
//!
//! A word holds eight depths of one column, the first in its lowest bits, and the words are laid out
//! as a panel's `f32`s are. So one load serves eight rows of a vector, each a shift from the last.

use std::ops::Range;

use rten_simd::ops::{BitOps, IntOps, NumOps, ToFloat};
use rten_simd::{Isa, SimdOp};

use super::narrow::{Factors, Panel};
use super::tile::panel_vectors;
use crate::lower::common::matmul::MatrixStack;
use crate::ops::Unpack;
use crate::platform::simd::{LINE, prefetch, vectorised};

/// The depths in a word.
pub(crate) const PER_WORD: usize = 8;

/// How many bytes ahead of one row's product the weights are fetched.
pub(super) const FETCHED_AHEAD: usize = 4096;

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
        let Self { panel, depths, mut to } = self;
        let (ops, width, mut factors) = (isa.f32(), panel.width, Factors::BLANK);
        for (mut depths, block) in panel.blocks(depths) {
            panel.read_factors(isa, block, &mut factors);
            while !depths.is_empty() {
                let rows = in_first_word(depths.clone());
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

/// One row as [`Multiply`] takes it: each term, divided by what its element's place in half a word
/// multiplies that by; and then the negated sum of each block's terms.
#[derive(Clone, Copy)]
pub(super) struct Prepared {
    pub depth: usize,
    pub block: usize,
}

impl Prepared {
    pub fn len(self) -> usize {
        self.depth + self.depth.div_ceil(self.block)
    }

    /// Says whether the row suits: an infinite or an enormous term would make a NaN that the plain
    /// formula does not.
    pub fn write(self, row: &[f32], to: &mut [f32]) -> bool {
        const LARGEST: f32 = 1e30;
        const FACTORS: [f32; 4] = [1.0, 1.0 / 16.0, 1.0 / 256.0, 1.0 / 4096.0];
        let (terms, sums) = to.split_at_mut(self.depth);
        vectorised(
            #[inline(always)]
            || {
                for ((from, to), sum) in
                    row.chunks(self.block).zip(terms.chunks_mut(self.block)).zip(sums)
                {
                    let mut sums = [0.0; 4];
                    for (from, to) in from.as_chunks::<4>().0.iter().zip(to.as_chunks_mut::<4>().0)
                    {
                        for at in 0..4 {
                            (to[at], sums[at]) = (from[at] * FACTORS[at], sums[at] + from[at]);
                        }
                    }
                    *sum = -((sums[0] + sums[1]) + (sums[2] + sums[3]));
                }
                row.iter().fold(true, |all, term| all & (term.abs() < LARGEST))
            },
        )
    }
}

/// Writes the product of a row and a [full](Panel::is_full) panel to `sums`, as
/// `scale × (Σ term × element - zero × Σ term)` for each block. An element is masked where it lies
/// and not shifted, which leaves three instructions for a vector of weights.
pub(super) struct Multiply<'a> {
    pub panel: &'a Panel<'a>,
    pub shape: Prepared,
    pub row: &'a [f32],
    pub sums: &'a mut [f32],
}

impl SimdOp for Multiply<'_> {
    type Output = ();

    // Indexed loops of constant length unroll fully, which keeps every sum in a register.
    #[expect(clippy::needless_range_loop)]
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { panel, shape: Prepared { depth, block }, row, sums } = self;
        let (integers, ops) = (isa.i32(), isa.f32());
        let (lanes, vectors) = (ops.len(), panel_vectors(ops.len()));
        let (terms, excesses) = row.split_at(depth);
        let (_, first) = panel.blocks(0..depth).next().expect("there is a depth");
        let (lists, signs) =
            (panel.lists(first, excesses.len()), integers.splat(panel.sign_bits()));
        assert!(panel.has_depth(depth) && panel.width == vectors * lanes);

        // Two partial sums for each vector hide the latency of a multiply-add, if there are registers.
        let chains = if cfg!(target_family = "wasm") { 1 } else { 2 };
        let (mut from, mut totals) = (panel.row_of_words(0), [ops.zero(); 4]);
        for (index, (terms, &excess)) in
            terms.as_chunks::<PER_WORD>().0.chunks(block / PER_WORD).zip(excesses).enumerate()
        {
            let (mut partial, mut scales) = ([[ops.zero(); 2]; 4], [ops.zero(); 4]);
            for v in 0..vectors {
                // SAFETY: there is a row of the lists for each excess.
                let [scale, zero] = unsafe { lists.load(isa, index, v * lanes) };
                (scales[v], partial[v][0]) = (scale, ops.mul(zero, ops.splat(excess)));
            }
            for terms in terms {
                let mut words = [signs; 4];
                for v in 0..vectors {
                    if (v * lanes).is_multiple_of(LINE) {
                        prefetch(
                            from.wrapping_add(v * lanes).cast::<u8>().wrapping_add(FETCHED_AHEAD),
                        );
                    }
                    // SAFETY: the panel has a row of words for each eight terms.
                    words[v] =
                        integers.xor(unsafe { integers.load_ptr(from.add(v * lanes)) }, signs);
                }
                for half in terms.as_chunks::<4>().0 {
                    for at in 0..4 {
                        let (term, mask) = (ops.splat(half[at]), integers.splat(0xf << (4 * at)));
                        for v in 0..vectors {
                            let elements = integers.to_float(integers.and(words[v], mask));
                            let sum = &mut partial[v][at % chains];
                            *sum = ops.mul_add(term, elements, *sum);
                        }
                    }
                    for v in 0..vectors {
                        words[v] = integers.shift_right::<16>(words[v]);
                    }
                }
                from = from.wrapping_add(vectors * lanes);
            }
            for v in 0..vectors {
                let sum = ops.add(partial[v][0], partial[v][1]);
                totals[v] = ops.mul_add(sum, scales[v], totals[v]);
            }
        }
        for v in 0..vectors {
            ops.store(totals[v], &mut sums[v * lanes..]);
        }
    }
}
