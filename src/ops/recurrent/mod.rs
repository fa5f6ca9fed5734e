//! Recurrent layers: LSTM, GRU and the plain RNN.

mod activation;
mod layer;

pub(crate) use activation::{GateActivation, GateFunction};
pub(crate) use layer::{Direction, Recurrent, RecurrentCell, RecurrentInput};
