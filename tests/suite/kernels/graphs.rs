//! Kernels as operators, in graphs and in ONNX files.

use super::source;
use crate::harness::*;
use crate::protobuf::{Message, message, model, node};

tests!(calls_that_do_not_suit_their_kernel_are_refused, sizes_parse_from_text);

conformance!(
    uniforms_and_sizes_follow_each_run,
    outputs_start_zeroed_and_inputs_are_never_changed,
    a_kernel_may_decide_a_shape,
    a_model_may_hold_kernels,
);

/// Adds one to its own copy of `x`, and gives the sum of each pair and the number of pairs.
const PAIRS: &str = "
    override BIAS: i32 = 0;
    @group(0) @binding(0) var<storage, read_write> x: array<vec2i>;
    @group(0) @binding(1) var<storage, read_write> sums: array<i32>;
    @group(0) @binding(2) var<storage, read_write> count: atomic<i32>;
    @compute @workgroup_size(4) fn pairs(@builtin(global_invocation_id) id: vec3u) {
        if id.x < arrayLength(&x) {
            x[id.x] += 1;
            sums[id.x] += x[id.x].x + x[id.x].y + BIAS;
            atomicAdd(&count, 1);
        }
    }";

async fn uniforms_and_sizes_follow_each_run(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (a, x) = (
        graph.input("a", DType::F32, dims![])?,
        graph.input("x", DType::F32, ["rows", "columns"])?,
    );
    let call =
        KernelCall::new(&Kernel::from_wgsl(source!("saxpy"))?, [Size::elements(1).div_ceil(256)])
            .output_like(1);
    let once = graph.kernel(&call, [&a, &x])?.remove(0);
    let mut sequence =
        graph.compile([("y", graph.kernel(&call, [&a, &once.relu()?])?.remove(0))])?;
    for (a, shape) in
        [(2.0f32, [3, 100]), (-3.0, [3, 100]), (0.5, [1, 1]), (1.0, [0, 4]), (4.0, [3, 100])]
    {
        let x = random(&shape, 1);
        let outputs = sequence.run([("a", &Tensor::scalar(a)), ("x", &x)]).await?;
        let expected =
            floats(&x).into_iter().map(|x| f64::from(a) * (f64::from(a) * x + 1.0).max(0.0) + 1.0);
        assert_eq!(outputs["y"].shape(), shape);
        assert_close(&outputs["y"], &Vec::from_iter(expected), 1e-6, a);
    }
    Ok(())
}

async fn outputs_start_zeroed_and_inputs_are_never_changed(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, c) =
        (graph.input("x", DType::I32, dims!["n", 2])?, graph.constant(tensor(&[1, 2], &[5, 6]))?);
    let call = KernelCall::new(
        &Kernel::builder(PAIRS).entry("pairs").build()?,
        [Size::dim(0, 0).div_ceil(4)],
    );
    let call = call.output(DType::I32, [Size::dim(0, 0)]).output(DType::I32, [1]);
    let (of_input, of_constant) = (graph.kernel(&call, [&x])?, graph.kernel(&call, [&c])?);
    let sums = of_input[0].add(&of_constant[0])?;
    let mut sequence = graph.compile([("sums", sums), ("count", of_input[1].clone()), ("x", x)])?;
    for n in [5, 5, 0, 1] {
        let x = tensor(&[n, 2], &Vec::from_iter(0..2 * n as i32));
        let outputs = sequence.run([("x", &x)]).await?;
        assert_eq!(outputs["sums"], vector(&Vec::from_iter((0..n as i32).map(|i| 4 * i + 3 + 13))));
        assert_eq!((&outputs["count"], &outputs["x"]), (&vector(&[n as i32]), &x));
    }
    Ok(())
}

async fn a_kernel_may_decide_a_shape(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let x = graph.input("x", DType::I32, dims!["n", 2])?;
    let call = KernelCall::new(
        &Kernel::builder(PAIRS).entry("pairs").build()?,
        [Size::dim(0, 0).div_ceil(4)],
    );
    let call = call.output(DType::I32, [Size::dim(0, 0)]).output(DType::I32, [1]);
    let count = graph.kernel(&call, [&x])?.remove(1);
    let mut sequence = graph.compile([("y", x.reshape_to(&count.mul(2)?)?)])?;
    for n in [3, 5, 3] {
        let values = Vec::from_iter(0..2 * n as i32);
        let outputs = sequence.run([("x", tensor(&[n, 2], &values))]).await?;
        assert_eq!(outputs["y"], vector(&values));
    }
    Ok(())
}

