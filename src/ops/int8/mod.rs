//! Quantized tensors: converting to and from them, and their matrix product.

mod dynamic;
mod kernels;
mod linear;
mod matmul;
mod packing;

pub(crate) use dynamic::DynamicQuantize;
pub(crate) use linear::{Granularity, Linear};
pub(crate) use matmul::MatMulInteger;
pub(super) use packing::pack_constant;
