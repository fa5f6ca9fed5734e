//! Continues a text with GPT-2, which is built with the graph API and keeps its key-value cache on
//! the device as state. The folder has `model.safetensors` and `tokenizer.json`, as in Hugging
//! Face's `distilbert/distilgpt2`.
//!
//! ```sh
//! cargo run --release --example generate -- auto distilgpt2 "Alan Turing was" 40
//! ```

#[cfg(not(target_family = "wasm"))]
mod decode;
#[cfg(not(target_family = "wasm"))]
mod gpt2;
#[cfg(not(target_family = "wasm"))]
mod weights;

#[cfg(target_family = "wasm")]
fn main() {}

#[cfg(not(target_family = "wasm"))]
fn main() -> std::process::ExitCode {
    let outcome = decode::run(&Vec::from_iter(std::env::args().skip(1)));
    u8::from(outcome.inspect_err(|error| eprintln!("error: {error:#}")).is_err()).into()
}
