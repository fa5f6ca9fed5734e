//! Going on after a wgpu device has been lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::frozen::{at, lookup};
use crate::harness::*;
use crate::operators::random::like_a_vector;

macro_rules! on_wgpu {
    ($($test:ident),* $(,)?) => {
        mod tests {
            $(define_test!($test, super::with_node("wgpu0", super::$test));)*
        }
    };
}

on_wgpu!(
    a_model_recovers_again_and_again_without_its_files,
    a_sequence_recovers_under_every_option,
    a_sequence_in_stages_recovers,
    callbacks_limits_and_reporters_stay,
    runs_in_flight_fail_and_are_not_reported_again,
    lost_state_never_restarts_by_itself,
    state_on_another_node_survives,
    random_numbers_go_on_with_their_series,
    state_that_a_lost_input_spoils_asks_to_be_set,
    instances_recover_one_by_one_and_share_again,
    a_frozen_sequence_is_frozen_again,
    a_second_loss_during_recovery_is_recovered_from,
);

conformance!(recovering_with_nothing_lost_changes_nothing);

/// Destroys a device behind its users' backs, as a driver reset would.
fn destroy(node: &CompNode) {
    node.wgpu_device().unwrap().0.destroy();
}

/// The same, and has the node find out.
async fn lose(node: &CompNode) {
    destroy(node);
    assert_fails!(node.sync().await, DeviceLost, "wgpu0", "`recover`");
}

/// Adds `step * x` to `total` on `node`, and gives the sum.
fn accumulator(graph: &Graph, node: &CompNode) -> Result<Sequence> {
    let (total, step) = (graph.state("total", vector(&[100]))?, graph.state("step", vector(&[1]))?);
    let x = graph.input("x", DType::I32, [1])?;
    let sum = graph.with_node(node, || total.add(&step.mul(&x)?))?;
    total.assign(&sum)?;
    graph.compile([("y", sum)])
}

async fn add(sequence: &mut Sequence, x: i32) -> Result<i32> {
    Ok(sequence.run([("x", vector(&[x]))]).await?["y"].as_slice::<i32>()?[0])
}

async fn a_model_recovers_again_and_again_without_its_files(node: CompNode) -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::create_dir(folder.path().join("data"))?;
    for file in ["model.onnx", "data/w.bin"] {
        std::fs::copy(crate_path("tests/data/external").join(file), folder.path().join(file))?;
    }
    let separate = Sequence::from_onnx_file(&node, folder.path().join("model.onnx"))?;
    drop(folder);
    let digits = Sequence::from_onnx(&node, &std::fs::read(crate_path("assets/digits.onnx"))?)?;

    let mut models = Vec::new();
    for (mut sequence, inputs) in
        [(separate, [("x", random(&[2], 1))]), (digits, [("images", random(&[3, 8, 8], 2))])]
    {
        let outputs = sequence.run(inputs.clone()).await?;
        models.push((sequence, inputs, outputs));
    }
    let (mut node, used) = (node.clone(), node.memory_status().used);
    for _ in 0..3 {
        lose(&node).await;
        for (sequence, inputs, _) in &mut models {
            assert_fails!(sequence.run(inputs.clone()).await, DeviceLost, "`recover`");
            sequence.recover_blocking()?;
        }
        // Nothing holds on to the old device's memory, and the new one's is ready before any run.
        assert_eq!(node.memory_status().used, 0);
        node = CompNode::load("wgpu0").await?;
        assert_eq!(node.memory_status().used, used);
        for (sequence, inputs, before) in &mut models {
            assert_eq!(sequence.node(), &node);
            assert!(sequence.run(inputs.clone()).await?.iter().eq(before.iter()));
        }
    }
    Ok(())
}

async fn a_sequence_in_stages_recovers(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::F32, ["n"])?.mul(&graph.constant(vector(&[1f32, -1.0]))?)?;
    let mut sequence = graph.compile([("y", x.compress(&x.greater(0.0)?, 0)?)])?;
    let inputs = [("x", vector(&[3f32, 4.0]))];
    sequence.run(inputs.clone()).await?;
    lose(&node).await;
    assert_fails!(sequence.run(inputs.clone()).await, DeviceLost, "`recover`");
    sequence.recover().await?;
    assert_eq!(node.memory_status().used, 0);
    assert_eq!(sequence.run(inputs).await?["y"], vector(&[3f32]));
    Ok(())
}

