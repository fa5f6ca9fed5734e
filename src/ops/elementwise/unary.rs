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
    Acos,
    Acosh,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Ceil,
    Cos,
    Cosh,
    /// `exp(x) - 1` where `x` is negative, and elsewhere `x`.
    Elu,
    Erf,
    Exp,
    Expm1,
    Floor,
    Gelu,
    /// The approximation that has `tanh` in place of `erf`.
    GeluTanh,
    HardSwish,
    Log,
    Log1p,
    Reciprocal,
    /// Ties go to even.
    Round,
    Sigmoid,
    Sin,
    Sinh,
    Softplus,
    Sqrt,
    Tan,
    Tanh,
}

impl Operator for Unary {
    fn name(&self) -> &'static str {
        match self {
            Self::Abs => "Abs",
            Self::Neg => "Neg",
            Self::Relu => "Relu",
            Self::Sign => "Sign",
            Self::Acos => "Acos",
            Self::Acosh => "Acosh",
            Self::Asin => "Asin",
            Self::Asinh => "Asinh",
            Self::Atan => "Atan",
            Self::Atanh => "Atanh",
            Self::Ceil => "Ceil",
            Self::Cos => "Cos",
            Self::Cosh => "Cosh",
            Self::Elu => "Elu",
            Self::Erf => "Erf",
            Self::Exp => "Exp",
            Self::Expm1 => "Expm1",
            Self::Floor => "Floor",
            Self::Gelu | Self::GeluTanh => "Gelu",
            Self::HardSwish => "HardSwish",
            Self::Log => "Log",
            Self::Log1p => "Log1p",
            Self::Reciprocal => "Reciprocal",
            Self::Round => "Round",
            Self::Sigmoid => "Sigmoid",
            Self::Sin => "Sin",
            Self::Sinh => "Sinh",
            Self::Softplus => "Softplus",
            Self::Sqrt => "Sqrt",
            Self::Tan => "Tan",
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
