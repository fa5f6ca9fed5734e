//! The innermost loop of the integer product, for each instruction set.
//!
//! All multiply bytes by signed bytes, four depths to a 32-bit lane, and none saturates. Where no
//! instruction does that, both operands come widened to 16 bits, two depths to a lane. A single row
//! uses each weight once, so its kernel takes the panel as it is stored and widens it in registers.

use std::sync::LazyLock;

use crate::base::dtype::DType;
use crate::lower::cpu::linalg::vector::STREAMS;

/// The most columns of a panel.
pub(crate) const MAX_WIDTH: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Microkernel {
    /// The size of a tile.
    pub rows: usize,
    pub width: usize,
    /// The words that four elements take: one of bytes, or one each of the even and the odd.
    pub words: usize,
    /// What the left operand is made: `u8`, unless the instruction wants both sides signed.
    pub left: DType,
    tile: unsafe fn(&Tile<'_>),
    row: unsafe fn(&RowTiles<'_>),
}

/// Some packed rows times a packed panel; `packing.rs` describes both.
pub(crate) struct Tile<'a> {
    pub left: &'a [i32],
    pub panel: &'a [i32],
    /// The right operand's zero point for each column.
    pub zeros: [i32; MAX_WIDTH],
    pub out: *mut i32,
    pub out_stride: usize,
    /// How many rows and columns are stored.
    pub stored: [usize; 2],
    /// What to fetch for later tiles while computing, and how many bytes for each row of the panel.
    pub upcoming: (*const u8, usize),
}

/// One row by several panels, which are read side by side.
pub(crate) type RowTiles<'a> = [Tile<'a>; STREAMS];

impl Microkernel {
    pub fn best() -> Self {
        static BEST: LazyLock<Microkernel> = LazyLock::new(|| Microkernel::available()[0]);
        *BEST
    }

    /// Those that this processor has, the best first.
    pub fn available() -> Vec<Self> {
        let own = cfg_select! {
            target_arch = "x86_64" => { x86::available() }
            target_arch = "aarch64" => { arm::available() }
            _ => { [] }
        };
        let (tile, row) = (baseline::tile, baseline::row);
        own.into_iter()
            .chain([Self { rows: 4, width: 8, words: 2, left: DType::U8, tile, row }])
            .collect()
    }

    /// The panel must be [widened](Self::widened).
    ///
    /// # Safety
    /// The stored part of `out` must be valid, and used by nothing else.
    pub unsafe fn run(&self, tile: &Tile<'_>) {
        let words = tile.panel.len() / self.width - 1;
        assert_eq!(tile.left.len(), self.rows * (words + 2));
        assert!(tile.stored[0] <= self.rows && tile.stored[1] <= self.width);
        // SAFETY: the sizes are checked, and a kernel is listed only if its instructions exist.
        unsafe { (self.tile)(tile) }
    }

    /// The panels must be as they are stored.
    ///
    /// # Safety
    /// As for [`run`](Self::run), though the tiles may repeat each other.
    pub unsafe fn run_row(&self, tiles: &RowTiles<'_>) {
        for tile in tiles {
            assert_eq!(tiles[0].left.len(), (tile.panel.len() / self.width - 1) * self.words + 2);
            assert!(tile.stored[1] <= self.width);
        }
        // SAFETY: as above.
        unsafe { (self.row)(tiles) }
    }
}

/// Computes a tile of `R` rows by `W` columns, which are two vectors `V`. `dot(sums, left, right)`
/// adds to each lane the product of its right elements and those in the word `left`.
///
/// # Safety
/// As for [`Microkernel::run`], with the sizes checked. `V` must be plain data.
// Indexed loops of constant length unroll fully, which keeps every sum in a register.
#[expect(clippy::needless_range_loop)]
#[inline(always)]
unsafe fn multiply<V: Copy, const R: usize, const W: usize>(
    tile: &Tile<'_>,
    dot: impl Fn(V, i32, V) -> V,
) {
    const { assert!(size_of::<[V; 2]>() == size_of::<[i32; W]>()) };
    let panel = &tile.panel[W..];
    let (stride, (mut upcoming, step)) = (tile.left.len() / R, tile.upcoming);
    // SAFETY: each row has a word for each of the panel's rows; and vectors are integers.
    let sums: [[i32; W]; R] = unsafe {
        let (mut sums, mut left) = ([std::mem::zeroed::<[V; 2]>(); R], tile.left.as_ptr());
        for row in panel.as_chunks::<W>().0 {
            let right = row.as_ptr().cast::<[V; 2]>().read_unaligned();
            crate::platform::simd::prefetch(upcoming);
            upcoming = upcoming.wrapping_add(step);
            for r in 0..R {
                let word = left.add(r * stride).read();
                sums[r] = [dot(sums[r][0], word, right[0]), dot(sums[r][1], word, right[1])];
            }
            left = left.add(1);
        }
        std::mem::transmute_copy(&sums)
    };

    for (r, sums) in sums.into_iter().enumerate().take(tile.stored[0]) {
        // SAFETY: this is a row of the stored part.
        unsafe {
            store(tile, &tile.left[..(r + 1) * stride], sums, tile.out.add(r * tile.out_stride))
        };
    }
}

