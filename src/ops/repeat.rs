//! Operators that repeat their input, as views with strides of zero: Expand and Tile.

use super::view::View;
use super::walk::broadcast;
use super::{Identity, Lowering, Operand, Operator, Role, Spelling, data_and_integers};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::limits::MAX_RANK;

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

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let (shape, mut sizes) = (inputs[0].shape(), inputs[1].sizes()?);
        if *self == Self::Expand {
            return Ok(vec![broadcast(shape, &sizes)?]);
        }
        ensure!(sizes.len() == shape.len(), "the repeats {sizes:?} do not suit {shape:?}");
        sizes.iter_mut().zip(shape).for_each(|(size, &len)| *size = size.saturating_mul(len));
        Ok(vec![sizes])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    /// Either way, each axis is some copies of the input's.
    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (mut own, mut axes) = (View::whole(cx.inputs[0].shape()).axes, Vec::new());
        for &total in cx.output().shape().iter().rev() {
            let (len, stride) = own.pop().unwrap_or((1, [0]));
            axes.extend([(len, stride), (total / len, [0])]);
        }
        axes.retain(|&(len, _)| len > 1);
        axes.reverse();
        if axes.len() > MAX_RANK {
            return Err(unsupported!("{} has too many axes to be tiled", cx.inputs[0].ty));
        }
        View { start: 0, axes }.lower(cx);
        Ok(())
    }
}
