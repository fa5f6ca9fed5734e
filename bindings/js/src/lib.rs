//! The crate's API in the few types that cross into JavaScript.
//!
//! Users see `../lib`, which checks every argument's type and gives these classes their idiom.
//! No method here is `async`: it would keep its object borrowed, and so undisposable, until it
//! ended. Each queues its work and returns a promise that owns what it needs.

#![cfg(target_family = "wasm")]

mod annotations;
mod buffer;
mod compiler;
mod control;
mod convert;
mod devices;
mod error;
mod event;
mod external;
mod frozen;
mod geometry;
mod graph;
mod kernel;
mod model;
mod node;
mod operators;
mod sequence;
mod tensor;
mod tools;

use wasm_bindgen::prelude::*;

#[wasm_bindgen(js_namespace = console)]
extern "C" {
    fn warn(message: &str);
    fn info(message: &str);
}

struct Console;

impl log::Log for Console {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("compnode")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let print = if record.level() <= log::Level::Warn { warn } else { info };
            print(&format!("compnode: {}", record.args()));
        }
    }

    fn flush(&self) {}
}

#[wasm_bindgen(js_name = setLogging)]
pub fn set_logging(enabled: bool) -> bool {
    let former = log::max_level() > log::LevelFilter::Warn;
    log::set_max_level(if enabled { log::LevelFilter::Info } else { log::LevelFilter::Warn });
    former
}

#[wasm_bindgen(start)]
fn start() {
    _ = log::set_logger(&Console);
    log::set_max_level(log::LevelFilter::Warn);
    std::panic::set_hook(Box::new(|panic| error::throw_internal(&panic.to_string())));
}
