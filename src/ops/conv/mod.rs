//! Convolution, and the choice among the ways to compute it.

mod depthwise;
mod direct;
mod im2col;
mod winograd;

use winograd::Winograd;

use super::gemm::{Packing, dispatch_tiles};
use super::lowering::{Launch, words};
use super::window::Geometry;
use super::{
    ChannelsLast, Epilogue, Identity, Lowering, Operand, Operator, Precision, Slot, Spelling,
    TakesEpilogue, Window, all_floats, layout,
};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::base::tensor::TensorType;
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};

/// Takes the data, the filters as `[outputs, channels / groups, ..window]`, and optionally a bias.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Conv {
    pub window: Window,
    pub groups: usize,
    /// Whether Winograd convolution is allowed. It is faster, but rounds differently.
    pub may_use_winograd: bool,
}

impl Conv {
    fn geometry(&self, inputs: &[Operand]) -> Result<Geometry> {
        let (data, filters, groups) = (inputs[0].shape(), inputs[1].shape(), self.groups);
        let geometry = self.window.place(data, filters.get(2..).unwrap_or_default())?;
        ensure!(
            groups > 0
                && filters[0] % groups == 0
                && filters[1].checked_mul(groups) == Some(data[1]),
            "filters of {filters:?} in {groups} group(s) do not suit an input of {data:?}"
        );
        if let Some(bias) = inputs.get(2).map(Operand::shape) {
            ensure!(bias == [filters[0]], "filters of {filters:?} do not suit a bias of {bias:?}");
        }
        Ok(geometry)
    }

    fn is_depthwise(&self, filters: &[usize]) -> bool {
        self.groups > 1 && filters.starts_with(&[self.groups, 1])
    }

    /// A matrix for each group, with a column for each filter; but depthwise ones are side by side.
    fn filters(&self, shape: &[usize]) -> Option<Packing> {
        let (&outputs, taps) = shape.split_first()?;
        let matrices = if self.is_depthwise(shape) { 1 } else { self.groups };
        let columns = outputs.checked_div(matrices).filter(|it| it * matrices == outputs)?;
        Some(Packing { matrices, depth: taps.iter().product(), columns, transposed: true })
    }
}

/// Filters are the rows and pixels the columns, so that neighbours read neighbouring pixels.
fn lower_for_gpu(cx: &mut Lowering<'_>, problem: Problem, epilogue: &Epilogue) {
    /// A group with no more filters would leave most of a tile idle.
    const NARROW: usize = 4;
    let Problem { images, groups, geometry, filters, .. } = problem;
    let (outputs, channels) = (cx.output().shape()[1], problem.channels / groups);
    let (rows, is_narrow) = (outputs / groups, groups > 1 && outputs / groups <= NARROW);
    if !is_narrow && im2col::lower(cx, &geometry, filters) {
        return epilogue.apply(cx);
    }
    let template =
        Template::new("Conv", DType::F32).input("data", DType::F32).input("filters", DType::F32);
    let template = match problem.bias {
        Some(_) => template.input("bias", DType::F32),
        None => template.include("fn load_bias(i: u32) -> f32 { return 0.0; }"),
    };
    let template = template.with_faults().include(wgsl!("lib/window"));
    let launch = |params| Launch::new(template, cx.inputs.len(), geometry.append_to(params));
    if is_narrow {
        let [depth, height, width] = geometry.axes.map(|axis| axis.output);
        let count = images * outputs * depth * height.div_ceil(4) * width;
        let launch = launch(words([count, outputs, rows, channels]));
        return epilogue.dispatch(
            cx,
            launch,
            wgsl!("spatial/narrow_conv"),
            count.div_ceil(WORKGROUP_SIZE),
        );
    }
    let sizes @ [batches, _, columns] =
        [images * groups, rows, geometry.volume(|axis| axis.output)];
    let launch = launch(words([batches, rows, columns, filters.depth, groups, channels]));
    dispatch_tiles(cx, launch, wgsl!("spatial/conv"), sizes, [true, false], epilogue);
}

impl Operator for Conv {
    fn name(&self) -> &'static str {
        "Conv"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        self.window.spell_for_conv(node.int("group", self.groups as i64))
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![self.geometry(inputs)?.output_shape(inputs[0].shape()[0], inputs[1].shape()[0])])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn packing(&self, input: usize, ty: &TensorType) -> Option<Packing> {
        self.filters(ty.shape()).filter(|_| input == 1)
    }

    fn takes_epilogue(&self) -> Option<&dyn TakesEpilogue> {
        Some(self)
    }

    fn channels_last(&self) -> Option<&dyn ChannelsLast> {
        Some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        match cx.on_cpu() {
            true => layout::lower(self, cx, &[], false),
            false => self.lower_with(&Epilogue::NONE, cx),
        }
    }
}

impl ChannelsLast for Conv {
    fn lower_last(&self, cx: &mut Lowering<'_>) -> Result<()> {
        self.lower_with(&Epilogue::NONE, cx)
    }

    fn needs_it(&self) -> bool {
        true
    }
}

impl TakesEpilogue for Conv {
    fn lower_with(&self, epilogue: &Epilogue, cx: &mut Lowering<'_>) -> Result<()> {
        let problem = Problem {
            images: cx.inputs[0].shape()[0],
            channels: cx.inputs[0].shape()[1],
            groups: self.groups,
            geometry: self.geometry(cx.inputs)?,
            filters: self.filters(cx.inputs[1].shape()).expect("the geometry is checked"),
            bias: (cx.inputs.len() > 2).then_some(Slot::Input(2)),
        };
        if !cx.on_cpu() {
            lower_for_gpu(cx, problem, epilogue);
            return Ok(());
        }
        if self.is_depthwise(cx.inputs[1].shape()) {
            return depthwise::lower(cx, problem, epilogue);
        }
        match Winograd::new(problem, cx.device.threads).filter(|_| self.may_use_winograd) {
            Some(winograd) => winograd.lower(cx, epilogue),
            None => direct::lower(cx, &problem, epilogue),
        }
    }
}

/// A convolution with its shapes.
#[derive(Clone, Copy)]
struct Problem {
    images: usize,
    /// Of the input, in all groups.
    channels: usize,
    groups: usize,
    geometry: Geometry,
    filters: Packing,
    bias: Option<Slot>,
}
