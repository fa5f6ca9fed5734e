//! Work that CUDA splits, stages or recycles once it is large enough.

use crate::harness::*;

tests!(
    a_convolution_outgrows_its_scratch,
    a_long_copy_overlaps_itself,
    pinned_memory_is_cleared_for_its_next_user,
    workgroup_memory_may_exceed_what_can_be_static,
);

async fn a_convolution_outgrows_its_scratch() -> Result<()> {
    let Some(node) = cuda().await else { return Ok(()) };
    let (cpu, window) =
        (CompNode::load("cpu0").await?, Window::new().with_padding(Padding::SameUpper));
    // Each has just over 64 MiB of patches: in whole images, and in parts of one.
    for (shape, groups) in [([9, 4, 100, 100], 1), ([1, 4, 300, 290], 2)] {
        let filters = random(&[5 * groups, 4 / groups, 7, 7], 2);
        let inputs = [&random(&shape, 1), &filters, &random(&[5 * groups], 3)];
        let conv = |v: &[Var]| v[0].conv(&v[1], Some(&v[2]), &window, groups);
        let expected = floats(&compute(&cpu, &inputs, conv).await?);
        assert_close(&compute(&node, &inputs, conv).await?, &expected, 1e-5, shape);
    }
    Ok(())
}

async fn a_long_copy_overlaps_itself() -> Result<()> {
    const LEN: usize = 9 << 20;
    let Some(node) = cuda().await else { return Ok(()) };
    let (buffer, mut expected) = (node.alloc(LEN + 5)?, pattern(LEN + 5, 1));
    buffer.write(0, &expected)?;
    for (from, to) in [(0, 5), (4, 1)] {
        buffer.copy_from(to, &buffer, from..from + LEN)?;
        expected.copy_within(from..from + LEN, to);
        assert!(*buffer.read(..).await? == expected, "from {from} to {to}");
    }
    Ok(())
}

async fn pinned_memory_is_cleared_for_its_next_user() -> Result<()> {
    let Some(node) = cuda().await else { return Ok(()) };
    let mut first = node.alloc_host(8000)?;
    first.fill(7);
    let start = first.as_ptr();
    drop(first);
    let second = node.alloc_host(7000)?;
    assert_eq!((second.as_ptr(), &*second), (start, &[0; 7000][..]));
    Ok(())
}

async fn workgroup_memory_may_exceed_what_can_be_static() -> Result<()> {
    let Some(node) = cuda().await else { return Ok(()) };
    let kernel = Kernel::from_wgsl(
        "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
        var<workgroup> count: atomic<u32>;
        var<workgroup> table: array<u32, 15000>;
        @compute @workgroup_size(4) fn main(@builtin(local_invocation_index) i: u32) {
            table[14999 - i] += x[i];
            atomicAdd(&count, 100);
            workgroupBarrier();
            x[i] = table[14996 + i] + atomicLoad(&count);
        }",
    )?;
    let x = DeviceTensor::from_host(&node, &vector(&[1u32, 2, 3, 4]))?;
    node.launch(&kernel, [1], [("x", x.buffer())])?;
    assert_eq!(x.to_host().await?, vector(&[404u32, 403, 402, 401]));
    Ok(())
}
