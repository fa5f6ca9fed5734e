//! Compiling, recording and replaying.

use std::time::Duration;

use crate::harness::*;

tests!(mistakes_in_building_are_refused_at_once, an_oversized_tensor_fails_at_plan_time);

conformance!(
    replays_follow_new_values_and_shapes,
    results_never_change_and_can_be_fed_back,
    large_results_reuse_only_what_has_been_dropped,
    overlapping_runs_each_get_their_own_result,
    inputs_come_from_any_node,
    shape_arithmetic_takes_no_commands,
    a_shape_may_depend_on_an_inputs_values,
    outputs_may_be_inputs_constants_or_each_other,
    memory_is_reused_within_a_plan_and_between_plans,
    clearing_memory_lasts_until_the_next_run,
    steps_runs_and_times_are_reported,
    wrong_inputs_are_refused_and_do_no_harm,
    a_failure_belongs_to_its_own_run,
    an_impossible_result_is_refused_at_plan_time,
    compiling_again_leaves_earlier_sequences_valid,
);

/// `y = 2x + the mean of x`, over any number of rows.
fn affine(node: &CompNode) -> Result<Sequence> {
    let graph = Graph::new(node);
    let x = graph.input("x", DType::F32, dims!["rows", 2])?;
    graph.compile([("y", x.add(&x)?.add(&x.mean([], true)?)?)])
}

async fn large_results_reuse_only_what_has_been_dropped(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, bias) = (graph.input("x", DType::F32, dims!["rows", 24])?, random(&[24], 1));
    let mut sequence =
        graph.compile([("y", x.neg()?.add(&graph.constant(bias.clone())?)?.abs()?)])?;
    let (mut kept, mut address) = (Vec::new(), None);
    for (turn, rows) in [4000, 4000, 3000, 4000, 4100, 1500, 4100].into_iter().enumerate() {
        let x = random(&[rows, 24], turn as u64);
        let terms = floats(&x).into_iter().zip(floats(&bias).into_iter().cycle());
        let expected = Vec::from_iter(terms.map(|(x, bias)| (bias - x).abs()));
        let y = sequence.run([("x", x)]).await?["y"].clone();
        assert_close(&y, &expected, 1e-6, turn);
        assert!(address != Some(y.as_bytes().as_ptr().addr()));
        match turn {
            1 => kept.push((Tensor::from_vec([rows, 24], y.into_vec::<f32>()?)?, expected)),
            3 => address = Some(kept.push_mut((y, expected)).0.as_bytes().as_ptr().addr()),
            _ => {}
        }
    }
    kept.iter().for_each(|(y, expected)| assert_close(y, expected, 1e-6, "kept"));
    Ok(())
}

#[track_caller]
fn assert_affine(y: &Tensor, x: &Tensor) {
    let values = floats(x);
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    assert_eq!(y.shape(), x.shape());
    assert_close(y, &Vec::from_iter(values.iter().map(|x| 2.0 * x + mean)), 1e-6, x);
}

async fn mistakes_in_building_are_refused_at_once() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let graph = Graph::new(&node);
    let (x, n) = (graph.input("x", DType::F32, [2, 3])?, graph.input("n", DType::I64, ["n"])?);
    assert_eq!((x.transpose([1, 0])?.static_shape(), n.static_shape()), (Some(vec![3, 2]), None));
    assert_fails!(graph.input("x", DType::F32, [1]), Invalid, "already");
    assert_fails!(graph.input("deep", DType::F32, [1; 13]), Unsupported, "13");
    assert_fails!(x.add(&n), Invalid, "Add", "f32, i64");
    assert_fails!(x.matmul(&x), Invalid, "MatMul", "[2, 3] by [2, 3]");
    assert_fails!(x.add(&x.reshape([3, 2])?), Invalid, "broadcast");
    assert_fails!(x.reshape([4, -1]), Invalid, "[4, -1]");
    assert_fails!(x.reshape([-1, -1]), Invalid);
    assert_fails!(x.softmax(2), Invalid, "no axis 2");
    assert_fails!(x.transpose([0, 0]), Invalid, "twice");
    assert_fails!(x.slice(0, 0, 1, 0), Invalid, "step");
    assert_fails!(x.gather(&x, 0), Invalid, "indices");
    assert_fails!(n.softmax(0), Unsupported, "i64");
    assert_fails!(Var::concat([], 0), Invalid);
    assert_fails!(graph.compile(Vec::<(&str, Var)>::new()), Invalid, "at least one");
    assert_fails!(graph.compile([("y", x.clone()), ("y", n)]), Invalid, "two outputs");

    let foreign = Graph::new(&node).input("x", DType::F32, [2, 3])?;
    assert_fails!(x.add(&foreign), Invalid, "another graph");
    assert_fails!(graph.compile([("y", foreign)]), Invalid, "another graph");
    Ok(())
}

