//! The crate's API in the few types that cross into JavaScript.
//!
//! Users see `../lib`, which checks every argument's type and gives these classes their idiom.
//! Only `Sequence::recover` is `async`, since that keeps an object borrowed, and so undisposable,
//! until it ends. Each other method queues its work and returns a promise that owns what it needs.

#![cfg(target_family = "wasm")]

mod abort;
mod annotations;
mod buffer;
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
mod parts;
mod sequence;
mod tensor;
mod threads;
mod tools;

use std::sync::Once;

use compnode::engine::Engine;
use wasm_bindgen::prelude::*;

use crate::threads::JavaScript;

// Workers log too, and have none of wasm-bindgen's JavaScript.
#[link(wasm_import_module = "../../threads/imports.js")]
unsafe extern "C" {
    fn print(text: *const u8, len: usize, is_warning: bool);
}

struct Console;

impl log::Log for Console {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("compnode")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let text = format!("compnode: {}", record.args());
            // SAFETY: it only reads these bytes.
            unsafe { print(text.as_ptr(), text.len(), record.level() <= log::Level::Warn) };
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

/// Each worker calls this too.
#[wasm_bindgen(start)]
fn start() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        compnode::engine::set_engine(&JavaScript);
        parts::keep_hook();
        _ = log::set_logger(&Console);
        log::set_max_level(log::LevelFilter::Warn);
        std::panic::set_hook(Box::new(|panic| JavaScript.throw(panic.to_string())));
    });
}
