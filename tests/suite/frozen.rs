//! The record levels, and frozen sequences.

use std::sync::Arc;
use std::time::Duration;

use crate::harness::*;

conformance!(
    a_frozen_sequence_outlives_its_graph,
    frozen_shapes_are_checked,
    frozen_sequences_share_their_weights,
    a_frozen_sequence_reports_failures,
    clearing_a_frozen_sequence_is_permanent,
    level_two_enforces_its_conditions,
    every_level_gives_the_same_results_over_several_nodes,
);

/// `y = table[i]`, for any number of indices.
pub fn lookup(graph: &Graph) -> Result<Sequence> {
    let table = graph.constant(vector(&[10, 20, 30]))?;
    graph.compile([("y", table.gather(&graph.input("i", DType::I64, ["n"])?, 0)?)])
}

pub fn at(indices: &[i64]) -> [(&'static str, Tensor); 1] {
    [("i", vector(indices))]
}

async fn a_frozen_sequence_outlives_its_graph(node: CompNode) -> Result<()> {
    let (graph, tracker) = (Graph::new(&node), Arc::new("mine"));
    let (x, w) = (graph.input("x", DType::F32, [1, 2])?, tensor(&[2, 1], &[1.0f32, -1.0]));
    let y = graph.with_tracker(tracker.clone(), || x.matmul(&graph.constant(w)?)?.relu())?;
    let mut frozen = graph.compile([("y", y)])?.freeze()?;
    drop((graph, x));
    assert_eq!((Arc::strong_count(&tracker), frozen.previous_time()?), (1, Duration::ZERO));

    for a in [5.0f32, 1.0, 9.0] {
        let (x, y) = (tensor(&[1, 2], &[a, 2.0]), tensor(&[1, 1], &[(a - 2.0).max(0.0)]));
        assert_eq!(frozen.run([("x", &x)]).await?["y"], y);
        let x = DeviceTensor::from_host(&node, &x)?;
        assert_eq!(frozen.execute([("x", x)])?["y"].to_host().await?, y);
    }
    frozen.wait().await?;
    frozen.previous_time().map(drop)
}

async fn frozen_shapes_are_checked(node: CompNode) -> Result<()> {
    let mut sequence = lookup(&Graph::new(&node))?;
    assert_fails!(sequence.freeze(), Invalid, "not fixed", "i: i64[n]");
    let mut frozen = sequence.freeze_for([("i", [2])])?;
    assert_fails!(frozen.run(at(&[0])).await, Invalid, "\"i\" is frozen as i64[2]", "i64[1]");
    // Neither disturbs the other.
    let (first, second) = (frozen.run(at(&[2, 0])), sequence.run(at(&[1; 500])));
    assert_eq!(
        (&first.await?["y"], &second.await?["y"]),
        (&vector(&[30, 10]), &vector(&[20; 500]))
    );

    let graph = Graph::new(&node);
    let (x, sizes) = (graph.input("x", DType::U8, [6])?, graph.input("sizes", DType::I64, [2])?);
    let (wide, tall, data) = (vector(&[2i64, 3]), vector(&[3i64, 2]), vector(&pattern(6, 1)));
    let mut frozen =
        graph.compile([("y", x.reshape_to(&sizes)?)])?.freeze_for([("sizes", &wide)])?;
    assert_fails!(frozen.run([("x", &data), ("sizes", &tall)]).await, Invalid, "values", "frozen");
    assert_eq!(frozen.run([("x", &data), ("sizes", &wide)]).await?["y"], data.reshape([2, 3])?);
    Ok(())
}

async fn a_frozen_sequence_reports_failures(node: CompNode) -> Result<()> {
    let mut frozen = lookup(&Graph::new(&node))?.freeze_for([("i", [1])])?;
    for _ in 0..2 {
        frozen.execute(at(&[7]))?;
        assert_fails!(frozen.wait().await, Execution, "Gather", "index 7");
        assert_fails!(frozen.run(at(&[8])).await, Execution, "index 8");
        frozen.wait().await?;
    }
    frozen.error_reporter().report(Error::Execution("mine".into()));
    assert_fails!(frozen.execute(at(&[0])), Execution, "mine");
    assert_eq!(frozen.run(at(&[1])).await?["y"], vector(&[20]));
    Ok(())
}

async fn clearing_a_frozen_sequence_is_permanent(node: CompNode) -> Result<()> {
    let mut frozen = lookup(&Graph::new(&node))?.freeze_for([("i", [1])])?;
    assert!(used_memory() > 0);
    let run = frozen.run(at(&[2]));
    frozen.clear_memory()?;
    assert_eq!((used_memory(), &run.await?["y"]), (0, &vector(&[30])));
    assert_fails!(frozen.run(at(&[2])).await, Invalid, "cleared");
    frozen.clear_memory()
}

async fn frozen_sequences_share_their_weights(node: CompNode) -> Result<()> {
    const BYTES: usize = 1 << 20;
    let graph = Graph::new(&node);
    let table = graph.constant(Tensor::zeros(DType::I32, [BYTES / 4])?)?;
    let mut sequence =
        graph.compile([("y", table.gather(&graph.input("i", DType::I64, ["n"])?, 0)?)])?;
    let _frozen = [sequence.freeze_for([("i", [1])])?, sequence.freeze_for([("i", [2])])?];
    sequence.run(at(&[0])).await?;
    assert!(used_memory() < 2 * BYTES as u64);
    Ok(())
}

/// Wherever the operators run.
pub fn used_memory() -> u64 {
    loaded_nodes().iter().map(|node| node.memory_status().used).max().unwrap_or(0)
}

async fn level_two_enforces_its_conditions(node: CompNode) -> Result<()> {
    for obstacle in ["force_dynamic_alloc", "fake_next_exec"] {
        let graph = Graph::new(&node);
        graph.set_option(obstacle, 1)?;
        assert_fails!(lookup(&graph)?.freeze_for([("i", [1])]), Invalid, obstacle);
        graph.set_option("comp_node_seq_record_level", 2)?;
        let y = graph.input("x", DType::F32, [1])?.relu()?;
        assert_fails!(graph.compile([("y", y)]), Invalid, "cannot be frozen", obstacle);
    }
    for is_checked in [0, 1] {
        let graph = Graph::new(&node);
        graph.set_option("comp_node_seq_record_level", 2)?;
        graph.set_option("var_sanity_check_first_run", is_checked)?;
        let mut frozen = lookup(&graph)?.freeze_for([("i", [1])])?;
        assert_eq!(frozen.run(at(&[0])).await?["y"], vector(&[10]));
    }
    Ok(())
}

async fn every_level_gives_the_same_results_over_several_nodes(node: CompNode) -> Result<()> {
    for other in other_nodes().await? {
        for (level, is_dynamic) in [(0, 0), (1, 0), (1, 1), (2, 0)] {
            let graph = Graph::new(&node);
            graph.set_option("comp_node_seq_record_level", level)?;
            graph.set_option("force_dynamic_alloc", is_dynamic)?;
            let x = graph.input("x", DType::I32, [2])?;
            let twice = x.add(&x)?;
            let product = graph.with_node(&other, || twice.mul(&x))?;
            let mut sequence = graph.compile([("y", product.add(&twice)?), ("z", product)])?;
            let mut frozen = (level == 2).then(|| sequence.freeze()).transpose()?;
            for a in 1..4 {
                let x = [("x", vector(&[a, -1]))];
                let outputs = match &mut frozen {
                    Some(frozen) => frozen.execute(x)?,
                    None => sequence.execute(x)?,
                };
                assert_eq!(outputs["y"].to_host().await?, vector(&[2 * a * a + 2 * a, 0]));
                assert_eq!(outputs["z"].to_host().await?, vector(&[2 * a * a, 2]));
            }
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
mod linux {

    use super::*;

    tests!(
        freezing_frees_the_hosts_copy_of_a_weight,
        level_zero_launches_each_kernel,
        level_one_says_why_it_does_not_record,
    );

    async fn freezing_frees_the_hosts_copy_of_a_weight() -> Result<()> {
        const BYTES: usize = 40 << 20;
        for node in [gpu().await, cuda().await].into_iter().flatten() {
            let graph = Graph::new(&node);
            let table = graph.constant(Tensor::from_vec([BYTES / 4], vec![7; BYTES / 4])?)?;
            let y = table.gather(&graph.input("i", DType::I64, [1])?, 0)?;
            let sequence = graph.compile([("y", y)])?;
            let mut frozen = sequence.freeze()?;
            frozen.run(at(&[0])).await?;
            frozen.run(at(&[1])).await?;
            let freed = crate::process::bytes_freed_by(|| drop((graph, table, sequence)));
            assert!(freed >= BYTES, "{node} freed {freed} bytes");
            assert_eq!(frozen.run(at(&[1 << 20])).await?["y"], vector(&[7]));
        }
        Ok(())
    }

    async fn level_zero_launches_each_kernel() -> Result<()> {
        let Some(node) = cuda().await else { return Ok(()) };
        let Some(simulator) = Simulator::of(DeviceType::Cuda) else { return Ok(()) };
        for (level, expected) in [(0, [1, 0]), (1, [0, 1])] {
            let graph = Graph::new(&node);
            graph.set_option("comp_node_seq_record_level", level)?;
            let mut sequence = lookup(&graph)?;
            for _ in 0..3 {
                simulator.take_calls();
                assert_eq!(sequence.run(at(&[1])).await?["y"], vector(&[20]));
            }
            let calls = simulator.take_calls();
            let count = |name| calls.iter().filter(|&&call| call == name).count();
            assert_eq!(["cuLaunchKernel", "cuGraphLaunch"].map(count), expected);
        }
        Ok(())
    }

    async fn level_one_says_why_it_does_not_record() -> Result<()> {
        let log = Log::start();
        for (level, is_dynamic, is_said) in [(1, 0, false), (0, 1, false), (1, 1, true)] {
            let graph = Graph::new(&CompNode::load("cpu0").await?);
            graph.set_option("comp_node_seq_record_level", level)?;
            graph.set_option("force_dynamic_alloc", is_dynamic)?;
            lookup(&graph)?;
            assert_eq!(log.take().contains("not recorded: force_dynamic_alloc is on"), is_said);
        }
        Ok(())
    }
}
