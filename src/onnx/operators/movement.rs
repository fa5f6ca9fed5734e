//! Importers of the operators that move elements, where they take more than a line.

use super::present;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::ops;
use crate::ops::{ChannelOrder, PadMode, ScatterMode};

/// Pads or crops by half the difference on each side. Division rounds towards zero, so an odd
/// element is at the end either way.
pub(super) fn center_crop_pad(n: &mut Node<'_>) -> Result<Var> {
    let (x, wanted) = (n.input(0)?, n.input(1)?.cast(DType::I64)?);
    let axes = n.ints("axes")?.map(|axes| x.integers(axes)).transpose()?;
    let sizes = axes.as_ref().map_or_else(|| x.shape(), |axes| x.shape()?.gather(axes, 0))?;
    let growth = reshaped(&wanted, &[&sizes.shape()?])?.sub(&sizes)?;
    let before = growth.div(2)?;
    let pads = Var::concat([&before, &growth.sub(&before)?], 0)?;
    x.pad_by(&pads, PadMode::Constant, None, axes.as_ref())
}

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

pub(super) fn reverse_sequence(n: &mut Node<'_>) -> Result<Var> {
    let axes @ [time_axis, batch_axis] =
        [n.int("time_axis")?.unwrap_or(0), n.int("batch_axis")?.unwrap_or(1)];
    ensure!(matches!(axes, [0, 1] | [1, 0]), "the time_axis and the batch_axis must be 0 and 1");
    let (x, lengths) = (n.input(0)?, n.input(1)?);
    let [steps, batch] = axes.map(|axis| x.shape()?.slice(0, axis, axis + 1, 1));
    let (steps, batch) = (steps?, batch?);
    // Looking each length up among the valid ones fails the run for any other.
    let valid = steps.add(1)?;
    let lengths = counting(&valid)?.gather(&never_from_end(&lengths, &valid)?, 0)?;
    let lengths = reshaped(&lengths, &[&batch])?.unsqueeze([time_axis])?;

    let (times, rows) = (counting(&steps)?.unsqueeze([batch_axis])?, counting(&batch)?);
    let sources = times.less(&lengths)?.select(&lengths.sub(1)?.sub(&times)?, &times)?;
    match time_axis {
        0 => {
            let rows = rows.expand_to(&sources.shape()?)?;
            x.gather_nd(&Var::concat([&sources.unsqueeze([2])?, &rows.unsqueeze([2])?], 2)?, 0)
        }
        _ => x.gather_nd(&sources.unsqueeze([2])?, 1),
    }
}

/// An update goes to where GatherElements would have read it from.
pub(super) fn scatter_elements(n: &mut Node<'_>) -> Result<Var> {
    let (data, axis) = (n.input(0)?, n.int("axis")?.unwrap_or(0));
    let offsets = reshaped(&counting(&data.unary(ops::Count)?)?, &[&data.shape()?])?;
    let offsets = offsets.gather_elements(&n.input(1)?, axis)?;
    scattered(&data, &offsets, &n.input(2)?, n.keyword("reduction")?)
}

pub(super) fn scatter_nd(n: &mut Node<'_>) -> Result<Var> {
    n.input(0)?.scatter_nd(&n.input(1)?, &n.input(2)?, n.keyword("reduction")?)
}

pub(super) fn space_to_depth(n: &mut Node<'_>) -> Result<Var> {
    let (x, side) = (n.input(0)?, required(n.int("blocksize")?, "blocksize")?);
    let area = side.checked_mul(side).filter(|_| side > 0);
    let area = area.ok_or_else(|| invalid!("a block cannot have the side {side}"))?;
    let blocks = x.shape()?.div(&x.integers(vec![1, 1, side, side])?)?;
    let sizes = Var::concat([&blocks, &x.integers(vec![side])?], 0)?;
    let split = reshaped(&x, &[&sizes.gather(&x.integers(vec![0, 1, 2, 4, 3, 4])?, 0)?])?;
    let order = match n.keyword("mode")? {
        ChannelOrder::PixelFirst => [0, 3, 5, 1, 2, 4],
        ChannelOrder::ChannelFirst => [0, 1, 3, 5, 2, 4],
    };
    reshaped(&split.transpose(order)?, &[&blocks.mul(&x.integers(vec![1, area, 1, 1])?)?])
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

/// The same elements under the sizes in these lists, among which a 0 is a size like any other.
pub(super) fn reshaped(x: &Var, lists: &[&Var]) -> Result<Var> {
    x.resized(&Var::concat(lists.iter().copied(), 0)?)
}

/// The integers from 0 up to `end`, which is one `i64`.
pub(super) fn counting(end: &Var) -> Result<Var> {
    let number = |it: i64| end.graph().scalar(DType::I64, it);
    Var::range(&number(0)?, &end.reshape([])?, &number(1)?)
}

/// A scatter to row-major offsets.
pub(super) fn scattered(
    data: &Var,
    offsets: &Var,
    updates: &Var,
    mode: ScatterMode,
) -> Result<Var> {
    let flat = data.reshape([-1])?.scatter_nd(&offsets.unsqueeze([-1])?, updates, mode)?;
    reshaped(&flat, &[&data.shape()?])
}

/// Moves negative indices out of the range of an axis of `len`, so that they fail the run.
pub(super) fn never_from_end(indices: &Var, len: &Var) -> Result<Var> {
    indices.less(0)?.select(&indices.sub(len)?, indices)
}
