//! Reductions and scans.

pub(crate) mod arg;
pub(crate) mod cumsum;
pub(crate) mod sums;
