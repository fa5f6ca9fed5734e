//! Reading ONNX files: each opset's meaning, and files that are damaged or beyond us.

mod float64;
mod functions;
mod overrides;
mod tolerated;

use crate::harness::*;
use crate::protobuf::{Message, float_input, graph, initializer, input, message, model, node};

const DIGITS: &[u8] = include_bytes!("../../assets/digits.onnx");

tests!(
    operators_keep_the_meaning_of_their_opset,
    gemm_rounds_once_and_is_never_widened,
    one_row_meets_a_transposed_matrix,
    weights_may_be_listed_as_inputs,
    tensors_are_raw_or_typed,
    a_model_is_extended_and_cut_short_as_a_graph,
    unsupported_operators_are_all_listed,
    what_would_change_the_meaning_is_refused,
    megengine_models_are_refused_by_name,
    other_files_are_called_what_they_are,
    malformed_graphs_are_refused,
    every_truncation_is_an_error,
    corrupted_models_never_panic,
);

async fn load(opset: i64, graph: Message) -> Result<Sequence> {
    Sequence::from_onnx(&CompNode::load("cpu:default").await?, &model(opset, graph))
}

async fn run(opset: i64, node: Message, x: &Tensor) -> Result<Tensor> {
    Ok(load(opset, graph(&[node], &["y"])).await?.run([("x", x)]).await?["y"].clone())
}

/// Gives a node a branch or a body.
fn with_subgraph(node: Message, nodes: &[Message]) -> Message {
    node.bytes(5, message().bytes(1, "body").bytes(6, message().each(1, nodes)).int(20, 5))
}

async fn a_model_is_extended_and_cut_short_as_a_graph() -> Result<()> {
    let bytes = model(13, graph(&[node("Relu", &["x"], "r"), node("Sqrt", &["r"], "y")], &["y"]));
    let followed_by_more = [&bytes[..], &[0xff; 9]].concat();
    let cpu = CompNode::load("cpu:default").await?;
    let model = compnode::Model::from_onnx_reader(&cpu, &followed_by_more[..], bytes.len() as u64)?;
    assert_fails!(model.value("z"), Invalid, "\"z\"", "outputs are: y");

    let sum = model.value("y")?.add(&model.value("x")?)?;
    let mut own = model.graph().compile([("sum", sum), ("inner", model.value("r")?)])?;
    let x = vector(&[-1.0f32, 4.0]);
    let outputs = own.run([("x", &x)]).await?;
    assert_eq!([floats(&outputs["sum"]), floats(&outputs["inner"])], [[-1.0, 6.0], [0.0, 4.0]]);
    assert_eq!(floats(&model.compile()?.run([("x", &x)]).await?["y"]), [0.0, 2.0]);
    Ok(())
}

async fn operators_keep_the_meaning_of_their_opset() -> Result<()> {
    let zeros = Tensor::zeros(DType::F32, [1, 2, 4])?;
    let softmax = || node("Softmax", &["x"], "y");
    assert_eq!(floats(&run(12, softmax(), &zeros).await?), [0.125; 8]);
    assert_eq!(floats(&run(13, softmax(), &zeros).await?), [0.25; 8]);
    assert_eq!(floats(&run(13, softmax().with_int("axis", 1), &zeros).await?), [0.5; 8]);

    let x = tensor(&[2, 2], &[1.0f32, 2.0, 3.0, 5.0]);
    let slice = node("Slice", &["x"], "y")
        .with_ints("starts", &[1])
        .with_ints("ends", &[9])
        .with_ints("axes", &[1]);
    assert_eq!(run(9, slice, &x).await?, tensor(&[2, 1], &[2.0f32, 5.0]));
    let mean = node("ReduceMean", &["x"], "y").with_ints("axes", &[0]).with_int("keepdims", 0);
    assert_eq!(run(17, mean.clone(), &x).await?, vector(&[2.0f32, 3.5]));
    assert_fails!(run(18, mean, &x).await, Unsupported, "\"axes\"", "opset 18");
    assert_eq!(
        run(11, node("Unsqueeze", &["x"], "y").with_ints("axes", &[1]), &x).await?.shape(),
        [2, 1, 2]
    );
    Ok(())
}

