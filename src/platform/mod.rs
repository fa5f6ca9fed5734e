//! What differs between an operating system and a browser.

#[cfg(target_arch = "aarch64")]
pub(crate) mod arm;
pub(crate) mod simd;
#[cfg_attr(all(test, shuttle), path = "shuttle.rs")]
pub(crate) mod sync;
#[cfg_attr(not(target_family = "wasm"), path = "native.rs")]
#[cfg_attr(target_family = "wasm", path = "web/mod.rs")]
mod system;
pub(crate) mod widening;
mod worker;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

pub(crate) use system::*;
#[cfg(target_family = "wasm")]
pub use system::{Engine, block_on, resume, set_engine};
pub(crate) use worker::{Patience, Worker};

/// In a build without optimisation, naga needs several times the stack that a thread has by default.
pub(crate) const DEEP_STACK: usize = 32 << 20;
