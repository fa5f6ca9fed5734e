//! Operators whose work is done by others: users' kernels, plug-ins, and other processes.

#[cfg(all(feature = "dist", not(target_family = "wasm")))]
pub(crate) mod collective;
pub(crate) mod external;
mod kernel;
mod size;

pub use kernel::KernelCall;
pub use size::Size;
