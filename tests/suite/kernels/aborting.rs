//! Stopping launches and runs that would never end.

use std::time::Duration;

use compnode::AbortSignal;

use super::{download, upload};
use crate::harness::*;

tests!(
    a_timeout_stops_a_launch_and_leaves_the_node_usable,
    a_timeout_stops_a_run_and_only_that_run,
    a_signal_that_does_not_abort_changes_nothing,
);
#[cfg(not(target_family = "wasm"))]
define_test!(another_thread_can_abort_a_launch, aborted_by_another_thread());
conformance!(a_loop_that_never_ends_is_stopped, an_aborted_signal_queues_nothing);

const CPUS: [&str; 3] = ["cpu:default", "cpu0", "multithread2"];

/// Counts each element down to zero in twos, which an odd one never reaches.
fn countdown() -> Result<Kernel> {
    Kernel::from_wgsl(
        "@group(0) @binding(0) var<storage, read> x: array<u32>;
        @group(0) @binding(1) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size(32) fn main(@builtin(global_invocation_id) id: vec3u) {
            for (var left = x[id.x]; left != 0; left -= 2) { out[id.x]++; }
        }",
    )
}

fn soon() -> AbortSignal {
    AbortSignal::new().with_timeout(Duration::from_millis(300))
}

/// Counts down from 64 times `start`.
async fn count(node: &CompNode, signal: &AbortSignal, start: u32) -> Result<Vec<u32>> {
    let (x, out, kernel) = (upload(node, &[start; 64])?, node.alloc(256)?, countdown()?);
    node.launch_until(signal, &kernel, [2], [("x", &x), ("out", &out)])?;
    download(&out).await
}

async fn a_timeout_stops_a_launch_and_leaves_the_node_usable() -> Result<()> {
    for locator in CPUS {
        let node = CompNode::load(locator).await?;
        assert_fails!(count(&node, &soon(), 7).await, Aborted, "its timeout of 300 ms");
        assert_eq!(count(&node, &AbortSignal::new(), 8).await?, [4; 64]);
    }
    Ok(())
}

#[cfg(not(target_family = "wasm"))]
async fn aborted_by_another_thread() -> Result<()> {
    let (node, signal) = (CompNode::load("cpu:default").await?, AbortSignal::new());
    let theirs = signal.clone();
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(300));
        theirs.abort();
    });
    let patient = signal.with_timeout(Duration::MAX);
    assert_fails!(count(&node, &patient, 7).await, Aborted, "by its signal");
    Ok(())
}

async fn a_signal_that_does_not_abort_changes_nothing() -> Result<()> {
    let (node, signal) = (CompNode::load("cpu").await?, AbortSignal::new());
    let signal = signal.with_timeout(Duration::from_secs(3600));
    assert_eq!(count(&node, &signal, 100_000).await?, [50_000; 64]);
    assert!(!signal.is_aborted());
    Ok(())
}

async fn a_timeout_stops_a_run_and_only_that_run() -> Result<()> {
    for locator in CPUS {
        let graph = Graph::new(&CompNode::load(locator).await?);
        let x = graph.input("x", DType::I32, [64])?;
        let call = KernelCall::new(&countdown()?, [2]).output_like(0);
        let mut sequence = graph.compile([("y", graph.kernel(&call, [&x])?.remove(0))])?;
        let mut frozen = sequence.freeze()?;
        let [odd, even] = [7, 8].map(|it| [("x", vector(&[it; 64]))]);

        let stopped = sequence.until(&soon()).run(odd.clone());
        assert_fails!(stopped.await, Aborted, "timeout");
        assert_eq!(sequence.run(even.clone()).await?["y"], vector(&[4; 64]));

        let stopped = frozen.until(&soon()).execute(odd)?;
        assert_fails!(stopped["y"].to_host().await, Aborted, "timeout");
        assert_fails!(frozen.wait().await, Aborted, "timeout");
        assert_eq!(frozen.run(even).await?["y"], vector(&[4; 64]));
    }
    Ok(())
}

async fn a_loop_that_never_ends_is_stopped(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::I32, dims![])?;
    let results = graph.repeat(None, Some(&x.greater(0)?), &[x], |_, carried| {
        let next = carried[0].mul(3)?.minimum(100)?;
        let condition = Some(next.greater(0)?);
        Ok(compnode::Iteration { carried: vec![next], stacked: Vec::new(), condition })
    })?;
    let mut sequence = graph.compile([("y", results[0].clone())])?;
    let stopped = sequence.until(&soon()).run([("x", Tensor::scalar(9))]);
    assert_fails!(stopped.await, Aborted, "timeout");
    assert_eq!(sequence.run([("x", Tensor::scalar(-3))]).await?["y"], Tensor::scalar(-3));
    Ok(())
}

async fn an_aborted_signal_queues_nothing(node: CompNode) -> Result<()> {
    let (signal, x, out) = (AbortSignal::new(), upload(&node, &[2u32; 32])?, node.alloc(128)?);
    signal.abort();
    let launched = node.launch_until(&signal, &countdown()?, [1], [("x", &x), ("out", &out)]);
    assert_fails!(launched, Aborted, "by its signal");
    assert_eq!(download::<u32>(&out).await?, [0; 32]);

    let graph = Graph::new(&node);
    let mut sequence = graph.compile([("y", graph.input("x", DType::F32, [1])?.relu()?)])?;
    assert_fails!(sequence.until(&signal).execute([("x", vector(&[1f32]))]), Aborted, "signal");
    assert_eq!(sequence.run_id(), 0);
    Ok(())
}
