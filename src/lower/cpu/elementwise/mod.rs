//! Elementwise chains: a loop for each operator, run over blocks that stay in the cache.

mod arctangent;
pub(crate) mod binary;
pub(crate) mod blocks;
pub(crate) mod cast;
pub(crate) mod loops;
pub(crate) mod unary;
