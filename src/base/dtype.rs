//! Element types.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use super::error::{Error, Result, invalid, listed};

/// The type of a tensor's elements. Every device lays them out as the host does.
///
/// It prints as its name in lower case, such as `f32`, and parses from that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// A 32-bit float.
    F32,
    /// A 16-bit IEEE float. Arithmetic on it is done in 32 bits, then rounded.
    F16,
    /// A signed 64-bit integer.
    I64,
    /// A signed 32-bit integer.
    I32,
    /// An unsigned 32-bit integer.
    U32,
    /// A signed 16-bit integer.
    I16,
    /// A signed 8-bit integer.
    I8,
    /// An unsigned 8-bit integer.
    U8,
    /// One byte holding 0 or 1.
    Bool,
    /// The upper 16 bits of an `f32`: its range, with 8 bits of precision. Arithmetic on it is done
    /// in 32 bits, then rounded.
    BF16,
}

impl DType {
    pub(crate) const ALL: [Self; 10] = {
        use DType::*;
        [F32, F16, BF16, I64, I32, U32, I16, I8, U8, Bool]
    };

    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::I64 => 8,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F16 | Self::BF16 | Self::I16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        match self {
            Self::F32 | Self::F16 | Self::BF16 => true,
            Self::I64 | Self::I32 | Self::U32 | Self::I16 | Self::I8 | Self::U8 | Self::Bool => {
                false
            }
        }
    }

    /// Whether this is a float that is only for storage, and is computed in `f32`.
    pub(crate) const fn is_narrow_float(self) -> bool {
        self.is_float() && self.size() < 4
    }

    /// The lowest and the highest value, as far as an `i64` can tell. A float reaches infinity.
    pub(crate) const fn limits(self) -> (i64, i64) {
        let spare = 64 - 8 * self.size();
        match self {
            Self::Bool => (0, 1),
            Self::U32 | Self::U8 => (0, (u64::MAX >> spare) as i64),
            Self::I64 | Self::I32 | Self::I16 | Self::I8 => (i64::MIN >> spare, i64::MAX >> spare),
            Self::F32 | Self::F16 | Self::BF16 => (i64::MIN, i64::MAX),
        }
    }

    /// `f32` or `i64`: whichever holds all of its values.
    pub(crate) const fn widest(self) -> Self {
        if self.is_float() { Self::F32 } else { Self::I64 }
    }

    /// The integer type of the same size, in which elements are moved without being interpreted.
    pub(crate) const fn bits(self) -> Self {
        match self {
            Self::I64 => Self::I64,
            Self::F32 | Self::I32 | Self::U32 => Self::U32,
            Self::F16 | Self::BF16 | Self::I16 => Self::I16,
            Self::I8 | Self::U8 | Self::Bool => Self::U8,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::I64 => "i64",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I16 => "i16",
            Self::I8 => "i8",
            Self::U8 => "u8",
            Self::Bool => "bool",
        })
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|it| it.to_string() == name);
        found.ok_or_else(|| invalid!("{name:?} is not a dtype; they are {}", listed(Self::ALL)))
    }
}

/// A Rust type that a tensor can hold: one per [`DType`]. It cannot be implemented for others.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The matching dtype.
    const DTYPE: DType;
}

mod sealed {
    #[expect(unnameable_types, reason = "that is what seals it")]
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(
    f32 => F32, f16 => F16, bf16 => BF16, i64 => I64, i32 => I32, u32 => U32,
    i16 => I16, i8 => I8, u8 => U8, bool => Bool
);
