//! What the tests of several vendors share.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::*;

pub async fn assert_doubles(node: &CompNode) -> Result<()> {
    let doubled = compute(node, &[&vector(&[1, 21])], |v| v[0].add(&v[0])).await?;
    assert_eq!(doubled, vector(&[2, 42]));
    Ok(())
}

/// A matrix product and a convolution.
async fn products(node: &CompNode) -> Result<[Tensor; 2]> {
    let (a, b) = (random(&[2, 33, 200], 1), random(&[2, 200, 65], 2));
    let (image, filters) = (random(&[2, 16, 12, 12], 3), random(&[24, 16, 3, 3], 4));
    Ok([
        compute(node, &[&a, &b], |v| v[0].matmul(&v[1])).await?,
        compute(node, &[&image, &filters], |v| v[0].conv(&v[1], None, &Window::new(), 1)).await?,
    ])
}

/// The largest errors of [`products`] beside the CPU's, as parts of the largest value.
pub async fn product_errors(node: &CompNode) -> Result<[f64; 2]> {
    let (actual, expected) =
        (products(node).await?, products(&CompNode::load("cpu0").await?).await?);
    let largest =
        |values: Vec<f64>| values.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap();
    Ok([0, 1].map(|index| {
        let (actual, expected) = (floats(&actual[index]), floats(&expected[index]));
        largest(actual.iter().zip(&expected).map(|(a, e)| a - e).collect()) / largest(expected)
    }))
}

/// Passes data to and fro between two devices, each of which computes on it in turn.
pub async fn exchange(first: &CompNode, second: &CompNode) -> Result<()> {
    let doubling = |node| {
        let graph = Graph::new(node);
        let x = graph.input("x", DType::I32, [50_000])?;
        graph.compile([("y", x.add(&x)?)])
    };
    let mut sequences = [doubling(first)?, doubling(second)?];
    let gate = Gate::before(first).await?;
    let mut value = DeviceTensor::from_host(first, &vector(&Vec::from_iter(0..50_000)))?;
    for turn in 0..6 {
        value = sequences[turn % 2].execute([("x", &value)])?["y"].clone();
    }
    assert_eq!(value.buffer().node(), second);
    let result = value.to_host();
    assert!(!result.is_ready());
    gate.open();
    assert!(result.await? == vector(&Vec::from_iter((0..50_000).map(|x| 64 * x))));
    Ok(())
}

/// Squares a matrix and adds it to itself, `layers` times. Even its first run is a replay.
pub fn layered(node: &CompNode, layers: usize) -> Result<Sequence> {
    let graph = Graph::new(node);
    let mut x = graph.input("x", DType::F32, [2, 2])?;
    for _ in 0..layers {
        x = x.matmul(&x)?.add(&x)?;
    }
    graph.compile([("y", x)])
}

pub fn diagonal(value: f32) -> Tensor {
    tensor(&[2, 2], &[value, 0.0, 0.0, value])
}

/// The vendor's simulator, in a process that runs only the current test, with more in its
/// environment. In any other process, `None` once that one has passed.
pub fn in_own_process(vendor: DeviceType, environment: &[(&str, &str)]) -> Option<Simulator> {
    let simulator = Simulator::of(vendor)?;
    if is_child() {
        return Some(simulator);
    }
    let printed = run_in_child(environment);
    assert!(!printed.contains("panicked"), "{printed}");
    None
}

/// A kernel that adds 1 to `x[0]`, and that this process has yet to compile or load.
fn fresh_kernel(vendor: DeviceType) -> Result<Kernel> {
    static MADE: AtomicUsize = AtomicUsize::new(0);
    let source = format!(
        "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
        @compute @workgroup_size(1) fn main() {{ x[0] += 1; }} // {}",
        MADE.fetch_add(1, Ordering::Relaxed)
    );
    let binary = |header, qualifiers, grid| {
        let source = format!(
            "#include <{header}>
            extern \"C\" {qualifiers} void add(unsigned* x, uint64_t{grid}) {{ x[0] += 1; }}
            SIM_EXPORT(add);"
        );
        KernelBinary::new(Simulator::of(vendor).unwrap().stand_in(&source), "add")
    };
    let builder = Kernel::builder(&source);
    // SAFETY: the binaries do as the WGSL does.
    unsafe {
        match vendor {
            DeviceType::Cambricon => builder.cambricon(binary("bang.h", "__mlu_global__", "")),
            DeviceType::Atlas => builder.atlas(binary(
                "kernel_operator.h",
                "__global__ __aicore__",
                ", uint64_t, uint64_t, uint64_t",
            )),
            _ => builder,
        }
    }
    .build()
}

/// Uses a little of everything on two of a vendor's cards, and checks each result.
pub async fn tour(vendor: DeviceType) -> Result<()> {
    if matches!(vendor, DeviceType::Cuda | DeviceType::Rocm) {
        enable_fast_flags(vendor, Some(1))?;
    }
    let node = CompNode::load(&format!("{vendor}0")).await?;
    let other = CompNode::load(&format!("{vendor}1")).await?;
    other.activate()?;
    assert_eq!(current_device(vendor)?, Some(other.locator()));
    let (here, there) = (node.alloc(4)?, other.alloc(4)?);
    let (start, end) =
        (node.create_event(EventFlags::TIMING)?, node.create_event(EventFlags::TIMING)?);
    start.record()?;
    here.write(0, &[0, 2, 3, 4])?;
    node.launch(&fresh_kernel(vendor)?, [1], [("x", &here)])?;
    here.copy_from(1, &here, ..2)?;
    end.record()?;
    there.copy_from(0, &here, ..)?;
    let read = there.read(..).await?;
    let mut sequence = layered(&node, 1)?;
    let first = sequence.run([("x", diagonal(1.0))]).await?;
    let second = sequence.run([("x", diagonal(2.0))]).await?;
    if vendor == DeviceType::Cuda {
        // With no BLAS in it, its graph is not captured.
        assert_doubles(&node).await?;
    }
    start.host_wait().await?;
    end.host_wait().await?;
    sync_all().await?;
    node.memory_status();
    assert_eq!((&first["y"], &second["y"]), (&diagonal(2.0), &diagonal(6.0)));
    assert_eq!(*read, [1, 1, 2, 4]);
    Ok(())
}
