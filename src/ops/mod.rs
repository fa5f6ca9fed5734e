//! The operators' meanings, by family: their dtypes, their shapes and their spelling in ONNX.
//!
//! No file here computes anything. The implementations are in `lower/`, by the same families.

mod axes;
mod control;
mod custom;
mod dtypes;
mod elementwise;
mod index;
mod keyword;
mod linalg;
mod movement;
mod nn;
mod quant;
mod random;
mod recurrent;
mod reduce;
mod search;
mod signal;
mod spatial;

pub(crate) use axes::*;
pub(crate) use control::*;
pub use custom::*;
pub(crate) use dtypes::*;
pub(crate) use elementwise::*;
pub use index::*;
pub(crate) use keyword::*;
pub(crate) use linalg::*;
pub use movement::*;
pub(crate) use nn::*;
pub(crate) use quant::*;
pub(crate) use random::*;
pub(crate) use recurrent::*;
pub(crate) use reduce::*;
pub(crate) use search::*;
pub(crate) use signal::*;
pub use spatial::*;
