//! Elementwise functions of one tensor.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Kind, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::{all_broadcast, all_floats, all_numbers};

/// Each keeps a NaN. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unary {
    // Of any number.
    Abs,
    Neg,
    Relu,
    Sign,
    // Of floats.
    Ceil,
    Cos,
    Erf,
    Exp,
    Floor,
    Gelu,
    /// The approximation that has `tanh` in place of `erf`.
    GeluTanh,
    HardSwish,
    Log,
    Reciprocal,
    /// Ties go to even.
    Round,
    Sigmoid,
    Sin,
    Softplus,
    Sqrt,
    Tanh,
}

impl Operator for Unary {
    fn name(&self) -> &'static str {
        match self {
            Self::Abs => "Abs",
            Self::Neg => "Neg",
            Self::Relu => "Relu",
            Self::Sign => "Sign",
            Self::Ceil => "Ceil",
            Self::Cos => "Cos",
            Self::Erf => "Erf",
            Self::Exp => "Exp",
            Self::Floor => "Floor",
            Self::Gelu | Self::GeluTanh => "Gelu",
            Self::HardSwish => "HardSwish",
            Self::Log => "Log",
            Self::Reciprocal => "Reciprocal",
            Self::Round => "Round",
            Self::Sigmoid => "Sigmoid",
            Self::Sin => "Sin",
            Self::Softplus => "Softplus",
            Self::Sqrt => "Sqrt",
            Self::Tanh => "Tanh",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if *self == Self::GeluTanh {
            node.string("approximate", "tanh");
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let numbers = all_numbers(inputs)?;
        match self {
            Self::Abs | Self::Neg | Self::Relu | Self::Sign => Ok(numbers),
            _ => all_floats(inputs),
        }
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        all_broadcast(inputs, assume)
    }

    fn kind(&self) -> Kind {
        Kind::Elementwise
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
