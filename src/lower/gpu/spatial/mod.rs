//! Convolution, pooling and resizing.

pub(crate) mod im2col;
pub(crate) mod sampling;

use super::launch::{Launch, words};
use super::linalg::tiles::dispatch_tiles;
use super::weights::bind_floats;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};
use crate::lower::common::conv::{Problem, patches};
use crate::lower::common::resize::Blend;
use crate::lower::context::{Lowering, Slot};
use crate::lower::table::table;
use crate::ops::{Col2Im, Conv, ConvTranspose, Extent, Geometry, Pool, Pooling, ResizedAxis};

/// A group with so few filters would leave most of a tile idle.
pub(crate) fn has_narrow_groups(conv: &Conv, cx: &Lowering<'_>) -> bool {
    const NARROW: usize = 4;
    conv.groups > 1 && cx.output().shape()[1] / conv.groups <= NARROW
}

pub(crate) fn narrow_conv(conv: &Conv, cx: &mut Lowering<'_>) -> Result<()> {
    let problem @ Problem { images, channels, groups, geometry, .. } = Problem::new(conv, cx);
    let (outputs, [depth, height, width]) =
        (cx.output().shape()[1], geometry.axes.map(|axis| axis.output));
    let count = images * outputs * depth * height.div_ceil(4) * width;
    let launch =
        conv_launch(cx, &problem, words([count, outputs, outputs / groups, channels / groups]));
    cx.epilogue.dispatch(cx, launch, wgsl!("spatial/narrow_conv"), count.div_ceil(WORKGROUP_SIZE));
    Ok(())
}

/// Filters are the rows and pixels the columns, so that neighbours read neighbouring pixels.
pub(crate) fn tiled_conv(conv: &Conv, cx: &mut Lowering<'_>) -> Result<()> {
    let problem @ Problem { images, channels, groups, geometry, filters, .. } =
        Problem::new(conv, cx);
    let sizes @ [batches, rows, columns] =
        [images * groups, cx.output().shape()[1] / groups, geometry.volume(|axis| axis.output)];
    let launch = conv_launch(
        cx,
        &problem,
        words([batches, rows, columns, filters.depth, groups, channels / groups]),
    );
    dispatch_tiles(cx, launch, wgsl!("spatial/conv"), sizes, [true, false], cx.epilogue);
    Ok(())
}

fn conv_launch(cx: &Lowering<'_>, problem: &Problem, params: Vec<u32>) -> Launch {
    let template = Template::new("Conv", DType::F32).input("data", DType::F32);
    let template = bind_floats(template, "filters", cx.inputs[1].format());
    let template =
        with_bias(template, problem.bias.is_some()).with_faults().include(wgsl!("lib/window"));
    Launch::new(
        template,
        2 + usize::from(problem.bias.is_some()),
        problem.geometry.append_to(params),
    )
}

fn with_bias(template: Template, is_biased: bool) -> Template {
    match is_biased {
        true => template.input("bias", DType::F32),
        false => template.include("fn load_bias(i: u32) -> f32 { return 0.0; }"),
    }
}

pub(crate) fn conv_transpose(operator: &ConvTranspose, cx: &mut Lowering<'_>) -> Result<()> {
    let (geometry, inputs) = patches(operator, cx)?;
    add_patches(cx, &geometry, inputs);
    Ok(())
}

pub(crate) fn col2im(operator: &Col2Im, cx: &mut Lowering<'_>) -> Result<()> {
    let geometry = operator.geometry(&cx.inputs[1].sizes()?, &cx.inputs[2].sizes()?)?;
    add_patches(cx, &geometry, vec![Slot::Input(0)]);
    Ok(())
}

/// The `inputs` are the patches, and perhaps a bias.
fn add_patches(cx: &mut Lowering<'_>, geometry: &Geometry, inputs: Vec<Slot>) {
    let template = Template::new(cx.name, DType::F32).input("patches", DType::F32);
    let template = with_bias(template, inputs.len() > 1).with_faults();
    let template = template.include(wgsl!("lib/window")).include(wgsl!("spatial/col2im"));
    let params = geometry.append_to(words([cx.output().len(), cx.output().shape()[1]]));
    cx.map(Launch { inputs, ..Launch::new(template, 0, params) });
}

pub(crate) fn pool(operator: &Pool, cx: &mut Lowering<'_>) -> Result<()> {
    let geometry = operator.geometry(cx.inputs[0].shape())?;
    let mut launch = match operator.kind {
        Pooling::Average { counts_padding } => {
            let launch = pool_launch(
                cx,
                &geometry,
                DType::F32,
                wgsl!("spatial/average_pool"),
                counts_padding,
            );
            Launch { template: launch.template.library(wgsl!("elementwise/rounded")), ..launch }
        }
        _ => pool_launch(cx, &geometry, DType::F32, wgsl!("spatial/max_pool"), false),
    };
    launch.params.push(0);
    launch.params.extend(geometry.axes.iter().rev().map(|axis| axis.after as u32));
    cx.map(launch);
    if let Pooling::MaxWithIndices { column_major } = operator.kind {
        let launch =
            pool_launch(cx, &geometry, DType::I64, wgsl!("spatial/max_indices"), column_major);
        let (template, inputs) =
            (launch.template.input("maxima", DType::F32), vec![Slot::Input(0), Slot::Output(0)]);
        cx.map(Launch { template, inputs, output: Slot::Output(1), ..launch });
    }
    Ok(())
}

fn pool_launch(
    cx: &Lowering<'_>,
    geometry: &Geometry,
    output: DType,
    shader: &str,
    flag: bool,
) -> Launch {
    let template = Template::new(cx.name, output).input("a", DType::F32).with_faults();
    let template = template.include(wgsl!("lib/window")).include(shader);
    Launch::new(template, 1, geometry.append_to(words([cx.output().len(), flag.into()])))
}

pub(crate) fn blend_axis(cx: &mut Lowering<'_>, blend: Blend, from: Slot, to: Slot) {
    let Blend { axis: ResizedAxis { input, output, .. }, outer, inner, taps, filters } = blend;
    let same = filters.clone();
    let starts = cx.table(output * size_of::<u32>(), move || {
        let starts = &same.get()?.starts;
        Tensor::from_vec([output], table(output, |at| starts[at] as u32)?)
    });
    let len = output.saturating_mul(taps);
    let weights = cx.table(len.saturating_mul(size_of::<f32>()), move || {
        Tensor::from_slice([len], &filters.get()?.weights)
    });
    let template = Template::new("Resize", DType::F32)
        .input("a", DType::F32)
        .input("starts", DType::U32)
        .input("weights", DType::F32)
        .with_faults()
        .include(wgsl!("spatial/blend"));
    let params = words([outer * output * inner, input, output, inner, taps]);
    cx.map(Launch {
        template,
        inputs: vec![from, starts, weights],
        output: to,
        params,
        fault: None,
    });
}

impl Geometry {
    /// Appends this to a kernel's parameters, as the `Window` of `window.wgsl`.
    fn append_to(&self, mut params: Vec<u32>) -> Vec<u32> {
        let measures: [fn(Extent) -> usize; 6] = [
            |it| it.input,
            |it| it.output,
            |it| it.kernel,
            |it| it.stride,
            |it| it.dilation,
            |it| it.before,
        ];
        for measure in measures {
            params.resize(params.len().next_multiple_of(4), 0);
            params.extend(self.axes.into_iter().rev().map(|axis| measure(axis) as u32));
        }
        params
    }
}
