//! Mathematical operators that only a model can hold, where ONNX Runtime gives nothing to compare
//! with: extreme values, empty tensors and bad input.

use super::lone_node::{Lone, code, run};
use super::{from_floats, noise};
use crate::harness::*;

conformance!(
    logarithms_of_sums_do_not_overflow,
    long_lines_accumulate_in_pieces,
    determinants_of_awkward_matrices,
    bit_casts_keep_every_bit,
);
tests!(empty_tensors_have_results, bad_input_is_refused);

const INFINITY: f32 = f32::INFINITY;

async fn logarithms_of_sums_do_not_overflow(node: CompNode) -> Result<()> {
    let pairs = [[500.0, 500.0], [-500.0, -500.0], [-INFINITY; 2], [INFINITY; 2], [f32::NAN, 1.0]];
    let x = tensor(&[5, 2], pairs.as_flattened());
    let reduce = Lone::new("ReduceLogSumExp").int("keepdims", 0);
    let (half, infinity) = (2f64.ln(), f64::INFINITY);
    let expected = [500.0 + half, half - 500.0, -infinity, infinity, f64::NAN];
    assert_close(&reduce.run(&node, &[&x, &vector(&[1i64])]).await?, &expected, 1e-6, "sums");
    Ok(())
}

/// A GPU shares such a line among many invocations.
async fn long_lines_accumulate_in_pieces(node: CompNode) -> Result<()> {
    let running = |terms: &Tensor, merge: fn(f64, f64) -> f64, empty: f64| {
        let advance = |total: &mut f64, term| {
            *total = merge(*total, term);
            Some(*total)
        };
        Vec::from_iter(floats(terms).into_iter().scan(empty, advance))
    };
    let noise = floats(&random(&[1000], 1));
    let factors = from_floats(DType::F32, noise.iter().map(|it| (it / 8.0).exp() as f32));
    let products = Lone::new("CumProd").run(&node, &[&factors, &Tensor::scalar(0)]).await?;
    assert_close(&products, &running(&factors, |a, b| a * b, 1.0), 1e-5, "CumProd");

    // The exponentials are beyond `f32`, but within `f64`.
    let rising = noise.iter().zip(0..).map(|(it, step)| (it * 9.0) as f32 + step as f32 - 500.0);
    let terms = from_floats(DType::F32, rising);
    let expected = running(&terms, |a, b| (a.exp() + b.exp()).ln(), f64::NEG_INFINITY);
    let logarithms = Lone::new("LogCumSumExp").run(&node, &[&terms]).await?;
    assert_close(&logarithms, &expected, 1e-6, "LogCumSumExp");
    Ok(())
}

async fn determinants_of_awkward_matrices(node: CompNode) -> Result<()> {
    let matrices = [
        [0.0, 2.0, 3.0, 0.0],
        [0.0, 1.0, 0.0, 2.0],
        [1.0, 2.0, 2.0, 4.0],
        [1e-20, 1.0, 1.0, 1.0],
        [1.0, 2.0, f32::NAN, 4.0],
    ];
    let x = tensor(&[5, 2, 2], matrices.as_flattened());
    let mut sequence = Lone::new("Det").load_for(&node, &[&x])?;
    assert_close(&run(&mut sequence, &[&x]).await?, &[-6.0, 0.0, 0.0, -1.0, f64::NAN], 1e-7, "Det");
    let empty = Tensor::zeros(DType::F32, [3, 0, 0])?;
    assert_eq!(run(&mut sequence, &[&empty]).await?, vector(&[1f32; 3]));
    assert_fails!(run(&mut sequence, &[&random(&[1, 2, 3], 1)]).await, Invalid, "square");
    Ok(())
}

/// The noise includes NaNs and subnormals.
async fn bit_casts_keep_every_bit(node: CompNode) -> Result<()> {
    use DType::*;
    for (from, to) in [(F32, I32), (I16, F16), (F16, BF16), (Bool, U8)] {
        let x = noise(from, &[999], 1);
        let result = Lone::new("BitCast").int("to", code(to)).run(&node, &[&x]).await?;
        assert_eq!((result.dtype(), result.as_bytes()), (to, x.as_bytes()));
    }
    let to_bool = Lone::new("BitCast").int("to", code(Bool));
    assert_eq!(to_bool.run(&node, &[&vector(&[0u8, 1, 2])]).await?, vector(&[false, true, true]));
    Ok(())
}

async fn empty_tensors_have_results() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let (x, labels) = (Tensor::zeros(DType::F32, [0, 3])?, Tensor::zeros(DType::I64, [0])?);
    for node in [Lone::new("Hardmax").int("axis", 0), Lone::new("EyeLike")] {
        assert_eq!(node.run(&cpu, &[&x]).await?, x);
    }
    let (depth, values) = (Tensor::scalar(3i64), vector(&[0f32, 1.0]));
    assert_eq!(Lone::new("OneHot").run(&cpu, &[&labels, &depth, &values]).await?, x);
    let sum = Lone::new("SoftmaxCrossEntropyLoss").string("reduction", "sum");
    assert_eq!(sum.run(&cpu, &[&x, &labels]).await?, Tensor::scalar(0f32));
    Ok(())
}

async fn bad_input_is_refused() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let (x, labels, values) = (random(&[2, 3], 1), vector(&[0i64, 2]), random(&[2], 2));
    let loss = || Lone::new("NegativeLogLikelihoodLoss");
    let invalid: [(Lone, &[&Tensor], &str); 9] = [
        (Lone::new("BitCast").int("to", 7), &[&x], "f32 and i64 differ in size"),
        (Lone::new("BitShift").string("direction", "UP"), &[&labels, &labels], "\"UP\""),
        (Lone::new("Celu").float("alpha", 0.0), &[&x], "alpha"),
        (Lone::new("EyeLike"), &[&values], "EyeLike"),
        (Lone::new("LogCumSumExp").int("axis", 2), &[&x], "no axis 2"),
        (Lone::new("OneHot"), &[&labels, &Tensor::scalar(-1i64), &values], "negative"),
        (Lone::new("OneHot"), &[&labels, &Tensor::scalar(3i64), &random(&[3], 3)], "OneHot"),
        (loss(), &[&x, &vector(&[0i64])], "NegativeLogLikelihoodLoss"),
        (loss().string("reduction", "most"), &[&x, &labels], "\"most\""),
    ];
    for (node, inputs, words) in invalid {
        assert_fails!(node.run(&cpu, inputs).await, Invalid, words);
    }
    assert_fails!(loss().run(&cpu, &[&x, &vector(&[0i64, 3])]).await, Execution, "3");
    for name in ["Shrink", "ReduceLogSum", "ReduceLogSumExp"] {
        assert_fails!(Lone::new(name).run(&cpu, &[&labels]).await, Unsupported, name, "i64");
    }
    Ok(())
}
