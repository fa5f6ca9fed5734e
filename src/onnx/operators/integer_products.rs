//! Importers of the quantized matmuls and convolutions: exact sums in `i32`, which are then scaled.

use super::elementwise::scalar;
use super::movement::reshaped;
use super::spatial;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::ops::{self, Granularity};

pub(super) fn conv_integer(n: &mut Node<'_>) -> Result<Var> {
    let (x, zeros) = (n.input(0)?, [2, 3].map(|it| n.optional_input(it)));
    Ok(convolved(n, &x, zeros)?.0)
}

pub(super) fn qlinear_conv(n: &mut Node<'_>) -> Result<Var> {
    let (x, x_scale, zeros) = (n.input(0)?, scale(n, 1)?, [Some(n.input(2)?), Some(n.input(5)?)]);
    // Conv has its filters there.
    n.inputs.swap(1, 3);
    let (mut sums, filters) = convolved(n, &x, zeros)?;
    let ones = filters.ones_from(2)?;
    let per_filter = |list: Var| reshaped(&list, &[&x.integers(vec![-1])?, &ones]);
    if let Some(bias) = n.optional_input(8) {
        sums = sums.add(&per_filter(bias)?)?;
    }
    let step = x_scale.mul(&per_filter(n.input(4)?.in_f32("a scale")?)?)?;
    requantized(n, &sums, &step, 6)
}

/// The sums, and the filters.
fn convolved(n: &mut Node<'_>, x: &Var, zeros: [Option<Var>; 2]) -> Result<(Var, Var)> {
    let ((filters, groups), window) = (spatial::filters(n)?, spatial::window(n, false)?);
    Ok((x.conv_integer(&filters, zeros, window, groups)?, filters))
}

pub(super) fn qlinear_matmul(n: &mut Node<'_>) -> Result<Var> {
    let sums = n.input(0)?.matmul_integer(&n.input(3)?, Some(&n.input(2)?), Some(&n.input(5)?))?;
    let (left, right) = (n.input(1)?.in_f32("a scale")?, n.input(4)?.in_f32("a scale")?);
    if [&left, &right].into_iter().all(is_single) {
        return requantized(n, &sums, &left.mul(&right)?.reshape([])?, 6);
    }
    // A vector on the left has a scale for each row. That adds axes which a vector's product lacks.
    let batch = left.sizes(0, -2)?;
    let left = reshaped(&left, &[&batch, &left.integers(vec![-1, 1])?])?;
    let product = requantized(n, &sums, &left.mul(&right)?, 6)?;
    product.resized(&sums.shape()?)
}

pub(super) fn qgemm(n: &mut Node<'_>) -> Result<Var> {
    let mut matrix = |input, transposed| {
        n.input(input)?.transpose(if n.flag(transposed, false)? { [1, 0] } else { [0, 1] })
    };
    let (a, b) = (matrix(0, "transA")?, matrix(3, "transB")?);
    let zeros = (scalar(n.input(2)?, "a_zero_point")?, n.input(5)?);
    let mut sums = a.matmul_integer(&b, Some(&zeros.0), Some(&zeros.1))?;
    if let Some(term) = n.optional_input(6) {
        sums = sums.add(&term)?;
    }
    let step = scale(n, 1)?.mul(n.float("alpha")?.unwrap_or(1.0))?.mul(&n.input(4)?)?;
    if n.inputs.iter().skip(7).any(Option::is_some) {
        return requantized(n, &sums, &step, 7);
    }
    sums.cast(DType::F32)?.mul(&step)
}

pub(super) fn dynamic_quantize_matmul(n: &mut Node<'_>) -> Result<Var> {
    let (a, a_scale, a_zero) = n.input(0)?.quantize_dynamically()?;
    let sums = a.matmul_integer(&n.input(1)?, Some(&a_zero), n.optional_input(3).as_ref())?;
    to_float(&sums, [a_scale, n.input(2)?], n.optional_input(4))
}

pub(super) fn matmul_integer_to_float(n: &mut Node<'_>) -> Result<Var> {
    let a_zero = n.optional_input(4).map(|it| scalar(it, "a_zero_point")).transpose()?;
    let (b, b_zero) = (n.input(1)?, n.optional_input(5));
    let sums = n.input(0)?.matmul_integer(&b, a_zero.as_ref(), b_zero.as_ref())?;
    to_float(&sums, [n.input(2)?, n.input(3)?], n.optional_input(6))
}

/// What sums stand for, in the dtype of the two operands' scales.
fn to_float(sums: &Var, scales: [Var; 2], bias: Option<Var>) -> Result<Var> {
    let dtype = ops::all_floats(&scales.each_ref().map(Var::dtype))?[0];
    let [left, right] = scales.map(|it| if is_single(&it) { it.reshape([]) } else { Ok(it) });
    let step = left?.cast(DType::F32)?.mul(&right?.cast(DType::F32)?)?;
    let mut real = sums.cast(DType::F32)?.mul(&step)?;
    if let Some(bias) = bias {
        real = real.add(&bias.in_f32("the bias")?)?;
    }
    real.narrowed_to(dtype)
}

/// Quantizes sums that count in `step`s, by the scale at `input` and the zero point after it.
///
/// The two scales make one factor, as in ONNX's reference and in ONNX Runtime, so ties go their way.
fn requantized(n: &mut Node<'_>, sums: &Var, step: &Var, input: usize) -> Result<Var> {
    let factor = step.div(&scale(n, input)?)?;
    let zero = scalar(required(n.optional_input(input + 1), "y_zero_point")?, "y_zero_point")?;
    ensure!(
        matches!(zero.dtype(), DType::U8 | DType::I8),
        "expected u8 or i8, not {}",
        zero.dtype()
    );
    sums.cast(DType::F32)?.mul(&factor)?.convert(
        true,
        &sums.float(1.0)?,
        Ok(&zero),
        Granularity::Tensor,
    )
}

/// One that serves a whole tensor.
fn scale(n: &mut Node<'_>, input: usize) -> Result<Var> {
    scalar(n.input(input)?, "a scale")?.in_f32("a scale")
}

fn is_single(var: &Var) -> bool {
    matches!(var.static_shape().as_deref(), Some([] | [1]))
}
