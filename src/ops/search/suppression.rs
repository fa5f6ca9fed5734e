//! Non-maximum suppression: keeping the best of each group of boxes that overlap.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, listed};
use crate::ir::{Assumptions, Expr, Identity, Operator, Role, Shapes, Spelling, TensorInfo};
use crate::ops::{check_single, single};

/// Takes boxes of `[batch, count, 4]`, scores of `[batch, classes, count]`, the most to keep of
/// each class, the greatest overlap to allow, and optionally the score that a box must exceed.
/// Gives rows of a batch, a class and a box, and then rows of -1 up to the most that there can be.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Suppression {
    /// Whether a box is its centre and its sides, and not two corners.
    pub is_centred: bool,
}

impl Operator for Suppression {
    fn name(&self) -> &'static str {
        "NonMaxSuppression"
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.flag("center_point_box", self.is_centred);
        Ok(())
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        use DType::{F32, I64};
        let (wanted, given) = ([F32, F32, I64, F32, F32], listed(inputs));
        ensure!(wanted.starts_with(inputs), "the inputs must be {}, not {given}", listed(wanted));
        Ok(vec![I64])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (boxes, scores) = (&inputs[0], &inputs[1]);
        let fits = scores.rank() == 3
            && assume.same_shape(&boxes.shape, &[scores.shape[0], scores.shape[2], 4.into()]);
        ensure!(fits, "the scores {scores} are not for the boxes {boxes}");
        inputs[3..].iter().try_for_each(|it| check_single(it, assume))?;
        let most = single(&inputs[2], assume)?.number().zip(scores.shape[2].number());
        let most = most.map_or(Expr::Unknown, |(most, count)| Expr::Number(most.clamp(0, count)));
        Ok(vec![vec![scores.shape[0] * scores.shape[1] * most, 3.into()]])
    }

    fn role(&self, input: usize) -> Role {
        if input == 2 { Role::Parameter } else { Role::Data }
    }
}
