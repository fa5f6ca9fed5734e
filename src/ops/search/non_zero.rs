//! Where the elements that are not zero are.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Operator, Role, Shapes, Spelling, TensorInfo};
use crate::ops::single;

/// Takes the tensor, the running count of such elements in it, and their total. Gives a row of
/// coordinates for each axis.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct NonZero;

impl Operator for NonZero {
    fn name(&self) -> &'static str {
        "NonZero"
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![DType::I64])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        Ok(vec![vec![inputs[0].rank().into(), single(&inputs[2], assume)?]])
    }

    fn role(&self, input: usize) -> Role {
        [Role::ShapeOnly, Role::Data, Role::Parameter][input]
    }
}
