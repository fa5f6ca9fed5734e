//! Constants that are stored as the code which reads them wants them, not as their types say.

use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::host_memory::HostMemory;

/// A constant as one input of one operator. Its type is still that of the values it stands for, so
/// no operator's meaning depends on how its weights are stored.
pub(crate) struct Packed {
    pub memory: Arc<HostMemory>,
    /// Present unless the operator has only one way to pack this input.
    pub format: Option<Format>,
}

/// How the values of a weight are found in its memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Format {
    pub encoding: Encoding,
    /// The rows and columns of a matrix that has the elements in the order of the file.
    pub sides: [usize; 2],
    /// Whether the weight is the transpose of that matrix, and not just it in another shape.
    pub is_transposed: bool,
    /// Whether the elements have been rearranged into the CPU's panels.
    pub is_in_panels: bool,
    pub scaling: Option<Scaling>,
}

/// What an element of a weight is stored as.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Encoding {
    F32,
    F16,
    BF16,
    I8,
    U8,
}

impl Encoding {
    pub fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F32 => Some(Self::F32),
            DType::F16 => Some(Self::F16),
            DType::BF16 => Some(Self::BF16),
            DType::I8 => Some(Self::I8),
            DType::U8 => Some(Self::U8),
            DType::I64 | DType::I32 | DType::U32 | DType::I16 | DType::Bool => None,
        }
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::I8 => DType::I8,
            Self::U8 => DType::U8,
        }
    }
}

/// A value is `(element - zero) × scale`. The matrix is cut into blocks, and each has one `f32`
/// scale and perhaps one zero point, which is encoded as the elements are. Both lists follow the
/// elements in the same memory, so a kernel needs only one binding for all.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Scaling {
    /// The rows and columns of a block.
    pub block: [usize; 2],
    /// How far in the lists the next block down is, and the next across.
    pub strides: [usize; 2],
    /// The number of blocks.
    pub count: usize,
    /// Where the lists start, in bytes.
    pub scales_at: usize,
    pub zeros_at: Option<usize>,
    /// The float to which a value is then rounded.
    pub rounding: DType,
}

impl Format {
    /// Whether the elements must be converted before they are multiplied.
    pub fn is_narrow(&self) -> bool {
        self.encoding != Encoding::F32
    }
}
