//! How often a weight is in memory.

use super::Net;
use super::Sharing::{All, Axis};
use super::Storage::{Float, FourBit, Quantized};
use crate::harness::DType::{F16, F32, I8, U8};
use crate::harness::*;
use crate::process::bytes_allocated_by;
use crate::protobuf::node as onnx;

tests!(a_large_table_is_never_in_memory_twice);

conformance!(sequences_of_one_model_share_their_weights);

async fn a_large_table_is_never_in_memory_twice() -> Result<()> {
    let node = CompNode::load("cpu:default").await?;
    for storage in [Float(F16), Quantized(U8, All, true), FourBit(I8, All, true)] {
        let net = match storage {
            FourBit(..) => Net::tied(storage, &[20_001, 512], false),
            _ => Net::tied(storage, &[20_001, 256], true),
        };
        let (file, x) = (net.file(false), vector(&[20_000f32]));
        let (sequence, _, peak) = bytes_allocated_by(|| Sequence::from_onnx(&node, &file));
        let outputs = sequence?.run([("x", &x)]).await?;
        assert_close(&outputs["y"], &net.expected(&x).await?, 1e-5, storage);
        assert!(peak * 4 <= net.bytes() * 5, "{storage:?}: {peak} bytes for {}", net.bytes());
    }
    Ok(())
}

async fn sequences_of_one_model_share_their_weights(node: CompNode) -> Result<()> {
    let matmul = |storage| Net::new(storage, &[512, 1024]).then(onnx("MatMul", &["x", "w"], "y"));
    let folded = Net::new(Float(F32), &[512, 1024]).then(onnx("Neg", &["w"], "negated"));
    let norm = onnx("BatchNormalization", &["c", "ones", "ones", "ones", "ones"], "y");
    let conv = Net::new(Float(F32), &[256, 512, 1, 1]).with("ones", vector(&[1f32; 256]));
    for (index, (net, shape)) in [
        (matmul(Float(F32)), &[1, 512][..]),
        (matmul(Quantized(I8, Axis(1), true)), &[1, 512]),
        (folded.then(onnx("MatMul", &["x", "negated"], "y")), &[1, 512]),
        (conv.then(onnx("Conv", &["x", "w"], "c")).then(norm), &[1, 512, 1, 1]),
    ]
    .into_iter()
    .enumerate()
    {
        let (model, x) = (Model::from_onnx(&node, &net.file(false))?, random(shape, 4));
        let compile = || model.graph().compile([("y", model.value("y")?)]);
        let (mut first, expected) = (compile()?, net.expected(&x).await?);
        first.run([("x", &x)]).await?;

        let before = node.memory_status().used;
        let (second, on_host, _) = bytes_allocated_by(compile);
        let mut second = second?;
        second.run([("x", &x)]).await?;
        let on_device = node.memory_status().used.saturating_sub(before) as usize;
        assert!(on_host + on_device < net.bytes() / 4, "{index}: {on_host} and {on_device} bytes");

        // Neither depends on the other, or on the model.
        first.clear_memory()?;
        drop(model);
        assert_close(&first.run([("x", &x)]).await?["y"], &expected, 1e-5, index);
        drop(first);
        assert_close(&second.run([("x", &x)]).await?["y"], &expected, 1e-5, index);
    }
    Ok(())
}
