//! What the suite cannot see by running kernels: the text, and what a compiler may assume of it.

use super::{Dialect, write};
use crate::kernel::Module;

const DIALECT: Dialect = Dialect {
    prelude: "// A dialect.",
    subgroups: "",
    without_contraction: "",
    most_static_shared: 48 << 10,
};

fn written(body: &str) -> String {
    let source = format!(
        "@group(1) @binding(0) var<storage, read_write> out: array<u32>;
        @group(0) @binding(7) var<storage> x: array<u32>;
        @group(0) @binding(2) var<uniform> unused: u32;
        @compute @workgroup_size(8, 4) fn main() {{ out[0] = x[0]; {body} }}"
    );
    write(&Module::parse(&source, "main", &[]).unwrap(), &DIALECT).unwrap()
}

#[test]
fn only_the_dialect_has_what_is_particular_to_a_compiler() {
    let text = written("while x[1] > 0 {}");
    let shared = text.strip_prefix(DIALECT.prelude).unwrap();
    assert!(!shared.contains("#include") && !shared.contains("asm("));
}

#[test]
fn parameters_follow_the_bindings() {
    let signature = "__launch_bounds__(32, 1) compnode_main(
    const void*, u64,
    const void* __restrict__ x_data, u64 x_bytes,
    void* __restrict__ out_data, u64 out_bytes)";
    assert!(written("workgroupBarrier();").contains(signature));
}

#[test]
fn buffers_that_a_barrier_orders_are_not_restricted() {
    let text = written("if x[1] > 0 { storageBarrier(); }");
    assert!(text.contains("void* out_data") && text.contains("__restrict__ x_data"));
}