async fn gemm_rounds_once_and_is_never_widened() -> Result<()> {
    let eighth = message().bytes(1, "alpha").float(2, 0.125).int(20, 1);
    let nodes = [
        node("Cast", &["x"], "half").with_int("to", 10),
        node("Gemm", &["half", "half"], "y").with_int("transB", 1).bytes(5, eighth),
    ];
    let outputs = load(13, graph(&nodes, &["y"]))
        .await?
        .run([("x", tensor(&[1, 64], &[40.0f32; 64]))])
        .await?;
    assert_eq!(outputs["y"], tensor(&[1, 1], &[f16::from_f32(12_800.0)]));

    let widening = node("Gemm", &["x", "x", "x"], "y").with_int("transB", 1);
    assert_fails!(
        run(13, widening, &random(&[1, 3], 1)).await,
        Invalid,
        "[1, 3] cannot be added to [1, 1]"
    );
    Ok(())
}

async fn one_row_meets_a_transposed_matrix() -> Result<()> {
    for (columns, depth) in [(2, 1), (71, 37), (4099, 16)] {
        let (row, x) = (random(&[1, depth], 1), random(&[columns, depth], 2));
        let nodes = [node("Gemm", &["row", "x"], "y").with_int("transB", 1)];
        let mut sequence =
            load(13, graph(&nodes, &["y"]).bytes(5, initializer("row", &row))).await?;
        let outputs = sequence.run([("x", &x)]).await?;
        let (row, x) = (floats(&row), floats(&x));
        let dot = |line: &[f64]| line.iter().zip(&row).map(|(a, b)| a * b).sum::<f64>();
        assert_close(&outputs["y"], &Vec::from_iter(x.chunks(depth).map(dot)), 1e-5, columns);
    }
    Ok(())
}

async fn weights_may_be_listed_as_inputs() -> Result<()> {
    let graph = graph(&[node("Add", &["x", "w"], "y")], &["y"]).bytes(11, float_input("w"));
    let mut sequence = load(9, graph.bytes(5, initializer("w", &vector(&[1.0f32])))).await?;
    assert_eq!(Vec::from_iter(sequence.inputs().map(ToString::to_string)), ["x: f32[..]"]);
    assert_eq!(sequence.run([("x", vector(&[2.0f32]))]).await?["y"], vector(&[3.0f32]));
    Ok(())
}

async fn tensors_are_raw_or_typed() -> Result<()> {
    let typed = |code, tag, values: &[i64]| {
        Tensor::from_onnx(&message().int(1, 2).int(2, code).ints(tag, values).0)
    };
    assert_eq!(typed(7, 7, &[i64::MIN, 1])?, vector(&[i64::MIN, 1]));
    assert_eq!(typed(3, 5, &[-128, 5])?, vector(&[-128i8, 5]));
    assert_eq!(typed(9, 5, &[1, 0])?, vector(&[true, false]));
    assert_eq!(typed(10, 5, &[0x3c00, 0xbc00])?, vector(&[f16::ONE, f16::NEG_ONE]));
    assert_eq!(typed(12, 11, &[u32::MAX.into(), 0])?, vector(&[u32::MAX, 0]));
    assert_fails!(typed(7, 7, &[1]), Invalid, "2 values, not 1");
    assert_fails!(typed(11, 7, &[]), Unsupported, "float64");

    // Around and beyond the reader's buffer.
    for len in [0, 16_381, 16_384, 100_000] {
        let tensor = random(&[len], 1);
        assert_eq!(Tensor::from_onnx(&initializer("w", &tensor).bytes(8, "after").0)?, tensor);
    }
    let vast = message().ints(1, &[1 << 20, 1 << 17]).int(2, 1).bytes(9, [0; 4]);
    assert_fails!(Tensor::from_onnx(&vast.0), Invalid);
    Ok(())
}

