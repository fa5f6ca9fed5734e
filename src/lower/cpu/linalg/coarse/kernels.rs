//! The innermost loop of the coarse product, for each instruction set that multiplies bytes.

#![cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64", target_feature = "relaxed-simd")),
    expect(dead_code, reason = "there is no kernel, so floats are used")
)]

use std::sync::LazyLock;

use rten_simd::Isa;
use rten_simd::ops::{BitOps, IntOps, NumOps, ToFloat};

use super::{DEPTHS, Group};
use crate::lower::cpu::epilogue::registers::Destination;
use crate::lower::cpu::linalg::narrow::{Lists, Panel};
use crate::lower::cpu::linalg::nibbles::FETCHED_AHEAD;
use crate::platform::simd::{LINE, prefetch};

/// Some quantized rows times a panel of whole vectors.
pub(super) struct Tiles<'a> {
    left: &'a [Group],
    row_len: usize,
    panel: &'a Panel<'a>,
    lists: Lists<'a>,
    /// The groups in a block of weights.
    per_block: usize,
    target: &'a Destination<'a>,
}

impl<'a> Tiles<'a> {
    pub fn new(
        left: &'a [Group],
        row_len: usize,
        panel: &'a Panel<'a>,
        block: usize,
        target: &'a Destination<'a>,
    ) -> Self {
        let (depth, per_block) = (row_len * DEPTHS, block / DEPTHS);
        assert!(panel.has_depth(depth));
        let (_, first) = panel.blocks(0..depth).next().expect("there is a depth");
        let lists = panel.lists(first, row_len.div_ceil(per_block));
        Self { left, row_len, panel, lists, per_block, target }
    }

    /// Takes tiles of `R` rows by `V` vectors while there are so many, and then smaller ones.
    /// `dot(sums, nibbles, terms)` adds four products to each lane, in any form that `total` reads.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    #[inline(always)]
    unsafe fn multiply<I: Isa, const R: usize, const V: usize>(
        &self,
        isa: I,
        dot: impl Copy + Fn(I::I32, I::I32, I::I32) -> I::I32,
        total: impl Copy + Fn(I::I32) -> I::I32,
    ) {
        let (rows, lanes) = (self.left.len() / self.row_len, isa.f32().len());
        let mut row = 0;
        while row < rows {
            let height = if rows - row >= R { R } else { 1 };
            let mut column = 0;
            while column < self.panel.width {
                let (corner, vectors) = ([row, column], (self.panel.width - column) / lanes);
                // SAFETY: each tile is within the rows and the panel.
                column += unsafe {
                    match height {
                        1 if vectors >= 4 => self.tile::<I, 1, 4>(isa, corner, dot, total),
                        1 if vectors >= 2 => self.tile::<I, 1, 2>(isa, corner, dot, total),
                        1 => self.tile::<I, 1, 1>(isa, corner, dot, total),
                        _ if vectors >= V => self.tile::<I, R, V>(isa, corner, dot, total),
                        _ => self.tile::<I, R, 1>(isa, corner, dot, total),
                    }
                };
            }
            row += height;
        }
    }

    /// Puts `Σ scale × (Σ term × element - zero × Σ term)` over the groups, and gives its width.
    ///
    /// # Safety
    /// The tile must be within the rows and the panel.
    // Indexed loops of constant length unroll fully, which keeps every sum in a register.
    #[expect(clippy::needless_range_loop)]
    #[inline(always)]
    unsafe fn tile<I: Isa, const R: usize, const V: usize>(
        &self,
        isa: I,
        [row, column]: [usize; 2],
        dot: impl Fn(I::I32, I::I32, I::I32) -> I::I32,
        total: impl Fn(I::I32) -> I::I32,
    ) -> usize {
        let (ops, integers, lanes) = (isa.f32(), isa.i32(), isa.f32().len());
        let (signs, low) = (integers.splat(self.panel.sign_bits()), integers.splat(0x0f0f_0f0f));
        let (mut from, mut totals) =
            (self.panel.row_of_words(0).wrapping_add(column), [[ops.zero(); V]; R]);
        let (mut left, mut block, mut in_block) = (self.left[row * self.row_len..].as_ptr(), 0, 0);
        // SAFETY: `new` has checked the panel's depth, and the lists have a row for each block.
        unsafe {
            for _ in 0..self.row_len {
                let mut sums = [[integers.zero(); V]; R];
                for word in 0..DEPTHS / 8 {
                    let mut nibbles = [[low; V]; 2];
                    for v in 0..V {
                        let from = from.add(v * lanes);
                        if R == 1 && (v * lanes).is_multiple_of(LINE) {
                            prefetch(from.cast::<u8>().wrapping_add(FETCHED_AHEAD));
                        }
                        let words = integers.xor(integers.load_ptr(from), signs);
                        nibbles[0][v] = integers.and(words, low);
                        nibbles[1][v] = integers.and(integers.shift_right::<4>(words), low);
                    }
                    for half in 0..2 {
                        for r in 0..R {
                            let terms = (*left.add(r * self.row_len)).words[word][half];
                            for v in 0..V {
                                sums[r][v] =
                                    dot(sums[r][v], nibbles[half][v], integers.splat(terms));
                            }
                        }
                    }
                    from = from.wrapping_add(self.panel.width);
                }
                for v in 0..V {
                    let [scales, zeros] = self.lists.load(isa, block, column + v * lanes);
                    for r in 0..R {
                        let &Group { scale, excess, .. } = &*left.add(r * self.row_len);
                        let sum = integers.to_float(total(sums[r][v]));
                        let sum = ops.mul_add(zeros, ops.splat(excess), sum);
                        let step = ops.mul(scales, ops.splat(scale));
                        totals[r][v] = ops.mul_add(sum, step, totals[r][v]);
                    }
                }
                (left, in_block) = (left.add(1), in_block + 1);
                if in_block == self.per_block {
                    (block, in_block) = (block + 1, 0);
                }
            }
            self.target.put(isa, [row, column], totals);
        }
        V * lanes
    }
}

