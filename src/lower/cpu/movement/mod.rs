//! Operators that move elements.

pub(crate) mod concat;
pub(crate) mod range;
pub(crate) mod remap;
pub(crate) mod strided;
pub(crate) mod trilu;