async fn unsupported_operators_are_all_listed() -> Result<()> {
    let inner =
        with_subgraph(node("Loop", &["x"], "inner"), &[node("Optional", &["outer"], "top")]);
    let nodes = [
        node("StringSplit", &["x"], "a"),
        node("Adam", &["a"], "b"),
        node("StringSplit", &["b"], "c"),
        node("Relu", &["c"], "d").bytes(7, "com.example"),
        with_subgraph(node("If", &["d"], "y"), &[node("Relu", &["x"], "r"), inner]),
        node("SequenceAt", &["x"], "outer"),
        node("Momentum", &["x"], "unread"),
    ];
    let bytes = Message(model(17, graph(&nodes, &["y"])));
    let bytes = bytes.bytes(8, message().bytes(1, "com.example").int(2, 1));
    let listed = ": Adam (opset 17), Optional (opset 17), SequenceAt (opset 17), \
        StringSplit (opset 17), com.example::Relu (opset 1)";
    assert_fails!(
        Sequence::from_onnx(&CompNode::load("cpu0").await?, &bytes.0),
        Unsupported,
        listed
    );
    Ok(())
}

async fn what_would_change_the_meaning_is_refused() -> Result<()> {
    let one = |node| graph(&[node], &["y"]);
    let relu = || node("Relu", &["x"], "y");
    assert_fails!(load(6, one(relu())).await, Unsupported, "opset 6");
    assert_fails!(
        load(13, one(relu().with_int("slope", 1))).await,
        Unsupported,
        "Relu \"y\"",
        "slope"
    );
    assert_fails!(load(13, one(relu().bytes(2, "second"))).await, Unsupported, "first output");
    for (code, name) in [(8, "string"), (13, "uint64"), (22, "type int4"), (28, "float6e3m2")] {
        let cast = node("Cast", &["x"], "y").with_int("to", code);
        assert_fails!(load(13, one(cast)).await, Unsupported, name);
    }
    Ok(())
}

async fn megengine_models_are_refused_by_name() -> Result<()> {
    let node = CompNode::load("cpu:default").await?;
    let starts: [&[u8]; 5] =
        [b"MGBC", b"MGBS", b"mgb0001", b"mgbtest0", b"\x40\0\0\0\x18\0\0\0mge2"];
    for start in starts {
        let file = [start, &[0; 60]].concat();
        assert_fails!(Sequence::from_onnx(&node, &file), Unsupported, "MegEngine", ".mge");
    }
    // A model may have the same letters in the same place.
    let producer = message().bytes(2, "from: mge2").0;
    let model = [producer, model(13, graph(&[], &["x"]))].concat();
    assert_eq!(&model[8..12], b"mge2");
    Sequence::from_onnx(&node, &model).map(drop)
}

