//! Importers of the operators that combine elements along axes.

use super::present;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::ops::{ArgExtreme, Axes, Cumulative, Einsum, Reduce, Softmax, Statistic, Total};

/// The settings that all of ONNX's reductions have.
#[derive(Clone)]
struct Reduction {
    axes: Option<Var>,
    keep_dims: bool,
    empty_is_none: bool,
}

impl Reduction {
    /// The axes are an attribute until the opset `moved_at`, and then an input.
    fn read(n: &mut Node<'_>, moved_at: i64) -> Result<Self> {
        Ok(Self {
            axes: n.moved("axes", moved_at, 1)?,
            keep_dims: n.flag("keepdims", true)?,
            empty_is_none: n.flag("noop_with_empty_axes", false)?,
        })
    }

    fn of(&self, x: &Var, statistic: Statistic) -> Result<Var> {
        let axes = Axes::Given { keep_dims: self.keep_dims, empty_is_none: self.empty_is_none };
        x.graph().apply(Reduce { statistic, axes }, &present(&[Some(x.clone()), self.axes.clone()]))
    }
}

pub(super) fn reduce(n: &mut Node<'_>, statistic: Statistic) -> Result<Var> {
    let moved_at = if statistic == Statistic::Sum { 13 } else { 18 };
    Reduction::read(n, moved_at)?.of(&n.input(0)?, statistic)
}

/// The sum of a function of each element.
pub(super) fn sum_of(n: &mut Node<'_>, term: fn(&Var) -> Result<Var>) -> Result<Var> {
    let x = n.input(0)?;
    let terms = term(&if x.dtype().is_float() { x.cast(DType::F32)? } else { x.clone() })?;
    Reduction::read(n, 18)?.of(&terms, Statistic::Sum)?.narrowed_to(x.dtype())
}

pub(super) fn log_sum(n: &mut Node<'_>) -> Result<Var> {
    let x = n.input(0)?;
    let sum = Reduction::read(n, 18)?.of(&x.in_f32("the input")?, Statistic::Sum)?;
    sum.log()?.narrowed_to(x.dtype())
}

pub(super) fn log_sum_exp(n: &mut Node<'_>) -> Result<Var> {
    let (given, reduction) = (n.input(0)?, Reduction::read(n, 18)?);
    let x = given.in_f32("the input")?;
    // The largest element is taken out so that nothing overflows. An infinity would leave NaN.
    let largest = Reduction { keep_dims: true, ..reduction.clone() }.of(&x, Statistic::Max)?;
    let shift = largest.clamp(f32::MIN, f32::MAX)?;
    let sum = reduction.of(&x.sub(&shift)?.exp()?, Statistic::Sum)?;
    // Reducing the shift again only drops its axes, if the sum's are dropped.
    sum.log()?.add(&reduction.of(&shift, Statistic::Max)?)?.narrowed_to(given.dtype())
}

pub(super) fn arg_extreme(n: &mut Node<'_>, largest: bool) -> Result<Var> {
    let (axis, keep_dims) = (n.int("axis")?.unwrap_or(0), n.flag("keepdims", true)?);
    let last = n.flag("select_last_index", false)?;
    n.input(0)?.unary(ArgExtreme { largest, axis, keep_dims, last })
}

pub(super) fn cumulative(n: &mut Node<'_>, total: Total) -> Result<Var> {
    let (exclusive, reverse) = (n.flag("exclusive", false)?, n.flag("reverse", false)?);
    n.graph.apply(Cumulative { total, exclusive, reverse }, &[&n.input(0)?, &n.input(1)?])
}

pub(super) fn log_cum_sum_exp(n: &mut Node<'_>) -> Result<Var> {
    n.input(0)?.unary(Cumulative::of(Total::LogSumExp { axis: n.int("axis")?.unwrap_or(0) }))
}

/// The axis of Softmax and its like, and whether all the later ones go with it.
fn softmax_axis(n: &mut Node<'_>) -> Result<(i64, bool)> {
    let through_last = n.opset < 13;
    Ok((n.int("axis")?.unwrap_or(if through_last { 1 } else { -1 }), through_last))
}

pub(super) fn softmax(n: &mut Node<'_>, log: bool) -> Result<Var> {
    let (axis, through_last) = softmax_axis(n)?;
    n.input(0)?.unary(Softmax { axis, through_last, log })
}

pub(super) fn hardmax(n: &mut Node<'_>) -> Result<Var> {
    // As for ArgMax, a NaN is the largest.
    let mark_first_largest = |x: &Var, axis: i64| {
        let marks = x.equal(&x.max([axis], true)?)?.or(&x.is_nan()?)?.cast(DType::F32)?;
        marks.cumsum(axis)?.equal(1.0)?.select(&marks, 0.0)
    };
    let given = n.input(0)?;
    let x = given.in_f32("the input")?;
    let marks = match softmax_axis(n)? {
        (axis, false) => mark_first_largest(&x, axis)?,
        (axis, true) => {
            let rows = mark_first_largest(&x.flatten(axis)?, 1)?;
            rows.resized(&x.shape()?)?
        }
    };
    marks.narrowed_to(given.dtype())
}

pub(super) fn mean_variance_normalisation(n: &mut Node<'_>) -> Result<Var> {
    let (given, axes) = (n.input(0)?, n.ints("axes")?.unwrap_or(vec![0, 2, 3]));
    let x = given.in_f32("the input")?;
    let centred = x.sub(&x.mean(axes.clone(), true)?)?;
    let deviation = centred.mul(&centred)?.mean(axes, true)?.sqrt()?;
    let epsilon = n.float("epsilon")?.unwrap_or(1e-9);
    centred.div(&deviation.add(epsilon)?)?.narrowed_to(given.dtype())
}

pub(super) fn einsum(n: &mut Node<'_>) -> Result<Var> {
    let operator = Einsum::parse(&required(n.string("equation")?, "equation")?)?;
    n.graph.apply(operator, &Vec::from_iter(&n.all_inputs()?))
}
