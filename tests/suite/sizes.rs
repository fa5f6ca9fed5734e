//! Symbolic shapes: one plan for many sizes, predictions that prove wrong, and what planning costs.

use fastrand::Rng;

use crate::harness::*;
use crate::protobuf;

conformance!(
    symbolic_shapes_give_what_fixed_shapes_do,
    a_wrong_guess_changes_no_result,
    freezing_for_another_rank_has_its_own_constants,
    layers_that_look_alike_keep_their_own_encodings,
    layers_that_look_alike_keep_their_own_numbers,
    a_failure_in_a_repeated_layer_names_that_layer,
);
tests!(
    sizes_within_a_capacity_need_no_plan,
    shape_arithmetic_leaves_the_sequence,
    dimensions_that_share_a_name_may_come_to_differ,
    a_failed_run_teaches_nothing,
    planning_computes_no_large_tensor,
    a_size_that_passes_through_i32_wraps,
    a_size_that_overflows_is_compared_as_it_wraps,
    padding_that_grows_as_the_input_shrinks_has_room,
);

fn integers(like: &Var, values: &[i64]) -> Result<Var> {
    like.graph().constant(vector(values))
}

/// The size of an axis, as a list of one.
fn size(x: &Var, axis: i64) -> Result<Var> {
    x.shape()?.gather(&integers(x, &[axis])?, 0)
}

/// Adds an operator or a few, which take matrices and give one. Many change the sizes, and a few
/// are valid only for some.
fn grow(draw: &mut Rng, x: &Var, y: &Var) -> Result<Var> {
    let graph = x.graph();
    let (axis, number) = (draw.i64(0..2), draw.i64(1..4));
    let constant = |shape: &[usize]| graph.constant(random(shape, 7));
    let list = |parts: &[&Var]| Var::concat(parts.iter().copied(), 0);
    let image = || x.unsqueeze([0, 1]);
    match draw.u8(..24) {
        0 => x.add(y),
        1 => x.mul(&x.erf()?)?.tanh(),
        2 => x.transpose([1, 0]),
        3 => Var::concat([x, &x.relu()?], axis),
        4 => Var::concat([x, y], axis),
        5 => x.slice(
            axis,
            draw.i64(-3..3),
            [i64::MAX, -1, 5][draw.usize(..3)],
            [1, 1, 2, -1][draw.usize(..4)],
        ),
        6 => x.matmul(&x.transpose([1, 0])?)?.tanh(),
        7 => x.reshape_to(&list(&[&integers(x, &[-1])?, &size(x, 0)?])?),
        8 => x.reshape([-1, number]),
        9 => x.pad([number, 0, -1, 1], [PadMode::Constant, PadMode::Edge][draw.usize(..2)], None),
        10 => x.tile([1, number]),
        11 => x.softmax(axis),
        12 => x.sub(&x.max([axis], true)?),
        13 => {
            let (len, one) = (size(x, 1)?.squeeze([0])?, graph.constant(Tensor::scalar(1i64))?);
            x.add(&Var::range(&len, &len.add(&len)?, &one)?.cast(DType::F32)?.sin()?)
        }
        14 => x.sum([axis], true)?.tanh()?.expand_to(&y.shape()?),
        15 => x.matmul(&x.transpose([1, 0])?)?.softmax(-1)?.matmul(x),
        16 => x.layer_norm(&constant(&[1])?, None, -1, 0.1),
        17 => {
            let window =
                Window::new().with_strides([number as usize, 1]).with_padding(Padding::SameUpper);
            image()?.conv(&constant(&[1, 1, 3, 2])?, None, &window, 1)?.squeeze([0, 1])
        }
        18 => x.resize_to(&x.shape()?.add(&integers(x, &[number, 1])?)?, Interpolation::Linear),
        19 => x.tril(number - 2),
        20 => x.div(&size(x, axis)?.cast(DType::F32)?.add(&constant(&[])?.abs()?)?.sqrt()?),
        21 => x.reshape_to(&list(&[&size(x, 1)?, &size(x, 0)?])?),
        22 => {
            let half = size(x, 0)?.div(&integers(x, &[2])?)?;
            x.sum([0], true)?.tanh()?.expand_to(&list(&[&half, &integers(x, &[1])?])?)
        }
        _ => x.cumsum(axis)?.tanh(),
    }
}

