//! Importers of the random operators, which all start from standard uniform or normal numbers.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::base::tensor::Tensor;
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::onnx::tensor;
use crate::ops::{Distribution, Random, all_floats};

fn standard(n: &mut Node<'_>, distribution: Distribution, shape: &Var) -> Result<Var> {
    shape.unary(Random { distribution, seed: n.float("seed")?, stream: 0 })
}

/// The attribute `dtype`.
pub(super) fn dtype_or(n: &mut Node<'_>, default: DType) -> Result<DType> {
    n.int("dtype")?.map_or(Ok(default), tensor::dtype)
}

pub(super) fn of_shape(n: &mut Node<'_>, distribution: Distribution) -> Result<Var> {
    let sizes = required(n.ints("shape")?, "shape")?;
    let shape = n.graph.constant(Tensor::from_vec([sizes.len()], sizes)?)?;
    scaled(n, distribution, &shape, DType::F32)
}

pub(super) fn like(n: &mut Node<'_>, distribution: Distribution) -> Result<Var> {
    let x = n.input(0)?;
    scaled(n, distribution, &x.shape()?, x.dtype())
}

fn scaled(n: &mut Node<'_>, distribution: Distribution, shape: &Var, dtype: DType) -> Result<Var> {
    let dtype = all_floats(&[dtype_or(n, dtype)?])?[0];
    let (offset, scale) = match distribution {
        Distribution::Normal => (n.float("mean")?.unwrap_or(0.0), n.float("scale")?.unwrap_or(1.0)),
        Distribution::Uniform => {
            let low = n.float("low")?.unwrap_or(0.0);
            (low, n.float("high")?.unwrap_or(1.0) - low)
        }
    };
    ensure!(offset.is_finite() && scale.is_finite(), "the distribution must have a finite width");
    let mut numbers = standard(n, distribution, shape)?;
    if (offset, scale) != (0.0, 1.0) {
        numbers = numbers.mul(scale)?.add(offset)?;
    }
    numbers.narrowed_to(dtype)
}

pub(super) fn bernoulli(n: &mut Node<'_>) -> Result<Var> {
    let chances = n.input(0)?;
    let numbers = standard(n, Distribution::Uniform, &chances.shape()?)?;
    numbers.less(&chances.in_f32("the input")?)?.cast(dtype_or(n, chances.dtype())?)
}

/// A sample is the number of classes whose cumulative probability a uniform number has reached.
pub(super) fn multinomial(n: &mut Node<'_>) -> Result<Var> {
    let (logits, dtype) = (n.input(0)?.in_f32("the input")?, dtype_or(n, DType::I32)?);
    ensure!(matches!(dtype, DType::I32 | DType::I64), "samples are i32 or i64, not {dtype}");
    let samples = logits.integers(vec![n.int("sample_size")?.unwrap_or(1), 1])?;
    // The transposition changes nothing, but refuses any rank other than 2.
    let cumulative = logits.transpose([0, 1])?.softmax(1)?.cumsum(1)?.unsqueeze([1])?;
    let shape = Var::concat([&logits.shape()?.slice(0, 0, 1, 1)?, &samples], 0)?;
    // The total is not exactly 1, and the numbers must stay below it.
    let total = cumulative.gather(&logits.integers(vec![-1])?, 2)?;
    let numbers = standard(n, Distribution::Uniform, &shape)?.mul(&total)?;
    cumulative.less_or_equal(&numbers)?.cast(dtype)?.sum([2], false)
}
