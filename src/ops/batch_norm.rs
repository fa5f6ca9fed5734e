//! Batch normalisation with fixed statistics.

use super::layout::ChannelsLast;
use super::lowering::{Launch, words};
use super::{Identity, Lowering, Operand, Operator, Precision, Slot, Spelling, all_floats};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::kernel::{Template, wgsl};
use crate::platform::simd::vectorised;

const INPUTS: [&str; 5] = ["data", "scale", "bias", "mean", "variance"];

/// Takes the data, and the four per-channel vectors of [`INPUTS`].
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct BatchNorm {
    epsilon_bits: u32,
}

impl BatchNorm {
    pub fn new(epsilon: f32) -> Self {
        Self { epsilon_bits: epsilon.to_bits() }
    }
}

/// The channels of a batch, and the elements in each. A vector is a batch of one channel.
fn layout(shape: &[usize]) -> (usize, usize) {
    (shape.get(1).copied().unwrap_or(1), shape.iter().skip(2).product())
}

impl Operator for BatchNorm {
    fn name(&self) -> &'static str {
        "BatchNormalization"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.float("epsilon", f32::from_bits(self.epsilon_bits));
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        inputs.chunks(1).try_for_each(|input| all_floats(input).map(drop))?;
        Ok(vec![inputs[0]])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let shape = inputs[0].shape();
        let (channels, _) = layout(shape);
        for (name, vector) in INPUTS.iter().zip(inputs).skip(1) {
            let given = vector.shape();
            ensure!(given == [channels], "{shape:?} needs a {name} of [{channels}], not {given:?}");
        }
        Ok(vec![shape.to_vec()])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn channels_last(&self) -> Option<&dyn ChannelsLast> {
        Some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let ((channels, plane), epsilon) =
            (layout(cx.output().shape()), f32::from_bits(self.epsilon_bits));
        if cx.on_cpu() {
            cx.host(INPUTS.len(), move |args| normalise(args, plane, epsilon));
        } else {
            let template = Template::new(self.name(), DType::F32).include(wgsl!("nn/batch_norm"));
            let template = INPUTS.iter().fold(template, |it, name| it.input(name, DType::F32));
            let params = words([cx.output().len(), channels, plane, epsilon.to_bits() as usize]);
            cx.map(Launch::new(template, INPUTS.len(), params));
        }
        Ok(())
    }
}

impl ChannelsLast for BatchNorm {
    fn lower_last(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (epsilon, channels) = (f32::from_bits(self.epsilon_bits), cx.inputs[1].ty.len());
        let (data, factors) = (super::layout::data(cx)?, cx.scratch(cx.inputs[1].ty.bytes()));
        cx.host_on(vec![Slot::Input(1), Slot::Input(4)], factors, move |args| {
            let given = args.input::<f32>(0).iter().zip(args.input::<f32>(1));
            for (to, (scale, variance)) in args.output::<f32>(0).iter_mut().zip(given) {
                *to = scale / (variance + epsilon).sqrt();
            }
            Ok(())
        });
        let inputs = vec![data, factors, Slot::Input(2), Slot::Input(3)];
        cx.host_on(inputs, Slot::Output(0), move |args| normalise_pixels(args, channels));
        Ok(())
    }
}

fn normalise_pixels(args: &mut Args<'_>, channels: usize) -> Result<()> {
    let [data, factors, bias, mean] = std::array::from_fn(|index| args.input::<f32>(index));
    args.threads.split(args.output::<f32>(0), channels, |start, out| {
        vectorised(
            #[inline(always)]
            || {
                for (to, from) in out.chunks_exact_mut(channels).zip(data[start..].chunks(channels))
                {
                    let terms = from.iter().zip(mean).zip(factors).zip(bias);
                    for (to, (((x, mean), factor), bias)) in to.iter_mut().zip(terms) {
                        *to = (x - mean) * factor + bias;
                    }
                }
            },
        );
    });
    Ok(())
}

fn normalise(args: &mut Args<'_>, plane: usize, epsilon: f32) -> Result<()> {
    let [data, scale, bias, mean, variance] = std::array::from_fn(|index| args.input::<f32>(index));
    args.threads.split(args.output::<f32>(0), plane, |start, out| {
        let planes = out.chunks_exact_mut(plane).zip(data[start..].chunks_exact(plane));
        vectorised(
            #[inline(always)]
            || {
                for (index, (to, from)) in (start / plane..).zip(planes) {
                    let channel = index % scale.len();
                    let factor = scale[channel] / (variance[channel] + epsilon).sqrt();
                    let (mean, bias) = (mean[channel], bias[channel]);
                    to.iter_mut().zip(from).for_each(|(to, x)| *to = (x - mean) * factor + bias);
                }
            },
        );
    });
    Ok(())
}
