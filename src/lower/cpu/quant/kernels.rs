//! The innermost loop of the integer product, for each instruction set.
//!
//! All multiply bytes by signed bytes, four depths to a 32-bit lane, and none saturates. Where no
//! instruction does that, both operands come widened to 16 bits, two depths to a lane. A single row
//! uses each weight once, so its kernel takes the panel as it is stored and widens it in registers.

use std::sync::LazyLock;

use super::finish::Finish;
use crate::base::dtype::DType;
use crate::lower::cpu::linalg::vector::STREAMS;
use crate::platform::simd::prefetch;

#[derive(Clone, Copy)]
pub(crate) struct Microkernel {
    /// The size of a tile.
    pub rows: usize,
    pub width: usize,
    /// The words that four elements take: one of bytes, or one each of the even and the odd.
    pub words: usize,
    /// What the left operand is made: `u8`, unless the instruction wants both sides signed.
    pub left: DType,
    tile: unsafe fn(&Left<'_>, &Tile<'_>),
    row: unsafe fn(&[i32], &RowTiles<'_>),
}

/// Some rows, among packed `words`.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a> {
    pub words: &'a [i32],
    /// Where each row starts. It goes on in runs of `run_len` words, at these offsets from there.
    pub starts: &'a [usize],
    pub runs: &'a [usize],
    pub run_len: usize,
    /// Where the first row's zero point and sum are, and how far apart the rows' are.
    pub ends: [usize; 2],
}

/// A packed panel, which `packing.rs` describes, and where its product with some rows goes.
pub(crate) struct Tile<'a> {
    pub panel: &'a [i32],
    pub finish: Finish,
    pub out: *mut u8,
    /// In bytes.
    pub out_stride: usize,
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
    /// The stored columns of each row in `out` must be valid, and used by nothing else.
    pub unsafe fn run(&self, mut left: Left<'_>, mut tile: Tile<'_>) {
        let Left { words, starts, runs, run_len, .. } = left;
        assert_eq!(tile.panel.len(), (1 + runs.len() * run_len) * self.width);
        assert!(tile.finish.columns <= self.width);
        let furthest = |offsets: &[usize]| offsets.iter().fold(0, |most, &it| it.max(most));
        assert!(furthest(starts) + furthest(runs) + run_len <= words.len());
        for starts in starts.chunks(self.rows) {
            left.starts = starts;
            // SAFETY: the sizes are checked, and a kernel is listed only if its instructions exist.
            unsafe { (self.tile)(&left, &tile) };
            left.ends[0] += self.rows * left.ends[1];
            tile.out = tile.out.wrapping_add(self.rows * tile.out_stride);
            tile.upcoming.0 = tile.upcoming.0.wrapping_add(tile.upcoming.1 * runs.len() * run_len);
        }
    }

    /// For one packed row. The panels must be as they are stored.
    ///
    /// # Safety
    /// As for [`run`](Self::run), though the tiles may repeat each other.
    pub unsafe fn run_row(&self, left: &[i32], tiles: &RowTiles<'_>) {
        for tile in tiles {
            assert_eq!(left.len(), (tile.panel.len() / self.width - 1) * self.words + 2);
            assert!(tile.finish.columns <= self.width);
        }
        // SAFETY: as above.
        unsafe { (self.row)(left, tiles) }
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
    left: &Left<'_>,
    tile: &Tile<'_>,
    dot: impl Fn(V, i32, V) -> V,
) {
    const { assert!(size_of::<[V; 2]>() == size_of::<[i32; W]>()) };
    let (mut right, (mut upcoming, step)) = (tile.panel[W..].as_ptr(), tile.upcoming);
    let mut starts = [left.words.as_ptr(); R];
    for r in 0..R {
        // Rows that are lacking repeat the last.
        starts[r] = starts[r].wrapping_add(left.starts[r.min(left.starts.len() - 1)]);
        // The output is unlikely to be in the cache, and the stores would wait for it.
        let out = tile.out.wrapping_add(r * tile.out_stride);
        [0, tile.finish.row_bytes - 1].into_iter().for_each(|at| prefetch(out.wrapping_add(at)));
    }
    // SAFETY: each row has a word for each of the panel's rows; and vectors are integers.
    let sums: [[i32; W]; R] = unsafe {
        let mut sums = [std::mem::zeroed::<[V; 2]>(); R];
        for &run in left.runs {
            for at in run..run + left.run_len {
                let row = right.cast::<[V; 2]>().read_unaligned();
                prefetch(upcoming);
                (right, upcoming) = (right.add(W), upcoming.wrapping_add(step));
                for r in 0..R {
                    let word = starts[r].add(at).read();
                    sums[r] = [dot(sums[r][0], word, row[0]), dot(sums[r][1], word, row[1])];
                }
            }
        }
        std::mem::transmute_copy(&sums)
    };

    let [first, stride] = left.ends;
    for (r, sums) in sums.into_iter().enumerate().take(left.starts.len()) {
        let end = &left.words[first + r * stride..][..2];
        // SAFETY: this is one of the rows in `out`.
        unsafe { tile.finish.store(tile.panel, end, sums, tile.out.add(r * tile.out_stride)) };
    }
}

