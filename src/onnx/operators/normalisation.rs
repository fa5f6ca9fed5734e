//! The operators that normalise.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::onnx::tensor;

pub(super) fn batch(n: &mut Node<'_>) -> Result<Var> {
    if n.flag("training_mode", false)? {
        return Err(unsupported!("training mode is not supported"));
    }
    n.ignore(&["momentum"]);
    let (x, epsilon) = (n.input(0)?, n.float("epsilon")?.unwrap_or(1e-5));
    let [scale, shift, mean, variance] = [n.input(1)?, n.input(2)?, n.input(3)?, n.input(4)?];
    let is_spatial = n.opset >= 9 || n.flag("spatial", true)?;
    // MXNet's exporter cleared the flag, though it wrote one number for each channel.
    if is_spatial || scale.static_shape().is_some_and(|shape| shape.len() == 1) {
        return x.batch_norm(&scale, &shift, &mean, &variance, epsilon);
    }
    // Each position has statistics of its own, as if it were a channel.
    let [scale, shift, mean, variance] = [scale, shift, mean, variance].map(|it| it.reshape([-1]));
    let rows = x.flatten(1)?.batch_norm(&scale?, &shift?, &mean?, &variance?, epsilon)?;
    rows.reshape_to(&x.shape()?)
}

pub(super) fn instance(n: &mut Node<'_>) -> Result<Var> {
    n.input(0)?.instance_norm(&n.input(1)?, &n.input(2)?, n.float("epsilon")?.unwrap_or(1e-5))
}

pub(super) fn layer(n: &mut Node<'_>) -> Result<Var> {
    let (x, axis) = (n.input(0)?, n.int("axis")?.unwrap_or(-1));
    let standardised = x.standardised(axis, epsilon(n)?)?;
    let result = x.weighted(&standardised.values, &n.input(1)?, n.optional_input(2).as_ref());
    n.further_outputs = vec![standardised.mean, standardised.deviation.reciprocal()?];
    result
}

/// RMSNormalization, and ONNX Runtime's SimplifiedLayerNormalization, which has a second output.
pub(super) fn root_mean_square(n: &mut Node<'_>) -> Result<Var> {
    let (x, scale, axis) = (n.input(0)?, n.input(1)?, n.int("axis")?.unwrap_or(-1));
    let normalised = x.normalised(axis, epsilon(n)?, false)?;
    n.further_outputs = vec![normalised.deviation.reciprocal()?];
    // The result has the scale's dtype, which need not be the data's.
    scale.weighted(&normalised.values, &scale, None)
}

pub(super) fn group(n: &mut Node<'_>) -> Result<Var> {
    let (x, scale, bias, epsilon) = (n.input(0)?, n.input(1)?, n.input(2)?, epsilon(n)?);
    let groups = required(n.int("num_groups")?, "num_groups")?;
    ensure!(groups > 0, "num_groups must be positive, not {groups}");
    let (members, groups) = (x.sizes(1, 2)?.div(groups)?, x.integers(vec![groups])?);
    let sizes = [&x.sizes(0, 1)?, &groups, &members, &x.sizes(2, i64::MAX)?];
    let grouped = x.resized(&Var::concat(sizes, 0)?)?;
    if n.opset < 21 {
        // The weights were then for each group.
        return grouped.instance_norm(&scale, &bias, epsilon)?.resized(&x.shape()?);
    }
    let values = grouped.standardised(2, epsilon)?.values.resized(&x.shape()?)?;
    x.weighted_by_channel(&values, &scale, &bias)
}

pub(super) fn lp(n: &mut Node<'_>) -> Result<Var> {
    let (given, axis) = (n.input(0)?, n.int("axis")?.unwrap_or(-1));
    let x = given.in_f32("LpNormalization")?;
    let norm = match n.int("p")?.unwrap_or(2) {
        1 => x.abs()?.sum([axis], true)?,
        2 => x.l2_norm([axis], true)?,
        p => return Err(invalid!("p must be 1 or 2, not {p}")),
    };
    norm.equal(0.0)?.select(0.0, &x.div(&norm)?)?.narrowed_to(given.dtype())
}

/// Also takes the attribute that says in which dtype the statistics are taken.
fn epsilon(n: &mut Node<'_>) -> Result<f32> {
    if n.int("stash_type")?.map(tensor::dtype).transpose()?.is_some_and(|it| it != DType::F32) {
        return Err(unsupported!("the statistics can only be taken in f32"));
    }
    Ok(n.float("epsilon")?.unwrap_or(1e-5))
}
