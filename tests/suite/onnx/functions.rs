//! A model's local functions.

use super::*;

tests!(
    calls_nest_and_keep_their_names_apart,
    attributes_come_from_the_call_or_a_default,
    a_function_has_its_own_opset,
    inputs_and_outputs_may_be_omitted_or_repeated,
    missing_operators_in_functions_are_listed,
    endless_and_explosive_functions_are_refused,
);

/// A function of the domain "local", from `a` to `b`.
fn function(name: &str, body: &[Message]) -> Message {
    message().bytes(1, name).bytes(4, "a").bytes(5, "b").each(7, body).bytes(10, "local")
}

fn call(name: &str, input: &str, output: &str) -> Message {
    node(name, &[input], output).bytes(7, "local")
}

fn float(name: &str, value: f32) -> Message {
    message().bytes(1, name).float(2, value).int(20, 1)
}

/// A float attribute whose value is that of the call's attribute `to`.
fn reference(name: &str, to: &str) -> Message {
    message().bytes(1, name).bytes(21, to).int(20, 1)
}

async fn load_with(functions: &[Message], graph: Message) -> Result<Sequence> {
    let bytes = Message(model(17, graph)).each(25, functions);
    Sequence::from_onnx(&CompNode::load("cpu:default").await?, &bytes.0)
}

async fn y_of(functions: &[Message], nodes: &[Message], x: &Tensor) -> Result<Vec<f64>> {
    let mut sequence = load_with(functions, graph(nodes, &["y"])).await?;
    Ok(floats(&sequence.run([("x", x)]).await?["y"]))
}

async fn calls_nest_and_keep_their_names_apart() -> Result<()> {
    // The bodies use the graph's names for values of their own, and one is out of order.
    let functions = [
        function("Ninefold", &[call("Triple", "x", "b"), call("Triple", "a", "x")]),
        function("Triple", &[node("Add", &["a", "a"], "y"), node("Add", &["y", "a"], "b")]),
        function("Triple", &[node("Neg", &["a"], "b")]).bytes(13, "negated"),
    ];
    let nodes = [call("Ninefold", "x", "a"), call("Triple", "a", "y").bytes(8, "negated")];
    assert_eq!(y_of(&functions, &nodes, &vector(&[1f32, 2.0])).await?, [-9.0, -18.0]);
    Ok(())
}

async fn attributes_come_from_the_call_or_a_default() -> Result<()> {
    let leaky = [node("LeakyRelu", &["a"], "b").bytes(5, reference("alpha", "slope"))];
    let passing = [call("Defaulted", "a", "b").bytes(5, reference("slope", "outer"))];
    let functions = [
        function("Bare", &leaky),
        function("Defaulted", &leaky).bytes(11, float("slope", 0.5)),
        function("Passing", &passing),
    ];
    for (name, attribute, slope) in [
        ("Bare", "slope", 2.0),
        ("Bare", "other", 0.01f32),
        ("Defaulted", "slope", 2.0),
        ("Defaulted", "other", 0.5),
        ("Passing", "outer", 2.0),
        ("Passing", "slope", 0.5),
    ] {
        let nodes = [call(name, "x", "y").bytes(5, float(attribute, 2.0))];
        let y = y_of(&functions, &nodes, &vector(&[-1f32])).await?;
        assert_eq!(y, [-f64::from(slope)], "{name} with {attribute}");
    }
    let stray = [node("LeakyRelu", &["x"], "y").bytes(5, reference("alpha", "slope"))];
    assert_fails!(load_with(&[], graph(&stray, &["y"])).await, Invalid, "\"alpha\" refers to");
    Ok(())
}

async fn a_function_has_its_own_opset() -> Result<()> {
    let softmax = function("Softmax", &[node("Softmax", &["a"], "b")]);
    let (nodes, zeros) = ([call("Softmax", "x", "y")], Tensor::zeros(DType::F32, [1, 2, 4])?);
    let older = softmax.clone().bytes(9, message().int(2, 11));
    assert_eq!(y_of(&[older], &nodes, &zeros).await?, [0.125; 8]);
    assert_eq!(y_of(&[softmax], &nodes, &zeros).await?, [0.25; 8]);
    Ok(())
}

async fn inputs_and_outputs_may_be_omitted_or_repeated() -> Result<()> {
    let clip = function("Clip", &[node("Clip", &["a", "low"], "b")]).bytes(4, "low");
    let clip = [clip.each(5, &["a", "b"])];
    let nodes = [
        call("Clip", "x", "").each(2, &["same", "unclipped"]),
        node("Neg", &["x"], "negated"),
        call("Clip", "negated", "clipped").bytes(1, "x").each(2, &["", "again"]),
    ];
    let names = ["same", "unclipped", "clipped", "again"];
    let mut sequence = load_with(&clip, graph(&nodes, &names)).await?;
    let outputs = sequence.run([("x", Tensor::scalar(3f32))]).await?;
    assert_eq!(names.map(|name| floats(&outputs[name])[0]), [3.0; 4]);

    let nodes = [call("Clip", "x", "y").each(1, &["x", "x"])];
    assert_fails!(load_with(&clip, graph(&nodes, &["y"])).await, Invalid, "2 inputs");
    Ok(())
}

async fn missing_operators_in_functions_are_listed() -> Result<()> {
    let branch = with_subgraph(node("If", &["t"], "b"), &[call("Inner", "a", "u")]);
    let functions = [
        function("Outer", &[node("SequenceAt", &["a"], "t"), branch]),
        function("Inner", &[node("Adam", &["a"], "b")]),
        function("Uncalled", &[node("Momentum", &["a"], "b")]),
    ];
    let loaded = load_with(&functions, graph(&[call("Outer", "x", "y")], &["y"])).await;
    assert_fails!(loaded, Unsupported, ": Adam (opset 17), SequenceAt (opset 17)");
    Ok(())
}

async fn endless_and_explosive_functions_are_refused() -> Result<()> {
    let calling_first = || graph(&[call("0", "x", "y")], &["y"]);
    let cycle = [function("0", &[call("1", "a", "b")]), function("1", &[call("0", "a", "b")])];
    assert_fails!(load_with(&cycle, calling_first()).await, Invalid, "calls itself");

    // Each function calls the next so many times, and the last has the body `last`.
    let tower = |height: usize, calls: usize, last: &[Message]| {
        let level = |it: usize| {
            function(&it.to_string(), &vec![call(&(it + 1).to_string(), "a", "b"); calls])
        };
        Vec::from_iter((0..height).map(level).chain([function(&height.to_string(), last)]))
    };
    let large = message().bytes(1, "value").bytes(5, initializer("", &random(&[1 << 18], 1)));
    let constant = [node("Constant", &[], "b").bytes(5, large.int(20, 4))];
    for (functions, words) in [
        (tower(1000, 1, &[]), "64 deep"),
        (tower(40, 2, &[]), "over 524288 nodes"),
        (tower(10, 2, &constant), "over 256 MiB"),
    ] {
        assert_fails!(load_with(&functions, calling_first()).await, Unsupported, words);
    }
    Ok(())
}