/// As [`multiply`], where `L` is the word or two that the row has for each row of a panel.
///
/// # Safety
/// As for [`Microkernel::run_row`], with the sizes checked. `V` and `L` must be plain data.
#[inline(always)]
unsafe fn multiply_row<V: Copy, L: Copy, const W: usize>(
    tiles: &RowTiles<'_>,
    dot: impl Fn(V, L, V) -> V,
) {
    const { assert!(size_of::<[V; 2]>() == size_of::<[i32; W]>()) };
    // SAFETY: the row has an `L` for each row of each panel; vectors are integers; and each tile stores
    // its one row.
    unsafe {
        let (mut sums, left) = ([std::mem::zeroed::<[V; 2]>(); STREAMS], tiles[0].left);
        for at in 1..tiles[0].panel.len() / W {
            let terms = left.as_ptr().cast::<L>().add(at - 1).read();
            for (sums, tile) in sums.iter_mut().zip(tiles) {
                let right = tile.panel.as_ptr().add(at * W).cast::<[V; 2]>().read_unaligned();
                *sums = [dot(sums[0], terms, right[0]), dot(sums[1], terms, right[1])];
            }
        }
        let sums: [[i32; W]; STREAMS] = std::mem::transmute_copy(&sums);
        for (sums, tile) in sums.into_iter().zip(tiles) {
            store(tile, left, sums, tile.out);
        }
    }
}

/// Allows for the zero points of the packed row that `left` ends with, and of the columns:
/// `Σ(a - p)(b - q) = Σab - pΣb - qΣ(a - p)`.
///
/// # Safety
/// `out` must be a row of the tile's stored part.
#[inline(always)]
unsafe fn store<const W: usize>(tile: &Tile<'_>, left: &[i32], mut sums: [i32; W], out: *mut i32) {
    let column_sums: &[i32; W] = tile.panel.first_chunk().expect("a panel has its sums");
    let &[zero, row_sum] = left.last_chunk().expect("a row has its sums");
    for c in 0..W {
        let excess = zero.wrapping_mul(column_sums[c]);
        sums[c] = sums[c].wrapping_sub(excess.wrapping_add(row_sum.wrapping_mul(tile.zeros[c])));
    }
    // SAFETY: the caller vouches for so many columns.
    unsafe {
        match tile.stored[1] {
            all if all == W => out.cast::<[i32; W]>().write(sums),
            some => out.copy_from_nonoverlapping(sums.as_ptr(), some),
        }
    }
}

