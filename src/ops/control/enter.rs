//! The start of a region.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Expr, Kind, Operator, Precision, Shapes, TensorInfo};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Enter {
    /// It takes nothing, and its one output only ties it to its [`If`](super::If).
    Branch,
    /// It takes the initial values of what a [`Loop`](super::Loop) carries. It gives the body the
    /// number of the iteration, and then what is carried into that iteration.
    Loop,
}

impl Operator for Enter {
    fn name(&self) -> &'static str {
        match self {
            Self::Branch => "If",
            Self::Loop => "Loop",
        }
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Ok([&[DType::I64], inputs].concat())
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        let carried = inputs.iter().map(|it| vec![Expr::Unknown; it.rank()]);
        Ok([Vec::new()].into_iter().chain(carried).collect())
    }

    fn precision(&self) -> Precision {
        Precision::Declared
    }

    fn kind(&self) -> Kind {
        Kind::Control
    }
}
