//! Convolution, as a matrix product whose patches are copied out only for a vendor's BLAS.

use super::gemm::{Packing, Product, dispatch_tiles};
use super::lowering::{Launch, words};
use super::walk::{Walk, strides};
use super::window::{Extent, Geometry};
use super::{Identity, Lowering, Operand, Operator, Slot, Spelling, Window, all_floats, im2col};
use crate::backend::cpu::Args;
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

    /// Pixels are the rows and filters the columns, so that vectors run along the filters whatever
    /// the stride.
    fn lower_for_cpu(
        &self,
        cx: &mut Lowering<'_>,
        geometry: Geometry,
        filters: Packing,
    ) -> Result<()> {
        let (images, channels) = (cx.inputs[0].shape()[0], cx.inputs[1].shape()[1]);
        let [depth, height, width] = geometry.axes.map(|axis| axis.padded());
        let padded =
            TensorType::new(DType::F32, &[images, self.groups, channels, depth, height, width])?;
        let mut inputs = vec![Slot::Input(0), filters.of_input(cx, 1)?];
        if padded.len() != cx.inputs[0].ty.len() {
            inputs[0] = cx.scratch(padded.bytes());
            cx.host_on(vec![Slot::Input(0)], inputs[0], move |args| pad(args, &geometry));
        }
        let biased = cx.inputs.len() > 2;
        inputs.extend(biased.then_some(Slot::Input(2)));

        let strides = strides(padded.shape());
        let spatial = |measure: fn(&Extent) -> (usize, usize)| {
            let axes = geometry.axes.iter().map(measure).zip(&strides[3..]);
            // A step that is taken stays within the image; any other is never used.
            axes.map(|((len, step), stride)| (len, [stride.wrapping_mul(step as isize)]))
        };
        let batches = Walk::new([(images, [strides[0], 0]), (self.groups, [strides[1], 1])]);
        let pixels = Walk::new(spatial(|axis| (axis.output, axis.stride)));
        let taps = spatial(|axis| (axis.kernel, axis.dilation));
        let patch = Walk::new([(channels, [strides[2]])].into_iter().chain(taps));
        let product = Product::new(batches, pixels, &patch, filters).transposed().biased(biased);
        product.emit(cx, inputs);
        Ok(())
    }

    /// Filters are the rows and pixels the columns, so that neighbours read neighbouring pixels.
    fn lower_for_gpu(&self, cx: &mut Lowering<'_>, geometry: Geometry, filters: Packing) {
        let template = Template::new(self.name(), DType::F32)
            .input("data", DType::F32)
            .input("filters", DType::F32);
        let template = match cx.inputs.len() {
            2 => template.include("fn load_bias(i: u32) -> f32 { return 0.0; }"),
            _ => template.input("bias", DType::F32),
        };
        let template = template.include(wgsl!("lib/window")).include(wgsl!("conv"));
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
        dispatch_tiles(cx, Launch::new(template, cx.inputs.len(), params), sizes);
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

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let geometry = self.geometry(cx.inputs)?;
        let filters = self.filters(cx.inputs[1].shape()).expect("the geometry is checked");
        if cx.on_cpu() {
            return self.lower_for_cpu(cx, geometry, filters);
        }
        if !im2col::lower(cx, &geometry, filters) {
            self.lower_for_gpu(cx, geometry, filters);
        }
        Ok(())
    }
}

/// Surrounds each plane with its zeros.
fn pad(args: &mut Args<'_>, geometry: &Geometry) -> Result<()> {
    let from = args.input::<f32>(0);
    let [depth, height, width] = &geometry.axes;
    let (len, row_len, rows) = (geometry.volume(Extent::padded), width.padded(), height.padded());
    args.threads.split(args.output::<f32>(0), len, |start, out| {
        for (plane, to) in (start / len..).zip(out.chunks_exact_mut(len)) {
            to.fill(0.0);
            for z in 0..depth.input {
                for y in 0..height.input {
                    let source = ((plane * depth.input + z) * height.input + y) * width.input;
                    let target =
                        ((z + depth.before) * rows + y + height.before) * row_len + width.before;
                    to[target..][..width.input].copy_from_slice(&from[source..][..width.input]);
                }
            }
        }
    });
    Ok(())
}
