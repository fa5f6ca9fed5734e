//! The locks, atomics and threads that nodes and the CPU backend are made of.
//!
//! `scripts/check-schedules` swaps them for those of `shuttle.rs`. So that no thread stops where
//! shuttle cannot see it, a lock that is held while one of these is used must be one of these too.

pub(crate) use std::sync::{Barrier, atomic};
pub(crate) use std::{hint, thread, thread_local};

pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};
