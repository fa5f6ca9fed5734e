//! Narrow weights give what widened ones would, and nothing widens them beforehand.

use std::fmt::Debug;

use super::Sharing::{All, Axis, Block};
use super::Storage::{Float, FourBit, Quantized};
use super::{Net, Storage, cast, noise};
use crate::harness::DType::{BF16, F16, F32, I8, I64, U8};
use crate::harness::*;
use crate::protobuf::node as onnx;

tests!(
    products_have_the_bits_of_f32_weights,
    what_cannot_be_read_narrow_is_widened_in_the_run,
    what_gets_no_wider_is_still_folded,
    infinite_weights_stay_infinite,
);

conformance!(
    matmuls,
    matmuls_through_what_exporters_put_between,
    a_wide_layer_for_a_blas,
    convolutions,
    batch_norms_after_convolutions,
    gathers,
    tied_tables,
);

const STORAGES: [Storage; 13] = [
    Float(F16),
    Quantized(I8, Block(0, 32), true),
    Float(BF16),
    Quantized(U8, All, true),
    Quantized(I8, All, false),
    Quantized(I8, Axis(0), false),
    Quantized(U8, Axis(1), true),
    Quantized(U8, Block(1, 24), true),
    Quantized(U8, Block(0, 7), false),
    FourBit(I8, Block(0, 32), false),
    FourBit(U8, Block(1, 21), true),
    FourBit(I8, Axis(1), true),
    FourBit(U8, All, true),
];

/// A kernel takes long to compile anywhere but on the CPU and on a native wgpu.
fn some<T>(node: &CompNode, cases: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let device_type = node.locator().device_type();
    let is_quick = device_type.is_cpu() || device_type == DeviceType::Wgpu && cfg!(unix);
    cases.into_iter().take(if is_quick { usize::MAX } else { 2 })
}

/// Checks the results, that the constants take about what they do in the file, and that no step
/// reads the weight but the `steps` that need it.
async fn check(
    node: &CompNode,
    net: &Net,
    xs: &[Tensor],
    steps: usize,
    what: impl Debug,
) -> Result<()> {
    let mut sequence = Sequence::from_onnx(node, &net.file(false))?;
    assert_eq!(sequence.steps().len(), steps, "{what:?}: {:?}", Vec::from_iter(sequence.steps()));
    for x in xs {
        let y = sequence.run([("x", x)]).await?;
        assert_close(&y["y"], &net.expected(x).await?, 2e-5, (&what, x));
        let kept: usize =
            sequence.plan([("x", x)])?.memory.iter().map(|it| it.constant_bytes).sum();
        assert!(kept * 4 <= net.bytes() * 5, "{what:?}: {kept} bytes for {}", net.bytes());
    }
    Ok(())
}

/// Several slices deep, and with a last panel that is padded.
const DEPTH: usize = 300;
const COLUMNS: usize = 141;

fn rows(counts: &[usize]) -> Vec<Tensor> {
    counts.iter().map(|&count| random(&[count, DEPTH], 4)).collect()
}

async fn matmuls(node: CompNode) -> Result<()> {
    for storage in some(&node, STORAGES) {
        let net = Net::new(storage, &[DEPTH, COLUMNS]).then(onnx("MatMul", &["x", "w"], "y"));
        check(&node, &net, &rows(&[1, 37]), 1, storage).await?;

        let gemm = onnx("Gemm", &["x", "w", "bias"], "y").with_int("transB", 1);
        let net =
            Net::new(storage, &[COLUMNS, DEPTH]).with("bias", random(&[COLUMNS], 5)).then(gemm);
        check(&node, &net, &rows(&[1, 37]), 1, ("Gemm", storage)).await?;
    }
    let stacks = [
        Float(F16),
        Quantized(I8, Axis(0), true),
        Quantized(U8, Block(1, 20), true),
        FourBit(I8, Block(1, 20), true),
    ];
    for storage in some(&node, stacks) {
        let net = Net::new(storage, &[3, DEPTH, 80]).then(onnx("MatMul", &["x", "w"], "y"));
        check(&node, &net, &rows(&[1, 5]), 1, ("a stack", storage)).await?;
    }
    Ok(())
}

