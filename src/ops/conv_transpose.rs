//! Transposed convolution: a matrix product gives each input pixel's patch of the output, and the
//! patches are added up where they overlap.

use super::lowering::{Launch, words};
use super::window::{Extent, Geometry};
use super::{
    Identity, Lowering, MatMul, Operand, Operator, Precision, Slot, Spelling, Transpose, Window,
    all_floats, evaluate, infer,
};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::base::tensor::TensorType;
use crate::kernel::{Template, wgsl};

/// Takes the data, the filters as `[channels, outputs / groups, ..window]`, and optionally a bias.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ConvTranspose {
    pub window: Window,
    pub groups: usize,
    /// What to add after each spatial axis, if anything.
    pub output_padding: Vec<usize>,
    /// The spatial sizes, if the padding is to follow from them.
    pub output_shape: Vec<usize>,
}

impl ConvTranspose {
    /// That of the convolution of which this is the transpose: its input is our output.
    fn geometry(&self, inputs: &[Operand]) -> Result<Geometry> {
        let (data, filters, groups) = (inputs[0].shape(), inputs[1].shape(), self.groups);
        let kernel = filters.get(2..).unwrap_or_default();
        let geometry =
            self.window.place_transposed(data, kernel, &self.output_padding, &self.output_shape)?;
        ensure!(
            groups > 0 && data[1] % groups == 0 && filters[0] == data[1],
            "filters of {filters:?} in {groups} group(s) do not suit an input of {data:?}"
        );
        if let Some(bias) = inputs.get(2).map(Operand::shape) {
            let outputs = filters[1].saturating_mul(groups);
            ensure!(bias == [outputs], "filters of {filters:?} do not suit a bias of {bias:?}");
        }
        Ok(geometry)
    }
}

impl Operator for ConvTranspose {
    fn name(&self) -> &'static str {
        "ConvTranspose"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("group", self.groups as i64)
            .sizes("output_padding", &self.output_padding)
            .sizes("output_shape", &self.output_shape);
        self.window.spell_for_conv(node)
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let geometry = self.geometry(inputs)?;
        let mut shape =
            vec![inputs[0].shape()[0], inputs[1].shape()[1].saturating_mul(self.groups)];
        shape.extend(geometry.spatial().iter().map(|axis| axis.input));
        Ok(vec![shape])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (geometry, groups) = (self.geometry(cx.inputs)?, self.groups);
        let (data, filters) = (cx.inputs[0].shape(), cx.inputs[1].shape());
        let (depth, pixels) = (data[1] / groups, geometry.volume(|axis| axis.output));
        let patch = filters[1..].iter().product();
        let typed = |shape: &[usize]| TensorType::new(DType::F32, shape);
        let (filters, left) = transposed_filters(cx, typed(&[groups, depth, patch])?)?;
        let right = Operand::unknown(typed(&[data[0], groups, depth, pixels])?);
        let ty = typed(&[data[0], groups, patch, pixels])?;
        let patches = cx.scratch(ty.bytes());
        let multiply = |cx: &mut Lowering<'_>| MatMul::Stacked.lower(cx);
        cx.redirected(&[left, right], &[filters, Slot::Input(0)], (patches, &ty), &multiply)?;

        let is_biased = cx.inputs.len() > 2;
        let inputs = [patches, Slot::Input(2)][..cx.inputs.len() - 1].to_vec();
        if cx.on_cpu() {
            cx.host_on(inputs, Slot::Output(0), move |args| {
                add_patches(args, &geometry, is_biased)
            });
            return Ok(());
        }
        let template = Template::new(self.name(), DType::F32).input("patches", DType::F32);
        let template = match is_biased {
            true => template.input("bias", DType::F32),
            false => template.include("fn load_bias(i: u32) -> f32 { return 0.0; }"),
        };
        let template =
            template.with_faults().include(wgsl!("lib/window")).include(wgsl!("spatial/col2im"));
        let params = geometry.append_to(words([cx.output().len(), cx.output().shape()[1]]));
        cx.map(Launch { inputs, ..Launch::new(template, 0, params) });
        Ok(())
    }
}

/// The filters, taken as a `stack` of matrices, with each transposed: now, if they are known.
fn transposed_filters(cx: &mut Lowering<'_>, stack: TensorType) -> Result<(Slot, Operand)> {
    let transpose = Transpose { permutation: Some(vec![0, 2, 1]) };
    let value = cx.inputs[1].value.as_ref().map(|it| it.reshape(stack.shape())).transpose()?;
    let inputs = [Operand { value, ..Operand::unknown(stack) }];
    let types = infer(&transpose, &inputs)?;
    let slot = if inputs[0].value.is_some() {
        cx.constant(&evaluate(&transpose, cx.label, &inputs, &types)?[0])
    } else if types[0].len() == 0 {
        Slot::Input(1)
    } else {
        let slot = cx.scratch(types[0].bytes());
        cx.redirected(&inputs, &[Slot::Input(1)], (slot, &types[0]), &|cx| transpose.lower(cx))?;
        slot
    };
    Ok((slot, Operand::unknown(types[0].clone())))
}

/// The patches are a plane for each of the output's planes and each tap.
fn add_patches(args: &mut Args<'_>, geometry: &Geometry, is_biased: bool) -> Result<()> {
    let (patches, bias) =
        (args.input::<f32>(0), if is_biased { args.input(1) } else { &[0.0][..] });
    let [depth, height, width] = &geometry.axes;
    let len = geometry.volume(|axis| axis.input);
    let (taps, pixels) = (geometry.volume(|axis| axis.kernel), geometry.volume(|axis| axis.output));
    args.threads.split_weighted(args.output::<f32>(0), len, taps, |start, out| {
        for (plane, to) in (start / len..).zip(out.chunks_exact_mut(len)) {
            to.fill(bias[plane % bias.len()]);
            for tap in 0..taps {
                let from = &patches[(plane * taps + tap) * pixels..][..pixels];
                let (row, tap_x) = (tap / width.kernel, tap % width.kernel);
                let (tap_z, tap_y) = (row / height.kernel, row % height.kernel);
                let (ys, xs) = (height.outputs_reached(tap_y), width.outputs_reached(tap_x));
                for z in depth.outputs_reached(tap_z).filter(|_| !xs.is_empty()) {
                    for y in ys.clone() {
                        let row =
                            depth.position(z, tap_z) * height.input + height.position(y, tap_y);
                        let to = &mut to[row * width.input + width.position(xs.start, tap_x)..];
                        add_row(
                            to,
                            &from[(z * height.output + y) * width.output..][xs.clone()],
                            width,
                        );
                    }
                }
            }
        }
    });
    Ok(())
}

#[inline(always)]
fn add_row(to: &mut [f32], from: &[f32], axis: &Extent) {
    match axis.stride {
        1 => to.iter_mut().zip(from).for_each(|(to, x)| *to += x),
        2 => {
            let (last, from) = from.split_last().expect("some pixel is reached");
            // Adding to both of each pair is what lets it vectorise.
            let pairs = to.as_chunks_mut().0.iter_mut().zip(from);
            pairs.for_each(|([even, odd], x)| (*even, *odd) = (*even + x, *odd + 0.0));
            to[2 * from.len()] += last;
        }
        stride => (0..).zip(from).for_each(|(at, x)| to[at * stride] += x),
    }
}
