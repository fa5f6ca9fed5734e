//! Applying an epilogue to a matmul's results while they are in registers, or in the cache.

pub(crate) mod registers;
pub(crate) mod sink;
pub(crate) mod steps;
