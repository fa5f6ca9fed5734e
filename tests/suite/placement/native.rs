//! What takes threads or a vendor's driver: overlap, dispatching threads and copy streams.

use std::sync::mpsc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use parking_lot::Mutex;

use super::relay;
use crate::harness::*;

tests!(
    independent_branches_overlap,
    async_exec_level_decides_which_threads_feed_the_nodes,
    transfers_go_to_copy_streams,
    devices_exchange_values_directly_only_if_they_are_peers,
    a_sequence_goes_round_a_peer_that_loses_data,
);

/// An operator that gives zeros, and calls `effect` on the thread that computes it.
fn spy(x: &Var, node: &CompNode, effect: impl Fn() + Send + Sync + 'static) -> Result<Var> {
    let source = "@group(0) @binding(1) var<storage, read_write> y: array<i32>;
        @compute @workgroup_size(1) fn main() { y[0] = 0; }";
    let kernel = Kernel::builder(source)
        .cpu(move |_| {
            effect();
            Ok(())
        })
        .build()?;
    let call = KernelCall::new(&kernel, [1]).output_like(0);
    x.graph().with_node(node, || Ok(x.graph().kernel(&call, [x])?.remove(0)))
}

async fn independent_branches_overlap() -> Result<()> {
    let nodes = [CompNode::load("cpu0").await?, CompNode::load("cpu0:1").await?];
    let graph = Graph::new(&nodes[0]);
    let x = graph.input("x", DType::I32, [1])?;
    // Each waits until the other has started.
    let ((to_a, at_a), (to_b, at_b)) = (mpsc::channel(), mpsc::channel());
    let meet = |node, started: mpsc::Sender<()>, other: mpsc::Receiver<()>| {
        let other = Mutex::new(other);
        spy(&x.relu()?, node, move || {
            started.send(()).unwrap();
            other.lock().recv_timeout(Duration::from_secs(60)).unwrap();
        })
    };
    let y = meet(&nodes[0], to_b, at_a)?.add(&meet(&nodes[1], to_a, at_b)?)?;
    graph.compile([("y", y)])?.run([("x", vector(&[1]))]).await.map(drop)
}

/// The thread on which each of some inline nodes computes.
async fn threads_at(level: i64, locators: &[&str]) -> Result<Vec<ThreadId>> {
    // Whoever last fed an inline node may still be at it, and would take the new work too.
    finalize().await?;
    let graph = Graph::new(&CompNode::load(locators[0]).await?);
    graph.set_option("async_exec_level", level)?;
    let (mut outputs, mut reports, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
    for &locator in locators {
        let ((report, reported), node) = (mpsc::channel(), CompNode::load(locator).await?);
        // The helper thread that ended the last run would take this one too, if it were still busy.
        node.sync().await?;
        let x = graph.input(locator, DType::I32, [1])?;
        let effect = move || report.send(thread::current().id()).unwrap();
        outputs.push((locator, spy(&x, &node, effect)?));
        inputs.push((locator, vector(&[1])));
        reports.push(reported);
    }
    graph.compile(outputs)?.run(inputs).await?;
    Ok(reports.iter().map(|reported| reported.recv().unwrap()).collect())
}

async fn async_exec_level_decides_which_threads_feed_the_nodes() -> Result<()> {
    let (caller, both) = (thread::current().id(), ["cpu:default", "multithread:default:1"]);
    for level in [0, 1, 2] {
        assert_eq!(threads_at(level, &both[..1]).await?, [caller]);
    }
    assert_ne!(threads_at(4, &both[..1]).await?, [caller]);
    for level in [0, 1] {
        assert_eq!(threads_at(level, &both).await?, [caller; 2]);
    }
    let (shared, apart) = (threads_at(5, &both).await?, threads_at(2, &both).await?);
    assert!(shared[0] == shared[1] && shared[0] != caller);
    assert!(apart[0] != apart[1] && !apart.contains(&caller));
    Ok(())
}

/// The nodes that execute the transfers of a relay, which must also give the right result.
async fn carriers(nodes: &[CompNode], options: &[(&str, i64)]) -> Result<Vec<String>> {
    let mut sequence = relay(&nodes[0], nodes, options)?;
    let outputs = sequence.run([("x", vector(&[1, 3]))]).await?;
    assert_eq!(outputs["y"], vector(&[1, 3].map(|x| x << nodes.len())));
    let commands = sequence.plan([("x", [2])])?.commands.into_iter();
    Ok(commands
        .filter(|it| it.kind == CommandKind::Transfer)
        .map(|it| it.node.to_string())
        .collect())
}

async fn transfers_go_to_copy_streams() -> Result<()> {
    let (cpu, Some(gpu)) = (CompNode::load("cpu0").await?, cuda().await) else { return Ok(()) };
    let nodes = [cpu.clone(), gpu, cpu];
    assert_eq!(carriers(&nodes, &[]).await?, ["gpu0:COPY"; 2]);
    assert_eq!(carriers(&nodes, &[("seq_opt.enable_seq_comp_node_opt", 0)]).await?, ["gpu0:0"; 2]);
    Ok(())
}

async fn devices_exchange_values_directly_only_if_they_are_peers() -> Result<()> {
    let (Some(first), Some(wgpu)) = (cuda().await, gpu().await) else { return Ok(()) };
    assert!(carriers(&[first.clone(), first.change_stream(1).await?], &[]).await?.is_empty());
    assert_eq!(carriers(&[first.clone(), wgpu], &[]).await?, ["gpu0:COPY", "wgpu0:0"]);
    if std::env::var_os("COMPNODE_SIM_SOURCE").is_some() {
        assert_eq!(carriers(&[first, CompNode::load("gpu1").await?], &[]).await?, ["gpu1:COPY"]);
    }
    Ok(())
}

async fn a_sequence_goes_round_a_peer_that_loses_data() -> Result<()> {
    if std::env::var_os("COMPNODE_SIM_SOURCE").is_none() {
        leave_out("only a simulated peer loses data; use `scripts/simulate cargo test`");
    } else if !is_child() {
        run_in_child(&[("COMPNODE_SIM_PEERS", "-1")]);
    } else {
        let nodes = [CompNode::load("gpu0").await?, CompNode::load("gpu1").await?];
        let (mut sequence, x) = (relay(&nodes[0], &nodes, &[])?, [("x", vector(&[1]))]);
        let mut frozen = sequence.freeze_for([("x", [1])])?;
        assert_fails!(sequence.run(x.clone()).await, Execution, "arrived damaged");
        assert_fails!(frozen.run(x.clone()).await, Execution, "arrived damaged");
        assert_fails!(frozen.run(x.clone()).await, Invalid, "freeze another");
        assert_eq!(sequence.run(x).await?["y"], vector(&[4]));
    }
    Ok(())
}
