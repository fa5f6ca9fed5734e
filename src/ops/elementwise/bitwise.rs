//! Operators on the bits of elements.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{
    Assumptions, Attribute, Identity, Kind, Operator, Precision, Shapes, Spelling, TensorInfo,
};
use crate::ops::{all_broadcast, common_dtype};

/// Of integers, with broadcasting. A shift by a negative number, or by the width or more, shifts
/// every bit out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Bitwise {
    Not,
    And,
    Or,
    Xor,
    ShiftLeft,
    /// A signed integer is filled with its sign.
    ShiftRight,
}

impl Operator for Bitwise {
    fn name(&self) -> &'static str {
        match self {
            Self::Not => "BitwiseNot",
            Self::And => "BitwiseAnd",
            Self::Or => "BitwiseOr",
            Self::Xor => "BitwiseXor",
            Self::ShiftLeft | Self::ShiftRight => "BitShift",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        match self {
            Self::ShiftLeft => _ = node.string("direction", "LEFT"),
            Self::ShiftRight => _ = node.string("direction", "RIGHT"),
            _ => {}
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let dtype = common_dtype(inputs)?;
        ensure!(!dtype.is_float() && dtype != DType::Bool, "expected integers, not {dtype}");
        Ok(vec![dtype])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        all_broadcast(inputs, assume)
    }

    fn kind(&self) -> Kind {
        Kind::Elementwise
    }
}

/// The same bits as another dtype of the same size, which is not `bool`.
///
/// It is never fused, because a kernel holds a narrow float as an `f32`, which loses a NaN's payload.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct BitCast(pub DType);

impl Operator for BitCast {
    fn name(&self) -> &'static str {
        "BitCast"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.set("to", Attribute::DType(self.0));
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let (from, to) = (inputs[0], self.0);
        ensure!(from.size() == to.size(), "{from} and {to} differ in size");
        Ok(vec![to])
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        Ok(vec![inputs[0].shape.clone()])
    }

    fn precision(&self) -> Precision {
        Precision::Declared
    }
}
