//! Looking into a sequence: describing it, timing it, and checking its results.

pub(super) mod check;
pub(super) mod compare;
mod json;
mod samples;
pub(super) mod sanity;
pub(super) mod trace;
pub(super) mod verify;
