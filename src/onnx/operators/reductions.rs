//! Importers of the operators that combine elements along axes.

use crate::base::error::Result;
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::ops::{ArgExtreme, Axes, CumSum, Reduce, Softmax, Statistic};

pub(super) fn reduce(n: &mut Node<'_>, statistic: Statistic) -> Result<Var> {
    let (keep_dims, empty_is_none) =
        (n.flag("keepdims", true)?, n.flag("noop_with_empty_axes", false)?);
    let operator = Reduce { statistic, axes: Axes::Given { keep_dims, empty_is_none } };
    let x = n.input(0)?;
    match n.moved("axes", if statistic == Statistic::Sum { 13 } else { 18 }, 1)? {
        Some(axes) => n.graph.apply(operator, &[&x, &axes]),
        None => x.unary(operator),
    }
}

pub(super) fn arg_extreme(n: &mut Node<'_>, largest: bool) -> Result<Var> {
    let (axis, keep_dims) = (n.int("axis")?.unwrap_or(0), n.flag("keepdims", true)?);
    let last = n.flag("select_last_index", false)?;
    n.input(0)?.unary(ArgExtreme { largest, axis, keep_dims, last })
}

pub(super) fn cumsum(n: &mut Node<'_>) -> Result<Var> {
    let (exclusive, reverse) = (n.flag("exclusive", false)?, n.flag("reverse", false)?);
    n.graph.apply(CumSum { exclusive, reverse }, &[&n.input(0)?, &n.input(1)?])
}

pub(super) fn softmax(n: &mut Node<'_>, log: bool) -> Result<Var> {
    let through_last = n.opset < 13;
    let axis = n.int("axis")?.unwrap_or(if through_last { 1 } else { -1 });
    n.input(0)?.unary(Softmax { axis, through_last, log })
}
