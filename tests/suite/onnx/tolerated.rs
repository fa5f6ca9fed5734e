//! Files that bend ONNX's rules or use its corners, and that ONNX Runtime runs.

use std::f32::consts::PI;

use super::*;

conformance!(concat_passes_over_empty_inputs);
tests!(
    nodes_may_be_in_any_order,
    the_highest_import_of_a_domain_binds,
    batch_norm_may_say_whether_it_is_spatial,
    a_dimensions_name_is_only_a_hint,
    outputs_and_initializers_may_be_listed_twice,
    what_no_output_needs_may_be_unsupported,
    nearest_resize_settles_every_tie_alike,
    an_exported_phase_is_pytorchs,
);

async fn nodes_may_be_in_any_order() -> Result<()> {
    let nodes = [
        node("Cast", &["sum"], "y").with_int("to", 1),
        node("Add", &["positive", "half"], "sum"),
        node("Relu", &["half"], "positive"),
        node("Cast", &["x"], "half").with_int("to", 10),
    ];
    let mut sequence = load(17, graph(&nodes, &["y"])).await?;
    assert_eq!(floats(&sequence.run([("x", vector(&[-1.0f32, 2.0]))]).await?["y"]), [-1.0, 4.0]);

    let cycle = [node("Add", &["x", "z"], "y"), node("Relu", &["y"], "z")];
    assert_fails!(load(17, graph(&cycle, &["y"])).await, Invalid, "depends on itself");
    Ok(())
}

async fn the_highest_import_of_a_domain_binds() -> Result<()> {
    let (cpu, zeros) = (CompNode::load("cpu0").await?, Tensor::zeros(DType::F32, [1, 2, 4])?);
    for (first, second) in [(11, 13), (13, 11)] {
        let bytes = Message(model(first, graph(&[node("Softmax", &["x"], "y")], &["y"])));
        let bytes = bytes.bytes(8, message().bytes(1, "ai.onnx").int(2, second));
        let outputs = Sequence::from_onnx(&cpu, &bytes.0)?.run([("x", &zeros)]).await?;
        assert_eq!(floats(&outputs["y"]), [0.25; 8]);
    }
    Ok(())
}

async fn batch_norm_may_say_whether_it_is_spatial() -> Result<()> {
    let x = tensor(&[1, 2, 2], &[1f32, 2.0, 3.0, 4.0]);
    let per_channel = vector(&[1f32, 4.0]);
    let per_position = tensor(&[2, 2], &[1f32, 4.0, 16.0, 4.0]);
    // With every weight w, the result is (x - w) √w + w.
    for (spatial, w, expected) in [
        (1, &per_channel, [1.0, 2.0, 2.0, 4.0]),
        (0, &per_channel, [1.0, 2.0, 2.0, 4.0]),
        (0, &per_position, [1.0, 0.0, -36.0, 4.0]),
    ] {
        let norm = node("BatchNormalization", &["x", "w", "w", "w", "w"], "y");
        let graph = graph(&[norm.with_int("spatial", spatial)], &["y"]);
        let mut sequence = load(7, graph.bytes(5, initializer("w", w))).await?;
        let outputs = sequence.run([("x", &x)]).await?;
        assert_eq!(outputs["y"].shape(), x.shape());
        assert_close(&outputs["y"], &expected, 1e-5, spatial);
    }
    Ok(())
}

async fn a_dimensions_name_is_only_a_hint() -> Result<()> {
    let inputs = ["a", "b"].map(|name| input(name, 1, &["n"]));
    let given = || [("a", vector(&[1f32, 2.0])), ("b", vector(&[3f32, 4.0, 5.0]))];
    let run =
        async |node| load(17, graph(&[node], &["y"]).each(11, &inputs)).await?.run(given()).await;
    let joined = run(node("Concat", &["a", "b"], "y").with_int("axis", 0)).await?;
    assert_eq!(floats(&joined["y"]), [1.0, 2.0, 3.0, 4.0, 5.0]);
    // Where the sizes do have to agree, the failure points at the inputs.
    let conflict = "\"n\" is 2 in the input \"a\", but 3 in \"b\"";
    assert_fails!(run(node("Add", &["a", "b"], "y")).await, Invalid, "Add \"y\"", conflict);

    // In a graph that a program builds, it is a promise.
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let [a, b] = ["a", "b"].map(|name| graph.input(name, DType::F32, ["n"]));
    let mut built = graph.compile([("y", Var::concat([&a?, &b?], 0)?)])?;
    assert_fails!(built.run(given()).await, Invalid, conflict);
    Ok(())
}

async fn outputs_and_initializers_may_be_listed_twice() -> Result<()> {
    let weights = [2f32, 3.0].map(|it| initializer("w", &vector(&[it])));
    let graph = graph(&[node("Mul", &["x", "w"], "y")], &["y", "x", "y"]).each(5, &weights);
    let mut sequence = load(17, graph).await?;
    assert!(sequence.output_names().eq(["y", "x"]));
    assert_eq!(floats(&sequence.run([("x", vector(&[5f32]))]).await?["y"]), [15.0]);
    Ok(())
}

