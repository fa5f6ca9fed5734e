//! Reductions and scans.

pub(crate) mod arg;
pub(crate) mod cumulative;
pub(crate) mod sums;
