//! Importers of the operators that move elements, where they take more than a line.

use super::present;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::ops;

pub(super) fn constant_of_shape(n: &mut Node<'_>) -> Result<Var> {
    let value = n.tensor("value")?.unwrap_or(Tensor::scalar(0.0f32));
    n.graph.constant(value.reshape([])?)?.expand_to(&n.input(0)?)
}

pub(super) fn dropout(n: &mut Node<'_>) -> Result<Var> {
    // These concern only training.
    n.ignore(&["ratio", "seed"]);
    n.optional_input(1);
    let mut x = n.input(0)?;
    if let Some(is_training) = n.optional_input(2) {
        x = n.graph.apply(ops::Dropout, &[&x, &is_training])?;
    }
    if n.output_types.len() > 1 {
        let dtype = if n.opset < 10 { x.dtype() } else { DType::Bool };
        n.further_outputs.push(x.float(1.0)?.cast(dtype)?.expand_to(&x.shape()?)?);
    }
    Ok(x)
}

pub(super) fn gather_elements(n: &mut Node<'_>) -> Result<Var> {
    n.input(0)?.gather_elements(&n.input(1)?, n.int("axis")?.unwrap_or(0))
}

pub(super) fn gather_nd(n: &mut Node<'_>) -> Result<Var> {
    n.input(0)?.gather_nd(&n.input(1)?, n.size("batch_dims")?.unwrap_or(0))
}

pub(super) fn pad(n: &mut Node<'_>) -> Result<Var> {
    let (x, pads) = (n.input(0)?, required(n.moved("pads", 11, 1)?, "pads")?);
    let constant = match n.opset {
        11.. => n.optional_input(2),
        _ => n.float("value")?.map(|value| x.float(value)?.cast(x.dtype())).transpose()?,
    };
    x.pad_by(&pads, n.keyword("mode")?, constant.as_ref(), n.optional_input(3).as_ref())
}

pub(super) fn range(n: &mut Node<'_>) -> Result<Var> {
    // Whatever it asks for, floats are computed in full.
    n.ignore(&["stash_type"]);
    Var::range(&n.input(0)?, &n.input(1)?, &n.input(2)?)
}

pub(super) fn scatter_nd(n: &mut Node<'_>) -> Result<Var> {
    n.input(0)?.scatter_nd(&n.input(1)?, &n.input(2)?, n.keyword("reduction")?)
}

pub(super) fn split(n: &mut Node<'_>) -> Result<Var> {
    let (axis, parts) = (n.int("axis")?.unwrap_or(0), n.output_types.len());
    let stated = n.size("num_outputs")?.unwrap_or(parts);
    ensure!(stated == parts, "num_outputs is {stated}, but there are {parts}");
    let inputs = [Some(n.input(0)?), n.moved("split", 13, 1)?];
    n.further_outputs = n.graph.apply_all(ops::Split { axis, parts }, &present(&inputs))?;
    Ok(n.further_outputs.remove(0))
}

pub(super) fn squeeze(n: &mut Node<'_>) -> Result<Var> {
    let x = n.input(0)?;
    // ONNX Runtime takes an empty list for none, and exporters count on it.
    let axes = n.moved("axes", 13, 1)?.filter(|it| it.static_shape() != Some(vec![0]));
    n.graph.apply(ops::Squeeze, &present(&[Some(x), axes]))
}

pub(super) fn tensor_scatter(n: &mut Node<'_>) -> Result<Var> {
    if let Some(mode) = n.string("mode")?.filter(|mode| mode != "linear") {
        return Err(unsupported!("the mode {mode:?} is not supported"));
    }
    let (data, values) = (n.input(0)?, n.input(1)?);
    let starts = match n.optional_input(2) {
        Some(starts) => starts,
        None => data.integers(vec![0])?.expand_to(&data.shape()?.slice(0, 0, 1, 1)?)?,
    };
    let axis = n.int("axis")?.unwrap_or(-2);
    n.graph.apply(ops::ReplaceSlice { axis }, &[&data, &values, &starts])
}

pub(super) fn trilu(n: &mut Node<'_>) -> Result<Var> {
    let diagonal =
        n.optional_input(1).map_or_else(|| n.graph.constant(Tensor::scalar(0i64)), Ok)?;
    n.graph.apply(ops::Trilu { upper: n.flag("upper", true)? }, &[&n.input(0)?, &diagonal])
}
