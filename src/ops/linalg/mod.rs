//! Matrix products.

mod matmul;
mod with_epilogue;

pub(crate) use matmul::{MatMul, StackAxes};
pub(crate) use with_epilogue::WithEpilogue;
