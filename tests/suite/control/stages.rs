//! What a sequence promises holds for one that runs in stages too.

use std::sync::mpsc;

use super::*;

conformance!(
    only_the_size_comes_back,
    runs_keep_their_order_and_their_inputs,
    a_failed_run_leaves_the_state_and_the_next_run_alone,
    a_failure_ends_a_loop_that_reads_nothing_back,
    stages_and_instances_share_their_weights,
    the_last_stage_writes_to_targets_and_states,
);
tests!(what_needs_one_plan_is_refused, a_callback_may_queue_a_run);

async fn only_the_size_comes_back(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::F32, dims!["n", 64])?;
    let hidden = x.matmul(&graph.constant(tensor(&[64, 64], &[0.5f32; 4096]))?)?;
    let end = hidden.max([], false)?.cast(DType::I64)?;
    let [zero, one] = [0i64, 1].map(|it| graph.constant(Tensor::scalar(it)));
    let y = hidden.gather(&Var::range(&zero?, &end, &one?)?, 0)?;
    let mut sequence = graph.compile([("y", y)])?;

    let x = DeviceTensor::from_host(&node, &tensor(&[5, 64], &[0.1f32; 320]))?;
    let trace = sequence.trace([("x", &x)]).await?;
    assert_eq!(trace.outputs["y"].shape(), [3, 64]);
    let spans = trace.spans();
    let products = spans.iter().filter(|it| it.command.label.starts_with("MatMul"));
    assert!(products.map(|it| it.command.is_fallback).eq([is_npu(&node)]));
    assert!(sequence.static_sources().all(|it| !it.needs_values));

    let mut other = sequence.instance()?;
    drop(sequence);
    match other.execute([("x", &x)]) {
        Err(Error::Unsupported(why)) if cfg!(target_family = "wasm") => {
            assert!(why.contains("`run`"))
        }
        outputs => assert_eq!(outputs?["y"].to_host().await?, trace.outputs["y"]),
    }
    Ok(())
}

/// A state decides a size, and the input is read only by the last stage.
async fn runs_keep_their_order_and_their_inputs(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let count = graph.state("count", vector(&[1i64]))?;
    count.assign(&count.add(1)?)?;
    let y = graph.input("x", DType::U8, [1])?.expand_to(&count)?;
    let mut sequence = graph.compile([("y", y)])?;
    let (sender, lengths) = mpsc::channel();
    sequence.on_output("y", move |y| {
        sender.send(y.len()).unwrap();
        Ok(())
    })?;

    let (x, mut runs) = (DeviceTensor::from_host(&node, &vector(&[0u8]))?, Vec::new());
    for byte in 1..=4 {
        x.buffer().fill(byte, ..)?;
        runs.push(sequence.run([("x", &x)]));
    }
    // It happens all the same.
    drop(runs.remove(1));
    match sequence.state("count") {
        Err(Error::Busy(_)) => {}
        state => assert_eq!(state?.to_host().await?, vector(&[5i64])),
    }
    sequence.wait().await?;
    assert!(lengths.try_iter().eq(1..=4));
    assert_eq!(sequence.state("count")?.to_host().await?, vector(&[5i64]));
    for (run, byte) in runs.into_iter().zip([1u8, 3, 4]) {
        assert_eq!(run.await?["y"], vector(&vec![byte; byte.into()]));
    }
    Ok(())
}

async fn a_failed_run_leaves_the_state_and_the_next_run_alone(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, total) = (list(&graph)?, graph.state("total", vector(&[0f32]))?);
    let table = graph.constant(vector(&[-1f32, 2.0, 3.0]))?;
    let y = positives(&table.gather(&x.cast(DType::I64)?, 0)?.mul(&x)?)?;
    total.assign(&total.add(&y.sum([], true)?)?)?;
    let mut sequence = graph.compile([("y", y)])?;
    assert_eq!(y_of(&mut sequence, &[0.0, 1.0]).await?, [2.0]);
    assert_fails!(y_of(&mut sequence, &[0.0, 9.0]).await, Execution, "Gather");
    sequence.clear_memory()?;
    assert_eq!(y_of(&mut sequence, &[2.0, 1.0]).await?, [6.0, 2.0]);
    assert_eq!(sequence.state("total")?.to_host().await?, vector(&[10f32]));
    sequence.wait().await
}

async fn what_needs_one_plan_is_refused() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let outputs = [("y", positives(&list(&graph)?)?)];
    let mut sequence = graph.compile(outputs.clone())?;
    assert_fails!(sequence.freeze_for([("x", [2])]), Unsupported, "runs in stages");
    assert_fails!(sequence.prepare([[("x", [2])]]), Unsupported, "runs in stages");
    sequence.fake_next_exec();
    assert_fails!(y_of(&mut sequence, &[1.0]).await, Unsupported, "cannot be faked");
    assert_eq!(y_of(&mut sequence, &[1.0]).await?, [1.0]);
    assert!(sequence.to_json()?.contains("NonZero"));
    graph.set_option("graph_opt_level", -2)?;
    assert_fails!(graph.compile(outputs), Unsupported, "a negative graph_opt_level");
    Ok(())
}

