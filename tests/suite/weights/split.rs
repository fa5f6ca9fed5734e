//! A weight that is larger than a binding is split, stays narrow, and is still in memory once.

use std::fmt::Debug;

use super::Sharing::{All, Axis, Block};
use super::Storage::{Float, FourBit, Quantized};
use super::{Net, cast, noise};
use crate::harness::DType::{F16, F32, I8, I64, U8};
use crate::harness::*;
use crate::interop::adoption::App;
use crate::protobuf::node as onnx;

tests!(matmuls, gathers, tied_tables, what_cannot_be_split_is_refused);

/// Each weight here takes at least twice this.
const BINDING: u64 = 64 << 10;
const LONG: usize = 1409;
const SHORT: usize = 96;

async fn small_device() -> Result<Option<CompNode>> {
    let limits = wgpu::Limits { max_storage_buffer_binding_size: BINDING, ..Default::default() };
    App::open(limits).await.map(|app| app.node()).transpose()
}

async fn check(node: &CompNode, net: &Net, x: &Tensor, what: impl Debug) -> Result<Sequence> {
    let mut sequence = Sequence::from_onnx(node, &net.file(false))?;
    assert_close(&sequence.run([("x", x)]).await?["y"], &net.expected(x).await?, 2e-5, &what);
    let plan = sequence.plan([("x", x)])?;
    let kept: usize = plan.memory.iter().map(|it| it.constant_bytes).sum();
    assert!(kept * 4 <= net.bytes() * 5, "{what:?}: {kept} bytes for {}", net.bytes());
    assert!(plan.commands.iter().all(|it| !it.is_fallback), "{what:?}");
    Ok(sequence)
}

/// Indices into each piece, from either end.
fn indices() -> Tensor {
    tensor(&[2, 4], &[0f32, 1408.0, 469.0, 470.0, -1.0, -1409.0, 705.0, -300.0])
}

async fn matmuls() -> Result<()> {
    let Some(node) = small_device().await? else { return Ok(()) };
    let x = random(&[3, SHORT], 4);
    let blocks = [
        Quantized(U8, Block(0, 32), true),
        Quantized(I8, Block(1, 24), false),
        FourBit(I8, Block(0, 32), true),
    ];
    for storage in [Float(F32), Float(F16), Quantized(I8, Axis(1), true)].into_iter().chain(blocks)
    {
        let net = Net::new(storage, &[SHORT, LONG]).then(onnx("MatMul", &["x", "w"], "y"));
        check(&node, &net, &x, storage).await?;
        let gemm = onnx("Gemm", &["x", "w", "bias"], "y").with_int("transB", 1);
        let net = Net::new(storage, &[LONG, SHORT]).with("bias", random(&[LONG], 5)).then(gemm);
        check(&node, &net, &x, ("Gemm", storage)).await?;
    }
    let stack = Net::new(Float(F16), &[2, SHORT, LONG]).then(onnx("MatMul", &["x", "w"], "y"));
    check(&node, &stack, &x, "a stack").await?;

    let integers = Net::new(Quantized(I8, Axis(1), true), &[SHORT, LONG])
        .with("hundred", Tensor::scalar(100f32))
        .with("offset", noise(I8, &[], 6))
        .then(onnx("Mul", &["x", "hundred"], "scaled"))
        .then(cast("scaled", I8, "bytes"))
        .then(onnx("MatMulInteger", &["bytes", "stored", "offset", "zeros"], "sums"))
        .then(cast("sums", F32, "y"));
    check(&node, &integers, &x, "MatMulInteger").await.map(drop)
}

async fn gathers() -> Result<()> {
    let Some(node) = small_device().await? else { return Ok(()) };
    for (storage, shape, axis) in [
        (Float(F32), &[LONG, SHORT][..], 0),
        (Float(F16), &[3, LONG, 32], 1),
        (Quantized(U8, Block(1, 32), true), &[LONG, SHORT], 0),
    ] {
        let gather = onnx("Gather", &["w", "ids"], "y").with_int("axis", axis);
        let net = Net::new(storage, shape).then(cast("x", I64, "ids")).then(gather);
        let mut sequence = check(&node, &net, &indices(), storage).await?;
        for bad in [1409f32, -1410.0] {
            let words = format!("index {bad} is out of range for an axis of length 1409");
            assert_fails!(sequence.run([("x", vector(&[bad]))]).await, Execution, &words);
        }
    }
    Ok(())
}

async fn tied_tables() -> Result<()> {
    let Some(node) = small_device().await? else { return Ok(()) };
    for storage in [
        Float(F32),
        Float(F16),
        Quantized(U8, All, true),
        Quantized(I8, Axis(0), false),
        FourBit(U8, Block(1, 32), true),
    ] {
        check(&node, &Net::tied(storage, &[LONG, SHORT], false), &indices(), storage).await?;
    }
    check(&node, &Net::tied(Float(F16), &[LONG, SHORT], true), &indices(), "cast later").await?;
    Ok(())
}

/// One row is too large already.
async fn what_cannot_be_split_is_refused() -> Result<()> {
    let Some(node) = small_device().await? else { return Ok(()) };
    let net = Net::new(Float(F32), &[2, 20_000]).then(cast("x", I64, "ids"));
    let file = net.then(onnx("Gather", &["w", "ids"], "y")).file(false);
    let outcome = Sequence::from_onnx(&node, &file)?.run([("x", vector(&[1f32]))]).await;
    assert_fails!(outcome, Unsupported, "Gather", "can bind");
    Ok(())
}
