//! Spreading channels over blocks of pixels.

use super::view::View;
use super::{Identity, Keyword, Lowering, Operand, Operator, Spelling};
use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};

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

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let (side, area) = (self.side, self.side.saturating_mul(self.side));
        match *inputs[0].shape() {
            [images, depth, height, width] if side > 0 && depth % area == 0 => {
                let [height, width] = [height, width].map(|len| len.saturating_mul(side));
                Ok(vec![vec![images, depth / area, height, width]])
            }
            _ => Err(invalid!("{} cannot be spread over blocks of side {side}", inputs[0].ty)),
        }
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (from, side, channels) = (cx.inputs[0].shape(), self.side, cx.output().shape()[1]);
        let (depth, order) = match self.order {
            ChannelOrder::PixelFirst => ([side, side, channels], [0, 3, 4, 1, 5, 2]),
            ChannelOrder::ChannelFirst => ([channels, side, side], [0, 1, 4, 2, 5, 3]),
        };
        let axes = View::whole(&[&from[..1], &depth, &from[2..]].concat()).axes;
        View { start: 0, axes: order.map(|axis| axes[axis]).into() }.lower(cx);
        Ok(())
    }
}
