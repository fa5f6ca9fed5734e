//! Models that ask for too much, or for what ONNX does not allow. `cli/capped.rs` has those that
//! would exhaust the memory.

use crate::harness::*;
use crate::protobuf::{Message, graph, initializer, model, node};

tests!(
    the_limits_on_shapes_are_exact,
    the_limit_on_operators_is_exact,
    the_bounds_of_clip_are_single_numbers,
    weights_do_not_widen_what_is_normalised,
);

/// What one node makes of `x` and of some weights.
async fn apply(node: Message, x: &Tensor, weights: &[(&str, Tensor)]) -> Result<Tensor> {
    let weights = Vec::from_iter(weights.iter().map(|(name, it)| initializer(name, it)));
    let bytes = model(18, graph(&[node], &["y"]).each(5, &weights));
    let mut sequence = Sequence::from_onnx(&CompNode::load("cpu:default").await?, &bytes)?;
    Ok(sequence.run([("x", x)]).await?["y"].clone())
}

async fn the_limits_on_shapes_are_exact() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    graph.input("deep", DType::U8, [1; 12])?;
    assert_fails!(graph.input("deeper", DType::U8, [1; 13]), Unsupported, "the limit is 12");
    #[cfg(target_pointer_width = "64")]
    {
        graph.input("large", DType::F32, [1 << 37])?;
        assert_fails!(graph.input("larger", DType::F32, [(1 << 37) + 1]), OutOfMemory, "512 GiB");
    }

    let x = random(&[1, 1, 2], 0);
    let reshape = async |len| {
        apply(node("Reshape", &["x", "to"], "y"), &x, &[("to", vector(&vec![1i64; len]))]).await
    };
    assert!(!reshape(1 << 16).await.unwrap_err().to_string().contains("too long a list"));
    assert_fails!(reshape((1 << 16) + 1).await, Unsupported, "too long a list");

    let pool = async |len| {
        let pool = node("MaxPool", &["x"], "y").with_ints("kernel_shape", &[len]);
        apply(pool.with_ints("pads", &[len - 2, 0]), &x, &[]).await
    };
    assert_eq!(pool(4098).await?.shape(), [1, 1, 1]);
    assert_fails!(pool(4099).await, Unsupported, "4096 longer");
    Ok(())
}

async fn the_limit_on_operators_is_exact() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu:default").await?);
    let last = (0..1 << 19).try_fold(graph.input("x", DType::F32, ["n"])?, |x, _| x.neg())?;
    assert_fails!(last.neg(), Unsupported, "at most 524288 operators");
    Ok(())
}

async fn the_bounds_of_clip_are_single_numbers() -> Result<()> {
    let clip = async |inputs: &[&str], x: Tensor, bound: &[f32]| {
        apply(node("Clip", inputs, "y"), &x, &[("bound", vector(bound))]).await
    };
    assert_eq!(clip(&["x", "bound"], Tensor::scalar(1f32), &[2.0]).await?, Tensor::scalar(2f32));
    let (x, two) = (|| vector(&[1f32, 2.0]), [0.0, 3.0]);
    assert_fails!(clip(&["x", "bound"], x(), &two).await, Invalid, "\"min\" must be one number");
    assert_fails!(clip(&["x", "", "bound"], x(), &two).await, Invalid, "\"max\" must be one");
    // The shape of `x` is known only when it is run.
    assert_fails!(clip(&["bound", "x"], x(), &two).await, Invalid, "Clip", "[2]");
    Ok(())
}

async fn weights_do_not_widen_what_is_normalised() -> Result<()> {
    let normalise = async |axis, scale: &[usize], bias: &[usize]| {
        let node = node("LayerNormalization", &["x", "scale", "bias"], "y").with_int("axis", axis);
        let weights = [("scale", random(scale, 1)), ("bias", random(bias, 2))];
        apply(node, &random(&[1, 4], 0), &weights).await
    };
    for axis in [-1, 1] {
        assert_eq!(normalise(axis, &[1, 4], &[1]).await?.shape(), [1, 4]);
        for wide in [&[3, 4][..], &[3, 1], &[1, 1, 4]] {
            assert_fails!(normalise(axis, wide, &[4]).await, Invalid, "do not fit [1, 4]");
            assert_fails!(normalise(axis, &[4], wide).await, Invalid, "do not fit [1, 4]");
        }
    }
    Ok(())
}
