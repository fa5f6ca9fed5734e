//! The hook by which the WGSL compiler is loaded, if it is called before `../lib` has fetched it.
//!
//! `scripts/python/shrink/split.py` moves the compiler into a module of its own, and leaves stubs that
//! call [`need`].

use std::cell::OnceCell;

use js_sys::Function;
use wasm_bindgen::prelude::*;

thread_local!(static LOADER: OnceCell<Function> = const { OnceCell::new() });

#[wasm_bindgen(js_name = setCompilerLoader)]
pub fn set_compiler_loader(loader: Function) {
    LOADER.with(|it| _ = it.set(loader));
    // Nothing calls it yet, and it must stay a function of its own.
    std::hint::black_box(need as fn());
}

#[inline(never)]
fn need() {
    let loader = LOADER.with(|it| it.get().cloned()).expect("it is set as the module starts");
    if let Err(error) = loader.call0(&JsValue::NULL) {
        wasm_bindgen::throw_val(error);
    }
}
