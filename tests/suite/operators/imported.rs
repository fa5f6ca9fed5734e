//! Mathematical operators that only a model can hold, where ONNX Runtime gives nothing to compare
//! with: extreme values, empty tensors and bad input.

use super::{from_floats, noise};
use crate::harness::*;
use crate::protobuf::{self, Message, input, message, model};

conformance!(
    logarithms_of_sums_do_not_overflow,
    long_lines_accumulate_in_pieces,
    determinants_of_awkward_matrices,
    bit_casts_keep_every_bit,
);
tests!(empty_tensors_have_results, bad_input_is_refused);

const INFINITY: f32 = f32::INFINITY;

/// A node whose inputs are named by their numbers.
pub fn operator(name: &str, inputs: usize) -> Message {
    let names = Vec::from_iter((0..inputs).map(|index| index.to_string()));
    protobuf::node(name, &Vec::from_iter(names.iter().map(String::as_str)), "y")
}

pub fn with_float(node: Message, name: &str, value: f32) -> Message {
    node.bytes(5, message().bytes(1, name).float(2, value).int(20, 1))
}

pub fn with_text(node: Message, name: &str, value: &str) -> Message {
    node.bytes(5, message().bytes(1, name).bytes(4, value).int(20, 3))
}

fn code(dtype: DType) -> i64 {
    use DType::*;
    let codes = [(F32, 1), (U8, 2), (I16, 5), (I32, 6), (I64, 7), (Bool, 9), (F16, 10), (BF16, 16)];
    codes.into_iter().find(|it| it.0 == dtype).unwrap().1
}

/// A model whose inputs have the dtypes and the ranks of these, with every size symbolic.
pub fn model_over(nodes: &[Message], inputs: &[&Tensor]) -> Vec<u8> {
    let declare = |(index, tensor): (usize, &&Tensor)| {
        input(&index.to_string(), code(tensor.dtype()), &vec![""; tensor.shape().len()])
    };
    let inputs = Vec::from_iter(inputs.iter().enumerate().map(declare));
    model(29, message().each(1, nodes).each(11, &inputs).bytes(12, message().bytes(1, "y")))
}

pub async fn run(sequence: &mut Sequence, inputs: &[&Tensor]) -> Result<Tensor> {
    let named = inputs.iter().enumerate().map(|(index, &tensor)| (index.to_string(), tensor));
    Ok(sequence.run(named).await?["y"].clone())
}

pub async fn apply(on: &CompNode, node: Message, inputs: &[&Tensor]) -> Result<Tensor> {
    run(&mut Sequence::from_onnx(on, &model_over(&[node], inputs))?, inputs).await
}

async fn logarithms_of_sums_do_not_overflow(node: CompNode) -> Result<()> {
    let pairs = [[500.0, 500.0], [-500.0, -500.0], [-INFINITY; 2], [INFINITY; 2], [f32::NAN, 1.0]];
    let x = tensor(&[5, 2], pairs.as_flattened());
    let reduce = operator("ReduceLogSumExp", 2).with_int("keepdims", 0);
    let (half, infinity) = (2f64.ln(), f64::INFINITY);
    let expected = [500.0 + half, half - 500.0, -infinity, infinity, f64::NAN];
    assert_close(&apply(&node, reduce, &[&x, &vector(&[1i64])]).await?, &expected, 1e-6, "sums");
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
    let products = apply(&node, operator("CumProd", 2), &[&factors, &Tensor::scalar(0)]).await?;
    assert_close(&products, &running(&factors, |a, b| a * b, 1.0), 1e-5, "CumProd");

    // The exponentials are beyond `f32`, but within `f64`.
    let rising = noise.iter().zip(0..).map(|(it, step)| (it * 9.0) as f32 + step as f32 - 500.0);
    let terms = from_floats(DType::F32, rising);
    let expected = running(&terms, |a, b| (a.exp() + b.exp()).ln(), f64::NEG_INFINITY);
    let logarithms = apply(&node, operator("LogCumSumExp", 1), &[&terms]).await?;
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
    let mut sequence = Sequence::from_onnx(&node, &model_over(&[operator("Det", 1)], &[&x]))?;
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
        let result = apply(&node, operator("BitCast", 1).with_int("to", code(to)), &[&x]).await?;
        assert_eq!((result.dtype(), result.as_bytes()), (to, x.as_bytes()));
    }
    let to_bool = operator("BitCast", 1).with_int("to", code(Bool));
    assert_eq!(
        apply(&node, to_bool, &[&vector(&[0u8, 1, 2])]).await?,
        vector(&[false, true, true])
    );
    Ok(())
}

async fn empty_tensors_have_results() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let (x, labels) = (Tensor::zeros(DType::F32, [0, 3])?, Tensor::zeros(DType::I64, [0])?);
    for node in [operator("Hardmax", 1).with_int("axis", 0), operator("EyeLike", 1)] {
        assert_eq!(apply(&cpu, node, &[&x]).await?, x);
    }
    let (depth, values) = (Tensor::scalar(3i64), vector(&[0f32, 1.0]));
    assert_eq!(apply(&cpu, operator("OneHot", 3), &[&labels, &depth, &values]).await?, x);
    let sum = with_text(operator("SoftmaxCrossEntropyLoss", 2), "reduction", "sum");
    assert_eq!(apply(&cpu, sum, &[&x, &labels]).await?, Tensor::scalar(0f32));
    Ok(())
}

async fn bad_input_is_refused() -> Result<()> {
    let cpu = CompNode::load("cpu0").await?;
    let (x, labels, values) = (random(&[2, 3], 1), vector(&[0i64, 2]), random(&[2], 2));
    let loss = || operator("NegativeLogLikelihoodLoss", 2);
    let invalid: [(Message, &[&Tensor], &str); 9] = [
        (operator("BitCast", 1).with_int("to", 7), &[&x], "f32 and i64 differ in size"),
        (with_text(operator("BitShift", 2), "direction", "UP"), &[&labels, &labels], "\"UP\""),
        (with_float(operator("Celu", 1), "alpha", 0.0), &[&x], "alpha"),
        (operator("EyeLike", 1), &[&values], "EyeLike"),
        (operator("LogCumSumExp", 1).with_int("axis", 2), &[&x], "no axis 2"),
        (operator("OneHot", 3), &[&labels, &Tensor::scalar(-1i64), &values], "negative"),
        (operator("OneHot", 3), &[&labels, &Tensor::scalar(3i64), &random(&[3], 3)], "OneHot"),
        (loss(), &[&x, &vector(&[0i64])], "NegativeLogLikelihoodLoss"),
        (with_text(loss(), "reduction", "most"), &[&x, &labels], "\"most\""),
    ];
    for (node, inputs, words) in invalid {
        assert_fails!(apply(&cpu, node, inputs).await, Invalid, words);
    }
    assert_fails!(apply(&cpu, loss(), &[&x, &vector(&[0i64, 3])]).await, Execution, "3");
    for name in ["Shrink", "ReduceLogSum", "ReduceLogSumExp"] {
        assert_fails!(apply(&cpu, operator(name, 1), &[&labels]).await, Unsupported, name, "i64");
    }
    Ok(())
}