async fn matmuls_through_what_exporters_put_between(node: CompNode) -> Result<()> {
    let transpose = |from, order: &[i64]| onnx("Transpose", &[from], "t").with_ints("perm", order);
    let reshape = |net: Net, from, to, sizes: [usize; 2]| {
        net.with("sizes", vector(&sizes.map(|it| it as i64))).then(onnx(
            "Reshape",
            &[from, "sizes"],
            to,
        ))
    };
    let rounded = |dtype| {
        let net = Net::new(Quantized(I8, Axis(1), true), &[DEPTH, COLUMNS]);
        net.then(cast("w", dtype, "half")).then(cast("half", F32, "t"))
    };
    let blocks = |block| Net::new(Quantized(U8, block, true), &[COLUMNS, 10, 30]);
    let mut nets = vec![
        rounded(F16),
        reshape(blocks(Block(2, 30)), "w", "r", [COLUMNS, DEPTH]).then(transpose("r", &[1, 0])),
        rounded(BF16),
        reshape(blocks(Axis(0)).then(onnx("Transpose", &["w"], "r")), "r", "t", [DEPTH, COLUMNS]),
        Net::new(Float(I8), &[DEPTH, COLUMNS]).then(onnx("Identity", &["w"], "t")),
        Net::with_scales_in(F16, Quantized(I8, Block(1, 32), true), &[COLUMNS, DEPTH])
            .then(transpose("w", &[1, 0])),
        Net::new(Float(F32), &[COLUMNS, DEPTH]).then(transpose("w", &[1, 0])),
        reshape(
            Net::new(FourBit(I8, Axis(0), true), &[COLUMNS, 10, 30]).then(onnx(
                "Transpose",
                &["w"],
                "r",
            )),
            "r",
            "t",
            [DEPTH, COLUMNS],
        ),
    ];
    nets.extend(STORAGES.map(|it| Net::new(it, &[COLUMNS, DEPTH]).then(transpose("w", &[1, 0]))));
    for (index, net) in some(&node, nets).enumerate() {
        let net = net.then(onnx("MatMul", &["x", "t"], "y"));
        check(&node, &net, &rows(&[1, 37]), 1, index).await?;
    }
    Ok(())
}

/// It has more weights than are widened at once, and enough to be packed in place.
async fn a_wide_layer_for_a_blas(node: CompNode) -> Result<()> {
    if !["gpu0", "cpu0"]
        .into_iter()
        .any(|it| Locator::parse(it).unwrap().device_type() == node.locator().device_type())
    {
        return Ok(());
    }
    let (depth, columns) = (256, 16_411);
    // Rows of the identity keep the reference quick.
    let x = Vec::from_iter((0..33 * depth).map(|at| f32::from(at % depth == at / depth * 7)));
    for (is_transposed, shape) in [(0, [depth, columns]), (1, [columns, depth])] {
        let gemm = onnx("Gemm", &["x", "w"], "y").with_int("transB", is_transposed);
        let net = Net::new(Quantized(I8, Axis(1), true), &shape).then(gemm);
        check(&node, &net, &[tensor(&[33, depth], &x)], 1, shape).await?;
    }
    Ok(())
}

async fn products_have_the_bits_of_f32_weights() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    for storage in STORAGES {
        let net = Net::new(storage, &[DEPTH, COLUMNS]).then(onnx("MatMul", &["x", "w"], "y"));
        let mut sequence = Sequence::from_onnx(&node, &net.file(false))?;
        // The first row is the same in each.
        let expected = net.expected(&rows(&[9])[0]).await?;
        for x in rows(&[1, 2, 9]) {
            let y = &sequence.run([("x", x)]).await?["y"];
            match (storage, y.len()) {
                // One row's scales are applied to the sums of its blocks.
                (Quantized(..) | FourBit(..), COLUMNS) => {
                    assert_close(y, &expected[..COLUMNS], 2e-6, storage);
                }
                (_, len) => assert_eq!(floats(y), expected[..len], "{storage:?}"),
            }
        }
    }
    Ok(())
}

fn conv(groups: usize, inputs: &[&str], output: &str) -> crate::protobuf::Message {
    onnx("Conv", inputs, output).with_int("group", groups as i64).with_ints("pads", &[1; 4])
}

/// Groups and filters, for Winograd's method, a plain product and a depthwise loop.
const CONVOLUTIONS: [(usize, [usize; 4]); 3] =
    [(1, [80, 16, 3, 3]), (2, [96, 24, 3, 2]), (240, [240, 1, 5, 5])];

async fn convolutions(node: CompNode) -> Result<()> {
    let storages = [
        Quantized(I8, Axis(0), true),
        Float(F16),
        Float(BF16),
        Quantized(U8, Axis(1), true),
        FourBit(I8, Axis(0), false),
    ];
    for (groups, shape) in CONVOLUTIONS {
        let x = random(&[1, groups * shape[1], 16, 16], 4);
        for storage in some(&node, storages) {
            let net = Net::new(storage, &shape).with("bias", random(&shape[..1], 5));
            let net = net.then(conv(groups, &["x", "w", "bias"], "y"));
            check(&node, &net, std::slice::from_ref(&x), 1, (shape, storage)).await?;
        }
    }
    Ok(())
}

