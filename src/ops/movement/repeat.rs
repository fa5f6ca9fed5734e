//! Operators that repeat their input: Expand and Tile.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Identity, Operator, Role, Shapes, Spelling, TensorInfo};
use crate::ops::{broadcast, check_sizes, data_and_integers};

/// Takes the data, and a size for each axis.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Repeat {
    /// The sizes are a shape to broadcast with.
    Expand,
    /// The sizes are numbers of copies.
    Tile,
}

impl Operator for Repeat {
    fn name(&self) -> &'static str {
        match self {
            Self::Expand => "Expand",
            Self::Tile => "Tile",
        }
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (shape, sizes) = (&inputs[0].shape, inputs[1].list()?);
        check_sizes(&sizes, assume)?;
        if *self == Self::Expand {
            return Ok(vec![broadcast(shape, &sizes, assume)?]);
        }
        ensure!(sizes.len() == shape.len(), "the repeats {sizes:?} do not suit {shape:?}");
        Ok(vec![sizes.iter().zip(shape).map(|(&copies, &len)| copies * len).collect()])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }
}