fn random_graph(node: &CompNode, seed: u64, [rows, columns]: [Dim; 2]) -> Result<Sequence> {
    let (graph, mut draw) = (Graph::new(node), Rng::with_seed(seed));
    let a = graph.input("a", DType::F32, [rows.clone(), columns])?;
    let mut values = vec![graph.input("b", DType::F32, [rows, 4.into()])?, a];
    for _ in 0..draw.usize(2..7) {
        let y = &values[draw.usize(..values.len())];
        values.push(grow(&mut draw, &values[values.len() - 1], y)?);
    }
    graph.compile([
        ("last", values.remove(values.len() - 1)),
        ("some", values.remove(draw.usize(..values.len()))),
    ])
}

async fn symbolic_shapes_give_what_fixed_shapes_do(node: CompNode) -> Result<()> {
    let cpu = CompNode::load("cpu:default").await?;
    let seeds = match node.shares_memory_with(&cpu) || is_npu(&node) {
        true if cfg!(target_family = "wasm") => 100,
        true => 400,
        false => 10,
    };
    let (mut agreed, mut refused) = (0, 0);
    for seed in 0..seeds {
        let mut symbolic = random_graph(&node, seed, ["rows".into(), "columns".into()])?;
        // They grow and shrink within a capacity and past it, and meet the sizes that are special.
        for [rows, columns] in
            [[5, 6], [6, 4], [7, 4], [5, 5], [4, 4], [12, 9], [1, 4], [3, 1], [0, 4], [6, 6]]
        {
            let inputs = [("a", random(&[rows, columns], seed)), ("b", random(&[rows, 4], !seed))];
            let expected = match random_graph(&cpu, seed, [rows.into(), columns.into()]) {
                Ok(mut fixed) => fixed.run(inputs.clone()).await,
                Err(error) => Err(error),
            };
            let what = (seed, rows, columns);
            match (symbolic.run(inputs).await, expected) {
                (Ok(outputs), Ok(expected)) => {
                    for (name, expected) in expected.iter() {
                        assert_eq!(outputs[name].shape(), expected.shape(), "{what:?}");
                        let pairs = floats(&outputs[name]).into_iter().zip(floats(expected));
                        for (a, b) in pairs.filter(|(a, b)| a != b && !(a.is_nan() && b.is_nan())) {
                            assert!(
                                (a - b).abs() < 1e-4 * (1.0 + b.abs()),
                                "{what:?}: {a} is not {b}"
                            );
                        }
                    }
                    agreed += 1;
                }
                (Err(Error::Invalid(_)), Err(Error::Invalid(_))) => refused += 1,
                (actual, expected) => {
                    panic!("{what:?}: {actual:?}, but for fixed shapes {expected:?}")
                }
            }
        }
    }
    assert!(agreed > refused && refused > 0, "{agreed} agreed, and {refused} were refused");
    Ok(())
}

async fn a_wrong_guess_changes_no_result(node: CompNode) -> Result<()> {
    // The sum's length is guessed to be that of `a`, which makes the difference of the two zero.
    let graph = Graph::new(&node);
    let (a, b) = (graph.input("a", DType::I32, ["n"])?, graph.input("b", DType::I32, ["m"])?);
    let sum = a.add(&b)?;
    let longer = size(&sum, 0)?.sub(&size(&a, 0)?)?;
    let mut sequence = graph.compile([("sum", sum), ("longer", longer)])?;

    let mut runs = Vec::new();
    for (a, b) in [(&[1, 2][..], &[10, 20][..]), (&[1], &[10, 20, 30]), (&[1, 2, 3], &[10])] {
        runs.push(sequence.run([("a", vector(a)), ("b", vector(b))]));
    }
    for (run, (sum, longer)) in
        runs.into_iter().zip([(&[11, 22][..], 0i64), (&[11, 21, 31], 2), (&[11, 12, 13], 0)])
    {
        let outputs = run.await?;
        assert_eq!((&outputs["sum"], &outputs["longer"]), (&vector(sum), &vector(&[longer])));
    }
    Ok(())
}

