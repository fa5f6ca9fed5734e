//! Choosing the processor's best vector instructions at run time.

#![allow(clippy::disallowed_methods, reason = "this wraps them, where it needs them")]

#[cfg(target_feature = "simd128")]
use std::arch::wasm32::{f32x4_pmax, f32x4_pmin, v128};
use std::mem::MaybeUninit;

use rten_simd::functional::simd_map;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::span::SrcDest;
use rten_simd::{Isa, SimdOp, SimdUnaryOp};

/// Runs `op` with the best instruction set.
///
/// The npm package is compiled `for_size`. There, loops are unrolled and vectorised only in
/// functions that are marked like this one, and in what is inlined into them.
#[cfg_attr(for_size, optimize(speed), inline(never))]
#[cfg_attr(not(for_size), inline(always))]
pub(crate) fn run<Op: SimdOp>(op: Op) -> Op::Output {
    cfg_select! {
        for_size => { op.eval(rten_simd::isa::Wasm32Isa::new().expect("the package is built with SIMD")) }
        target_arch = "x86_64" => { super::x86::run(op) }
        _ => { op.dispatch() }
    }
}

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
    run(Call(work))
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
    let to = unsafe { &mut *(std::ptr::from_mut(to) as *mut [MaybeUninit<f32>]) };
    run(Map(function, (from, to).into()));
}

#[inline(always)]
pub(crate) fn map_in_place(function: &impl SimdUnaryOp<f32>, values: &mut [f32]) {
    run(Map(function, values.into()));
}

struct Map<'a, F>(&'a F, SrcDest<'a, 'a, f32>);

impl<F: SimdUnaryOp<f32>> SimdOp for Map<'_, F> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        simd_map(
            isa.f32(),
            self.1,
            #[inline(always)]
            |x| self.0.eval(isa, x),
        );
    }
}

/// Writes zeros. Compiled for size, `fill` would take one element at a time.
#[inline(always)]
pub(crate) fn zeroed<T: bytemuck::Zeroable>(room: &mut [MaybeUninit<T>]) -> &mut [T] {
    // SAFETY: all of it is written, and zeros are a `T`.
    unsafe {
        room.as_mut_ptr().write_bytes(0, room.len());
        room.assume_init_mut()
    }
}

/// The `f32`s in a cache line, and in the widest vector.
pub(crate) const LINE: usize = 16;

/// The `f32`s in a vector.
pub(crate) fn lanes() -> usize {
    struct Lanes;
    impl SimdOp for Lanes {
        type Output = usize;

        #[inline(always)]
        fn eval<I: Isa>(self, isa: I) -> usize {
            isa.f32().len()
        }
    }
    run(Lanes)
}

/// The mask of the first `count` lanes, or of all. The library's own is a loop.
#[inline(always)]
pub(crate) fn first_lanes<I: Isa>(isa: I, count: usize) -> I::M32 {
    const NUMBERS: [i32; LINE] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
    let ops = isa.i32();
    ops.lt(ops.load(&NUMBERS), ops.splat(count as i32))
}

/// Each lane of `x`, unless that of `bound` is greater. So a NaN in `x` stays, as does a zero's sign.
#[inline(always)]
pub(crate) fn at_least<I: Isa>(isa: I, x: I::F32, bound: I::F32) -> I::F32 {
    let ops = isa.f32();
    match ops.len() {
        // The library's `max` is the one that orders NaNs and zeros, and takes x86 eight instructions.
        #[cfg(target_feature = "simd128")]
        4 => pairwise::<I>(x, bound, |a, b| f32x4_pmax(a, b)),
        // AVX's instructions give their second operand unless the first is beyond it.
        8.. if cfg!(target_arch = "x86_64") => ops.max(bound, x),
        _ => ops.select(bound, x, ops.lt(x, bound)),
    }
}

/// The same, unless that of `bound` is less.
#[inline(always)]
pub(crate) fn at_most<I: Isa>(isa: I, x: I::F32, bound: I::F32) -> I::F32 {
    let ops = isa.f32();
    match ops.len() {
        #[cfg(target_feature = "simd128")]
        4 => pairwise::<I>(x, bound, |a, b| f32x4_pmin(a, b)),
        8.. if cfg!(target_arch = "x86_64") => ops.min(bound, x),
        _ => ops.select(bound, x, ops.lt(bound, x)),
    }
}

/// The quickest maximum. Where one operand is NaN, it may give either.
#[inline(always)]
pub(crate) fn larger<I: Isa>(isa: I, a: I::F32, b: I::F32) -> I::F32 {
    if cfg!(target_feature = "simd128") { at_least(isa, a, b) } else { isa.f32().max(a, b) }
}

/// Applies one of WebAssembly's instructions to the library's vectors.
#[cfg(target_feature = "simd128")]
#[inline(always)]
fn pairwise<I: Isa>(a: I::F32, b: I::F32, instruction: impl Fn(v128, v128) -> v128) -> I::F32 {
    use std::mem::transmute_copy;
    assert!(size_of::<I::F32>() == size_of::<v128>());
    // SAFETY: both are vectors of one size, and any bits are a vector.
    unsafe { transmute_copy(&instruction(transmute_copy(&a), transmute_copy(&b))) }
}

/// Whether this is WebAssembly on x86, where an engine has at most 15 vector registers to give.
/// On other processors it has about 30.
///
/// The sign of a new NaN is left to the processor, and only x86 sets it. A wrong answer costs only time.
pub(crate) fn is_wasm_on_x86() -> bool {
    use std::hint::black_box;
    cfg!(target_family = "wasm")
        && (black_box(f32::INFINITY) - black_box(f32::INFINITY)).is_sign_negative()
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
        // Spelt out, since `array::map` is not inlined when compiled for size.
        let row = |index: usize| from.add(index * from_stride);
        let rows = [row(0), row(1), row(2), row(3)];
        #[cfg(target_arch = "x86_64")]
        let columns = {
            use std::arch::x86_64::{_MM_TRANSPOSE4_PS, _mm_loadu_ps};
            let [mut a, mut b, mut c, mut d] = rows.map(|row| _mm_loadu_ps(row));
            _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
            [a, b, c, d]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let columns = {
            let column =
                |at| [*rows[0].add(at), *rows[1].add(at), *rows[2].add(at), *rows[3].add(at)];
            [column(0), column(1), column(2), column(3)]
        };
        for (index, column) in columns.into_iter().enumerate() {
            std::ptr::write_unaligned(to.add(index * to_stride).cast(), column);
        }
    }
}
