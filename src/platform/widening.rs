//! Loading a vector of `f32` from as many narrower elements.
//!
//! The library loads only whole vectors of the narrow type, which do not divide a panel's rows.

use half::{bf16, f16};
use rten_simd::ops::{BitOps, FloatOps, IntOps, NumOps, ToFloat};
use rten_simd::{Isa, Simd};

use super::simd::{LINE, lanes, vectorised};
use crate::base::dtype::DType;

/// An element that converts to `f32` exactly.
pub(crate) trait Narrow: bytemuck::Pod {
    const IS_INTEGER: bool;

    /// # Safety
    /// There must be a vector's worth of elements at `from`, at any alignment.
    unsafe fn load<I: Isa>(isa: I, from: *const Self) -> I::F32;
}

/// Defines a function that extends a vector's worth of integers to 32 bits.
macro_rules! extending {
    ($name:ident, $type:ty, $avx512:ident, $avx2:ident, |$from:ident| $wasm:expr) => {
        /// # Safety
        /// As for [`Narrow::load`].
        #[inline(always)]
        unsafe fn $name<I: Isa>(isa: I, $from: *const $type) -> I::I32 {
            let lanes = isa.i32().len();
            // SAFETY: each branch reads `lanes` elements. The length of a vector tells the instruction
            // set that this is compiled for, and with it the vector's type.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                match lanes {
                    16 => return same_bits(std::arch::x86_64::$avx512(read($from, lanes))),
                    8 => return same_bits(std::arch::x86_64::$avx2(read($from, lanes))),
                    _ => {}
                }
                #[cfg(all(target_family = "wasm", target_feature = "simd128"))]
                if lanes == 4 {
                    use std::arch::wasm32::*;
                    return same_bits($wasm);
                }
                let mut wide = [0; LINE];
                for (index, to) in wide[..lanes].iter_mut().enumerate() {
                    *to = $from.add(index).read_unaligned().into();
                }
                isa.i32().load(&wide)
            }
        }
    };
}

extending!(extend_i16, i16, _mm512_cvtepi16_epi32, _mm256_cvtepi16_epi32, |from| {
    i32x4_load_extend_i16x4(from)
});
extending!(extend_i8, i8, _mm512_cvtepi8_epi32, _mm256_cvtepi8_epi32, |from| {
    i32x4_extend_low_i16x8(i16x8_extend_low_i8x16(v128_load32_zero(from.cast())))
});
extending!(extend_u8, u8, _mm512_cvtepu8_epi32, _mm256_cvtepu8_epi32, |from| {
    u32x4_extend_low_u16x8(u16x8_extend_low_u8x16(v128_load32_zero(from.cast())))
});

/// A register that starts with `count` elements.
///
/// # Safety
/// There must be so many, and `R` must be a vector with room for them.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn read<T, R>(from: *const T, count: usize) -> R {
    let mut register = std::mem::MaybeUninit::<R>::zeroed();
    // SAFETY: the caller vouches for both sides, and any bits are a vector.
    unsafe {
        register
            .as_mut_ptr()
            .cast::<u8>()
            .copy_from_nonoverlapping(from.cast(), count * size_of::<T>());
        register.assume_init()
    }
}

/// # Safety
/// Both must be vectors of one size.
#[cfg(any(target_arch = "x86_64", all(target_family = "wasm", target_feature = "simd128")))]
#[inline(always)]
unsafe fn same_bits<T, U>(vector: T) -> U {
    // SAFETY: any bits are a vector.
    unsafe { std::mem::transmute_copy(&vector) }
}

impl Narrow for f32 {
    const IS_INTEGER: bool = false;

    #[inline(always)]
    unsafe fn load<I: Isa>(isa: I, from: *const Self) -> I::F32 {
        // SAFETY: the caller's contract is the same.
        unsafe { isa.f32().load_ptr(from) }
    }
}

impl Narrow for i8 {
    const IS_INTEGER: bool = true;

    #[inline(always)]
    unsafe fn load<I: Isa>(isa: I, from: *const Self) -> I::F32 {
        // SAFETY: the caller's contract is the same.
        isa.i32().to_float(unsafe { extend_i8(isa, from) })
    }
}

impl Narrow for u8 {
    const IS_INTEGER: bool = true;

    #[inline(always)]
    unsafe fn load<I: Isa>(isa: I, from: *const Self) -> I::F32 {
        // SAFETY: the caller's contract is the same.
        isa.i32().to_float(unsafe { extend_u8(isa, from) })
    }
}

impl Narrow for bf16 {
    const IS_INTEGER: bool = false;

    #[inline(always)]
    unsafe fn load<I: Isa>(isa: I, from: *const Self) -> I::F32 {
        // SAFETY: the caller's contract is the same.
        isa.i32().shift_left::<16>(unsafe { extend_i16(isa, from.cast()) }).reinterpret_cast()
    }
}

/// It is right only for values that [`can_load_f16`] allows.
impl Narrow for f16 {
    const IS_INTEGER: bool = false;

