//! Joining tensors along an axis.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Expr, Identity, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::{axis, common_dtype};

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Concat {
    pub axis: i64,
}

impl Operator for Concat {
    fn name(&self) -> &'static str {
        "Concat"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("axis", self.axis);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![common_dtype(inputs)?])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let rank = inputs.iter().map(TensorInfo::rank).max().unwrap_or(0);
        let axis = axis(self.axis, rank)?;
        // As in ONNX Runtime, an input that adds nothing may have any other sizes. Decoders start
        // with such a cache, and PyTorch lets an empty list stand for one.
        let adds_nothing =
            |it: &[Expr]| it == [Expr::ZERO] || it.len() == rank && it[axis] == Expr::ZERO;
        let shapes = || inputs.iter().map(|input| &input.shape[..]);
        let widest = shapes().find(|it| it.len() == rank).unwrap_or_default();
        let mut parts = shapes().filter(|it| !adds_nothing(it));
        let first = parts.next().unwrap_or(widest);
        ensure!(first.len() == rank, "cannot join {first:?} and {widest:?} along axis {axis}");
        let mut shape = first.to_vec();
        for other in parts {
            ensure!(
                other.len() == rank
                    && (0..rank).all(|i| i == axis || assume.equal(other[i], first[i])),
                "cannot join {first:?} and {other:?} along axis {axis}"
            );
            for (i, (len, &its)) in shape.iter_mut().zip(other).enumerate() {
                *len = if i == axis {
                    *len + its
                } else if len.number().is_some() {
                    *len
                } else {
                    its
                };
            }
        }
        Ok(vec![shape])
    }
}