async fn what_no_output_needs_may_be_unsupported() -> Result<()> {
    let nodes = [
        node("SequenceLength", &["x"], "indices"),
        node("Neg", &["indices"], "negated"),
        node("Cast", &["x"], "text").with_int("to", 8),
        node("Print", &["x"], "printed").bytes(7, "com.example"),
        node("Abs", &["x"], "spare"),
        node("Relu", &["x"], "y"),
    ];
    let labels = message().int(1, 1).int(2, 8).bytes(8, "labels").bytes(6, "cat");
    let sparse = message().bytes(1, initializer("sparse", &vector(&[1f32]))).int(3, 4);
    let graph = |output| {
        let inputs = [input("words", 8, &[]), input("counts", 4, &["n"])];
        graph(&nodes, &[output]).bytes(5, &labels).bytes(15, &sparse).each(11, &inputs)
    };
    let model = Model::from_onnx(&CompNode::load("cpu0").await?, &model(17, graph("y")))?;
    assert_fails!(model.value("negated"), Unsupported, "SequenceLength (opset 17)");
    assert_fails!(model.value("labels"), Unsupported, "string");
    model.value("spare")?;
    let (mut sequence, x) = (model.compile()?, vector(&[-1f32, 2.0]));
    assert_eq!(floats(&sequence.run([("x", &x)]).await?["y"]), [0.0, 2.0]);
    assert_eq!(floats(&sequence.run([("x", &x), ("counts", &x)]).await?["y"]), [0.0, 2.0]);
    assert_fails!(sequence.run([("x", &x), ("text", &x)]).await, Invalid, "there is no input");
    assert_fails!(load(17, graph("sparse")).await, Unsupported, "sparse initializers");
    Ok(())
}

async fn concat_passes_over_empty_inputs(node: CompNode) -> Result<()> {
    let x = random(&[2, 3, 4], 1);
    let join = async |parts: &[&Tensor]| compute(&node, parts, |v| Var::concat(v, 1)).await;
    for shape in [&[1, 0, 4][..], &[0, 0, 0], &[0]] {
        let empty = Tensor::zeros(DType::F32, shape)?;
        assert_eq!(join(&[&empty, &x, &empty]).await?, x);
        assert_eq!(join(&[&x, &empty, &x]).await?, join(&[&x, &x]).await?);
    }
    // These would add to the axis, or have no such axis.
    for shape in [&[0, 3, 4][..], &[2, 0], &[5]] {
        let other = Tensor::zeros(DType::F32, shape)?;
        assert_fails!(join(&[&other, &x]).await, Invalid, "cannot join");
    }
    Ok(())
}

async fn nearest_resize_settles_every_tie_alike() -> Result<()> {
    const LEN: i64 = 630;
    let x = vector(&Vec::from_iter((0..LEN).map(|it| it as f32)));
    let text = |name: &str, text: &str| message().bytes(1, name).bytes(4, text).int(20, 3);
    for (up, down) in [(3, 10), (7, 10), (11, 10), (1, 3), (2, 7), (6, 5), (14, 9)] {
        let scales = initializer("scales", &vector(&[up as f32 / down as f32]));
        for (coordinates, half) in
            [("half_pixel", 1), ("half_pixel_symmetric", 1), ("asymmetric", 0)]
        {
            // Each adds to a position, counted in steps of 1 / (2 up), before it is rounded down.
            let roundings = [
                ("floor", 0),
                ("round_prefer_floor", up - 1),
                ("round_prefer_ceil", up),
                ("ceil", 2 * up - 1),
            ];
            for (rounding, bias) in roundings {
                let resize = node("Resize", &["x", "", "scales"], "y")
                    .bytes(5, text("coordinate_transformation_mode", coordinates))
                    .bytes(5, text("nearest_mode", rounding));
                let mut sequence = load(19, graph(&[resize], &["y"]).bytes(5, &scales)).await?;
                let y = floats(&sequence.run([("x", &x)]).await?["y"]);
                let position = |at: i64| (2 * at + half) * down - half * up;
                let source = |at| ((position(at) + bias) / (2 * up)).clamp(0, LEN - 1) as f64;
                let expected = Vec::from_iter((0..LEN * up / down).map(source));
                assert_eq!(y, expected, "{up}/{down}, {coordinates}, {rounding}");
            }
        }
    }
    Ok(())
}

/// The bins are -2, 1 - i, 0 and 1 + i. Any other angle keeps the meaning of its operators.
async fn an_exported_phase_is_pytorchs() -> Result<()> {
    let transform = node("DFT", &["x"], "bins");
    let (signal, bins) = ([0f32, 0.0, -1.0, -1.0], [-2f32, 0.0, 1.0, -1.0, 0.0, 0.0, 1.0, 1.0]);
    for (first, x, expected) in [
        (transform, tensor(&[1, 4, 1], &signal), [1.0, -0.25, 0.0, 0.25]),
        (
            node("Identity", &["x"], "bins"),
            tensor(&[1, 4, 2], &bins),
            [-1.0, -0.25, f64::NAN, 0.25],
        ),
    ] {
        let nodes = [
            first,
            node("Split", &["bins"], "real").bytes(2, "imaginary").with_int("axis", 2),
            node("Div", &["imaginary", "real"], "ratio"),
            node("Atan", &["ratio"], "principal"),
            node("Add", &["principal", "pi"], "up"),
            node("Sub", &["principal", "pi"], "down"),
            node("Greater", &["imaginary", "zero"], "is_above"),
            node("Where", &["is_above", "up", "down"], "moved"),
            node("Less", &["real", "zero"], "is_left"),
            node("Where", &["is_left", "moved", "principal"], "y"),
        ];
        let constants =
            [("pi", PI), ("zero", 0.0)].map(|(name, it)| initializer(name, &vector(&[it])));
        let y =
            &load(17, graph(&nodes, &["y"]).each(5, &constants)).await?.run([("x", x)]).await?["y"];
        assert_close(y, &expected.map(|it| it * f64::from(PI)), 1e-6, "angles");
    }
    Ok(())
}
