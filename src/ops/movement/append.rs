//! Extending a cache in place.

use super::Concat;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Operator, Role, Shapes, TensorInfo};

/// A [`Concat`] whose first input is already in the output's memory, which has
/// [spare capacity](crate::ir::capacity_along) along the axis. Only planning makes one.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Append {
    pub axis: usize,
}

impl Append {
    fn concat(&self) -> Concat {
        Concat { axis: self.axis as i64 }
    }
}

impl Operator for Append {
    fn name(&self) -> &'static str {
        "Append"
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        self.concat().dtypes(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        self.concat().shapes(inputs, assume)
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::ShapeOnly } else { Role::Data }
    }
}
