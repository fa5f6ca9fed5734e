//! Quantized tensors: converting to and from them, and their matrix product.

mod dynamic;
mod linear;
mod matmul;
mod weight;

pub(crate) use dynamic::DynamicQuantize;
pub(crate) use linear::{Granularity, Linear};
pub(crate) use matmul::MatMulInteger;
pub(crate) use weight::{Scales, Weight};
