//! Importers of the operators on images, and on their like in other numbers of dimensions.

use crate::base::error::{Result, ensure, invalid};
use crate::base::tensor::Tensor;
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::ops;
use crate::ops::{
    Axes, Coordinates, Interpolation, Padding, Pooling, Resize, Rounding, Statistic, Window,
};

pub(super) fn window(n: &mut Node<'_>, ceil_mode: bool) -> Result<Window> {
    let (mode, pads) = (n.string("auto_pad")?, n.sizes("pads")?);
    let has_pads = pads.iter().flatten().any(|&pad| pad != 0);
    let (padding, ceil_mode) = match mode.as_deref() {
        None | Some("NOTSET" | "") => (pads.map_or(Padding::None, Padding::Explicit), ceil_mode),
        Some(mode) if has_pads => {
            return Err(invalid!("\"pads\" cannot be given with auto_pad {mode}"));
        }
        Some("VALID") => (Padding::None, false),
        Some("SAME_UPPER") => (Padding::SameUpper, false),
        Some("SAME_LOWER") => (Padding::SameLower, false),
        Some(mode) => return Err(invalid!("{mode:?} is not a kind of auto_pad")),
    };
    let (strides, dilations) = (n.sizes("strides")?, n.sizes("dilations")?);
    let window = Window::new()
        .with_strides(strides.unwrap_or_default())
        .with_dilations(dilations.unwrap_or_default());
    Ok(window.with_padding(padding).with_ceil_mode(ceil_mode))
}

/// A convolution's filters, and the number of groups.
pub(super) fn filters(n: &mut Node<'_>) -> Result<(Var, usize)> {
    let filters = n.input(1)?;
    if let (Some(stated), Some(shape)) = (n.sizes("kernel_shape")?, filters.static_shape()) {
        ensure!(
            shape.get(2..) == Some(&stated),
            "the filters of {shape:?} are not of size {stated:?}"
        );
    }
    Ok((filters, n.size("group")?.unwrap_or(1)))
}

pub(super) fn conv_transpose(n: &mut Node<'_>) -> Result<Var> {
    let (filters, groups) = filters(n)?;
    let operator = ops::ConvTranspose {
        window: window(n, false)?,
        groups,
        output_padding: n.sizes("output_padding")?.unwrap_or_default(),
        output_shape: n.sizes("output_shape")?.unwrap_or_default(),
    };
    let (data, bias) = (n.input(0)?, n.optional_input(2));
    n.graph.apply(operator, &Vec::from_iter([&data, &filters].into_iter().chain(&bias)))
}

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
    let x = n.input(0)?;
    let number = |it: i64| n.graph.constant(Tensor::scalar(it));
    let axes = Var::range(&number(2)?, &x.shape()?.unary(ops::Count)?, &number(1)?)?;
    let given = Axes::Given { keep_dims: true, empty_is_none: true };
    n.graph.apply(ops::Reduce { statistic: Statistic::Max, axes: given }, &[&x, &axes])
}

pub(super) fn depth_to_space(n: &mut Node<'_>) -> Result<Var> {
    let side = required(n.size("blocksize")?, "blocksize")?;
    n.input(0)?.unary(ops::DepthToSpace { side, order: n.keyword("mode")? })
}

pub(super) fn resize(n: &mut Node<'_>) -> Result<Var> {
    if n.opset < 11 {
        return upsample(n);
    }
    let mut resize = Resize::new(n.keyword("mode")?);
    let sampling = &mut resize.sampling;
    sampling.coordinates = n.keyword("coordinate_transformation_mode")?;
    sampling.rounding = n.keyword("nearest_mode")?;
    sampling.cubic_slope = n.float("cubic_coeff_a")?.unwrap_or(sampling.cubic_slope);
    sampling.excludes_outside = n.flag("exclude_outside", false)?;
    sampling.antialiases = n.flag("antialias", false)?;
    resize.axes = n.ints("axes")?;
    resize.aspect = n.keyword("keep_aspect_ratio_policy")?;
    resize.outside = n.float("extrapolation_value")?.unwrap_or(0.0);

    // Before opset 13, an input that is not wanted is there, but empty.
    let mut given = |input| n.optional_input(input).filter(|it| it.static_shape() != Some(vec![0]));
    let region = given(1).filter(|_| sampling.coordinates == Coordinates::Crop);
    let (scales, sizes) = (given(2), given(3));
    let has_scales = scales.as_ref().is_some_and(|it| it.static_shape().is_some());
    ensure!(!has_scales || sizes.is_none(), "there cannot be both scales and sizes");
    resize.is_sized = sizes.is_some();
    n.input(0)?.resample(resize, &required(sizes.or(scales), "scales")?, region.as_ref())
}

/// Upsample, and the first Resize, which may shrink too.
pub(super) fn upsample(n: &mut Node<'_>) -> Result<Var> {
    let scales = match n.floats("scales")? {
        Some(scales) => n.graph.constant(Tensor::from_vec([scales.len()], scales)?)?,
        None => n.input(1)?,
    };
    let (x, interpolation) = (n.input(0)?, n.keyword("mode")?);
    let scaled = |x: &Var, scales: &Var, rounding| {
        let mut resize = Resize { is_sized: false, ..Resize::new(interpolation) };
        (resize.sampling.coordinates, resize.sampling.rounding) =
            (Coordinates::Asymmetric, rounding);
        x.resample(resize, scales, None)
    };
    if interpolation != Interpolation::Nearest || n.opset < 10 {
        return scaled(&x, &scales, Rounding::Down);
    }
    // An axis that shrinks rounds the other way. A step with nothing to do costs nothing.
    let one = x.float(1.0)?;
    let shrunk = scaled(&x, &scales.minimum(&one)?, Rounding::Up)?;
    scaled(&shrunk, &scales.maximum(&one)?, Rounding::Down)
}