/// Devices differ in what they can bind, so either outcome is right; a wrong value is not.
async fn an_oversized_tensor_fails_at_plan_time() -> Result<()> {
    let Some(node) = gpu().await else { return Ok(()) };
    let (column, row) = (random(&[5800, 1], 1), random(&[5800], 2));
    match compute(&node, &[&column, &row], |v| v[0].add(&v[1])?.slice(0, -1, 5800, 1)).await {
        Ok(last) => assert_close(
            &last,
            &Vec::from_iter(floats(&row).iter().map(|x| x + floats(&column)[5799])),
            1e-6,
            "sum",
        ),
        refused => assert_fails!(refused, Unsupported, "Add #0", "134560000 bytes"),
    }
    Ok(())
}

async fn replays_follow_new_values_and_shapes(node: CompNode) -> Result<()> {
    let (mut sequence, mut other) = (affine(&node)?, affine(&node)?);
    for (seed, rows) in (0..).zip([1, 1, 3, 1, 0, 300, 3, 3]) {
        let x = random(&[rows, 2], seed);
        assert_affine(&sequence.run([("x", &x)]).await?["y"], &x);
        other.execute([("x", random(&[5, 2], seed))])?;
        node.alloc(4096)?.fill(0xff, ..)?;
    }

    // The same buffer, with new contents.
    let input = DeviceTensor::new(node.alloc(24)?, DType::F32, [3, 2])?;
    for seed in 0..3 {
        let x = random(&[3, 2], seed);
        input.buffer().write(0, x.as_bytes())?;
        assert_affine(&sequence.run([("x", &input)]).await?["y"], &x);
    }
    Ok(())
}

async fn results_never_change_and_can_be_fed_back(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::I64, [2])?;
    let mut double = graph.compile([("y", x.add(&x)?)])?;
    let mut held = vec![DeviceTensor::from_host(&node, &vector(&[1i64, -3]))?];
    for round in 0..40 {
        held.extend(double.execute([("x", &held[round])])?.take("y"));
    }
    double.wait().await?;
    for (round, result) in held.iter().enumerate() {
        assert_eq!(result.to_host().await?, vector(&[1i64 << round, -3 << round]));
    }
    Ok(())
}

async fn overlapping_runs_each_get_their_own_result(node: CompNode) -> Result<()> {
    let mut sequence = affine(&node)?;
    let gate = Gate::before(&node).await?;
    // More shapes than plans are kept for, and arenas that grow under runs in flight.
    let inputs =
        Vec::from_iter((0..140).chain(0..4).map(|rows| random(&[rows * 3, 2], rows as u64)));
    let runs = Vec::from_iter(inputs.iter().map(|x| sequence.run([("x", x)])));
    drop(sequence);
    gate.open();
    for (run, x) in runs.into_iter().zip(&inputs).rev() {
        assert_affine(&run.await?["y"], x);
    }
    Ok(())
}

async fn inputs_come_from_any_node(node: CompNode) -> Result<()> {
    let mut sequence = affine(&node)?;
    for (seed, other) in (0..).zip(other_nodes().await?) {
        let (x, gate) = (random(&[4, 2], seed), Gate::before(&other).await?);
        let input = DeviceTensor::from_host(&other, &x)?;
        let run = sequence.run([("x", &input)]);
        input.buffer().fill(0, ..)?;
        gate.open();
        assert_affine(&run.await?["y"], &x);
    }
    Ok(())
}

async fn shape_arithmetic_takes_no_commands(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::F32, ["a", "b"])?;
    let positive = x.relu()?;
    let columns =
        positive.shape()?.gather(&graph.constant(Tensor::scalar(1i64))?, 0)?.unsqueeze([0])?;
    let sizes = Var::concat([&columns, &graph.constant(vector(&[-1i64]))?], 0)?;
    let mut sequence = graph.compile([("y", positive.reshape_to(&sizes)?), ("sizes", sizes)])?;
    for [a, b] in [[2, 3], [5, 1]] {
        let outputs = sequence.run([("x", random(&[a, b], 1))]).await?;
        assert_eq!(
            (outputs["y"].shape(), &outputs["sizes"]),
            (&[b, a][..], &vector(&[b as i64, -1]))
        );
        assert_eq!(sequence.latest_plan().unwrap().commands, 1);
    }
    Ok(())
}