/// As [`multiply`], where `L` is the word or two that the row has for each row of a panel.
///
/// # Safety
/// As for [`Microkernel::run_row`], with the sizes checked. `V` and `L` must be plain data.
#[inline(always)]
unsafe fn multiply_row<V: Copy, L: Copy, const W: usize>(
    left: &[i32],
    tiles: &RowTiles<'_>,
    dot: impl Fn(V, L, V) -> V,
) {
    const { assert!(size_of::<[V; 2]>() == size_of::<[i32; W]>()) };
    // SAFETY: the row has an `L` for each row of each panel; vectors are integers; and each tile stores
    // its one row.
    unsafe {
        let mut sums = [std::mem::zeroed::<[V; 2]>(); STREAMS];
        for at in 1..tiles[0].panel.len() / W {
            let terms = left.as_ptr().cast::<L>().add(at - 1).read();
            for (sums, tile) in sums.iter_mut().zip(tiles) {
                let right = tile.panel.as_ptr().add(at * W).cast::<[V; 2]>().read_unaligned();
                *sums = [dot(sums[0], terms, right[0]), dot(sums[1], terms, right[1])];
            }
        }
        let sums: [[i32; W]; STREAMS] = std::mem::transmute_copy(&sums);
        for (sums, tile) in sums.into_iter().zip(tiles) {
            tile.finish.store(tile.panel, left, sums, tile.out);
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
            unsafe fn tile(left: &Left<'_>, tile: &Tile<'_>) {
                let dot = $dot;
                // SAFETY: the caller's contract is the same.
                unsafe { multiply::<_, $rows, $width>(left, tile, dot) }
            }

            /// # Safety
            /// As for [`multiply_row`], on a processor with these features.
            #[target_feature(enable = $features)]
            unsafe fn row(left: &[i32], tiles: &RowTiles<'_>) {
                let dot = $dot;
                // SAFETY: the caller's contract is the same.
                unsafe { multiply_row::<_, _, $width>(left, tiles, dot) }
            }

            Microkernel { rows: $rows, width: $width, words: 1, left: DType::$left, tile, row }
        };
    };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{DType, Left, Microkernel, RowTiles, Tile, multiply, multiply_row};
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
    unsafe fn avx2_tile(left: &Left<'_>, tile: &Tile<'_>) {
        // SAFETY: the caller's contract is the same.
        unsafe { multiply::<_, 6, 16>(left, tile, |sums, left, right| avx2_dot(sums, left, right)) }
    }

    /// # Safety
    /// As for [`multiply_row`], on a processor with these features.
    #[target_feature(enable = "avx2")]
    unsafe fn avx2_row(left: &[i32], tiles: &RowTiles<'_>) {
        let dot = |sums, [even, odd]: [i32; 2], right| {
            let low = _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(right));
            avx2_dot(avx2_dot(sums, even, low), odd, _mm256_srai_epi16::<8>(right))
        };
        // SAFETY: the caller's contract is the same.
        unsafe { multiply_row::<_, _, 16>(left, tiles, dot) }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::aarch64::vdupq_n_s32;

    use super::{DType, Left, Microkernel, RowTiles, Tile, multiply, multiply_row};
    use crate::platform::arm::{dot, has_dot};

    pub fn available() -> Option<Microkernel> {
        has_dot().then_some(DOTPROD)
    }

    byte_kernels!(DOTPROD, "dotprod", 6 by 16, I8, |sums: [_; 2], left, right: [_; 2]| {
        let left = vdupq_n_s32(left);
        [dot(sums[0], left, right[0]), dot(sums[1], left, right[1])]
    });
}

/// What every processor of the target has.
mod baseline {
    use super::{Left, RowTiles, Tile, multiply, multiply_row};

    /// # Safety
    /// As for [`multiply`].
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    pub unsafe fn tile(left: &Left<'_>, tile: &Tile<'_>) {
        // SAFETY: the caller's contract is the same.
        unsafe { multiply::<_, 4, 8>(left, tile, dot) }
    }

    /// # Safety
    /// As for [`multiply_row`].
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    pub unsafe fn row(left: &[i32], tiles: &RowTiles<'_>) {
        let dot = |sums, [even, odd]: [i32; 2], right| {
            let [low, high] = split(right);
            dot(dot(sums, even, low), odd, high)
        };
        // SAFETY: the caller's contract is the same.
        unsafe { multiply_row::<_, _, 8>(left, tiles, dot) }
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
