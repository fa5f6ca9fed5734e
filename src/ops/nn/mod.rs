//! The layers of neural networks that are more than a matmul or an elementwise function.

mod attention;
mod batch_norm;
mod dropout;
mod normalisation;
mod rotary;
mod softmax;
mod stop_gradient;

pub(crate) use attention::{Attention, Effect, Guard, Mask, in_order};
pub(crate) use batch_norm::BatchNorm;
pub(crate) use dropout::Dropout;
pub(crate) use normalisation::Normalisation;
pub(crate) use rotary::Rotary;
pub(crate) use softmax::Softmax;
pub(crate) use stop_gradient::StopGradient;
