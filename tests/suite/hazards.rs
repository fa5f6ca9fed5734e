//! Those of the hazards in `docs/development.md` that no test of a single subject covers.

use crate::frozen::used_memory;
use crate::harness::*;

conformance!(
    every_order_of_dropping_leaves_the_next_call_working,
    a_replay_equals_a_fresh_run,
    a_run_that_does_not_fit_leaves_room_for_the_next,
    an_operator_takes_many_inputs,
    one_value_may_be_every_operand_and_the_result,
    half_floats_agree_with_f64,
);

/// `y = ax + x`, for any number of elements.
fn scaled(graph: &Graph) -> Result<Sequence> {
    let (a, x) = (graph.input("a", DType::I32, dims![])?, graph.input("x", DType::I32, ["n"])?);
    graph.compile([("y", a.mul(&x)?.add(&x)?)])
}

async fn every_order_of_dropping_leaves_the_next_call_working(node: CompNode) -> Result<()> {
    let locator = node.logical_locator();
    drop(node);
    // Only after `finalize` is a node's last handle the user's.
    for (order, finalizes) in (0..24).flat_map(|order| [(order, false), (order, true)]) {
        let node = CompNode::load_locator(locator).await?;
        let (mut sequence, gate) = (scaled(&Graph::new(&node))?, Gate::before(&node).await?);
        let x = DeviceTensor::from_host(&node, &vector(&[order as i32]))?;
        let run = sequence.run([("a", Input::from(Tensor::scalar(2))), ("x", Input::from(&x))]);
        let event = node.create_event(EventFlags::TIMING)?;
        event.record()?;
        let gate = (!finalizes).then_some(gate);
        if finalizes {
            finalize().await?;
        }

        let mut handles: Vec<Box<dyn Send>> =
            vec![Box::new(sequence), Box::new(x), Box::new(event), Box::new(node)];
        // The number's digits, in a base that falls from 4, are a permutation.
        let mut rest = order;
        for count in (1..=4).rev() {
            handles.remove(rest % count);
            rest /= count;
            CompNode::load_locator(locator).await?.alloc(4)?.fill(0xff, ..)?;
        }
        gate.into_iter().for_each(Gate::open);
        assert_eq!(run.await?["y"], vector(&[3 * order as i32]));
        sync_all().await?;
        assert_eq!(used_memory(), 0);
    }
    Ok(())
}

async fn a_replay_equals_a_fresh_run(node: CompNode) -> Result<()> {
    for level in [0, 1] {
        let graph = Graph::new(&node);
        graph.set_option("comp_node_seq_record_level", level)?;
        let (mut sequence, mut other) = (scaled(&graph)?, scaled(&Graph::new(&node))?);
        let mut frozen = sequence.freeze_for([("x", [1])])?;
        let mut held = Vec::new();
        for (a, len) in (1..).zip([1, 1, 3, 3, 1, 1]) {
            let x = Vec::from_iter((0..len).map(|index| 10 * a + index));
            let y = vector(&Vec::from_iter(x.iter().map(|x| a * x + x)));
            // Each buffer is kept, so that the next is at another address.
            let x = DeviceTensor::from_host(&node, &vector(&x))?;
            let inputs = [("a", Input::from(Tensor::scalar(a))), ("x", Input::from(&x))];
            let mut results = vec![
                scaled(&Graph::new(&node))?.run(inputs.clone()).await?,
                sequence.run(inputs.clone()).await?,
            ];
            if len == 1 {
                results.push(frozen.run(inputs).await?);
            }
            held.push((x, y, results));
            other.execute([("a", Tensor::scalar(-1)), ("x", vector(&[7; 100]))])?;
            node.alloc(4096)?.fill(0xff, ..)?;
        }
        for (_, y, results) in held {
            results.iter().for_each(|outputs| assert_eq!(outputs["y"], y, "level {level}"));
        }
    }
    Ok(())
}

async fn a_run_that_does_not_fit_leaves_room_for_the_next(node: CompNode) -> Result<()> {
    let mut sequence = scaled(&Graph::new(&node))?;
    let computer = sequence.steps().next().unwrap().node.clone();
    computer.set_memory_limit(Some(1 << 20));
    for _ in 0..2 {
        let mut run = |len| sequence.run([("a", Tensor::scalar(2)), ("x", vector(&vec![1; len]))]);
        let error = run(1 << 19).await.unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { requested: 0x20_0000.., .. }), "{error}");
        assert_fails!(Err::<(), _>(error), OutOfMemory, "the limit is 1048576");
        assert_eq!(run(2).await?["y"], vector(&[3, 3]));
    }
    Ok(())
}

/// WebGPU binds 8 buffers by default.
pub async fn an_operator_takes_many_inputs(node: CompNode) -> Result<()> {
    let parts = Vec::from_iter((0..40).map(|it| vector(&[it])));
    let parts = Vec::from_iter(&parts);
    let joined = compute(&node, &parts, |v| Var::concat(v, 0)).await?;
    assert_eq!(joined, vector(&Vec::from_iter(0..40)));
    let sum = |v: &[Var]| v[1..].iter().try_fold(v[0].clone(), |sum, it| sum.add(it));
    assert_eq!(compute(&node, &parts, sum).await?, vector(&[780]));
    Ok(())
}

async fn one_value_may_be_every_operand_and_the_result(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    graph.set_option("graph_opt.jit", 0)?;
    let x = graph.input("x", DType::I32, [3])?;
    let mut sequence = graph.compile([("y", (0..3).try_fold(x, |y, _| y.add(&y))?)])?;
    let x = DeviceTensor::from_host(&node, &vector(&[1, 2, 3]))?;
    for _ in 0..2 {
        sequence.execute_into([("x", &x)], [("y", &x)])?;
    }
    assert_eq!(x.to_host().await?, vector(&[64, 128, 192]));
    Ok(())
}

pub async fn half_floats_agree_with_f64(node: CompNode) -> Result<()> {
    const INF: f32 = f32::INFINITY;
    let halves = |values: &[f32]| vector(&Vec::from_iter(values.iter().map(|&x| f16::from_f32(x))));
    let agree = async |values: &[f32], expected: &[f64], build: fn(&[Var]) -> Result<Var>| {
        let result = compute(&node, &[&halves(values)], build).await?;
        assert_eq!(result.dtype(), DType::F16);
        assert_close(&result, expected, f16::EPSILON.into(), &values[..3]);
        Ok::<_, Error>(())
    };
    agree(&[12.0, -100.0, 65_504.0, -INF], &[1.0, -1.0, 1.0, -1.0], |v| v[0].tanh()).await?;
    agree(&[-3.0, -2.0, -1.0], &[-1.0 / 27.0, 0.25, -1.0], |v| v[0].pow(&v[0])).await?;
    agree(&[-INF, 60_000.0, 60_000.0], &[0.0, 0.5, 0.5], |v| v[0].softmax(0)).await?;
    // Summed in f16, the first would stop at 2,048 and the second overflow.
    agree(&[1.0; 5000], &[5000.0], |v| v[0].sum([], false)).await?;
    let large = [[60_000.0; 2500], [-60_000.0; 2500]];
    agree(large.as_flattened(), &[0.0], |v| v[0].sum([], false)).await
}