#[derive(Clone, Copy)]
pub(super) struct Kernel(unsafe fn(&Tiles<'_>));

impl Kernel {
    /// The best one for the vectors that weights are packed for, if there is any.
    pub fn best() -> Option<Self> {
        static BEST: LazyLock<Option<Kernel>> = LazyLock::new(choose);
        *BEST
    }

    /// # Safety
    /// The target must be for these rows and this panel.
    pub unsafe fn run(self, tiles: &Tiles<'_>) {
        // SAFETY: the caller's contract is the same, and `choose` has checked the instructions.
        unsafe { self.0(tiles) }
    }
}

/// A [`Kernel`] that may be run only on a processor with these features.
#[allow(unused_macros, reason = "some targets have no kernel")]
macro_rules! kernel {
    ($isa:ident, $features:literal, $rows:literal by $vectors:literal, $dot:expr, $total:expr) => {{
        /// # Safety
        /// As for [`Kernel::run`], on a processor with these features.
        #[target_feature(enable = $features)]
        #[cfg_attr(for_size, optimize(speed))]
        unsafe fn run(tiles: &Tiles<'_>) {
            type Vector = <rten_simd::isa::$isa as Isa>::I32;
            let isa = rten_simd::isa::$isa::new().expect("the processor has its features");
            let dot = |sums: Vector, nibbles: Vector, terms: Vector| $dot(sums, nibbles, terms);
            let total = |sums: Vector| $total(sums);
            // SAFETY: the caller's contract is the same.
            unsafe { tiles.multiply::<_, $rows, $vectors>(isa, dot, total) }
        }
        Kernel(run)
    }};
}

cfg_select! {
    target_arch = "x86_64" => {
        fn choose() -> Option<Kernel> {
            use std::arch::x86_64::*;
            use std::convert::identity;

            let has_avx_vnni =
                !crate::platform::x86::is_capped() && is_x86_feature_detected!("avxvnni");
            Some(match crate::platform::simd::lanes() {
                16 if is_x86_feature_detected!("avx512vnni") => kernel!(
                    Avx512Isa, "avx512f,avx512vl,avx512bw,avx512dq,avx512vnni", 6 by 2,
                    |sums: Vector, nibbles: Vector, terms: Vector| {
                        _mm512_dpbusd_epi32(sums.0, nibbles.0, terms.0).into()
                    },
                    identity
                ),
                // A group's sums of pairs fit 16 bits, since 16 × 15 × 127 is 30,480.
                16 => kernel!(
                    Avx512Isa, "avx512f,avx512vl,avx512bw,avx512dq", 6 by 2,
                    |sums: Vector, nibbles: Vector, terms: Vector| {
                        _mm512_add_epi16(sums.0, _mm512_maddubs_epi16(nibbles.0, terms.0)).into()
                    },
                    |sums: Vector| _mm512_madd_epi16(sums.0, _mm512_set1_epi16(1)).into()
                ),
                8 if has_avx_vnni => kernel!(
                    Avx2Isa, "avx2,fma,avxvnni", 3 by 2,
                    |sums: Vector, nibbles: Vector, terms: Vector| {
                        _mm256_dpbusd_avx_epi32(sums.0, nibbles.0, terms.0).into()
                    },
                    identity
                ),
                8 => kernel!(
                    Avx2Isa, "avx2,fma", 3 by 2,
                    |sums: Vector, nibbles: Vector, terms: Vector| {
                        _mm256_add_epi16(sums.0, _mm256_maddubs_epi16(nibbles.0, terms.0)).into()
                    },
                    |sums: Vector| _mm256_madd_epi16(sums.0, _mm256_set1_epi16(1)).into()
                ),
                _ => return None,
            })
        }
    }
    target_arch = "aarch64" => {
        fn choose() -> Option<Kernel> {
            use crate::platform::arm::{dot, has_dot};
            has_dot().then_some(kernel!(ArmNeonIsa, "dotprod", 6 by 2, dot, std::convert::identity))
        }
    }
    target_feature = "relaxed-simd" => {
        fn choose() -> Option<Kernel> {
            use std::arch::wasm32::i32x4_relaxed_dot_i8x16_i7x16_add;
            Some(kernel!(
                Wasm32Isa, "simd128,relaxed-simd", 4 by 1,
                |sums: Vector, nibbles: Vector, terms: Vector| {
                    i32x4_relaxed_dot_i8x16_i7x16_add(terms.0, nibbles.0, sums.0).into()
                },
                std::convert::identity
            ))
        }
    }
    _ => {
        fn choose() -> Option<Kernel> {
            None
        }
    }
}
