//! Importers of the operators that sort and select.

use super::present;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::ops::Suppression;

pub(super) fn compress(n: &mut Node<'_>) -> Result<Var> {
    let (x, axis) = along_axis(n)?;
    x.compress(&n.input(1)?, axis)
}

pub(super) fn top_k(n: &mut Node<'_>) -> Result<Var> {
    // Without it, any order will do.
    n.ignore(&["sorted"]);
    let k = match n.opset {
        10.. => n.input(1)?,
        _ => n.graph.constant(Tensor::scalar(required(n.int("k")?, "k")?))?,
    };
    let (axis, largest) = (n.int("axis")?.unwrap_or(-1), n.flag("largest", true)?);
    let (values, indices) = n.input(0)?.top_k(&k, axis, largest)?;
    n.further_outputs.push(indices);
    Ok(values)
}

pub(super) fn unique(n: &mut Node<'_>) -> Result<Var> {
    let (x, axis) = along_axis(n)?;
    let found = x.unique(axis, n.flag("sorted", true)?)?;
    n.further_outputs = vec![found.indices, found.inverse, found.counts];
    Ok(found.values)
}

pub(super) fn non_max_suppression(n: &mut Node<'_>) -> Result<Var> {
    let mut or =
        |index, default| n.optional_input(index).map_or_else(|| n.graph.constant(default), Ok);
    let (limit, max_overlap) = (or(2, Tensor::scalar(0i64))?, or(3, Tensor::scalar(0f32))?);
    let inputs =
        [Some(n.input(0)?), Some(n.input(1)?), Some(limit), Some(max_overlap), n.optional_input(4)];
    Var::suppressed(
        Suppression { is_centred: n.flag("center_point_box", false)? },
        &present(&inputs),
    )
}

/// The first input and the axis. Without one, the input is flattened.
fn along_axis(n: &mut Node<'_>) -> Result<(Var, i64)> {
    match n.int("axis")? {
        Some(axis) => Ok((n.input(0)?, axis)),
        None => Ok((n.input(0)?.reshape([-1])?, 0)),
    }
}