async fn a_shape_may_depend_on_an_inputs_values(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, half) = (graph.input("x", DType::U8, [12])?, graph.input("half", DType::I64, [2])?);
    let mut sequence = graph.compile([("y", x.reshape_to(&half.add(&half)?)?)])?;
    let x = vector(&pattern(12, 1));
    for [a, b] in [[1, 3], [3, 1], [1, 3]] {
        let outputs = sequence.run([("x", &x), ("half", &vector(&[a as i64, b as i64]))]).await?;
        assert_eq!(outputs["y"], x.reshape([2 * a, 2 * b])?);
    }
    let on_device = DeviceTensor::from_host(&node, &vector(&[1i64, 3]))?;
    let inputs = [("x", Input::from(x)), ("half", on_device.into())];
    assert_fails!(sequence.run(inputs).await, Unsupported, "half", "host tensor");
    Ok(())
}

async fn outputs_may_be_inputs_constants_or_each_other(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, c) = (graph.input("x", DType::I8, [3])?, graph.constant(vector(&[4i8, 5, 6]))?);
    graph.input("unused", DType::F32, [1])?;
    let sum = x.add(&c)?;
    let vars =
        [("x", x), ("folded", c.mul(&c)?), ("sum", sum.clone()), ("same", sum.unsqueeze([0])?)];
    let mut sequence = graph.compile(vars)?;
    assert_eq!(Vec::from_iter(sequence.inputs().map(ToString::to_string)), ["x: i8[3]"]);
    assert!(sequence.output_names().eq(["x", "folded", "sum", "same"]));

    let outputs = sequence.run([("x", vector(&[1i8, 2, 3]))]).await?;
    let expected = [
        vector(&[1i8, 2, 3]),
        vector(&[16i8, 25, 36]),
        vector(&[5i8, 7, 9]),
        tensor(&[1, 3], &[5i8, 7, 9]),
    ];
    assert!(outputs.iter().map(|(_, tensor)| tensor).eq(&expected));
    assert!(outputs.get("absent").is_none());
    Ok(())
}

async fn memory_is_reused_within_a_plan_and_between_plans(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    graph.set_option("graph_opt.jit", 0)?;
    graph.set_option("seq_opt.enable_mem_plan_opt", 0)?;
    let x = graph.input("x", DType::I32, ["n"])?;
    let one = graph.constant(Tensor::scalar(1))?;
    let mut sequence = graph.compile([("y", (0..50).try_fold(x, |y, _| y.add(&one))?)])?;
    let mut used = None;
    for n in [4096, 1024, 2048, 4096] {
        let outputs = sequence.run([("x", Tensor::zeros(DType::I32, [n])?)]).await?;
        assert_eq!(outputs["y"], vector(&vec![50; n]));
        let plan = sequence.latest_plan().unwrap();
        // The plan for 1,024 has room to grow, and so serves 2,048 too.
        assert_eq!((plan.commands, plan.arena_bytes), (50, 2 * 4 * n.max(2048)));
        assert_eq!(*used.get_or_insert(node.memory_status().used), node.memory_status().used);
    }
    Ok(())
}

async fn clearing_memory_lasts_until_the_next_run(node: CompNode) -> Result<()> {
    let (mut sequence, x) = (affine(&node)?, random(&[100, 2], 1));
    // The memory is where the operators run.
    let node = if is_npu(&node) { CompNode::load("cpu").await? } else { node };
    for _ in 0..2 {
        let run = sequence.run([("x", &x)]);
        assert!(node.memory_status().used >= 800);
        sequence.clear_memory()?;
        assert_eq!(node.memory_status().used, 0);
        node.alloc(1000)?.fill(0xff, ..)?;
        assert_affine(&run.await?["y"], &x);
    }
    Ok(())
}

async fn steps_runs_and_times_are_reported(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::F32, [256, 256])?;
    let (unused, product) = (x.sqrt()?, x.matmul(&x)?);
    let y = product.softmax(1)?;
    let mut sequence = graph.compile([("y", y.clone())])?;
    let steps = Vec::from_iter(sequence.steps().map(|step| (step.number, step.operator)));
    assert_eq!(steps, [(0, "MatMul"), (1, "Softmax")]);
    assert!(sequence.steps().next().unwrap().label.starts_with("MatMul #1 at "));
    assert_eq!(
        [&x, &unused, &product, &y].map(|var| sequence.step_of(var)),
        [None, None, Some(0), Some(1)]
    );
    assert_eq!(
        (sequence.run_id(), sequence.previous_time()?, sequence.latest_plan()),
        (0, Duration::ZERO, None)
    );
    sequence.wait().await?;

    for run in 1..=2 {
        let gate = Gate::before(&node).await?;
        sequence.execute([("x", random(&[256, 256], run))])?;
        assert_fails!(sequence.previous_time(), Invalid, "not finished");
        gate.open();
        sequence.wait().await?;
        assert_eq!(sequence.run_id(), run);
        assert!(sequence.previous_time()? > Duration::ZERO);
    }
    Ok(())
}