async fn a_sequence_recovers_under_every_option(_: CompNode) -> Result<()> {
    for (option, value) in [
        ("graph_opt_level", 0),
        ("graph_opt_level", 2),
        ("graph_opt_level", -2),
        ("comp_node_seq_record_level", 0),
        ("comp_node_seq_record_level", 2),
        ("force_dynamic_alloc", 1),
        ("allocate_static_mem_after_graph_compile", 1),
        ("enable_memory_swap", 1),
        ("async_exec_level", 6),
    ] {
        for has_run in [false, true] {
            let (node, cpu) = (CompNode::load("wgpu0").await?, CompNode::load("cpu0").await?);
            let (graph, stream) = (Graph::new(&node), node.change_stream(1).await?);
            graph.set_option(option, value)?;
            // One weight is folded, and one is packed for the CPU.
            let w = graph.constant(tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]))?;
            let y = graph.input("x", DType::F32, [1, 2])?.matmul(&w.add(&w)?)?;
            let y = graph.with_node(&cpu, || y.matmul(&w))?;
            let mut sequence = graph.compile([("y", graph.with_node(&stream, || y.add(&w))?)])?;
            let inputs = [("x", tensor(&[1, 2], &[1.0f32, 1.0]))];
            if has_run {
                sequence.run(inputs.clone()).await?;
            }
            lose(&node).await;
            sequence.recover().await?;
            let y = tensor(&[2, 2], &[45.0f32, 66.0, 47.0, 68.0]);
            assert_eq!(sequence.run(inputs).await?["y"], y, "{option}={value}");
        }
    }
    Ok(())
}

async fn callbacks_limits_and_reporters_stay(node: CompNode) -> Result<()> {
    let (mut sequence, calls) = (lookup(&Graph::new(&node))?, Arc::new(AtomicUsize::new(0)));
    let (counter, reporter) = (calls.clone(), sequence.error_reporter());
    sequence.on_output("y", move |_| {
        counter.fetch_add(1, Relaxed);
        Ok(())
    })?;
    sequence.set_max_in_flight(7)?;
    sequence.run(at(&[0])).await?;
    reporter.report(Error::Execution("before".into()));
    lose(&node).await;
    sequence.recover().await?;

    assert_fails!(sequence.wait().await, Execution, "before");
    assert_eq!(sequence.run(at(&[2, 1])).await?["y"], vector(&[30, 20]));
    assert_eq!((calls.load(Relaxed), sequence.run_id(), sequence.set_max_in_flight(1)?), (2, 2, 7));
    reporter.report(Error::Execution("after".into()));
    assert_fails!(sequence.wait().await, Execution, "after");
    Ok(())
}

async fn runs_in_flight_fail_and_are_not_reported_again(node: CompNode) -> Result<()> {
    let mut sequence = lookup(&Graph::new(&node))?;
    let (other, gate) = (node.change_stream(1).await?, Gate::before(&node).await?);
    let index = DeviceTensor::from_host(&node, &vector(&[1i64]))?;
    let (run, outputs) = (sequence.run(at(&[0])), sequence.execute(at(&[1]))?);
    lose(&other).await;
    {
        let mut recovery = std::pin::pin!(sequence.recover());
        let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
        assert!(recovery.as_mut().poll(context).is_pending());
        gate.open();
        recovery.await?;
    }
    assert_eq!(sequence.execute(at(&[2]))?["y"].to_host().await?, vector(&[30]));
    sequence.wait().await?;
    assert_fails!(run.await, DeviceLost);
    assert_fails!(outputs["y"].to_host().await, DeviceLost);
    assert_fails!(sequence.run([("i", index)]).await, DeviceLost);
    Ok(())
}

async fn lost_state_never_restarts_by_itself(node: CompNode) -> Result<()> {
    let mut sequence = accumulator(&Graph::new(&node), &node)?;
    assert_eq!(add(&mut sequence, 1).await?, 101);
    let saved = sequence.state("total")?.to_host().await?;
    // The second loss comes while the state is still undefined.
    for _ in 0..2 {
        lose(sequence.node()).await;
        sequence.recover().await?;
        assert_fails!(sequence.state("total"), Invalid, "set or reset", "loss of a device");
    }
    assert_fails!(add(&mut sequence, 1).await, Invalid, "\"total\" must be set or reset");
    let frozen = sequence.freeze()?.run([("x", vector(&[1]))]);
    assert_fails!(frozen.await, Invalid, "loss of a device");
    sequence.set_state("total", saved)?;
    // One that no run assigns to may have been set.
    assert_fails!(add(&mut sequence, 1).await, Invalid, "\"step\" must be set or reset");
    sequence.set_state("step", vector(&[2]))?;
    assert_eq!(add(&mut sequence, 1).await?, 103);

    lose(sequence.node()).await;
    sequence.recover().await?;
    sequence.reset_state()?;
    assert_eq!(add(&mut sequence, 5).await?, 105);
    Ok(())
}

