//! Batch normalisation with fixed statistics.

use super::lowering::{Launch, words};
use super::{Identity, Lowering, Operand, Operator, Spelling, all_floats};
use crate::backend::cpu::Args;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::kernel::{Template, wgsl};
use crate::simd::vectorised;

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

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let ((channels, plane), epsilon) =
            (layout(cx.output().shape()), f32::from_bits(self.epsilon_bits));
        if cx.on_cpu() {
            cx.host(INPUTS.len(), move |args| normalise(args, plane, epsilon));
        } else {
            let template = Template::new(self.name(), DType::F32).include(wgsl!("batch_norm"));
            let template = INPUTS.iter().fold(template, |it, name| it.input(name, DType::F32));
            let params = words([cx.output().len(), channels, plane, epsilon.to_bits() as usize]);
            cx.map(Launch::new(template, INPUTS.len(), params));
        }
        Ok(())
    }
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
