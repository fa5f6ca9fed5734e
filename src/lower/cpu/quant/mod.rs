//! Quantized tensors, and their matrix product.

pub(crate) mod conv;
pub(crate) mod dynamic;
mod finish;
pub(crate) mod kernels;
pub(crate) mod linear;
pub(crate) mod matmul;
pub(crate) mod packing;