async fn wrong_inputs_are_refused_and_do_no_harm(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (a, b) = (
        graph.input("a", DType::F32, dims!["n", 2])?,
        graph.input("b", DType::F32, dims!["n", Dim::Any])?,
    );
    let mut sequence = graph.compile([("y", a.add(&b)?)])?;
    let mut run = |inputs: &[(&str, &Tensor)]| sequence.run(inputs.iter().copied());
    let good = tensor(&[1, 2], &[1.0f32, 2.0]);

    assert_fails!(
        run(&[("a", &good), ("c", &good)]).await,
        Invalid,
        "no input \"c\"",
        "b: f32[n, ?]"
    );
    assert_fails!(run(&[("a", &good)]).await, Invalid, "missing", "b: f32");
    assert_fails!(run(&[("a", &good), ("a", &good)]).await, Invalid, "twice");
    assert_fails!(
        run(&[("a", &random(&[1, 3], 1))]).await,
        Invalid,
        "\"a\" must be f32[n, 2], not f32[1, 3]"
    );
    assert_fails!(run(&[("a", &random(&[2], 1))]).await, Invalid, "not f32[2]");
    assert_fails!(run(&[("a", &tensor(&[1, 2], &[1, 2]))]).await, Invalid, "not i32[1, 2]");
    assert_fails!(
        run(&[("a", &good), ("b", &random(&[4, 2], 1))]).await,
        Invalid,
        "\"n\" is 1",
        "4 in \"b\""
    );
    assert_fails!(
        run(&[("a", &good), ("b", &random(&[1, 3], 1))]).await,
        Invalid,
        "Add #0",
        "broadcast"
    );
    assert_eq!(run(&[("a", &good), ("b", &good)]).await?["y"], tensor(&[1, 2], &[2.0f32, 4.0]));
    assert_eq!(sequence.run_id(), 1);
    Ok(())
}

async fn a_failure_belongs_to_its_own_run(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let picked =
        graph.constant(vector(&[10, 20]))?.gather(&graph.input("i", DType::I64, [1])?, 0)?;
    let (mut first, mut second) =
        (graph.compile([("y", picked.clone())])?, graph.compile([("y", picked)])?);
    let pick = |index: i64| [("i", vector(&[index]))];

    let (bad, good) = (first.run(pick(2)), first.run(pick(1)));
    drop(first.run(pick(3)));
    assert_eq!(good.await?["y"], vector(&[20]));
    assert_fails!(bad.await, Execution, "index 2");
    first.wait().await?;

    let gate = Gate::before(&node).await?;
    first.execute(pick(4))?;
    first.execute(pick(5))?;
    second.execute(pick(0))?;
    gate.open();
    second.wait().await?;
    node.sync().await?;
    assert_fails!(first.wait().await, Execution, "index 4");
    first.wait().await?;

    first.execute(pick(6))?;
    node.sync().await?;
    assert_fails!(first.execute(pick(0)), Execution, "index 6");
    assert_eq!(first.execute(pick(0))?["y"].to_host().await?, vector(&[10]));
    Ok(())
}

async fn an_impossible_result_is_refused_at_plan_time(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::U8, ["n"])?;
    let cube = x.unsqueeze([1, 2])?.mul(&x.unsqueeze([1])?)?.mul(&x)?;
    let mut sequence = graph.compile([("y", cube)])?;
    let error = sequence.run([("x", vector(&[1u8; 100_000]))]).await.unwrap_err();
    assert!(error.to_string().contains("Mul #"), "{error}");
    assert_eq!(sequence.run([("x", vector(&[3u8]))]).await?["y"], tensor(&[1, 1, 1], &[27u8]));
    Ok(())
}

async fn compiling_again_leaves_earlier_sequences_valid(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::F32, [1, 2])?;
    let w = graph.constant(tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]))?;
    let once = x.matmul(&w)?;
    let mut first = graph.compile([("y", once.clone())])?;
    // The weight is now used packed, twice, and as it is.
    let mut second = graph.compile([("y", once.matmul(&w)?.add(&w)?)])?;
    let x = tensor(&[1, 2], &[1.0f32, 1.0]);
    assert_eq!(second.run([("x", &x)]).await?["y"], tensor(&[2, 2], &[23.0f32, 34.0, 25.0, 36.0]));
    assert_eq!(first.run([("x", &x)]).await?["y"], tensor(&[1, 2], &[4.0f32, 6.0]));
    Ok(())
}