async fn batch_norms_after_convolutions(node: CompNode) -> Result<()> {
    let storages = [Float(F16), Quantized(I8, Axis(0), true), Quantized(U8, All, true)];
    for storage in some(&node, storages) {
        let net = Net::new(storage, &[80, 32, 3, 3]).then(conv(1, &["x", "w"], "c"));
        let net = net.with("a", random(&[80], 5)).with("b", random(&[80], 6));
        let norm = onnx("BatchNormalization", &["c", "a", "b", "a", "variance"], "y");
        let net = net.with("variance", vector(&[0.3f32; 80])).then(norm);
        check(&node, &net, &[random(&[1, 32, 12, 12], 4)], 1, storage).await?;
    }
    Ok(())
}

async fn gathers(node: CompNode) -> Result<()> {
    let ids = tensor(&[2, 2], &[3f32, -1.0, 0.0, 70.0]);
    for (index, storage) in some(&node, STORAGES).enumerate() {
        let net = Net::new(storage, &[COLUMNS, DEPTH]).then(cast("x", I64, "ids"));
        let gather = match index % 3 {
            0 => onnx("Gather", &["w", "ids"], "y"),
            1 => onnx("Gather", &["w", "ids"], "y").with_int("axis", 1),
            _ => onnx("GatherND", &["w", "ids"], "y"),
        };
        check(&node, &net.then(gather), std::slice::from_ref(&ids), 2, storage).await?;
    }

    let net = Net::new(Quantized(U8, Axis(0), true), &[COLUMNS, DEPTH]).then(cast("x", I64, "ids"));
    let net = net.then(cast("w", F16, "half")).then(onnx("Gather", &["half", "ids"], "y"));
    check(&node, &net, &[ids], 2, "a result in f16").await?;
    let outside =
        Sequence::from_onnx(&node, &net.file(false))?.run([("x", vector(&[141f32]))]).await;
    assert_fails!(outside, Execution, "the index 141 is out of range");
    Ok(())
}

async fn tied_tables(node: CompNode) -> Result<()> {
    let cases = [
        (Quantized(U8, All, true), true),
        (Float(F16), true),
        (Float(F32), false),
        (Float(BF16), false),
        (Quantized(I8, Axis(0), true), false),
        (Quantized(U8, Block(1, 32), true), false),
        (FourBit(I8, Block(1, 32), true), false),
    ];
    for (storage, gathers_first) in some(&node, cases) {
        let net = Net::tied(storage, &[COLUMNS, DEPTH], gathers_first);
        let ids = [vector(&[140f32]), vector(&[0f32, 63.0, 64.0, -2.0])];
        check(&node, &net, &ids, 3 + usize::from(gathers_first), storage).await?;
    }
    Ok(())
}

async fn what_cannot_be_read_narrow_is_widened_in_the_run() -> Result<()> {
    let node = CompNode::load("cpu0").await?;
    let left = Net::new(Float(F16), &[COLUMNS, DEPTH]).then(onnx("MatMul", &["w", "x"], "y"));
    check(&node, &left, &[random(&[DEPTH, 3], 4)], 2, "on the left").await?;
    // Along the channels, a block's elements are not neighbours in the filters' matrix.
    let blocked = Net::new(Quantized(I8, Block(1, 16), true), &[80, 32, 3, 3]);
    let x = random(&[1, 32, 4, 4], 4);
    check(&node, &blocked.then(conv(1, &["x", "w"], "y")), &[x], 2, "blocks of channels").await
}

async fn what_gets_no_wider_is_still_folded() -> Result<()> {
    let graph = Graph::new(&CompNode::load("cpu0").await?);
    let stored = noise(F16, &[64, 2048], 1);
    let w = graph.constant(stored.clone())?;
    let (sums, same) = (w.sum([0], false)?.cast(F32)?, w.cast(F32)?.cast(F16)?.transpose([1, 0])?);
    let mut sequence = graph.compile([("sums", sums), ("same", same.transpose([1, 0])?)])?;
    assert_eq!(sequence.steps().len(), 0);
    let outputs = sequence.run([] as [(&str, Tensor); 0]).await?;
    let values = floats(&stored);
    let sum = |column| values[column..].iter().step_by(2048).sum();
    assert_close(&outputs["sums"], &Vec::from_iter((0..2048).map(sum)), 1e-5, "sums");
    assert_eq!(outputs["same"], stored);
    Ok(())
}

async fn infinite_weights_stay_infinite() -> Result<()> {
    let mut net = Net::new(Float(F16), &[DEPTH, 64]).then(onnx("MatMul", &["x", "w"], "y"));
    let mut weights = net.stored.into_vec::<f16>()?;
    weights[..3].copy_from_slice(&[f16::INFINITY, f16::NAN, f16::MIN_POSITIVE_SUBNORMAL]);
    net.stored = tensor(&[DEPTH, 64], &weights);
    let mut sequence = Sequence::from_onnx(&CompNode::load("cpu0").await?, &net.file(false))?;
    for x in rows(&[1, 3]) {
        assert_close(&sequence.run([("x", &x)]).await?["y"], &net.expected(&x).await?, 1e-5, &x);
    }
    Ok(())
}
