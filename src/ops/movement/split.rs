//! Cutting a tensor into parts along an axis.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Expr, Identity, Operator, Role, Shapes, Spelling, TensorInfo};
use crate::ops::{axis, check_sizes, data_and_integers};

/// Takes the data, and optionally the parts' sizes. Without them the parts are equal, but that the
/// last may be smaller.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Split {
    pub axis: i64,
    pub parts: usize,
}

impl Operator for Split {
    fn name(&self) -> &'static str {
        "Split"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if node.int("axis", self.axis).inputs.len() == 1 {
            node.int("num_outputs", self.parts as i64);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        ensure!(self.parts > 0, "there must be at least one part");
        Ok(data_and_integers(inputs)?.repeat(self.parts))
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (shape, parts) = (&inputs[0].shape, self.parts);
        let axis = axis(self.axis, shape.len())?;
        let len = shape[axis];
        let sizes = match (inputs.get(1), len.size()) {
            (Some(sizes), _) => sizes.list()?,
            (None, Some(len)) => {
                let each = len.div_ceil(parts);
                let mut sizes = vec![each.into(); parts];
                sizes[parts - 1] = len.saturating_sub(each * (parts - 1)).into();
                sizes
            }
            (None, None) => vec![len.exact_quotient(parts.into()).unwrap_or(Expr::Unknown); parts],
        };
        check_sizes(&sizes, assume)?;
        ensure!(
            sizes.len() == parts
                && assume.equal(sizes.iter().fold(Expr::ZERO, |sum, &it| sum + it), len),
            "an axis of {len:?} does not split into {parts} parts of {sizes:?}"
        );
        Ok(sizes
            .iter()
            .map(|&size| [&shape[..axis], &[size], &shape[axis + 1..]].concat())
            .collect())
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }
}
