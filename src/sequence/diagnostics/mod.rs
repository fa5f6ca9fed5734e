//! Looking into a sequence: describing it, timing it, and checking its results.

pub(super) mod compare;
mod json;
pub(super) mod sanity;
pub(super) mod trace;
pub(super) mod verify;
