//! Matrix products, Einstein sums and determinants.

mod determinant;
mod einsum;
mod in_parts;
mod matmul;
mod with_epilogue;

pub(crate) use determinant::Determinant;
pub(crate) use einsum::Einsum;
pub(crate) use in_parts::InParts;
pub(crate) use matmul::{MatMul, StackAxes};
pub(crate) use with_epilogue::WithEpilogue;