async fn sizes_within_a_capacity_need_no_plan() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let x = graph.input("x", DType::F32, dims!["length", 8])?;
    let y = x.matmul(&x.transpose([1, 0])?)?.softmax(-1)?.matmul(&x)?.add(&x)?;
    let mut sequence = graph.compile([("y", Var::concat([&y, &x], 0)?)])?;

    let (log, mut planned) = (Log::start(), Vec::new());
    for length in (2..=300).chain([299, 70, 130]) {
        let outputs = sequence.run([("x", random(&[length, 8], 1))]).await?;
        assert_eq!(outputs["y"].shape(), [2 * length, 8]);
        planned.extend(log.take().contains("memory on").then_some(length));
    }
    assert_eq!(planned, [2, 3, 5, 9, 17, 33, 65, 129, 257]);
    Ok(())
}

async fn shape_arithmetic_leaves_the_sequence() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let x = graph.input("x", DType::F32, dims!["batch", "length", 12])?;
    let sizes = [size(&x, 0)?, size(&x, 1)?.mul(&integers(&x, &[2])?)?, integers(&x, &[-1])?];
    let y = x.reshape_to(&Var::concat(&sizes, 0)?)?;
    // The last size is 6 in every run, so its root is a constant.
    let y = y.div(&size(&y, 2)?.cast(DType::F32)?.sqrt()?)?;
    let mut sequence = graph.compile([("y", y)])?;
    assert_eq!(Vec::from_iter(sequence.steps().map(|it| it.operator)), ["Reshape", "Div"]);

    let x = random(&[2, 5, 12], 1);
    let y = &sequence.run([("x", &x)]).await?["y"];
    assert_eq!(y.shape(), [2, 10, 6]);
    assert_close(y, &Vec::from_iter(floats(&x).iter().map(|it| it / 6f64.sqrt())), 1e-6, "y");
    Ok(())
}

async fn layers_that_look_alike_keep_their_own_numbers(node: CompNode) -> Result<()> {
    let compile = |rows: Dim| {
        let graph = Graph::new(&node);
        let scalar = |number: f32| graph.constant(Tensor::scalar(number));
        let mut x = graph.input("x", DType::F32, [rows, 16.into()])?;
        let layers = [(0.5, 2.0, 0.1), (0.5, 2.0, 0.1), (0.25, 3.0, 0.2), (0.5, 2.0, 0.1)];
        for (seed, (bound, power, epsilon)) in (0..).zip(layers) {
            let [weights, scale] =
                [&[16, 16][..], &[16]].map(|it| graph.constant(random(it, seed)));
            x = x.matmul(&weights?)?.clip(Some(&scalar(0.0)?), Some(&scalar(bound)?))?;
            x = x.layer_norm(&scale?, None, -1, epsilon)?.pow(&scalar(power)?)?;
        }
        graph.compile([("y", x)])
    };
    let mut symbolic = compile("rows".into())?;
    for rows in [8, 7, 5] {
        let inputs = [("x", random(&[rows, 16], 9))];
        let expected = compile(rows.into())?.run(inputs.clone()).await?;
        assert_close(&symbolic.run(inputs).await?["y"], &floats(&expected["y"]), 1e-5, rows);
    }
    Ok(())
}

