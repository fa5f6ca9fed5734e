//! Attention, softmax and the normalisations.

pub(crate) mod attention;
pub(crate) mod batch_norm;
pub(crate) mod decode;
pub(crate) mod normalisation;
pub(crate) mod rotary;
pub(crate) mod softmax;
