//! Trains a perceptron to read digits, on any node, alone or as several processes, and saves it.
//!
//! ```sh
//! cargo run --release --features dist --example data_parallel -- --on auto --out digits.onnx
//! cargo build --release --features mpi --example data_parallel
//! mpirun -n 4 target/release/examples/data_parallel --on cpu0 --out digits.onnx
//! ```

#[cfg(not(target_family = "wasm"))]
mod train;

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
fn main() -> std::process::ExitCode {
    let outcome = train::train(clap::Parser::parse());
    u8::from(outcome.inspect_err(|error| eprintln!("error: {error:#}")).is_err()).into()
}
