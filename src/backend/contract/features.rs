//! The optional abilities of a device, by which an operator's implementation is chosen.

/// A set of abilities: those that a device has, or those that an implementation needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Features(u32);

impl Features {
    pub const NONE: Self = Self(0);
    /// The device has its vendor's BLAS, and so takes [`Gemm`](super::Gemm) commands.
    pub const BLAS: Self = Self(1);
    /// Built-in kernels may shuffle within subgroups, whose size they do not know.
    pub const SUBGROUPS: Self = Self(2);
    /// They may multiply cooperative matrices of `f16` into sums of `f32`.
    pub const MATRICES: Self = Self(4);
    /// They may use `dot4I8Packed`.
    pub const DOT_PRODUCTS: Self = Self(8);
    /// Its BLAS multiplies `f16` too, and can add a bias.
    pub const BLAS_LT: Self = Self(16);
    /// The same for `bf16`.
    pub const BLAS_BF16: Self = Self(32);
    /// All that a device could have on this platform.
    pub const POSSIBLE: Self = if cfg!(target_family = "wasm") {
        Self::SUBGROUPS.with(Self::DOT_PRODUCTS, true)
    } else {
        Self(!0)
    };

    pub const fn with(self, other: Self, is_there: bool) -> Self {
        if is_there { Self(self.0 | other.0) } else { self }
    }

    /// Whether this set has every ability in `other`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// Each after a comma.
impl std::fmt::Display for Features {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let all = [
            (Self::BLAS, "BLAS"),
            (Self::SUBGROUPS, "subgroups"),
            (Self::MATRICES, "tensor cores"),
            (Self::DOT_PRODUCTS, "int8 dot products"),
        ];
        all.iter().filter(|it| self.contains(it.0)).try_for_each(|(_, name)| write!(f, ", {name}"))
    }
}

/// What else the choice of an implementation may depend on.
#[derive(Clone, Default)]
pub(crate) struct Profile {
    /// The device and its driver. What has been measured holds for all that have the same.
    pub identity: String,
    pub is_software: bool,
    /// With [`Features::MATRICES`]: their side, and the likely size of a subgroup.
    pub matrix_edge: usize,
    pub subgroup_size: usize,
}
