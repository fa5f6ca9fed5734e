//! Comparing two tensors, with broadcasting.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Kind, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::{all_broadcast, all_numbers, common_dtype};

/// None holds for a NaN, and -0 equals 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Comparison {
    Equal,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "==",
            Self::Less => "<",
            Self::LessOrEqual => "<=",
            Self::Greater => ">",
            Self::GreaterOrEqual => ">=",
        }
    }
}

impl Operator for Comparison {
    fn name(&self) -> &'static str {
        match self {
            Self::Equal => "Equal",
            Self::Less => "Less",
            Self::LessOrEqual => "LessOrEqual",
            Self::Greater => "Greater",
            Self::GreaterOrEqual => "GreaterOrEqual",
        }
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        match self {
            Self::Equal => _ = common_dtype(inputs)?,
            _ => _ = all_numbers(inputs)?,
        }
        Ok(vec![DType::Bool])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        all_broadcast(inputs, assume)
    }

    fn kind(&self) -> Kind {
        Kind::Elementwise
    }
}
