//! Spreading channels over blocks of pixels.

use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::ir::{Assumptions, Expr, Identity, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::Keyword;

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct DepthToSpace {
    /// The side of a block.
    pub side: usize,
    pub order: ChannelOrder,
}

/// What varies the slowest along the input's channels.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ChannelOrder {
    PixelFirst,
    ChannelFirst,
}

impl Keyword for ChannelOrder {
    const ALL: &[(&str, Self)] = &[("DCR", Self::PixelFirst), ("CRD", Self::ChannelFirst)];
}

impl Operator for DepthToSpace {
    fn name(&self) -> &'static str {
        "DepthToSpace"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("blocksize", self.side as i64).string("mode", self.order.word());
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Ok(inputs.to_vec())
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let misfit =
            || invalid!("{} cannot be spread over blocks of side {}", inputs[0], self.side);
        let side = Expr::from(self.side);
        let [images, depth, height, width] = *inputs[0].shape else { return Err(misfit()) };
        let channels = assume.quotient(depth, side * side);
        Ok(vec![vec![images, channels.ok_or_else(misfit)?, height * side, width * side]])
    }
}