async fn state_on_another_node_survives(node: CompNode) -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let mut sequence = accumulator(&Graph::new(&cpu), &node)?;
    sequence.set_state("step", vector(&[2]))?;
    assert_eq!(add(&mut sequence, 1).await?, 102);
    lose(&node).await;
    sequence.recover().await?;
    assert_eq!((add(&mut sequence, 1).await?, sequence.node()), (104, &cpu));

    // A run that the loss cuts short takes with it what it assigns to.
    let gate = Gate::before(&cpu).await?;
    let run = sequence.run([("x", vector(&[1]))]);
    destroy(&CompNode::load("wgpu0").await?);
    gate.open();
    assert_fails!(run.await, DeviceLost);
    sequence.recover().await?;
    assert_fails!(add(&mut sequence, 1).await, Invalid, "\"total\" must be set or reset");
    sequence.set_state("total", vector(&[0]))?;
    assert_eq!(add(&mut sequence, 1).await?, 2);
    Ok(())
}

async fn state_that_a_lost_input_spoils_asks_to_be_set(node: CompNode) -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let (mut sequence, gate) = (accumulator(&Graph::new(&cpu), &cpu)?, Gate::before(&node).await?);
    let run = sequence.run([("x", DeviceTensor::from_host(&node, &vector(&[1]))?)]);
    destroy(&node);
    gate.open();
    assert_fails!(run.await, DeviceLost);
    assert_fails!(add(&mut sequence, 1).await, Invalid, "must be set or reset");
    sequence.reset_state()?;
    assert_eq!(add(&mut sequence, 2).await?, 102);
    Ok(())
}

async fn instances_recover_one_by_one_and_share_again(node: CompNode) -> Result<()> {
    const WEIGHT: u64 = 1 << 20;
    let graph = Graph::new(&node);
    let table = graph.constant(vector(&Vec::from_iter(0..WEIGHT as i32 / 4)))?;
    let y = table.gather(&graph.input("i", DType::I64, [1])?, 0)?;
    let mut first = graph.compile([("y", y)])?;
    let mut second = first.instance_on(&node.change_stream(1).await?)?;
    first.run(at(&[1])).await?;
    lose(&node).await;

    first.recover().await?;
    assert_fails!(second.run(at(&[2])).await, DeviceLost);
    second.recover().await?;
    assert_eq!(second.node(), &first.node().change_stream(1).await?);
    for sequence in [&mut first.instance()?, &mut first, &mut second] {
        assert_eq!(sequence.run(at(&[7])).await?["y"], vector(&[7]));
    }
    assert_eq!([&node, first.node()].map(|it| it.memory_status().used / WEIGHT), [0, 1]);
    Ok(())
}

async fn a_frozen_sequence_is_frozen_again(node: CompNode) -> Result<()> {
    let mut sequence = lookup(&Graph::new(&node))?;
    let mut frozen = sequence.freeze_for([("i", [1])])?;
    lose(&node).await;
    sequence.recover().await?;
    assert_fails!(frozen.run(at(&[1])).await, DeviceLost);
    assert_eq!(sequence.freeze_for([("i", [1])])?.run(at(&[1])).await?["y"], vector(&[20]));
    Ok(())
}

async fn a_second_loss_during_recovery_is_recovered_from(node: CompNode) -> Result<()> {
    let mut sequence = accumulator(&Graph::new(&node), &node)?;
    lose(&node).await;
    destroy(&CompNode::load("wgpu0").await?);
    assert_fails!(sequence.recover().await, DeviceLost);
    sequence.recover().await?;
    assert_fails!(add(&mut sequence, 1).await, Invalid, "set or reset");
    sequence.reset_state()?;
    assert_eq!(add(&mut sequence, 1).await?, 101);
    Ok(())
}

async fn recovering_with_nothing_lost_changes_nothing(node: CompNode) -> Result<()> {
    let mut sequence = accumulator(&Graph::new(&node), &node)?;
    let gate = Gate::before(&node).await?;
    sequence.execute([("x", vector(&[1]))])?;
    sequence.recover().await?;
    gate.open();
    assert_eq!((add(&mut sequence, 1).await?, sequence.node()), (102, &node));
    finalize().await?;
    assert_fails!(sequence.recover().await, Finalized);
    Ok(())
}

async fn random_numbers_go_on_with_their_series(node: CompNode) -> Result<()> {
    let model = like_a_vector("RandomUniformLike");
    let mut reference = Sequence::from_onnx(&CompNode::load("cpu0").await?, &model)?;
    let (mut sequence, x) = (Sequence::from_onnx(&node, &model)?, [("0", random(&[4], 1))]);
    for _ in 0..2 {
        assert_eq!(sequence.run(x.clone()).await?["y"], reference.run(x.clone()).await?["y"]);
        lose(sequence.node()).await;
        sequence.recover().await?;
    }
    Ok(())
}
