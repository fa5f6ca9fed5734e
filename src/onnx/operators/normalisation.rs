//! The operators that normalise.

use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::graph::Var;
use crate::onnx::node::Node;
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
    if n.int("stash_type")?.map(tensor::dtype).transpose()?.is_some_and(|it| it != DType::F32) {
        return Err(unsupported!("the statistics can only be taken in f32"));
    }
    let (x, axis) = (n.input(0)?, n.int("axis")?.unwrap_or(-1));
    let standardised = x.standardised(axis, n.float("epsilon")?.unwrap_or(1e-5))?;
    let result = x.weighted(&standardised.values, &n.input(1)?, n.optional_input(2).as_ref());
    n.further_outputs = vec![standardised.mean, standardised.deviation.reciprocal()?];
    result
}