async fn other_files_are_called_what_they_are() -> Result<()> {
    let node = CompNode::load("cpu:default").await?;
    let cases: [(&[u8], &str); 14] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 9\n", "git lfs pull"),
        (b"<!doctype html>\n<html lang=\"en\">", "an HTML page"),
        (b"\n\n\n<!DOCTYPE html>\n<html>", "an HTML page"),
        (b"\xef\xbb\xbf<HTML>\r\n", "an HTML page"),
        (b"<?xml version=\"1.0\"?><Error>", "an XML document"),
        (b"\x3a\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"F32\",", "a safetensors file"),
        (b"GGUF\x03\0\0\0", "a GGUF file"),
        (b"PK\x03\x04\0\0\x08\x08", "PyTorch"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
        (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        (b"\x1f\x8b\x08\0", "a gzip file"),
        (b"{\n  \"model_type\": \"bert\"\n}", "JSON"),
        (b"Entry not found", "text"),
        (b"", "an empty file"),
    ];
    for (file, words) in cases {
        assert_fails!(Sequence::from_onnx(&node, file), Invalid, words, "not an ONNX model");
        assert_fails!(Tensor::from_onnx(file), Invalid, words, "not an ONNX tensor");
    }
    Ok(())
}

async fn malformed_graphs_are_refused() -> Result<()> {
    let cases = [
        (node("Add", &["x"], "y"), "input 1 is missing"),
        (node("Relu", &["x", "x"], "y"), "too many inputs"),
        (node("Relu", &["y"], "y"), "\"y\" depends on itself"),
        (node("Relu", &["z"], "y"), "\"z\" is not defined"),
        (node("Constant", &[], "x").with_int("value_int", 1), "defined twice"),
        (node("Relu", &["x"], "z"), "\"y\""),
        (node("Concat", &["x"], "y"), "\"axis\" is missing"),
        (node("Flatten", &["x"], "y").with_ints("axis", &[1]), "must be an integer"),
        (node("MaxPool", &["x"], "y").with_ints("kernel_shape", &[-1]), "sizes"),
    ];
    for (node, words) in cases {
        assert_fails!(load(13, graph(&[node], &["y"])).await, Invalid, words);
    }
    let pool = node("MaxPool", &["x"], "y").with_ints("kernel_shape", &[3]);
    let too_wide = run(13, pool.with_ints("strides", &[2]), &random(&[1, 1, 2], 1)).await;
    assert_fails!(too_wide, Invalid, "[1, 1, 2], with no padding and the strides [2]");
    Ok(())
}

async fn every_truncation_is_an_error() -> Result<()> {
    let node = CompNode::load("cpu:default").await?;
    for len in (0..DIGITS.len()).filter(|len| len % 97 == 0 || DIGITS.len() - len < 200) {
        assert_fails!(Sequence::from_onnx(&node, &DIGITS[..len]), Invalid, "cut short");
    }
    Ok(())
}

async fn corrupted_models_never_panic() -> Result<()> {
    let nodes = [
        node("Conv", &["x", "w"], "a")
            .with_ints("pads", &[1, 0, 1, 2])
            .with_ints("strides", &[2, 1])
            .with_int("group", 2),
        node("MaxPool", &["a"], "b").with_ints("kernel_shape", &[2, 2]).with_int("ceil_mode", 1),
        node("Slice", &["b", "i", "j"], "c"),
        node("Transpose", &["c"], "d").with_ints("perm", &[1, 0, 3, 2]),
        node("Gather", &["d", "i"], "e").with_int("axis", 2),
        node("Reshape", &["e", "j"], "f"),
        node("Gemm", &["f", "f"], "g").with_int("transB", 1),
        node("ReduceMean", &["g"], "h").with_ints("axes", &[1]),
        node("Concat", &["h", "g"], "y").with_int("axis", 1),
    ];
    let constants =
        [("w", random(&[4, 1, 2, 2], 1)), ("i", vector(&[0i64, 1])), ("j", vector(&[2i64, -1]))];
    let valid = model(
        13,
        graph(&nodes, &["y"]).each(5, &constants.map(|(name, it)| initializer(name, &it))),
    );
    let (node, x) = (CompNode::load("cpu:default").await?, random(&[1, 2, 5, 5], 1));
    let run = async |bytes: &[u8]| Sequence::from_onnx(&node, bytes)?.run([("x", &x)]).await;
    assert_eq!(run(&valid).await?["y"].shape(), [2, 3]);

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut bytes = valid.clone();
        for _ in 0..random.usize(1..3) {
            let (small, any) = (random.u8(..6), random.u8(..));
            bytes[random.usize(..valid.len())] = if random.bool() { small } else { any };
        }
        if let Err(error) = run(&bytes).await {
            assert!(!error.to_string().contains("panicked"), "{error}");
        }
    }
    Ok(())
}