async fn a_failure_ends_a_loop_that_reads_nothing_back(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, total) = (list(&graph)?, graph.state("total", vector(&[0f32]))?);
    let (table, limit) =
        (graph.constant(vector(&[1f32, 2.0, 3.0]))?, graph.input("limit", DType::I64, [1])?);
    let y = graph.repeat(Some(&limit), None, &[x], |_, carried| {
        let carried = vec![table.gather(&carried[0].cast(DType::I64)?, 0)?];
        Ok(Iteration { carried, ..Iteration::default() })
    })?;
    total.assign(&total.add(&y[0].sum([], true)?)?)?;
    let mut sequence = graph.compile([("y", y[0].clone())])?;
    let inputs = |limit: i64| [("x", vector(&[0f32])), ("limit", vector(&[limit]))];
    for limit in [4, i64::MAX] {
        assert_eq!(floats(&sequence.run(inputs(3)).await?["y"]), [3.0]);
        assert_fails!(sequence.run(inputs(limit)).await, Execution, "Gather");
    }
    assert_eq!(sequence.state("total")?.to_host().await?, vector(&[6f32]));
    node.sync().await
}

async fn stages_and_instances_share_their_weights(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let table = graph.constant(vector(&Vec::from_iter((0..1 << 20).map(|it| it as f32))))?;
    let mut y = list(&graph)?;
    for _ in 0..3 {
        y = positives(&table.gather(&y.cast(DType::I64)?, 0)?)?;
    }
    let first = graph.compile([("y", y)])?;
    let mut all = [first.instance()?, first];
    let used = async || node.sync().await.map(|()| node.memory_status().used);
    for sequence in &mut all {
        assert_eq!(y_of(sequence, &[0.0, 7.0]).await?, [7.0]);
    }
    assert!(used().await? < 5 << 20, "{}", used().await?);
    all.iter_mut().try_for_each(Sequence::clear_memory)?;
    assert!(used().await? < 1 << 20);
    Ok(())
}

/// The target is the input too, and two states change places.
async fn the_last_stage_writes_to_targets_and_states(node: CompNode) -> Result<()> {
    for allocates_dynamically in [0, 1] {
        let graph = Graph::new(&node);
        graph.set_option("force_dynamic_alloc", allocates_dynamically)?;
        let (a, b) = (graph.state("a", vector(&[1f32]))?, graph.state("b", vector(&[2f32]))?);
        let (x, once) = (list(&graph)?, graph.constant(Tensor::scalar(1i64))?);
        let swapped = graph.repeat(Some(&once), None, &[a.clone(), b.clone()], |_, carried| {
            let carried = vec![carried[1].clone(), carried[0].clone()];
            Ok(Iteration { carried, ..Iteration::default() })
        })?;
        a.assign(&swapped[0].reshape([1])?)?;
        b.assign(&swapped[1].reshape([1])?)?;
        let mut sequence = graph.compile([("y", x.mul(10.0)?.add(&swapped[0])?), ("a", a)])?;
        let x = DeviceTensor::from_host(&node, &vector(&[0f32]))?;
        for (y, a) in [(2f32, 1f32), (21.0, 2.0), (212.0, 1.0)] {
            let outputs = sequence.execute_into([("x", &x)], [("y", &x)])?;
            assert_eq!(x.to_host().await?, vector(&[y]));
            assert_eq!(outputs["a"].to_host().await?, vector(&[a]));
        }
    }
    Ok(())
}

/// Its body has no operator, so there is never anything to wait for. A page's CPU is inline.
#[cfg(not(target_family = "wasm"))]
#[test]
fn an_endless_loop_leaves_its_caller() {
    run_alone(from_scratch(async {
        let graph = Graph::new(&CompNode::load("cpu0").await?);
        let limit = graph.constant(Tensor::scalar(i64::MAX))?;
        let y = graph.repeat(Some(&limit), None, &[list(&graph)?], |_, carried| {
            Ok(Iteration { carried: carried.into(), ..Iteration::default() })
        })?;
        let run = graph.compile([("y", y[0].clone())])?.run([("x", vector(&[0f32]))]);
        finalize().await?;
        assert!(matches!(run.await, Err(Error::Finalized(_))));
        Ok(())
    }));
}

/// The sequence is dropped there too.
async fn a_callback_may_queue_a_run() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let graph = Graph::new(&node);
    let mut sequence = graph.compile([("y", positives(&list(&graph)?)?)])?;
    let (sender, runs) = mpsc::channel();
    node.add_callback(move || _ = sender.send(sequence.run([("x", vector(&[-1f32, 2.0]))])))?;
    node.sync().await?;
    assert_eq!(floats(&runs.try_recv().unwrap().await?["y"]), [2.0]);
    Ok(())
}
