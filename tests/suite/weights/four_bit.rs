//! 4-bit values at a model's edges, in ONNX Runtime's operators, and through saving.

use super::Sharing::Block;
use super::Storage::FourBit;
use super::{Net, cast, initializer, noise};
use crate::harness::DType::{F16, F32, I8, I64, U8};
use crate::harness::*;
use crate::protobuf::{Message, graph, message, model, node};

tests!(
    saving_keeps_four_bits,
    saving_keeps_four_bits_that_are_computed_from_constants,
    one_row_may_have_terms_of_any_size,
    accuracy_level_four_rounds_activations_to_bytes,
    quantizing_saturates_at_four_bits,
    constants_may_be_nodes_with_typed_data,
    what_could_tell_them_from_bytes_is_refused,
    what_matmul_n_bits_lacks_is_refused_by_name,
);

conformance!(matmul_n_bits_reads_its_weights_as_they_are_stored, a_tied_table_is_in_memory_once);

const UINT4: i64 = 21;
const INT4: i64 = 22;

/// The rows and the columns of the weights, in five blocks to a row.
const WORDS: usize = 530;
const DEPTH: usize = 160;
const GRID: [usize; 2] = [WORDS, 5];

type Constants = Vec<(&'static str, Tensor)>;

fn file(nodes: &[Message], constants: &Constants) -> Vec<u8> {
    let constants = Vec::from_iter(constants.iter().map(|(name, it)| initializer(name, it)));
    let domain = message().bytes(1, "com.microsoft").int(2, 1);
    Message(model(21, graph(nodes, &["y"]).each(5, &constants))).bytes(8, domain).0
}

fn matmul_n_bits(inputs: &[&str], output: &str) -> Message {
    let node = node("MatMulNBits", inputs, output).bytes(7, "com.microsoft");
    node.with_int("K", DEPTH as i64).with_int("N", WORDS as i64).with_int("block_size", 32)
}

fn weights(precision: DType) -> Constants {
    vec![("b", noise(U8, &[WORDS, 5, 16], 1)), ("scales", noise(precision, &GRID, 2))]
}

/// A row of the weights, by the operator's definition.
fn dequantized(constants: &Constants, row: usize) -> Vec<f64> {
    let nibble =
        |bytes: &Tensor, at: usize| f64::from(bytes.as_bytes()[at / 2] >> (at % 2 * 4) & 15);
    let (scales, zeros) = (floats(&constants[1].1), constants.iter().find(|it| it.0 == "zeros"));
    let zero = |block: usize| match zeros {
        None => 8.0,
        Some((_, packed)) if packed.dtype() == U8 => nibble(packed, row * 6 + block),
        Some((_, list)) => list.as_slice::<f32>().unwrap()[row * 5 + block].into(),
    };
    let value =
        |k| (nibble(&constants[0].1, row * DEPTH + k) - zero(k / 32)) * scales[row * 5 + k / 32];
    (0..DEPTH).map(value).collect()
}

fn products(x: &[f64], constants: &Constants) -> Vec<f64> {
    let rows = Vec::from_iter((0..WORDS).map(|row| dequantized(constants, row)));
    let dot = |x: &[f64], row: &[f64]| x.iter().zip(row).map(|(x, w)| x * w).sum::<f64>();
    x.chunks(DEPTH).flat_map(|x| rows.iter().map(move |row| dot(x, row))).collect()
}

/// Checks a model, and the same once it has been saved: its results, its size and what it keeps.
async fn check(
    node: &CompNode,
    file: &[u8],
    x: &Tensor,
    expected: &[f64],
    what: &str,
) -> Result<()> {
    let saved = Model::from_onnx(node, file)?.to_onnx()?;
    assert!(saved.len() * 10 <= file.len() * 11, "{what}: {} bytes of {}", saved.len(), file.len());
    for file in [file, &saved] {
        let mut sequence = Sequence::from_onnx(node, file)?;
        assert_close(&sequence.run([("x", x)]).await?["y"], expected, 2e-5, what);
        let plan = sequence.plan([("x", x)])?;
        let kept: usize = plan.memory.iter().map(|it| it.constant_bytes).sum();
        assert!(kept * 4 <= file.len() * 5, "{what}: {kept} bytes for {}", file.len());
        let steps = format!("{:?}", Vec::from_iter(sequence.steps()));
        assert!(!steps.contains("Unpack") && !steps.contains("Dequantize"), "{what}: {steps}");
    }
    Ok(())
}

async fn matmul_n_bits_reads_its_weights_as_they_are_stored(node: CompNode) -> Result<()> {
    let zeros = [None, Some(noise(U8, &[WORDS, 3], 3)), Some(random(&GRID, 3))];
    for (zeros, rows) in zeros.into_iter().zip([1, 7, 1]) {
        let (mut constants, what) = (weights(F32), format!("{zeros:?}"));
        constants.extend(zeros.map(|it| ("zeros", it)));
        let nodes = [matmul_n_bits(&["x", "b", "scales", "zeros"][..=constants.len()], "y")];
        let (file, x) = (file(&nodes, &constants), random(&[rows, DEPTH], 4));
        assert_eq!(Sequence::from_onnx(&node, &file)?.steps().len(), 1, "{what}");
        check(&node, &file, &x, &products(&floats(&x), &constants), &what).await?;
    }
    Ok(())
}

async fn a_tied_table_is_in_memory_once(node: CompNode) -> Result<()> {
    use crate::protobuf::node as onnx;
    let gather = onnx("GatherBlockQuantized", &["table", "ids", "scales"], "rows");
    let nodes = [
        cast("x", I64, "ids"),
        onnx("Reshape", &["b", "sizes"], "table"),
        gather.bytes(7, "com.microsoft").with_int("block_size", 32),
        matmul_n_bits(&["rows", "b", "scales"], "half"),
        cast("half", F32, "y"),
    ];
    let mut constants = weights(F16);
    constants.push(("sizes", vector(&[WORDS as i64, -1])));
    let rows = [dequantized(&constants, 70), dequantized(&constants, WORDS - 1), vec![0.0; DEPTH]];
    let (x, expected) = (vector(&[70.0, -1.0, WORDS as f32]), products(&rows.concat(), &constants));
    check(&node, &file(&nodes, &constants), &x, &expected, "tied").await
}

async fn one_row_may_have_terms_of_any_size() -> Result<()> {
    let (cpu, constants) = (CompNode::load("cpu:default").await?, weights(F32));
    let file = file(&[matmul_n_bits(&["x", "b", "scales"], "y")], &constants);
    for extreme in [1e36, f32::INFINITY, f32::NAN] {
        let mut x = random(&[DEPTH], 4).into_vec::<f32>()?;
        x[7] = extreme;
        let x = tensor(&[1, DEPTH], &x);
        check(&cpu, &file, &x, &products(&floats(&x), &constants), &extreme.to_string()).await?;
    }
    Ok(())
}

async fn accuracy_level_four_rounds_activations_to_bytes() -> Result<()> {
    let cpu = CompNode::load("multithread2").await?;
    // Three vectors are left over after the widest panels, and the longer blocks hold several scales.
    let (columns, depth) = (560, 256);
    for (block, has_zeros, rows) in
        [(32, false, 1), (128, true, 1), (32, true, 7), (64, false, 203)]
    {
        let blocks = depth / block;
        let mut constants = vec![
            ("b", noise(U8, &[columns, blocks, block / 2], 1)),
            ("scales", noise(F32, &[columns, blocks], 2)),
        ];
        constants.extend(has_zeros.then(|| ("zeros", noise(U8, &[columns, blocks / 2], 3))));
        let at_level = |level| {
            let inputs = &["x", "b", "scales", "zeros"][..=constants.len()];
            let node = node("MatMulNBits", inputs, "y").bytes(7, "com.microsoft");
            let node = node.with_int("K", depth as i64).with_int("N", columns as i64);
            let node = node.with_int("block_size", block as i64).with_int("accuracy_level", level);
            Sequence::from_onnx(&cpu, &file(&[node], &constants))
        };
        let (mut exact, mut coarse) = (at_level(0)?, at_level(4)?);

        let mut terms = random(&[rows, depth], 4).into_vec::<f32>()?;
        terms[..32].fill(0.0);
        let x = tensor(&[rows, depth], &terms);
        for group in terms[32..].chunks_mut(32) {
            let largest = group.iter().fold(0.0, |most, term| term.abs().max(most));
            let steps = |term: f32| (term * (127.0 / largest)).round_ties_even();
            group.iter_mut().for_each(|term| *term = steps(*term) * (largest / 127.0));
        }
        let rounded = tensor(&[rows, depth], &terms);
        // Where there is no instruction for it, nothing is rounded.
        let is_rounded = cfg!(target_feature = "relaxed-simd") || multiplies_bytes();
        let expected = exact.run([("x", if is_rounded { &rounded } else { &x })]).await?;
        assert_close(&coarse.run([("x", &x)]).await?["y"], &floats(&expected["y"]), 2e-5, block);

        // Beside such a term, the others count for nothing, however they are rounded.
        for extreme in [3e37, f32::NEG_INFINITY, f32::NAN] {
            terms[40] = extreme;
            let x = [("x", tensor(&[1, depth], &terms[..depth]))];
            let expected = floats(&exact.run(x.clone()).await?["y"]);
            assert_close(&coarse.run(x).await?["y"], &expected, 2e-5, extreme);
        }
    }
    Ok(())
}

fn multiplies_bytes() -> bool {
    cfg_select! {
        target_arch = "x86_64" => {
            match std::env::var("COMPNODE_SIMD").as_deref() {
                Ok("portable") => false,
                _ => is_x86_feature_detected!("avx2"),
            }
        }
        target_arch = "aarch64" => { std::arch::is_aarch64_feature_detected!("dotprod") }
        _ => { false }
    }
}

async fn saving_keeps_four_bits() -> Result<()> {
    let net = Net::new(FourBit(I8, Block(0, 32), true), &[301, 141]);
    let (net, x) = (net.then(node("MatMul", &["x", "w"], "y")), random(&[2, 301], 4));
    let cpu = CompNode::load("cpu:default").await?;
    check(&cpu, &net.file(false), &x, &net.expected(&x).await?, "int4").await
}

async fn saving_keeps_four_bits_that_are_computed_from_constants() -> Result<()> {
    let mut constants = weights(F32);
    constants.push(("ones", vector(&[1i64; 3])));
    let nodes = [node("Expand", &["b", "ones"], "w"), matmul_n_bits(&["x", "w", "scales"], "y")];
    let (cpu, x) = (CompNode::load("cpu:default").await?, random(&[1, DEPTH], 4));
    check(&cpu, &file(&nodes, &constants), &x, &products(&floats(&x), &constants), "Expand").await
}

async fn load(nodes: &[Message], initializers: &[Message]) -> Result<Model> {
    let scale = initializer("scale", &Tensor::scalar(0.5f32));
    let body = graph(nodes, &["y"]).bytes(5, scale).each(5, initializers);
    Model::from_onnx(&CompNode::load("cpu:default").await?, &model(21, body))
}

/// A scalar of four bits.
fn nibble(name: &str, code: i64, bits: u8) -> Message {
    message().int(2, code).bytes(8, name).bytes(9, [bits])
}

async fn quantizing_saturates_at_four_bits() -> Result<()> {
    let x = vector(&[-100f32, -1.25, 0.75, 3.0, 100.0]);
    let stated = |code| node("QuantizeLinear", &["x", "scale"], "q").with_int("output_dtype", code);
    for (quantize, zero, expected) in [
        (stated(INT4), "", [-4.0, -1.0, 1.0, 3.0, 3.5]),
        (stated(UINT4), "", [0.0, 0.0, 1.0, 3.0, 7.5]),
        (node("QuantizeLinear", &["x", "scale", "zero"], "q"), "zero", [-2.5, -1.0, 1.0, 3.0, 5.0]),
    ] {
        let back = node("DequantizeLinear", &["moved", "scale", zero], "y");
        let nodes = [quantize, node("Transpose", &["q"], "moved"), back];
        let mut sequence = load(&nodes, &[nibble("zero", INT4, 0xd)]).await?.compile()?;
        assert_eq!(floats(&sequence.run([("x", &x)]).await?["y"]), expected);
    }
    Ok(())
}

async fn constants_may_be_nodes_with_typed_data() -> Result<()> {
    let tensor = message().int(1, 3).int(2, INT4).ints(5, &[0x87, 0x0f]);
    let value = message().bytes(1, "value").bytes(5, tensor).int(20, 4);
    let nodes = [node("Constant", &[], "c").bytes(5, value), cast("c", F32, "y")];
    let outputs = load(&nodes, &[]).await?.compile()?.run([("x", vector(&[0f32]))]).await?;
    assert_eq!(floats(&outputs["y"]), [7.0, -8.0, -1.0]);
    Ok(())
}

async fn what_could_tell_them_from_bytes_is_refused() -> Result<()> {
    let w = [nibble("w", UINT4, 3)];
    let moved = [node("Identity", &["w"], "y")];
    assert_fails!(load(&moved, &w).await, Unsupported, "\"y\" is an int4 or a uint4");
    for operator in ["CastLike", "Add"] {
        assert_fails!(load(&[node(operator, &["x", "w"], "y")], &w).await, Unsupported, "uint4");
    }
    let short = [nibble("w", UINT4, 3).int(1, 3)];
    assert_fails!(load(&[cast("w", F32, "y")], &short).await, Invalid, "\"w\"", "takes 2 bytes");
    Ok(())
}

async fn what_matmul_n_bits_lacks_is_refused_by_name() -> Result<()> {
    let cpu = CompNode::load("cpu:default").await?;
    let mut constants = weights(F32);
    constants.push(("empty", noise(U8, &[0, 5, 16], 1)));
    let load = |node| Model::from_onnx(&cpu, &file(&[node], &constants));
    let plain = || matmul_n_bits(&["x", "b", "scales"], "y");
    assert_fails!(load(plain().each(1, &["", "b"])), Unsupported, "g_idx");
    assert_fails!(load(plain().with_int("bits", 2)), Unsupported, "bits");
    assert_fails!(load(plain().with_int("weight_prepacked", 1)), Unsupported, "weight_prepacked");
    assert_fails!(load(matmul_n_bits(&["x", "empty", "scales"], "y")), Unsupported, "empty");

    let sized = |depth, size| {
        let node = node("MatMulNBits", &["x", "b", "scales"], "y").bytes(7, "com.microsoft");
        load(node.with_int("K", depth).with_int("N", WORDS as i64).with_int("block_size", size))
    };
    assert_fails!(sized(160, 0), Invalid, "block size");
    assert_fails!(sized(192, 32), Invalid, "take 50880 bytes");
    assert_fails!(sized(i64::MAX, 32), Invalid);
    Ok(())
}
