//! Importers of the pools, and of the operators that are built from them.

use super::movement::{never_from_end, reshaped, scattered};
use super::spatial::window;
use crate::base::error::{Result, ensure};
use crate::base::tensor::Tensor;
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::ops;
use crate::ops::{Axes, Padding, Pooling, ScatterMode, Statistic, Window};

pub(super) fn average_pool(n: &mut Node<'_>) -> Result<Var> {
    let counts_padding = n.flag("count_include_pad", false)?;
    pool(n, Pooling::Average { counts_padding })
}

pub(super) fn max_pool(n: &mut Node<'_>) -> Result<Var> {
    let (column_major, has_indices) = (n.flag("storage_order", false)?, n.output_types.len() > 1);
    pool(n, if has_indices { Pooling::MaxWithIndices { column_major } } else { Pooling::Max })
}

fn pool(n: &mut Node<'_>, kind: Pooling) -> Result<Var> {
    let (size, ceil_mode) =
        (required(n.sizes("kernel_shape")?, "kernel_shape")?, n.flag("ceil_mode", false)?);
    n.further_outputs = n.input(0)?.pool(kind, size, &window(n, ceil_mode)?)?;
    Ok(n.further_outputs.remove(0))
}

pub(super) fn global_max_pool(n: &mut Node<'_>) -> Result<Var> {
    over_space(&n.input(0)?, Statistic::Max)
}

pub(super) fn global_lp_pool(n: &mut Node<'_>) -> Result<Var> {
    norm(n, &|powers| over_space(powers, Statistic::Sum))
}

pub(super) fn lp_pool(n: &mut Node<'_>) -> Result<Var> {
    let (size, ceil_mode) =
        (required(n.sizes("kernel_shape")?, "kernel_shape")?, n.flag("ceil_mode", false)?);
    let window = window(n, ceil_mode)?.without_overhang(&size);
    let taps = size.iter().map(|&it| it as f32).product::<f32>();
    norm(n, &|powers| powers.average_pool(&size[..], &window, true)?.mul(taps))
}

/// The `p`-norms of the groups of elements that `sum` adds up.
fn norm(n: &mut Node<'_>, sum: &dyn Fn(&Var) -> Result<Var>) -> Result<Var> {
    let (x, p) = (n.input(0)?, n.int("p")?.unwrap_or(2));
    ensure!(p > 0, "the attribute \"p\" must be positive, not {p}");
    let powers = x.in_f32("LpPool")?.abs()?.pow(p as f32)?;
    sum(&powers)?.pow(1.0 / p as f32)?.narrowed_to(x.dtype())
}

/// The channels are pooled as the rows of an image.
pub(super) fn local_response_normalization(n: &mut Node<'_>) -> Result<Var> {
    let (x, size) = (n.input(0)?, required(n.size("size")?, "size")?);
    let (wide, shape) = (x.in_f32("LRN")?, x.shape()?);
    let pixels = shape.slice(0, 2, i64::MAX, 1)?.product([0], true)?;
    let squares = reshaped(&wide.mul(&wide)?, &[&shape.slice(0, 0, 2, 1)?, &pixels])?;
    let window = Window::new().with_padding(Padding::SameUpper);
    let means = squares.unsqueeze([1])?.average_pool([size, 1], &window, true)?;
    let scaled = reshaped(&means, &[&shape])?.mul(n.float("alpha")?.unwrap_or(1e-4))?;
    let divisors =
        scaled.add(n.float("bias")?.unwrap_or(1.0))?.pow(n.float("beta")?.unwrap_or(0.75))?;
    wide.div(&divisors)?.narrowed_to(x.dtype())
}

pub(super) fn max_unpool(n: &mut Node<'_>) -> Result<Var> {
    let (x, size) = (n.input(0)?, required(n.sizes("kernel_shape")?, "kernel_shape")?);
    let (rank, strides, pads) = (size.len(), n.sizes("strides")?, n.sizes("pads")?);
    let (strides, pads) = (strides.unwrap_or(vec![1; rank]), pads.unwrap_or(vec![0; 2 * rank]));
    let is_moderate =
        [&size, &strides, &pads].into_iter().flatten().all(|&it| it <= i32::MAX as usize);
    ensure!(
        is_moderate && strides.len() == rank && pads.len() == 2 * rank,
        "a window of {size:?} cannot have the strides {strides:?} and the pads {pads:?}"
    );
    let (mut factors, mut terms) = (vec![1, 1], vec![0, 0]);
    for axis in 0..rank {
        factors.push(strides[axis] as i64);
        terms.push(
            size[axis] as i64 - strides[axis] as i64 - pads[axis] as i64 - pads[rank + axis] as i64,
        );
    }
    let least = || x.shape()?.mul(&x.integers(factors)?)?.add(&x.integers(terms)?);
    let shape = n.optional_input(2).map_or_else(least, Ok)?;
    let zeros = n.graph.scalar(x.dtype(), 0)?.expand_to(&shape)?;
    let offsets = never_from_end(&n.input(1)?, &zeros.unary(ops::Count)?)?;
    scattered(&zeros, &offsets, &x, ScatterMode::Replace)
}

/// Reduces all but the batch and the channels.
fn over_space(x: &Var, statistic: Statistic) -> Result<Var> {
    let number = |it: i64| x.graph().constant(Tensor::scalar(it));
    let axes = Var::range(&number(2)?, &x.shape()?.unary(ops::Count)?, &number(1)?)?;
    let given = Axes::Given { keep_dims: true, empty_is_none: true };
    x.graph().apply(ops::Reduce { statistic, axes: given }, &[x, &axes])
}
