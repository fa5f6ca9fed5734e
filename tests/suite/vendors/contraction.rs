//! Fusing a multiply into an add, which both vendors' compilers do unless they are told not to.

use crate::harness::*;

tests!(only_a_kernels_own_cpp_is_contracted);

const WGSL: &str = "
    @group(0) @binding(0) var<storage> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> y: array<f32>;
    @compute @workgroup_size(1) fn main() { y[0] = x[0] * x[0] - x[1] * x[1]; }";

const CPP: &str = r#"
    extern "C" __global__ void compnode_main(const float* x, unsigned long long, float* y, unsigned long long) {
        y[0] = x[0] * x[0] - x[1] * x[1];
    }"#;

async fn only_a_kernels_own_cpp_is_contracted() -> Result<()> {
    // SAFETY: it reads two floats and writes one, and its buffers have two each.
    let in_cpp = unsafe { Kernel::builder(WGSL).cuda(CPP).hip(CPP) }.build()?;
    for vendor in vendors() {
        let Some(node) = card(vendor).await.filter(|node| !is_npu(node)) else { continue };
        for (kernel, is_exact) in [(&Kernel::from_wgsl(WGSL)?, true), (&in_cpp, false)] {
            let call = KernelCall::new(kernel, [1]).output_like(0);
            let build = |v: &[Var]| Ok(v[0].graph().kernel(&call, v)?.remove(0));
            let y = compute(&node, &[&vector(&[0.1f32; 2])], build).await?;
            assert_eq!(floats(&y)[0] == 0.0, is_exact, "{node}: {y:?}");
        }
    }
    Ok(())
}
