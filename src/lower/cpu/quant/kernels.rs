//! The innermost loop of the integer product, for each instruction set.
//!
//! All multiply unsigned bytes by signed ones, four depths to a 32-bit lane, and none saturates.
//! Where no instruction does that, both operands come widened to 16 bits, two depths to a lane.

use std::sync::LazyLock;

/// The most columns of a panel.
pub(crate) const MAX_WIDTH: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Microkernel {
    /// The size of a tile.
    pub rows: usize,
    pub width: usize,
    /// The words that four elements take: one of bytes, or one each of the even and the odd.
    pub words: usize,
    run: unsafe fn(&Tile<'_>),
}

/// Some packed rows times a packed panel; `packing.rs` describes both.
pub(crate) struct Tile<'a> {
    pub left: &'a [i32],
    pub panel: &'a [i32],
    /// The right operand's zero point for each column.
    pub zeros: &'a [i32; MAX_WIDTH],
    pub out: *mut i32,
    pub out_stride: usize,
    /// How many rows and columns are stored.
    pub stored: [usize; 2],
    /// What to fetch for later tiles while computing, and how many bytes for each row of the panel.
    pub upcoming: (*const u8, usize),
}

impl Microkernel {
    pub fn best() -> Self {
        static BEST: LazyLock<Microkernel> = LazyLock::new(|| Microkernel::available()[0]);
        *BEST
    }

    /// Those that this processor has, the best first.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let own = x86::available();
        #[cfg(not(target_arch = "x86_64"))]
        let own = [];
        let baseline = Self { rows: 4, width: 8, words: 2, run: baseline::run };
        own.into_iter().chain([baseline]).collect()
    }

    /// # Safety
    /// The stored part of `out` must be valid, and used by nothing else.
    pub unsafe fn run(&self, tile: &Tile<'_>) {
        let words = tile.panel.len() / self.width - 1;
        assert_eq!(tile.left.len(), self.rows * (words + 2));
        assert!(tile.stored[0] <= self.rows && tile.stored[1] <= self.width);
        // SAFETY: the sizes are checked, and a kernel is listed only if its instructions exist.
        unsafe { (self.run)(tile) }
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
    let (column_sums, panel) = tile.panel.split_first_chunk::<W>().expect("a panel has its sums");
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

    // Σ(a - p)(b - q) = Σab - pΣb - qΣ(a - p)
    for (r, mut sums) in sums.into_iter().enumerate().take(tile.stored[0]) {
        let (zero, row_sum) = (tile.left[(r + 1) * stride - 2], tile.left[(r + 1) * stride - 1]);
        for c in 0..W {
            let excess = zero.wrapping_mul(column_sums[c]);
            sums[c] =
                sums[c].wrapping_sub(excess.wrapping_add(row_sum.wrapping_mul(tile.zeros[c])));
        }
        // SAFETY: this is a row of the stored part.
        unsafe {
            let out = tile.out.add(r * tile.out_stride);
            match tile.stored[1] {
                all if all == W => out.cast::<[i32; W]>().write(sums),
                some => out.copy_from_nonoverlapping(sums.as_ptr(), some),
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Microkernel, Tile, multiply};

    pub fn available() -> impl Iterator<Item = Microkernel> {
        let has_avx2 = is_x86_feature_detected!("avx2");
        let kernels = [
            (
                is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vnni"),
                Microkernel { rows: 8, width: 32, words: 1, run: avx512_vnni },
            ),
            (
                has_avx2 && is_x86_feature_detected!("avxvnni"),
                Microkernel { rows: 6, width: 16, words: 1, run: avx_vnni },
            ),
            (has_avx2, Microkernel { rows: 6, width: 16, words: 2, run: avx2 }),
        ];
        kernels.into_iter().filter_map(|(is_there, kernel)| is_there.then_some(kernel))
    }

    /// # Safety
    /// As for [`multiply`], on a processor with these features.
    #[target_feature(enable = "avx512f,avx512vnni")]
    unsafe fn avx512_vnni(tile: &Tile<'_>) {
        let dot = |sums, left, right| _mm512_dpbusd_epi32(sums, _mm512_set1_epi32(left), right);
        // SAFETY: the caller's contract is the same.
        unsafe { multiply::<_, 8, 32>(tile, dot) }
    }

    /// # Safety
    /// As for [`multiply`], on a processor with these features.
    #[target_feature(enable = "avx2,avxvnni")]
    unsafe fn avx_vnni(tile: &Tile<'_>) {
        let dot = |sums, left, right| _mm256_dpbusd_avx_epi32(sums, _mm256_set1_epi32(left), right);
        // SAFETY: the caller's contract is the same.
        unsafe { multiply::<_, 6, 16>(tile, dot) }
    }

    /// # Safety
    /// As for [`multiply`], on a processor with these features.
    #[target_feature(enable = "avx2")]
    unsafe fn avx2(tile: &Tile<'_>) {
        let dot = |sums, left, right| {
            _mm256_add_epi32(sums, _mm256_madd_epi16(_mm256_set1_epi32(left), right))
        };
        // SAFETY: the caller's contract is the same.
        unsafe { multiply::<_, 6, 16>(tile, dot) }
    }
}

/// What every processor of the target has.
mod baseline {
    use super::{Tile, multiply};

    /// # Safety
    /// As for [`multiply`].
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    pub unsafe fn run(tile: &Tile<'_>) {
        // SAFETY: the caller's contract is the same.
        unsafe { multiply::<_, 4, 8>(tile, dot) }
    }

    cfg_select! {
        all(target_arch = "wasm32", target_feature = "simd128") => {
            use std::arch::wasm32::*;

            #[inline(always)]
            fn dot(sums: v128, left: i32, right: v128) -> v128 {
                i32x4_add(sums, i32x4_dot_i16x8(i32x4_splat(left), right))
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
        }
    }
}
