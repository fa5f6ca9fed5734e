//! Importers of convolutions and resizing, on images and their like in other numbers of dimensions.

use super::movement::{counting, reshaped};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::ops;
use crate::ops::{Coordinates, Interpolation, Padding, Resize, Rounding, Window};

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

/// A convolution, then optionally a sum with the fourth input, and an activation.
pub(super) fn fused_conv(n: &mut Node<'_>) -> Result<Var> {
    let mut y = super::conv(n)?;
    if let Some(term) = n.optional_input(3) {
        y = y.add(&term)?;
    }
    let (activation, parameters) = (n.string("activation")?, n.floats("activation_params")?);
    match (activation.as_deref(), &parameters.unwrap_or_default()[..]) {
        (None, _) => Ok(y),
        (Some("Relu"), _) => y.relu(),
        (Some("Tanh"), _) => y.tanh(),
        (Some("Sigmoid"), _) => y.sigmoid(),
        (Some("HardSwish"), _) => y.hard_swish(),
        (Some("LeakyRelu"), &[slope]) => y.leaky_relu(slope),
        (Some("HardSigmoid"), &[slope, offset]) => y.hard_sigmoid(slope, offset),
        (Some("Clip"), &[min, max]) => y.cast(DType::F32)?.clamp(min, max)?.narrowed_to(y.dtype()),
        (Some(name), given) => {
            Err(unsupported!("the activation {name} of {given:?} is not supported"))
        }
    }
}

/// The windows are gathered, since a depthwise Conv would need the channels' number when loading.
pub(super) fn causal_conv_with_state(n: &mut Node<'_>) -> Result<Var> {
    let (x, filters, dilation) = (n.input(0)?, n.input(1)?, n.int("dilation")?.unwrap_or(1));
    ensure!((1..=i32::MAX.into()).contains(&dilation), "the dilation cannot be {dilation}");
    let size = |of: &Var, axis: i64| of.shape()?.slice(0, axis, axis + 1, 1);
    let (channels, len, taps) = (size(&x, 1)?, size(&x, 2)?, size(&filters, 2)?);
    let state_shape = Var::concat([&size(&x, 0)?, &channels, &taps.sub(1)?.mul(dilation)?], 0)?;
    let past = match n.optional_input(3) {
        Some(past) => reshaped(&past, &[&state_shape])?,
        None => n.graph.scalar(x.dtype(), 0)?.expand_to(&state_shape)?,
    };
    let history = Var::concat([&past, &x], 2)?;
    let rest = [&history, &len, &x.integers(vec![i64::MAX])?, &x.integers(vec![2])?];
    n.further_outputs.push(n.graph.apply(ops::Slice { has_axes: true }, &rest)?);

    let times = counting(&taps)?.mul(dilation)?.unsqueeze([1])?.add(&counting(&len)?)?;
    let filters = reshaped(&filters, &[&channels, &x.integers(vec![1])?, &taps])?;
    let mut y = filters.matmul(&history.gather(&times, 2)?)?.squeeze([2])?;
    if let Some(bias) = n.optional_input(2) {
        y = y.add(&reshaped(&bias, &[&channels])?.unsqueeze([1])?)?;
    }
    match n.string("activation")?.as_deref() {
        None | Some("none") => Ok(y),
        Some("silu" | "swish") => y.mul(&y.sigmoid()?),
        Some(name) => Err(unsupported!("the activation {name:?} is not supported")),
    }
}

pub(super) fn col2im(n: &mut Node<'_>) -> Result<Var> {
    n.graph.apply(ops::Col2Im(window(n, false)?), &[&n.input(0)?, &n.input(1)?, &n.input(2)?])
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
