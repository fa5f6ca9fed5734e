//! The optional abilities of a device, by which an operator's implementation is chosen.

/// A set of abilities: those that a device has, or those that an implementation needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Features(u32);

impl Features {
    pub const NONE: Self = Self(0);
    /// The device has its vendor's BLAS, and so takes [`Gemm`](super::Gemm) commands.
    pub const BLAS: Self = Self(1);

    /// Whether this set has every ability in `other`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}
