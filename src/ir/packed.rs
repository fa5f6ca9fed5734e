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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Encoding {
    F32,
    F16,
    BF16,
    I8,
    U8,
    /// Two to a byte, the first in the low half.
    I4,
    U4,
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

    pub fn has_four_bits(self) -> bool {
        matches!(self, Self::I4 | Self::U4)
    }

    /// The narrowest dtype that holds an element.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::I8 | Self::I4 => DType::I8,
            Self::U8 | Self::U4 => DType::U8,
        }
    }
}

/// A value is `(element - zero) × scale`. The matrix is cut into blocks, and each has one `f32`
/// scale and one zero point. Their lists follow the elements in the same memory, so a kernel needs
/// only one binding for all.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Scaling {
    /// The rows and columns of a block.
    pub block: [usize; 2],
    /// How far in the lists the next block down is, and the next across.
    pub strides: [usize; 2],
    /// The number of blocks.
    pub count: usize,
    /// Where the list of scales starts, in bytes.
    pub scales_at: usize,
    pub zeros: Zeros,
    /// The float to which a value is then rounded.
    pub rounding: DType,
}

impl Scaling {
    /// The scale and the zero point of a block, from the weight's memory.
    pub fn factors(&self, encoding: Encoding, memory: &[u8], block: usize) -> [f32; 2] {
        let float = |at: usize| f32::from_le_bytes(memory[at..].as_chunks().0[block]);
        let zero = match self.zeros {
            Zeros::All(zero) => zero.into(),
            Zeros::Bytes(at) if encoding.dtype() == DType::I8 => {
                memory[at + block].cast_signed().into()
            }
            Zeros::Bytes(at) => memory[at + block].into(),
            Zeros::Floats(at) => float(at),
        };
        [float(self.scales_at), zero]
    }
}

/// A weight's zero points. A list is given by the byte at which it starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Zeros {
    /// The same for every block.
    All(u8),
    /// In the elements' [dtype](Encoding::dtype), which is `i8` or `u8`.
    Bytes(usize),
    Floats(usize),
}

impl Format {
    /// Whether the elements must be converted before they are multiplied.
    pub fn is_narrow(&self) -> bool {
        self.encoding != Encoding::F32
    }
}
