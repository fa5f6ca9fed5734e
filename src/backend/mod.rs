//! The contract between the runtime and a device, public to read and sealed.
//!
//! No backend can be implemented or called outside this crate, so any release may change this.
//!
//! # Design
//!
//! - **A backend is one stream.** It executes [`Batch`]es in the order given, and says when each
//!   is done. Streams of one device share a memory domain.
//! - **It knows no operators.** They arrive as a handful of [`Command`]s.
//! - **It trusts its caller.** Bounds, pooling, ordering between streams and memory planning are
//!   settled once, above this trait. A batch arrives only when all that it depends on, in other
//!   streams, has finished, unless the backend has offered to wait for that on the device.
//! - **Nothing waits.** A browser cannot block, so progress is reported, never asked for.
//! - **A failure belongs to its batch.** Later batches run regardless, unless the device is lost.
//!
//! The conformance suite, `tests/suite`, defines what a backend must do.

// What every backend implements, and all that the layers above may know of one.
mod contract;

// The backends, and the engine behind those that drive a vendor's library.
#[cfg(all(feature = "atlas", not(target_family = "wasm")))]
mod atlas;
#[cfg(all(feature = "cambricon", not(target_family = "wasm")))]
mod cambricon;
pub(crate) mod cpu;
#[cfg_attr(any(not(feature = "cuda"), target_family = "wasm"), path = "cuda/absent.rs")]
pub(crate) mod cuda;
pub(crate) mod fork_policy;
#[cfg(all(feature = "rocm", not(target_family = "wasm")))]
mod rocm;
#[cfg(all(feature = "_vendor", not(target_family = "wasm")))]
mod vendor;
#[cfg(feature = "wgpu")]
pub(crate) mod wgpu;

// The registry, which alone knows all the backends.
pub(crate) mod discovery;

pub(crate) use contract::*;
pub use contract::{Batch, Command, CompNodeBackend, Memory, Properties, Recording};
pub(crate) use discovery::{discover, finish_releasing, open};