async fn layers_that_look_alike_keep_their_own_encodings(node: CompNode) -> Result<()> {
    // These bits are 1 as an f16, and 1/128 as a bf16.
    let (graph, bits) = (Graph::new(&node), 0x3c00u16.to_le_bytes().repeat(128 * 128));
    let x = graph.input("x", DType::F32, dims!["rows", 128])?;
    let layer = |dtype| {
        x.matmul(&graph.constant(Tensor::from_bytes(dtype, [128, 128], &bits)?)?.cast(DType::F32)?)
    };
    let mut sequence = graph.compile([("a", layer(DType::F16)?), ("b", layer(DType::BF16)?)])?;
    for rows in [8, 7] {
        let outputs = sequence.run([("x", tensor(&[rows, 128], &vec![1f32; rows * 128]))]).await?;
        assert_eq!(floats(&outputs["a"]), vec![128.0; rows * 128]);
        assert_eq!(floats(&outputs["b"]), vec![1.0; rows * 128]);
    }
    Ok(())
}

async fn a_failure_in_a_repeated_layer_names_that_layer(node: CompNode) -> Result<()> {
    for (operator, bad) in [("Div", 0), ("Gather", 99)] {
        let layer = |input, name| protobuf::node(operator, &["x", input], name).bytes(3, name);
        let outputs = ["first", "second"].map(|name| protobuf::message().bytes(1, name));
        let graph = protobuf::message().each(1, &[layer("a", "first"), layer("b", "second")]);
        let inputs = ["x", "a", "b"].map(|name| protobuf::input(name, 6, &["n"]));
        let model = protobuf::model(13, graph.each(11, &inputs).each(12, &outputs));
        let mut sequence = Model::from_onnx(&node, &model)?.compile()?;
        let inputs =
            |len, b| [("x", 1), ("a", 1), ("b", b)].map(|it| (it.0, vector(&vec![it.1; len])));
        sequence.run(inputs(8, 1)).await?;
        assert_fails!(sequence.run(inputs(7, bad)).await, Execution, "second");
    }
    Ok(())
}

async fn freezing_for_another_rank_has_its_own_constants(node: CompNode) -> Result<()> {
    let nodes = [
        protobuf::node("Shape", &["x"], "shape"),
        protobuf::node("Size", &["shape"], "rank"),
        protobuf::node("CastLike", &["rank", "x"], "factor"),
        protobuf::node("ReduceSum", &["x"], "sum"),
        protobuf::node("Flatten", &["sum"], "matrix"),
        protobuf::node("Mul", &["matrix", "factor"], "y"),
    ];
    let model = protobuf::model(15, protobuf::graph(&nodes, &["y", "factor"]));
    let sequence = Model::from_onnx(&node, &model)?.compile()?;
    for shape in [&[2, 2][..], &[2, 2, 1]] {
        let mut frozen = sequence.freeze_for([("x", shape)])?;
        let outputs = frozen.run([("x", tensor(shape, &[1.0f32; 4]))]).await?;
        let rank = shape.len() as f64;
        assert_eq!([floats(&outputs["y"]), floats(&outputs["factor"])], [[4.0 * rank], [rank]]);
    }
    Ok(())
}

async fn a_size_that_overflows_is_compared_as_it_wraps() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let x = graph.input("x", DType::F32, ["n"])?;
    let mut sequence = graph.compile([("y", x.shape()?.add(i64::MAX)?.greater(0)?)])?;
    for (len, expected) in [(3, false), (0, true)] {
        assert_eq!(sequence.run([("x", random(&[len], 1))]).await?["y"], vector(&[expected]));
    }
    Ok(())
}

async fn padding_that_grows_as_the_input_shrinks_has_room() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let x = graph.input("x", DType::F32, ["n"])?;
    let padding = x.max([0], true)?.expand_to(&integers(&x, &[128])?.sub(&x.shape()?)?)?;
    let mut sequence = graph.compile([("y", Var::concat([&x, &padding], 0)?)])?;

    let (log, mut planned) = (Log::start(), Vec::new());
    for length in (70..=100).rev() {
        assert_eq!(sequence.run([("x", random(&[length], 1))]).await?["y"].shape(), [128]);
        planned.extend(log.take().contains("memory on").then_some(length));
    }
    assert_eq!(planned, [100, 99]);
    Ok(())
}

