//! Importers of ONNX Runtime's quantized forms of float operators. Each dequantizes its operands,
//! applies the float operator and quantizes the result.

use super::elementwise::scalar;
use super::spatial;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::ops::{self, Axes, Granularity, Statistic};

/// An operator of one operand, which `apply` gives in floats.
pub(super) fn unary(n: &mut Node<'_>, apply: fn(&mut Node<'_>, Var) -> Result<Var>) -> Result<Var> {
    let (x, dtype) = operand(n, 0)?;
    let result = apply(n, x)?;
    converted(n, &result, 3, Some(dtype))
}

pub(super) fn binary(n: &mut Node<'_>, apply: fn(&Var, &Var) -> Result<Var>) -> Result<Var> {
    let ((a, dtype), (b, _)) = (operand(n, 0)?, operand(n, 3)?);
    converted(n, &apply(&a, &b)?, 6, Some(dtype))
}

pub(super) fn select(n: &mut Node<'_>) -> Result<Var> {
    let (condition, (a, dtype), (b, _)) = (n.input(0)?, operand(n, 1)?, operand(n, 4)?);
    converted(n, &condition.select(&a, &b)?, 7, Some(dtype))
}

pub(super) fn concat(n: &mut Node<'_>) -> Result<Var> {
    let (first, dtype) = operand(n, 2)?;
    let mut parts = vec![first];
    for input in (5..n.inputs.len()).step_by(3) {
        parts.push(operand(n, input)?.0);
    }
    let joined = Var::concat(&parts, required(n.int("axis")?, "axis")?)?;
    converted(n, &joined, 0, Some(dtype))
}

pub(super) fn leaky_relu(n: &mut Node<'_>, x: Var) -> Result<Var> {
    x.leaky_relu(n.float("alpha")?.unwrap_or(0.01))
}

/// It has the meaning of the Softmax of an opset.
pub(super) fn softmax(n: &mut Node<'_>, x: Var) -> Result<Var> {
    let (axis, opset) = (n.int("axis")?.unwrap_or(-1), required(n.int("opset")?, "opset")?);
    x.unary(ops::Softmax { axis, through_last: opset < 13, log: false })
}

pub(super) fn average_pool(n: &mut Node<'_>, x: Var) -> Result<Var> {
    let size = required(n.sizes("kernel_shape")?, "kernel_shape")?;
    let (ceil_mode, counts_padding) =
        (n.flag("ceil_mode", false)?, n.flag("count_include_pad", false)?);
    // Unlike in AveragePool, what overhangs the padding counts if the padding does.
    let window = spatial::window(n, ceil_mode)?;
    let window = if counts_padding { window.without_overhang(&size) } else { window };
    let pooled = |x: &Var| x.average_pool(&size[..], &window, counts_padding);
    if !n.flag("channels_last", false)? {
        return pooled(&x);
    }
    let last = size.len() as i64 + 1;
    let planes = x.transpose(Vec::from_iter([0, last].into_iter().chain(1..last)))?;
    pooled(&planes)?.transpose(Vec::from_iter([0].into_iter().chain(2..=last).chain([1])))
}

pub(super) fn global_average_pool(n: &mut Node<'_>, x: Var) -> Result<Var> {
    if !n.flag("channels_last", false)? {
        return x.global_average_pool();
    }
    let one = n.graph.scalar(DType::I64, 1)?;
    let axes = Var::range(&one, &x.shape()?.unary(ops::Count)?.sub(&one)?, &one)?;
    let given = Axes::Given { keep_dims: true, empty_is_none: true };
    n.graph.apply(ops::Reduce { statistic: Statistic::Mean, axes: given }, &[&x, &axes])
}

/// What the elements at `input` stand for, and their dtype. Their scale and zero point follow them.
fn operand(n: &mut Node<'_>, input: usize) -> Result<(Var, DType)> {
    let elements = n.input(input)?;
    let dtype = elements.dtype();
    ensure!(matches!(dtype, DType::U8 | DType::I8), "expected u8 or i8, not {dtype}");
    Ok((converted(n, &elements, input + 1, None)?, dtype))
}

/// Quantizes `x` to a dtype, or else dequantizes it, by the scale at `input` and the zero point after.
fn converted(n: &mut Node<'_>, x: &Var, input: usize, to: Option<DType>) -> Result<Var> {
    let scale = scalar(n.input(input)?, "a scale")?.in_f32("a scale")?;
    let zero = n.optional_input(input + 1).map(|it| scalar(it, "a zero point")).transpose()?;
    let zero = zero.as_ref().ok_or(to.unwrap_or(x.dtype()));
    x.convert(to.is_some(), &scale, zero, Granularity::Tensor)
}
