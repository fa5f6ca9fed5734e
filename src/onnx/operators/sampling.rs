//! Importers of the operators that sample images at positions which are data.

use super::movement::{counting, reshaped};
use super::spatial::window;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::ops;
use crate::ops::{GridSample, Interpolation, Outside, PadMode, Window};

pub(super) fn grid_sample(n: &mut Node<'_>) -> Result<Var> {
    // Before opset 20, the modes were named for two axes.
    let interpolation = match n.string("mode")?.as_deref() {
        None | Some("linear" | "bilinear") => Interpolation::Linear,
        Some("nearest") => Interpolation::Nearest,
        Some("cubic" | "bicubic") => Interpolation::Cubic,
        Some(mode) => return Err(unsupported!("the mode {mode:?} is not supported")),
    };
    let (outside, aligns_corners) = (n.keyword("padding_mode")?, n.flag("align_corners", false)?);
    let operator = GridSample { interpolation, outside, aligns_corners };
    n.graph.apply(operator, &[&n.input(0)?, &n.input(1)?])
}

pub(super) fn affine_grid(n: &mut Node<'_>) -> Result<Var> {
    let (matrices, shape) = (n.input(0)?, n.input(1)?);
    let sides = shape.slice(0, 2, i64::MAX, 1)?;
    let (positions, sizes) = (positions(&sides)?, sides.cast(DType::F32)?);
    let points = normalised(&positions, &sizes, n.flag("align_corners", false)?)?.slice(
        1,
        -1,
        i64::MIN,
        -1,
    )?;
    let points = points.pad([0, 0, 0, 1], PadMode::Constant, Some(&points.float(1.0)?))?;
    let grid = points.matmul(&matrices.in_f32("AffineGrid")?.transpose([0, 2, 1])?)?;
    reshaped(&grid, &[&shape.slice(0, 0, 1, 1)?, &sides, &sides.shape()?])?
        .narrowed_to(matrices.dtype())
}

pub(super) fn roi_align(n: &mut Node<'_>) -> Result<Var> {
    let mut is = |name: &str, [yes, no]: [&str; 2], default: bool| match n.string(name)? {
        None => Ok(default),
        Some(word) if word == yes || word == no => Ok(word == yes),
        Some(word) => Err(unsupported!("the {name} {word:?} is neither {yes} nor {no}")),
    };
    let takes_max = is("mode", ["max", "avg"], false)?;
    let coordinates = ["half_pixel", "output_half_pixel"];
    let is_half_pixel = is("coordinate_transformation_mode", coordinates, true)? && n.opset >= 16;
    let operator = ops::RoiAlign {
        bins: [n.size("output_height")?.unwrap_or(1), n.size("output_width")?.unwrap_or(1)],
        samples: n.size("sampling_ratio")?.unwrap_or(0),
        scale: n.float("spatial_scale")?.unwrap_or(1.0),
        is_half_pixel,
        takes_max,
    };
    n.graph.apply(operator, &[&n.input(0)?, &n.input(1)?, &n.input(2)?])
}

/// Every tap of every window is sampled, and a convolution of size 1 then sums them.
pub(super) fn deform_conv(n: &mut Node<'_>) -> Result<Var> {
    let ([x, filters, offsets], bias) =
        ([n.input(0)?, n.input(1)?, n.input(2)?], n.optional_input(3));
    let kernel =
        n.sizes("kernel_shape")?.or_else(|| Some(filters.static_shape()?.get(2..)?.to_vec()));
    let unknown = || unsupported!("filters whose shape varies need the attribute \"kernel_shape\"");
    let (axes, groups) = (kernel.ok_or_else(unknown)?.len(), n.size("group")?.unwrap_or(1));
    let (window, offset_groups) = (window(n, false)?, n.int("offset_group")?.unwrap_or(1));
    ensure!(offset_groups > 0, "the attribute \"offset_group\" must be positive");
    // A plain convolution checks the sizes and gives the result's. It is never computed.
    let shape = x.conv(&filters, bias.as_ref(), &window, groups)?.shape()?;

    let sides = |shape: &Var| shape.slice(0, 2, i64::MAX, 1);
    let (output, kernel, input) = (sides(&shape)?, sides(&filters.shape()?)?, sides(&x.shape()?)?);
    let [strides, dilations, before] =
        window.along(axes)?.map(|it| x.integers(it)?.cast(DType::F32));
    let starts = positions(&output)?.mul(&strides?)?.sub(&before?)?;
    let undeformed = positions(&kernel)?.mul(&dilations?)?.unsqueeze([1])?.add(&starts)?;

    // Each group of channels that has its own offsets becomes an image of its own.
    let (batch, channels) = (shape.slice(0, 0, 1, 1)?, x.shape()?.slice(0, 1, 2, 1)?);
    let (images, depth) = (batch.mul(offset_groups)?, channels.div(offset_groups)?);
    let (taps, points) = (kernel.product([0], true)?, output.product([0], true)?);
    let (rank, ones) = (x.integers(vec![axes as i64])?, x.integers(vec![1; axes])?);
    let offsets = reshaped(&offsets.in_f32("DeformConv")?, &[&images, &taps, &rank, &points])?;
    let deformed = offsets.transpose([0, 1, 3, 2])?.add(&undeformed)?;
    let grid =
        normalised(&deformed, &input.cast(DType::F32)?, false)?.slice(3, -1, i64::MIN, -1)?;
    let grid =
        reshaped(&grid, &[&images, &taps.mul(&points)?, &ones.slice(0, 1, i64::MAX, 1)?, &rank])?;
    let sampler = GridSample {
        interpolation: Interpolation::Linear,
        outside: Outside::Zeros,
        aligns_corners: false,
    };
    let samples = n.graph.apply(sampler, &[&reshaped(&x, &[&images, &depth, &input])?, &grid])?;
    let mut samples = reshaped(&samples, &[&images, &depth, &taps, &points])?;
    if let Some(mask) = n.optional_input(4) {
        samples = samples.mul(&reshaped(&mask, &[&images, &taps, &points])?.unsqueeze([1])?)?;
    }

    let columns = reshaped(&samples, &[&batch, &channels.mul(&taps)?, &points])?;
    let filters = filters.flatten(1)?.unsqueeze([2])?;
    reshaped(&columns.conv(&filters, bias.as_ref(), &Window::new(), groups)?, &[&shape])
}

/// Every position in a tensor of these sizes, in row-major order, as the rows of an `f32` matrix.
fn positions(sizes: &Var) -> Result<Var> {
    let indices = counting(&sizes.product([0], false)?)?;
    // Each row of this has the sizes of the later axes, and ones.
    let later = sizes.sub(1)?.expand_to(&sizes.shape()?.tile([2])?)?.triu(1)?.add(1)?;
    indices.unsqueeze([1])?.div(&later.product([1], false)?)?.rem(sizes)?.cast(DType::F32)
}

/// From positions on axes of these sizes to GridSample's coordinates.
fn normalised(positions: &Var, sizes: &Var, aligns_corners: bool) -> Result<Var> {
    let span = sizes.sub(i32::from(aligns_corners))?.maximum(1)?;
    positions.mul(2)?.sub(&sizes.sub(1)?)?.div(&span)
}
