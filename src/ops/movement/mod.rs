//! Operators that reshape, cut, join or repeat tensors, and do no arithmetic on their elements.

mod append;
mod concat;
mod depth_to_space;
mod pad;
mod range;
mod repeat;
mod shape;
mod split;
mod strided;
mod trilu;

pub(crate) use append::Append;
pub(crate) use concat::Concat;
pub(crate) use depth_to_space::{ChannelOrder, DepthToSpace};
pub(crate) use pad::Pad;
pub use pad::PadMode;
pub(crate) use range::{Bounds, Range};
pub(crate) use repeat::Repeat;
pub(crate) use shape::{Count, Flatten, Reshape, Shape, Squeeze, Unsqueeze};
pub(crate) use split::Split;
pub(crate) use strided::{Slice, Transpose};
pub(crate) use trilu::Trilu;