async fn calls_that_do_not_suit_their_kernel_are_refused() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let x = graph.input("x", DType::F32, [4])?;
    let call = |size: Size| KernelCall::new(&Kernel::from_wgsl(source!("saxpy")).unwrap(), [size]);
    let one = || call(1.into());
    assert_fails!(graph.kernel(&one(), [&x, &x]), Invalid, "at least one output");
    assert_fails!(
        graph.kernel(&one().output_like(0), [&x]),
        Invalid,
        "`out` is not among bindings 0 to 1"
    );
    assert_fails!(
        graph.kernel(&one().output_like(0).output_like(0), [&x]),
        Invalid,
        "binding 1 is an output"
    );
    assert_fails!(graph.kernel(&one().output_like(2), [&x, &x]), Invalid, "absent input 2");
    for (size, words) in [
        (Size::dim(0, 1), "no axis 1"),
        (Size::elements(0) - 5, "4 - 5"),
        (Size::from(1).div_ceil(0), "1 / 0"),
    ] {
        assert_fails!(graph.kernel(&call(size).output_like(0), [&x, &x]), Invalid, words);
    }

    let bytes = graph.kernel(&one().output(DType::U8, [6]), [&x, &x])?.remove(0);
    let run = |y| graph.compile([("y", y)]).unwrap().run([("x", random(&[4], 1))]);
    assert_fails!(run(bytes).await, Invalid, "Kernel #", "`out` has 6 bytes");
    Ok(())
}

async fn sizes_parse_from_text() -> Result<()> {
    let n = Size::from;
    assert_eq!(" 1 + 2*3 - 4 ".parse::<Size>()?, n(1) + n(2) * 3 - 4);
    assert_eq!("(1+2)/dim( 3, -1 )*5".parse::<Size>()?, (n(1) + 2) / Size::dim(3, -1) * 5);
    for text in [
        "",
        "-1",
        "1 +",
        "1 2",
        "1, 2",
        "dim(0)",
        "(1",
        "size(0)",
        "99999999999999999999999",
        &"(".repeat(100_000),
    ] {
        assert_fails!(text.parse::<Size>(), Invalid, "size");
    }
    Ok(())
}

/// An i32 value, whose dimensions are sizes or names.
fn value_info(name: &str, dims: &[&str]) -> Message {
    let dim = |dim: &&str| {
        dim.parse().map_or_else(|_| message().bytes(2, dim), |size| message().int(1, size))
    };
    let shape = message().each(1, &Vec::from_iter(dims.iter().map(dim)));
    message().bytes(1, name).bytes(2, message().bytes(1, message().int(1, 6).bytes(2, shape)))
}

fn with_string(node: Message, name: &str, text: &str) -> Message {
    node.bytes(5, message().bytes(1, name).bytes(4, text).int(20, 3))
}

fn with_strings(node: Message, name: &str, texts: &[&str]) -> Message {
    node.bytes(5, message().bytes(1, name).each(9, texts).int(20, 8))
}

async fn a_model_may_hold_kernels(on: CompNode) -> Result<()> {
    let kernel = node("Kernel", &["x"], "sums").bytes(2, "count").bytes(7, "compnode");
    let kernel = with_string(with_string(kernel, "source", PAIRS), "entry", "pairs");
    let run = async |kernel: Message, length: &str| {
        let graph = message().each(1, &[kernel, node("Add", &["sums", "count"], "y")]);
        let graph =
            graph.bytes(11, value_info("x", &["n", "2"])).bytes(12, value_info("y", &["n"]));
        let graph = graph.each(13, &[value_info("sums", &[length]), value_info("count", &[])]);
        let bytes = Message(model(13, graph)).bytes(8, message().bytes(1, "compnode").int(2, 1));
        let x = tensor(&[5, 2], &Vec::from_iter(0..10));
        Ok::<_, Error>(Sequence::from_onnx(&on, &bytes.0)?.run([("x", x)]).await?["y"].clone())
    };

    let fixed = kernel.clone().with_ints("workgroups", &[1]);
    assert_eq!(run(fixed.clone(), "n").await?, vector(&[7, 11, 15, 19, 4]));
    let dynamic = with_string(kernel.clone(), "dynamic_workgroups", "div_ceil(dim(0, 0), 4), 1");
    let dynamic = with_strings(
        with_strings(dynamic, "output_shapes", &["elements(0) / 2", ""]),
        "overrides",
        &["BIAS=-8"],
    );
    assert_eq!(run(dynamic, "other").await?, vector(&[0, 4, 8, 12, 16]));

    assert_fails!(run(fixed.clone(), "other").await, Invalid, "Kernel \"sums\"", "output_shapes");
    assert_fails!(run(kernel, "n").await, Invalid, "workgroups");
    assert_fails!(
        run(with_strings(fixed, "overrides", &["BIAS"]), "n").await,
        Invalid,
        "NAME=NUMBER"
    );
    Ok(())
}
