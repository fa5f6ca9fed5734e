//! The host's side of MegEngine's extern C operator interface; `bindings/c` has the other.

mod abi;
mod api;
mod descriptor;
mod library;
mod param;

pub use library::{load_library, load_library_with_init};
pub use param::DynamicParam;
