//! Arm's dot product of bytes, whose intrinsic is not yet stable.

use std::arch::aarch64::int32x4_t;
use std::arch::{asm, is_aarch64_feature_detected};

pub(crate) fn has_dot() -> bool {
    is_aarch64_feature_detected!("dotprod")
}

/// Adds to each lane the four products of its signed bytes.
///
/// # Safety
/// The processor must [have it](has_dot).
#[target_feature(enable = "dotprod")]
#[inline]
pub(crate) fn dot(mut sums: int32x4_t, left: int32x4_t, right: int32x4_t) -> int32x4_t {
    // SAFETY: it only computes in registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums, in(vreg) left, in(vreg) right,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}