/// `y` joins two inputs that the file says have the same length.
async fn joined() -> Result<Sequence> {
    let join = protobuf::node("Concat", &["a", "b"], "y");
    let join = join.bytes(5, protobuf::message().bytes(1, "axis").int(3, 0).int(20, 2));
    let inputs = ["a", "b"].map(|name| protobuf::input(name, 1, &["n"]));
    let graph = protobuf::message()
        .bytes(1, join)
        .each(11, &inputs)
        .bytes(12, protobuf::message().bytes(1, "y"));
    Model::from_onnx(&CompNode::load("cpu:default").await?, &protobuf::model(13, graph))?.compile()
}

async fn dimensions_that_share_a_name_may_come_to_differ() -> Result<()> {
    let (mut sequence, log) = (joined().await?, Log::start());
    let mut corrected = Vec::new();
    for (a, b) in [(2, 2), (3, 3), (3, 4), (5, 2), (4, 4)] {
        let plan = sequence.plan([("a", [a]), ("b", [b])])?;
        assert!(plan.memory[0].blocks.iter().any(|it| it.bytes == 4 * (a + b)));
        log.take();
        let inputs = [("a", vector(&vec![1.0f32; a])), ("b", vector(&vec![2.0f32; b]))];
        let expected = [vec![1.0f32; a], vec![2.0; b]].concat();
        assert_eq!(sequence.run(inputs).await?["y"], vector(&expected));
        corrected.push(log.take().contains("specialised again"));
    }
    assert_eq!(corrected, [false, false, true, false, false]);
    Ok(())
}

async fn a_failed_run_teaches_nothing() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let (a, b) = (graph.input("a", DType::I32, ["n"])?, graph.input("b", DType::I32, ["m"])?);
    let mut sequence = graph.compile([("y", a.add(&b)?.reshape([2])?)])?;
    let good = [("a", vector(&[1, 2])), ("b", vector(&[3, 4]))];
    sequence.run(good.clone()).await?;

    let bad = sequence.run([("a", vector(&[1])), ("b", vector(&[1, 2, 3]))]).await;
    assert_fails!(bad, Invalid, "Reshape", "cannot reshape [3] to [2]");
    let log = Log::start();
    assert_eq!(sequence.run(good).await?["y"], vector(&[4, 6]));
    assert_eq!(log.take(), "");
    Ok(())
}

async fn planning_computes_no_large_tensor() -> Result<()> {
    let node = CompNode::load("cpu:default").await?;
    let costly = |side: i64| -> Result<Sequence> {
        let graph = Graph::new(&node);
        let ones = graph.constant(Tensor::scalar(1.0f32))?.expand([side, side])?;
        let len = ones.matmul(&ones)?.max([0, 1], false)?.cast(DType::I64)?.unsqueeze([0])?;
        graph.compile([("y", graph.input("x", DType::F32, [1])?.expand_to(&len)?)])
    };
    assert_fails!(costly(20_000)?.plan([("x", [1])]), Unsupported, "Expand", "only a run computes");
    assert_eq!(costly(300)?.run([("x", vector(&[2.0f32]))]).await?["y"], vector(&[2.0f32; 300]));
    Ok(())
}

async fn a_size_that_passes_through_i32_wraps() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let x = graph.input("x", DType::U8, ["n"])?;
    let product = size(&x, 0)?.cast(DType::I32)?.mul(&graph.constant(vector(&[1 << 30]))?)?;
    let mut sequence = graph.compile([("y", product.cast(DType::I64)?)])?;
    for len in [1, 2, 5] {
        let y = &sequence.run([("x", Tensor::zeros(DType::U8, [len])?)]).await?["y"];
        assert_eq!(y, &vector(&[i64::from((len as i32).wrapping_mul(1 << 30))]));
    }
    Ok(())
}
