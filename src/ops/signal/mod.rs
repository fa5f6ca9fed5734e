//! Signal processing: Fourier transforms, and the filters of a mel spectrogram.

mod fourier;
mod mel;

pub(crate) use fourier::{Dft, Stft};
pub(crate) use mel::MelWeights;
