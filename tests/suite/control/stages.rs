//! What a sequence promises holds for one that runs in stages too.

use std::sync::mpsc;

use super::*;

conformance!(
    only_the_size_comes_back,
    runs_keep_their_order_and_their_inputs,
    a_failed_run_leaves_the_state_and_the_next_run_alone,
);
tests!(what_needs_one_plan_is_refused);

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
    assert!(sequence.to_json()?.contains("NonZero"));
    graph.set_option("graph_opt_level", -2)?;
    assert_fails!(graph.compile(outputs), Unsupported, "a negative graph_opt_level");
    Ok(())
}
