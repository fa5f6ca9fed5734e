//! Dropping the padding from a result whose length depends on the data.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Operator, Role, Shapes, Spelling, TensorInfo};
use crate::ops::single;

/// Takes an output of [`Unique`](super::Unique) or [`Suppression`](super::Suppression), and how
/// many of its rows are not padding.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Prefix;

impl Operator for Prefix {
    fn name(&self) -> &'static str {
        "Slice"
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    /// ONNX's own operators give no padding.
    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.op_type = "Identity";
        Ok(())
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![inputs[0]])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        Ok(vec![[&[single(&inputs[1], assume)?], &inputs[0].shape[1..]].concat()])
    }

    fn role(&self, input: usize) -> Role {
        [Role::Data, Role::Parameter][input]
    }
}
