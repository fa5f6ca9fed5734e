//! Operators whose output has, at each place, a function of the inputs' elements at that place.

mod binary;
mod bitwise;
mod cast;
mod comparison;
mod fused;
mod logic;
mod narrow;
mod unary;
mod weighting;

pub(crate) use binary::Binary;
pub(crate) use bitwise::{BitCast, Bitwise};
pub(crate) use cast::Cast;
pub(crate) use comparison::Comparison;
pub(crate) use fused::{Fused, Member};
pub(crate) use logic::Logic;
pub(crate) use narrow::Narrow;
pub(crate) use unary::Unary;
pub(crate) use weighting::Weighting;
