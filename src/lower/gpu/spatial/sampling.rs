//! The operators that sample images at positions which are data.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::{Template, wgsl};
use crate::lower::common::index::Tuples;
use crate::lower::context::Lowering;
use crate::lower::gpu::launch::{Launch, words};
use crate::ops::{GridSample, RoiAlign};

pub(crate) fn grid_sample(operator: &GridSample, cx: &mut Lowering<'_>) -> Result<()> {
    let (shape, points) = (cx.inputs[0].shape(), cx.output().shape()[2..].iter().product());
    let side = |axis: usize| shape[2..].iter().rev().nth(axis).map_or(1, |&it| it);
    let mut params = words([cx.output().len(), points, shape[1], shape.len() - 2]);
    params.extend(words([side(0), side(1), side(2), operator.taps()]));
    params.extend([operator.outside as u32, operator.aligns_corners.into()]);
    params.push((GridSample::FARTHEST as f32).to_bits());
    let template = Template::new(cx.name, DType::F32).input("data", DType::F32);
    let template = template.input("grid", DType::F32).include(wgsl!("spatial/grid_sample"));
    cx.map(Launch::new(template, 2, params));
    Ok(())
}

pub(crate) fn roi_align(operator: &RoiAlign, cx: &mut Lowering<'_>) -> Result<()> {
    let (shape, [rows, columns]) = (cx.inputs[0].shape(), operator.bins);
    let images = Tuples::of_input(cx, 2, &shape[..1])?;
    let template = Template::new(cx.name, DType::F32).input("data", DType::F32);
    let template = images.bind(template.input("regions", DType::F32));
    let template =
        template.include(wgsl!("elementwise/rounded")).include(wgsl!("spatial/roi_align"));
    let mut params = words([cx.output().len(), shape[1], operator.samples]);
    let fault = Some(images.append_to(cx, &mut params));
    params.extend(words([shape[3], shape[2], columns, rows]));
    params.extend([
        operator.scale.to_bits(),
        operator.is_half_pixel.into(),
        operator.takes_max.into(),
    ]);
    cx.map(Launch { fault, ..Launch::new(template, 3, params) });
    Ok(())
}
