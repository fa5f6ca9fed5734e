//! Operators that read or write at positions which are data.

mod gather;
mod replace_slice;
mod scatter;

pub(crate) use gather::Gather;
pub(crate) use replace_slice::ReplaceSlice;
pub(crate) use scatter::Scatter;
pub use scatter::ScatterMode;
