//! Values of float64 that are only cast.

use super::*;

tests!(
    constants_are_cast_from_their_full_precision,
    inputs_and_outputs_take_another_dtype,
    values_may_be_moved_before_their_cast,
    an_initializer_may_be_overridden,
    an_input_that_one_dtype_cannot_hold_is_refused,
    computing_in_float64_is_refused,
);

const FLOAT64: i64 = 11;

fn cast(input: &str, output: &str, to: i64) -> Message {
    node("Cast", &[input], output).with_int("to", to)
}

fn doubles(name: &str, values: &[f64]) -> Message {
    let bytes = Vec::from_iter(values.iter().flat_map(|it| it.to_le_bytes()));
    message().int(1, values.len() as i64).int(2, FLOAT64).bytes(8, name).bytes(9, bytes)
}

fn with_value(node: Message, tensor: Message) -> Message {
    node.bytes(5, message().bytes(1, "value").bytes(5, tensor).int(20, 4))
}

async fn constants_are_cast_from_their_full_precision() -> Result<()> {
    // Rounding any of these to f32 first would change an integer or a bool.
    let values = [0.999_999_999_9, 16_777_217.0, 1e-60];
    let typed = message().int(2, FLOAT64).bytes(10, 0.1f64.to_le_bytes());
    let nodes = [
        cast("w", "floats", 1),
        cast("w", "integers", 6),
        cast("w", "bools", 9),
        with_value(node("Constant", &[], "tenth"), typed),
        node("Unsqueeze", &["tenth", "zero"], "list"),
        node("CastLike", &["list", "x"], "like"),
        node("Shape", &["w"], "shape"),
        with_value(node("ConstantOfShape", &["shape"], "twos"), doubles("", &[2.0])),
        cast("twos", "filled", 7),
    ];
    let expected = [
        ("floats", vector(&values.map(|it| it as f32))),
        ("integers", vector(&[0, 16_777_217, 0])),
        ("bools", vector(&[true; 3])),
        ("like", vector(&[0.1f32])),
        ("filled", vector(&[2i64; 3])),
    ];
    let weights = [doubles("w", &values), initializer("zero", &vector(&[0i64]))];
    let graph = graph(&nodes, &expected.each_ref().map(|it| it.0)).each(5, &weights);
    let outputs = load(17, graph).await?.run([("x", vector(&[0f32]))]).await?;
    expected.iter().for_each(|(name, value)| assert_eq!(&outputs[name], value, "{name}"));
    Ok(())
}

async fn inputs_and_outputs_take_another_dtype() -> Result<()> {
    let nodes = [
        cast("real", "narrow", 1),
        node("Relu", &["narrow"], "positive"),
        cast("positive", "y", FLOAT64),
        cast("whole", "count", 7),
        cast("count", "wide", FLOAT64),
        cast("wide", "again", 6),
    ];
    let inputs = ["real", "whole"].map(|name| input(name, FLOAT64, &["n"]));
    let mut sequence = load(17, graph(&nodes, &["y", "again"]).each(11, &inputs)).await?;
    assert!(sequence.inputs().map(ToString::to_string).eq(["real: f32[n]", "whole: i64[n]"]));
    let given = [("real", vector(&[0.1f32])), ("whole", vector(&[16_777_217i64]))];
    let outputs = sequence.run(given).await?;
    assert_eq!([&outputs["y"], &outputs["again"]], [&vector(&[0.1f32]), &vector(&[16_777_217])]);
    Ok(())
}

async fn values_may_be_moved_before_their_cast() -> Result<()> {
    let nodes = [
        node("Unsqueeze", &["given", "zero"], "row"),
        cast("row", "same", FLOAT64),
        node("CastLike", &["same", "like"], "y"),
        node("Identity", &["w"], "moved"),
        cast("moved", "z", 6),
    ];
    let weights = [doubles("w", &[16_777_217.5, -2.7]), initializer("zero", &vector(&[0i64]))];
    let inputs = [input("given", FLOAT64, &["n"]), input("like", 7, &[])];
    let graph = graph(&nodes, &["y", "z"]).each(5, &weights).each(11, &inputs);
    let mut sequence = load(17, graph).await?;
    assert!(sequence.inputs().any(|it| it.name == "given" && it.is_float64));
    let given = [("given", vector(&[16_777_217i64])), ("like", Tensor::scalar(0i64))];
    let outputs = sequence.run(given).await?;
    assert_eq!(outputs["y"], tensor(&[1, 1], &[16_777_217i64]));
    assert_eq!(outputs["z"], vector(&[16_777_217, -2]));
    Ok(())
}

async fn an_initializer_may_be_overridden() -> Result<()> {
    let with_default = async |nodes: &[Message], outputs: &[&str]| {
        let graph = graph(nodes, outputs).bytes(5, doubles("w", &[2.7]));
        load(17, graph.bytes(11, input("w", FLOAT64, &["n"]))).await
    };
    let x = ("x", vector(&[0f32]));
    for (to, default, given) in [
        (1, vector(&[2.7f32]), vector(&[0.1f32, 0.2])),
        (7, vector(&[2i64]), vector(&[16_777_217i64])),
    ] {
        let mut sequence = with_default(&[cast("w", "y", to)], &["y"]).await?;
        assert_eq!(sequence.run([x.clone()]).await?["y"], default);
        assert_eq!(sequence.run([("w", &given)]).await?["y"], given);
        assert_eq!(sequence.run([x.clone()]).await?["y"], default);
    }
    let mut both = with_default(&[cast("w", "y", 1), cast("w", "z", 7)], &["y", "z"]).await?;
    assert_eq!(both.run([x]).await?["z"], vector(&[2i64]));
    assert_fails!(both.run([("w", vector(&[1f32]))]).await, Unsupported, "\"w\"", "float64");
    Ok(())
}

async fn an_input_that_one_dtype_cannot_hold_is_refused() -> Result<()> {
    let words = "cast to i64 would not be exact";
    for other in [cast("w", "z", 1), cast("w", "z", 9), node("Identity", &["w"], "z")] {
        let graph = graph(&[cast("w", "y", 7), other], &["y", "z"]);
        assert_fails!(
            load(17, graph.bytes(11, input("w", FLOAT64, &[]))).await,
            Unsupported,
            words
        );
    }
    Ok(())
}

async fn computing_in_float64_is_refused() -> Result<()> {
    for nodes in [
        &[cast("x", "wide", FLOAT64), node("Sqrt", &["wide"], "root"), cast("root", "y", 1)][..],
        &[node("CastLike", &["x", "w"], "wide"), node("Exp", &["wide"], "y")],
        &[node("Add", &["x", "w"], "y")],
        &[node("Identity", &["w"], "y")],
        &[node("Transpose", &["w"], "moved"), cast("moved", "y", 7), cast("w", "other", 1)],
    ] {
        let graph = graph(nodes, &["y"]).bytes(5, doubles("w", &[0.1]));
        assert_fails!(load(17, graph).await, Unsupported, "float64");
    }
    Ok(())
}
