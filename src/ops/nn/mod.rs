//! The layers of neural networks that are more than a matmul or an elementwise function.

mod batch_norm;
mod dropout;
mod softmax;

pub(crate) use batch_norm::BatchNorm;
pub(crate) use dropout::Dropout;
pub(crate) use softmax::Softmax;
