//! Choosing the processor's best vector instructions at run time.

use std::mem::MaybeUninit;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};

/// Runs `work` compiled for the best instruction set, so that its loops vectorise to full width.
/// Only code that is inlined into it gains.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    struct Call<F>(F);
    impl<T, F: FnOnce() -> T> SimdOp for Call<F> {
        type Output = T;

        #[inline(always)]
        fn eval<I: Isa>(self, _: I) -> T {
            self.0()
        }
    }
    Call(work).dispatch()
}

/// As [`vectorised`], for a loop over `len` elements, which may be too few to pay for choosing.
#[inline(always)]
pub(crate) fn vectorised_for<T>(len: usize, work: impl FnOnce() -> T) -> T {
    // Only x86 has a choice. Elsewhere a second copy of the loop would be wasted bytes.
    if cfg!(target_arch = "x86_64") && len <= 64 { work() } else { vectorised(work) }
}

/// Fills `to` with a vector function of `from`.
#[inline(always)]
pub(crate) fn map(function: &impl SimdUnaryOp<f32>, from: &[f32], to: &mut [f32]) {
    // SAFETY: the layout is the same, and only floats are written.
    function.map(from, unsafe { &mut *(std::ptr::from_mut(to) as *mut [MaybeUninit<f32>]) });
}

/// The `f32`s in a cache line, and in the widest vector.
pub(crate) const LINE: usize = 16;

/// The `f32`s in a vector.
pub(crate) fn lanes() -> usize {
    struct Lanes;
    impl SimdOp for Lanes {
        type Output = usize;

        fn eval<I: Isa>(self, isa: I) -> usize {
            isa.f32().len()
        }
    }
    Lanes.dispatch()
}

/// The mask of the first `count` lanes, or of all. The library's own is a loop.
#[inline(always)]
pub(crate) fn first_lanes<I: Isa>(isa: I, count: usize) -> I::M32 {
    const NUMBERS: [i32; LINE] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
    let ops = isa.i32();
    ops.lt(ops.load(&NUMBERS), ops.splat(count as i32))
}

pub(crate) fn instruction_set() -> &'static str {
    match lanes() {
        16 => "AVX-512",
        8 => "AVX2",
        _ if cfg!(target_arch = "aarch64") => "NEON",
        _ if cfg!(target_feature = "simd128") => "SIMD128",
        _ => "portable code",
    }
}

/// Asks for the cache line at `address`, which need not be valid, to be brought near the core.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    _ = address;
}

/// Transposes four rows of four floats, keeping every bit.
///
/// # Safety
/// There must be four such rows on each side, a stride apart.
#[inline(always)]
pub(crate) unsafe fn transpose_quads(
    from: *const f32,
    from_stride: usize,
    to: *mut f32,
    to_stride: usize,
) {
    // SAFETY: the caller vouches for the rows, and SSE is part of x86-64.
    unsafe {
        let rows = [0, 1, 2, 3].map(|row| from.add(row * from_stride));
        #[cfg(target_arch = "x86_64")]
        let columns = {
            use std::arch::x86_64::{_MM_TRANSPOSE4_PS, _mm_loadu_ps};
            let [mut a, mut b, mut c, mut d] = rows.map(|row| _mm_loadu_ps(row));
            _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
            [a, b, c, d]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let columns = [0, 1, 2, 3].map(|column| rows.map(|row| *row.add(column)));
        for (index, column) in columns.into_iter().enumerate() {
            std::ptr::write_unaligned(to.add(index * to_stride).cast(), column);
        }
    }
}
