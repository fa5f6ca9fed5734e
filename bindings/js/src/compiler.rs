//! The hook by which the WGSL compiler is loaded, if it is called before `../lib` has fetched it.
//!
//! `scripts/python/shrink/split.py` moves the compiler into a module of its own, and leaves stubs that
//! call [`need`].

// Workers need it too, and have none of wasm-bindgen's JavaScript.
#[link(wasm_import_module = "../../threads/imports.js")]
unsafe extern "C" {
    #[link_name = "loadPart"]
    safe fn load_part(index: usize);
}

/// Nothing calls the hook until the module is split, and it must stay a function of its own.
pub fn keep_hook() {
    std::hint::black_box(need as fn());
}

#[inline(never)]
fn need() {
    load_part(0);
}