/// Defines the kernels `tile` and `row` for some features, from a `dot` that takes whole bytes.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! byte_kernels {
    ($name:ident, $features:literal, $rows:literal by $width:literal, $left:ident, $dot:expr) => {
        const $name: Microkernel = {
            /// # Safety
            /// As for [`multiply`], on a processor with these features.
            #[target_feature(enable = $features)]
            unsafe fn tile(tile: &Tile<'_>) {
                let dot = $dot;
                // SAFETY: the caller's contract is the same.
                unsafe { multiply::<_, $rows, $width>(tile, dot) }
            }

            /// # Safety
            /// As for [`multiply_row`], on a processor with these features.
            #[target_feature(enable = $features)]
            unsafe fn row(tiles: &RowTiles<'_>) {
                let dot = $dot;
                // SAFETY: the caller's contract is the same.
                unsafe { multiply_row::<_, _, $width>(tiles, dot) }
            }

            Microkernel { rows: $rows, width: $width, words: 1, left: DType::$left, tile, row }
        };
    };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{DType, Microkernel, RowTiles, Tile, multiply, multiply_row};
    use crate::platform::simd::lanes;
    use crate::platform::x86::is_capped;

    pub fn available() -> impl Iterator<Item = Microkernel> {
        let kernels = [
            (lanes() == 16 && is_x86_feature_detected!("avx512vnni"), AVX512_VNNI),
            (lanes() >= 8 && !is_capped() && is_x86_feature_detected!("avxvnni"), AVX_VNNI),
            (lanes() >= 8, AVX2),
        ];
        kernels.into_iter().filter_map(|(is_there, kernel)| is_there.then_some(kernel))
    }

    byte_kernels!(AVX512_VNNI, "avx512f,avx512vnni", 8 by 32, U8, |sums, left, right| {
        _mm512_dpbusd_epi32(sums, _mm512_set1_epi32(left), right)
    });
    byte_kernels!(AVX_VNNI, "avx2,avxvnni", 6 by 16, U8, |sums, left, right| {
        _mm256_dpbusd_avx_epi32(sums, _mm256_set1_epi32(left), right)
    });

    const AVX2: Microkernel = Microkernel {
        rows: 6,
        width: 16,
        words: 2,
        left: DType::U8,
        tile: avx2_tile,
        row: avx2_row,
    };

    /// # Safety
    /// The processor must have this feature.
    #[target_feature(enable = "avx2")]
    #[inline]
    fn avx2_dot(sums: __m256i, left: i32, right: __m256i) -> __m256i {
        _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_set1_epi32(left), right))
    }

    /// # Safety
    /// As for [`multiply`], on a processor with these features.
    #[target_feature(enable = "avx2")]
    unsafe fn avx2_tile(tile: &Tile<'_>) {
        // SAFETY: the caller's contract is the same.
        unsafe { multiply::<_, 6, 16>(tile, |sums, left, right| avx2_dot(sums, left, right)) }
    }

    /// # Safety
    /// As for [`multiply_row`], on a processor with these features.
    #[target_feature(enable = "avx2")]
    unsafe fn avx2_row(tiles: &RowTiles<'_>) {
        let dot = |sums, [even, odd]: [i32; 2], right| {
            let low = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(right));
            avx2_dot(avx2_dot(sums, even, low), odd, _mm256_srai_epi16::<8>(right))
        };
        // SAFETY: the caller's contract is the same.
        unsafe { multiply_row::<_, _, 16>(tiles, dot) }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::{int32x4_t, vdupq_n_s32};
    use std::arch::{asm, is_aarch64_feature_detected};

    use super::{DType, Microkernel, RowTiles, Tile, multiply, multiply_row};

    pub fn available() -> Option<Microkernel> {
        is_aarch64_feature_detected!("dotprod").then_some(DOTPROD)
    }

    byte_kernels!(DOTPROD, "dotprod", 6 by 16, I8, |sums: [_; 2], left, right: [_; 2]| {
        [dot(sums[0], left, right[0]), dot(sums[1], left, right[1])]
    });

    /// # Safety
    /// The processor must have this feature.
    #[target_feature(enable = "dotprod")]
    #[inline]
    fn dot(mut sums: int32x4_t, left: i32, right: int32x4_t) -> int32x4_t {
        // SAFETY: it only computes in registers. Its intrinsic is not yet stable.
        unsafe {
            asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sums, in(vreg) vdupq_n_s32(left), in(vreg) right,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }
}

/// What every processor of the target has.
mod baseline {
    use super::{RowTiles, Tile, multiply, multiply_row};

    /// # Safety
    /// As for [`multiply`].
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    pub unsafe fn tile(tile: &Tile<'_>) {
        // SAFETY: the caller's contract is the same.
        unsafe { multiply::<_, 4, 8>(tile, dot) }
    }

    /// # Safety
    /// As for [`multiply_row`].
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    pub unsafe fn row(tiles: &RowTiles<'_>) {
        let dot = |sums, [even, odd]: [i32; 2], right| {
            let [low, high] = split(right);
            dot(dot(sums, even, low), odd, high)
        };
        // SAFETY: the caller's contract is the same.
        unsafe { multiply_row::<_, _, 8>(tiles, dot) }
    }

    cfg_select! {
        all(target_arch = "wasm32", target_feature = "simd128") => {
            use std::arch::wasm32::*;

            #[inline(always)]
            fn dot(sums: v128, left: i32, right: v128) -> v128 {
                i32x4_add(sums, i32x4_dot_i16x8(i32x4_splat(left), right))
            }

            #[inline(always)]
            fn split(bytes: v128) -> [v128; 2] {
                [i16x8_shr(i16x8_shl(bytes, 8), 8), i16x8_shr(bytes, 8)]
            }
        }
        _ => {
            /// A byte's product with another fits 16 bits, so that NEON can take eight at a time.
            #[inline(always)]
            fn dot(sums: [i32; 4], left: i32, right: [i32; 4]) -> [i32; 4] {
                let [left, right]: [[i16; 8]; 2] = bytemuck::cast([[left; 4], right]);
                let term = |at: usize| i32::from(left[at] * right[at]);
                std::array::from_fn(|lane| sums[lane].wrapping_add(term(2 * lane) + term(2 * lane + 1)))
            }

            /// The even bytes and the odd ones, each in 16 bits.
            #[inline(always)]
            fn split(bytes: [i32; 4]) -> [[i32; 4]; 2] {
                let pairs: [i16; 8] = bytemuck::cast(bytes);
                bytemuck::cast([pairs.map(|pair| pair << 8 >> 8), pairs.map(|pair| pair >> 8)])
            }
        }
    }
}
