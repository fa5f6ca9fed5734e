//! Quantized tensors: converting to and from them, and their matrix product and convolution.

mod conv;
mod dynamic;
mod linear;
mod matmul;
mod unpack;
mod weight;

pub(crate) use conv::ConvInteger;
pub(crate) use dynamic::DynamicQuantize;
pub(crate) use linear::{Granularity, Linear};
pub(crate) use matmul::MatMulInteger;
pub(crate) use unpack::Unpack;
pub(crate) use weight::{Scales, Weight};
