//! Queueing runs of a plan, and following them to their end.

pub(super) mod caches;
mod callbacks;
mod defragment;
mod dispatch;
pub(super) mod dynamic;
mod flight;
#[cfg(all(feature = "dist", not(target_family = "wasm")))]
mod groups;
pub(super) mod queue;
pub(super) mod recorded;
pub(super) mod runner;
pub(super) mod targets;