    #[inline(always)]
    unsafe fn load<I: Isa>(isa: I, from: *const Self) -> I::F32 {
        // SAFETY: the caller's contract is the same, and both of x86's wide sets come with F16C.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            match isa.f32().len() {
                16 => return same_bits(std::arch::x86_64::_mm512_cvtph_ps(read(from, 16))),
                8 => return same_bits(std::arch::x86_64::_mm256_cvtph_ps(read(from, 8))),
                _ => {}
            }
            from_finite_f16(isa, extend_i16(isa, from.cast()))
        }
    }
}

/// An `f16` that may be infinite or NaN.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(crate) struct AnyF16(f16);

impl Narrow for AnyF16 {
    const IS_INTEGER: bool = false;

    #[inline(always)]
    unsafe fn load<I: Isa>(isa: I, from: *const Self) -> I::F32 {
        const EXPONENT: i32 = 0x7f80_0000;
        // SAFETY: the caller's contract is the same.
        let (floats, loaded) = (isa.f32(), unsafe { f16::load(isa, from.cast()) });
        if cfg!(target_arch = "x86_64") && floats.len() >= 8 {
            return loaded;
        }
        // Those that are not finite have come out beyond the largest that is.
        let special = isa.i32().or(loaded.reinterpret_cast(), isa.i32().splat(EXPONENT));
        let is_finite = floats.lt(floats.abs(loaded), floats.splat(65536.0));
        floats.select(loaded, special.reinterpret_cast(), is_finite)
    }
}

/// Converts sign-extended bits with no instruction for it, as in WebAssembly. With its fields moved
/// to those of an `f32`, an `f16` is too small by the difference of the two biases, even if subnormal.
#[inline(always)]
fn from_finite_f16<I: Isa>(isa: I, bits: I::I32) -> I::F32 {
    const FIELDS: i32 = 0x8fff_e000_u32.cast_signed();
    const REBIAS: f32 = (1u128 << (127 - 15)) as f32;
    let (integers, floats) = (isa.i32(), isa.f32());
    let moved = integers.and(integers.shift_left::<13>(bits), integers.splat(FIELDS));
    floats.mul(moved.reinterpret_cast(), floats.splat(REBIAS))
}

/// Without an instruction for it, telling infinities and NaNs apart would double the work of a load.
pub(crate) fn can_load_f16(values: &[f16]) -> bool {
    cfg!(target_arch = "x86_64") && lanes() >= 8
        || vectorised(
            #[inline(always)]
            || values.iter().fold(true, |all, it| all & it.is_finite()),
        )
}

/// The nearest value of a float dtype, in a form that vectorises.
#[inline(always)]
pub(crate) fn rounded(x: f32, dtype: DType) -> f32 {
    use DType::{BF16, Bool, F16, F32, I8, I16, I32, I64, U8, U32};
    match dtype {
        F16 => round_to_f16(x),
        BF16 => round_to_bf16(x),
        F32 | I64 | I32 | U32 | I16 | I8 | U8 | Bool => x,
    }
}

#[inline(always)]
fn round_to_f16(x: f32) -> f32 {
    const EXPONENT: u32 = 0x7f80_0000;
    // Adding a number 2^13 times as large pushes out the 13 bits that an `f16` lacks.
    let exponent = (x.to_bits() & EXPONENT).clamp((127 - 14) << 23, (127 + 15) << 23);
    let shift = f32::from_bits(exponent + (13 << 23));
    let size = x.abs() + shift - shift;
    (if size > f16::MAX.to_f32_const() { f32::INFINITY } else { size }).copysign(x)
}

#[inline(always)]
fn round_to_bf16(x: f32) -> f32 {
    let rounded = x.to_bits().wrapping_add(0x7fff + (x.to_bits() >> 16 & 1)) & 0xffff_0000;
    if x.is_nan() { x } else { f32::from_bits(rounded) }
}

#[cfg(test)]
mod tests {
    use rten_simd::isa::GenericIsa;

    use super::*;

    /// The portable code is what WebAssembly and ARM run, and no other native test reaches it.
    #[test]
    fn portable_loads_are_exact() {
        fn check<T: Narrow>(value: T, expected: f32) {
            // SAFETY: no vector is longer.
            let loaded = unsafe { T::load(GenericIsa::new(), [value; LINE].as_ptr()) };
            let is_right =
                |it: f32| it.to_bits() == expected.to_bits() || it.is_nan() && expected.is_nan();
            assert!(loaded.to_array().into_iter().all(is_right));
        }
        for bits in 0..=u16::MAX {
            let (half, brain) = (f16::from_bits(bits), bf16::from_bits(bits));
            half.is_finite().then(|| check(half, half.into()));
            check(AnyF16(half), half.into());
            (!brain.is_nan()).then(|| check(brain, brain.into()));
            check(bits as i8, (bits as i8).into());
            check(bits as u8, (bits as u8).into());
        }
    }

    #[test]
    fn rounding_agrees_with_the_library() {
        let ties = (0..=u32::MAX >> 12).map(|high| high << 12);
        for bits in ties.flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]) {
            let x = f32::from_bits(bits);
            let pairs = [
                (round_to_f16(x), f16::from_f32(x).to_f32()),
                (round_to_bf16(x), bf16::from_f32(x).to_f32()),
            ];
            for (ours, theirs) in pairs {
                assert!(
                    ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(),
                    "{x:e}"
                );
            }
        }
    }
}
