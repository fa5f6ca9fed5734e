//! Recurrent layers: LSTM, GRU and the plain RNN.

mod activation;
mod layer;

pub(crate) use activation::{GateActivation, GateFunction};
#[cfg(feature = "onnx")]
pub(crate) use layer::Direction;
pub(crate) use layer::{Recurrent, RecurrentCell, RecurrentInput};
