//! Shapes that depend on what operators compute from the inputs' values.

use crate::harness::*;
use crate::protobuf::{float_input, graph, initializer, model, node};

conformance!(a_length_is_counted_from_a_mask, a_shape_may_follow_from_weights);
tests!(a_shape_may_follow_from_a_kernel);

/// Keeps as many of `x` as `mask` has ones, and multiplies them by their positions.
async fn a_length_is_counted_from_a_mask(device: CompNode) -> Result<()> {
    let nodes = [
        node("ReduceSum", &["mask"], "ones"),
        node("Cast", &["ones"], "end").with_int("to", 7),
        node("Slice", &["x", "start", "end"], "kept"),
        node("Squeeze", &["ones"], "limit"),
        node("Range", &["zero", "limit", "one"], "positions"),
        node("Mul", &["kept", "positions"], "y"),
        // The device needs the mask too.
        node("Mul", &["x", "mask"], "masked"),
    ];
    let constants =
        [("start", vector(&[0i64])), ("zero", Tensor::scalar(0f32)), ("one", Tensor::scalar(1f32))];
    let graph = graph(&nodes, &["y", "masked"]).bytes(11, float_input("mask"));
    let bytes = model(13, graph.each(5, &constants.map(|(name, it)| initializer(name, &it))));
    let mut sequence = Sequence::from_onnx(&device, &bytes)?;

    // Larger than what is computed on the host for its size alone.
    const LEN: usize = 3000;
    let x = vector(&[2.0f32; LEN]);
    for ones in [3, 2000, 0, 3] {
        let mask = Vec::from_iter((0..LEN).map(|index| f32::from(index < ones)));
        let outputs = sequence.run([("x", &x), ("mask", &vector(&mask))]).await?;
        assert_eq!(floats(&outputs["y"]), Vec::from_iter((0..ones).map(|it| 2.0 * it as f64)));
        assert_eq!(floats(&outputs["masked"]).iter().sum::<f64>(), 2.0 * ones as f64);
    }
    Ok(())
}

/// On the way are a packed weight and a fused chain.
async fn a_shape_may_follow_from_weights(node: CompNode) -> Result<()> {
    let graph = Graph::new(&node);
    let (x, s) = (graph.input("x", DType::F32, [12])?, graph.input("s", DType::F32, [1, 2])?);
    let swap = graph.constant(tensor(&[2, 2], &[0.0f32, 1.0, 1.0, 0.0]))?;
    let sizes = s.matmul(&swap)?.relu()?.sqrt()?.cast(DType::I64)?.reshape([2])?;
    let mut sequence = graph.compile([("y", x.relu()?.reshape_to(&sizes)?)])?;
    let mut run = |s: [f32; 2]| sequence.run([("x", random(&[12], 1)), ("s", tensor(&[1, 2], &s))]);
    assert_eq!(run([9.5, 16.5]).await?["y"].shape(), [4, 3]);
    assert_fails!(run([25.5, 25.5]).await, Invalid, "Reshape");
    assert_eq!(run([36.5, 4.5]).await?["y"].shape(), [2, 6]);
    Ok(())
}

async fn a_shape_may_follow_from_a_kernel() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let kernel = Kernel::from_wgsl(
        "@group(0) @binding(0) var<storage, read_write> size: i32;
         @compute @workgroup_size(1) fn main() { size = 2; }",
    )?;
    let size = graph.kernel(&KernelCall::new(&kernel, [1]).output(DType::I32, [1]), [])?;
    let y = graph.input("x", DType::F32, [1])?.expand_to(&size[0].relu()?)?;
    let outputs = graph.compile([("y", y)])?.run([("x", vector(&[3f32]))]).await?;
    assert_eq!(outputs["y"], vector(&[3f32; 2]));
    Ok(())
}
