//! Times WGSL on one CPU thread beside the same work in Rust, and fails if it is too far behind.

#[cfg(not(target_family = "wasm"))]
mod references;
#[cfg(not(target_family = "wasm"))]
mod timing;

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
fn main() -> compnode::Result<std::process::ExitCode> {
    timing::main()
}
