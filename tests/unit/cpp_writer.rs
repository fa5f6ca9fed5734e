//! What the suite cannot see by running kernels: the text, and what a compiler may assume of it.

use super::{Dialect, write};
use crate::kernel::Module;

fn written(body: &str, dialect: Dialect) -> String {
    let source = format!(
        "@group(1) @binding(0) var<storage, read_write> out: array<u32>;
        @group(0) @binding(7) var<storage> x: array<u32>;
        @group(0) @binding(2) var<uniform> unused: u32;
        @compute @workgroup_size(8, 4) fn main() {{ out[0] = x[0]; {body} }}"
    );
    write(&Module::parse(&source, "main", &[]).unwrap(), dialect).unwrap()
}

#[test]
fn dialects_differ_only_in_their_own_prelude() {
    let [cuda, hip] = [Dialect::Cuda, Dialect::Hip].map(|dialect| {
        let text = written("while x[1] > 0 {}", dialect);
        assert!(!text.contains("#include"));
        text.strip_prefix(dialect.prelude()[0]).unwrap().to_owned()
    });
    assert_eq!(cuda, hip);
    assert!(!hip.contains("asm("));
}

#[test]
fn parameters_follow_the_bindings() {
    let signature = "__launch_bounds__(32) compnode_main(
    const void*, u64,
    const void* __restrict__ x_data, u64 x_bytes,
    void* __restrict__ out_data, u64 out_bytes)";
    assert!(written("workgroupBarrier();", Dialect::Cuda).contains(signature));
}

#[test]
fn buffers_that_a_barrier_orders_are_not_restricted() {
    let text = written("if x[1] > 0 { storageBarrier(); }", Dialect::Cuda);
    assert!(text.contains("void* out_data") && text.contains("__restrict__ x_data"));
}
