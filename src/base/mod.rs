//! Plain values, settings and small containers, which everything else is built from.

pub mod config;
pub(crate) mod dtype;
pub(crate) mod error;
pub(crate) mod fingerprint;
pub(crate) mod flags;
pub(crate) mod free_list;
pub(crate) mod host_memory;
pub(crate) mod limits;
pub(crate) mod locator;
pub(crate) mod small_map;
pub(crate) mod tensor;
pub(crate) mod weak_cache;
