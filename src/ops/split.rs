//! Cutting a tensor into parts along an axis.

use super::view::View;
use super::{Identity, Lowering, Operand, Operator, Role, Slot, Spelling, axis, data_and_integers};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};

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

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let (shape, parts) = (inputs[0].shape(), self.parts);
        let axis = axis(self.axis, shape.len())?;
        let len = shape[axis];
        let sizes = match inputs.get(1) {
            Some(sizes) => sizes.sizes()?,
            None => {
                let mut sizes = vec![len.div_ceil(parts); parts];
                sizes[parts - 1] = len.saturating_sub(sizes[0] * (parts - 1));
                sizes
            }
        };
        ensure!(
            sizes.len() == parts && sizes.iter().copied().fold(0, usize::saturating_add) == len,
            "an axis of {len} does not split into {parts} parts of {sizes:?}"
        );
        Ok(sizes
            .iter()
            .map(|&size| [&shape[..axis], &[size], &shape[axis + 1..]].concat())
            .collect())
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let shape = cx.inputs[0].shape();
        let (axis, mut start) = (axis(self.axis, shape.len())?, 0);
        for (index, part) in cx.outputs.iter().enumerate().filter(|(_, part)| part.len() > 0) {
            let mut view = View { start, ..View::whole(shape) };
            let (len, [stride]) = &mut view.axes[axis];
            *len = part.shape()[axis];
            start += *len as isize * *stride;
            view.copy_to(cx, Slot::Output(index));
        }
        Ok(())
    }
}
