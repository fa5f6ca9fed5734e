//! Operators on truth values, with broadcasting.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Identity, Kind, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::{all_broadcast, common_dtype};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Logic {
    Not,
    And,
    Or,
    Xor,
    /// The second input where the first is true, and elsewhere the third.
    Where,
}

impl Operator for Logic {
    fn name(&self) -> &'static str {
        match self {
            Self::Not => "Not",
            Self::And => "And",
            Self::Or => "Or",
            Self::Xor => "Xor",
            Self::Where => "Where",
        }
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        ensure!(inputs[0] == DType::Bool, "expected bool, not {}", inputs[0]);
        Ok(vec![common_dtype(if *self == Self::Where { &inputs[1..] } else { inputs })?])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        all_broadcast(inputs, assume)
    }

    fn kind(&self) -> Kind {
        Kind::Elementwise
    }
}
