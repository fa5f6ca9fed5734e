//! Importers of OneHot and EyeLike, which mark the places where two indices are equal.

use super::movement::counting;
use super::random::dtype_or;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::ops;

pub(super) fn one_hot(n: &mut Node<'_>) -> Result<Var> {
    let axis = n.int("axis")?.unwrap_or(-1);
    let indices = n.input(0)?.cast(DType::I64)?.unsqueeze([axis])?;
    let depth = n.input(1)?.cast(DType::I64)?.reshape([1])?;
    // As in ONNX Runtime, this holds before opset 11 too.
    let indices = indices.less(0)?.select(&indices.add(&depth)?, &indices)?;
    // The classes lie along the axis. The rank may not be known yet, so the 1s after it are computed.
    let ones = indices.unary(ops::Shape { start: axis, end: i64::MAX })?.pow(0)?;
    let shape = Var::concat([&depth, &ones.slice(0, 1, i64::MAX, 1)?], 0)?;
    // Expanding changes nothing, but refuses a negative depth.
    let classes = counting(&depth)?.expand_to(&depth)?;
    let classes = classes.resized(&shape)?;
    let off_and_on = n.input(2)?.split([1, 1], 0)?;
    indices.equal(&classes)?.select(&off_and_on[1], &off_and_on[0])
}

pub(super) fn eye_like(n: &mut Node<'_>) -> Result<Var> {
    let x = n.input(0)?;
    // Any rank but 2 leaves no single number for one of these.
    let rows = counting(&x.unary(ops::Shape { start: 0, end: 1 })?)?;
    let columns = counting(&x.unary(ops::Shape { start: 1, end: i64::MAX })?)?;
    let diagonals = columns.sub(&rows.unsqueeze([1])?)?;
    diagonals.equal(n.int("k")?.unwrap_or(0))?.cast(dtype_or(n, x.dtype())?)
}
