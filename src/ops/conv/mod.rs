//! Convolution, as a matrix product whose patches are copied out only for a vendor's BLAS.

mod direct;
mod im2col;

use super::gemm::{Packing, dispatch_tiles};
use super::lowering::{Launch, words};
use super::window::Geometry;
use super::{
    ChannelsLast, Epilogue, Identity, Lowering, Operand, Operator, Slot, Spelling, TakesEpilogue,
    Window, all_floats, layout,
};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::kernel::{Template, wgsl};
use crate::tensor::TensorType;

/// Takes the data, the filters as `[outputs, channels / groups, ..window]`, and optionally a bias.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Conv {
    pub window: Window,
    pub groups: usize,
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

    fn filters(&self, shape: &[usize]) -> Option<Packing> {
        let (&outputs, taps) = shape.split_first()?;
        let columns = outputs.checked_div(self.groups).filter(|it| it * self.groups == outputs)?;
        Some(Packing {
            matrices: self.groups,
            depth: taps.iter().product(),
            columns,
            transposed: true,
        })
    }

    /// Filters are the rows and pixels the columns, so that neighbours read neighbouring pixels.
    fn lower_for_gpu(
        &self,
        cx: &mut Lowering<'_>,
        geometry: Geometry,
        filters: Packing,
        epilogue: &Epilogue,
    ) {
        let template = Template::new(self.name(), DType::F32)
            .input("data", DType::F32)
            .input("filters", DType::F32);
        let template = match cx.inputs.len() {
            2 => template.include("fn load_bias(i: u32) -> f32 { return 0.0; }"),
            _ => template.input("bias", DType::F32),
        };
        let template = template.include(wgsl!("lib/window"));
        let (images, channels) = (cx.inputs[0].shape()[0], cx.inputs[1].shape()[1]);
        let sizes @ [batches, rows, columns] =
            [images * self.groups, filters.columns, geometry.volume(|axis| axis.output)];
        let params = geometry.append_to(words([
            batches,
            rows,
            columns,
            filters.depth,
            self.groups,
            channels,
        ]));
        let launch = Launch::new(template, cx.inputs.len(), params);
        dispatch_tiles(cx, launch, wgsl!("conv"), sizes, [true, false], epilogue);
    }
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

    fn computes_in_f32(&self) -> bool {
        true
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
}

impl TakesEpilogue for Conv {
    fn lower_with(&self, epilogue: &Epilogue, cx: &mut Lowering<'_>) -> Result<()> {
        let problem = Problem {
            images: cx.inputs[0].shape()[0],
            channels: cx.inputs[0].shape()[1],
            geometry: self.geometry(cx.inputs)?,
            filters: self.filters(cx.inputs[1].shape()).expect("the geometry is checked"),
            bias: (cx.inputs.len() > 2).then_some(Slot::Input(2)),
        };
        if cx.on_cpu() {
            return direct::lower(cx, &problem, epilogue);
        }
        if im2col::lower(cx, &problem.geometry, problem.filters) {
            epilogue.apply(cx);
        } else {
            self.lower_for_gpu(cx, problem.geometry, problem.filters, epilogue);
        }
        Ok(())
    }
}

/// A convolution with its shapes.
struct Problem {
    images: usize,
    /// Of the input, in all groups.
    channels: usize,
    geometry: Geometry,
    /// A matrix for each group, with a column for each of its filters.
    filters: Packing,
    bias: Option<Slot>,
}

impl Problem {
    /// The input with its channels last.
    fn data_last(&self, cx: &mut Lowering<'_>) -> Result<Slot> {
        let (data, is_last) = (&cx.inputs[0], cx.is_last(0));
        Ok(layout::bring(cx, Slot::Input(0), data, is_last, data.ty.rank())?.0)
    }
}
