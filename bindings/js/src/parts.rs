//! The hook by which a part of the module is loaded, if it is called before `../lib` has fetched it.
//!
//! `scripts/python/shrink` moves the parts into modules of their own, and leaves stubs that call
//! [`need`].

#[link(wasm_import_module = "../../threads/imports.js")]
unsafe extern "C" {
    #[link_name = "loadPart"]
    safe fn load_part(index: usize);
}

/// Nothing calls the hook until the module is split, and it must stay a function of its own.
pub fn keep_hook() {
    std::hint::black_box(need as fn(usize));
}

/// Parts are numbered in the order of `parts.toml`.
#[inline(never)]
fn need(part: usize) {
    load_part(part);
}
