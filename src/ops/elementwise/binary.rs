//! Elementwise arithmetic on two tensors, with broadcasting.

use std::hash::Hash;

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Identity, Kind, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::{all_broadcast, all_numbers, broadcasts_to};

/// Integers wrap, and divide towards zero. Dividing one by zero is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    /// The remainder that has the dividend's sign.
    Rem,
    /// The remainder that has the divisor's sign.
    Mod,
    /// NaN if either is.
    Min,
    /// NaN if either is.
    Max,
    /// The first, times the second where it is negative.
    PRelu,
}

impl Operator for Binary {
    fn name(&self) -> &'static str {
        match self {
            Self::Add => "Add",
            Self::Sub => "Sub",
            Self::Mul => "Mul",
            Self::Div => "Div",
            Self::Pow => "Pow",
            Self::Rem | Self::Mod => "Mod",
            Self::Min => "Min",
            Self::Max => "Max",
            Self::PRelu => "PRelu",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if *self == Self::Rem {
            node.flag("fmod", true);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_numbers(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (shapes, x, y) = (all_broadcast(inputs, assume)?, &inputs[0].shape, &inputs[1].shape);
        ensure!(
            *self != Self::PRelu || broadcasts_to(y, x, assume),
            "slopes of {y:?} do not fit {x:?}"
        );
        Ok(shapes)
    }

    fn kind(&self) -> Kind {
        Kind::Elementwise
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
