//! What differs between an operating system and a browser.

#[cfg(target_arch = "aarch64")]
pub(crate) mod arm;
pub(crate) mod simd;
#[cfg_attr(all(test, shuttle), path = "shuttle.rs")]
pub(crate) mod sync;
#[cfg_attr(not(target_family = "wasm"), path = "native.rs")]
#[cfg_attr(target_family = "wasm", path = "web.rs")]
mod system;
pub(crate) mod widening;
mod worker;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use std::sync::LazyLock;
use std::time::Duration;

pub(crate) use system::*;
use web_time::Instant;
pub(crate) use worker::{Patience, Worker};

/// In a build without optimisation, naga needs several times the stack that a thread has by default.
pub(crate) const DEEP_STACK: usize = 32 << 20;

/// The time on a monotonic, process-wide clock.
pub(crate) fn now() -> Duration {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed()
}

pub(crate) fn logical_processors() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
