//! Layer normalisation, and its kin without the mean or the weights, in one pass over memory.

use rten_vecmath::SumSquareSub;

use super::{Shortcut, scalar};
use crate::backend::Executes;
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::ir::Operand;
use crate::kernel::wgsl;
use crate::lower::common::chain::Chain;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::reduce::sums::{BLOCK, sum};
use crate::lower::gpu::rows::Rows;
use crate::platform::simd::{self, vectorised};

/// `(x - mean) / sqrt(variance + epsilon) × scale + bias`.
pub(crate) struct Normalisation {
    pub x: usize,
    /// Without it, the variance is about zero.
    pub mean: Option<usize>,
    pub variance: usize,
    pub epsilon: usize,
    pub scale: Option<usize>,
    /// Only with a scale.
    pub bias: Option<usize>,
}

impl Shortcut for Normalisation {
    fn name(&self) -> &'static str {
        if self.mean.is_some() { "LayerNormalization" } else { "RMSNormalization" }
    }

    fn lower(&self, values: &[Operand], cx: &mut Lowering<'_>) -> Option<()> {
        let (shape, reduced) = (values[self.x].shape(), values[self.variance].shape());
        let kept = reduced.iter().rposition(|&len| len != 1).map_or(0, |axis| axis + 1);
        let row = shape.get(kept..)?;
        let len: usize = row.iter().product();
        let weights = || self.scale.into_iter().chain(self.bias);
        let is_a_row = |it: &Operand| it.ty.len() == len && is_aligned(it.shape(), row);
        let suits = cx.output().shape() == shape
            && (reduced.len(), &reduced[..kept]) == (shape.len(), &shape[..kept])
            && self.mean.is_none_or(|mean| values[mean].shape() == reduced)
            && weights().all(|weight| is_a_row(&values[weight]));
        let epsilon = scalar(&values[self.epsilon]).filter(|_| suits)?;

        let (is_centred, count) = (self.mean.is_some(), weights().count());
        if cx.device.executes == Executes::HostTasks {
            let inputs = [self.x].into_iter().chain(weights()).map(Slot::Input).collect();
            cx.host_on(inputs, Slot::Output(0), move |args| {
                normalise(args, len, is_centred, epsilon, count);
                Ok(())
            });
            return Some(());
        }

        let rows = Rows::new([cx.output().len() / len, len, 1]);
        let sizes = [&rows.params()[..], &[("epsilon", epsilon.to_bits() as usize)]].concat();
        let x = Chain::reading(Slot::Input(self.x), values[self.x].ty.clone());
        let mut launch = x.launch(cx, DType::F32, Slot::Output(0), &sizes);
        for (name, weight) in ["scale", "bias"].into_iter().zip(weights()) {
            launch.template = launch.template.input(name, DType::F32);
            launch.inputs.push(Slot::Input(weight));
        }
        let weighted = ["x", "x * scale[i]", "x * scale[i] + bias[i]"][count];
        launch.template = (launch.template.constant("IS_CENTRED", is_centred))
            .include(&format!("fn weighted(x: f32, i: u32) -> f32 {{ return {weighted}; }}"));
        rows.dispatch(cx, launch, wgsl!("nn/normalise"));
        Some(())
    }
}

/// Whether two shapes agree from the last axis back, as far as both go.
fn is_aligned(a: &[usize], b: &[usize]) -> bool {
    a.iter().rev().zip(b.iter().rev()).all(|(a, b)| a == b)
}

/// Takes the data, and as many of the scale and the bias as there are `weights`.
fn normalise(args: &mut Args<'_>, len: usize, is_centred: bool, epsilon: f32, weights: usize) {
    let from = args.input::<f32>(0);
    let [scale, bias] = [1, 2].map(|it| if it <= weights { args.input::<f32>(it) } else { &[] });
    args.threads.split_weighted(args.output::<f32>(0), len, 4, |start, to| {
        for (to, from) in to.chunks_exact_mut(len).zip(from[start..].chunks_exact(len)) {
            let mean = if is_centred { (sum(from) / len as f64) as f32 } else { 0.0 };
            let squares = |block| f64::from(simd::run(SumSquareSub::new(block, mean)));
            let variance = from.chunks(BLOCK).map(squares).sum::<f64>() / len as f64;
            let factor = (variance as f32 + epsilon).sqrt().recip();
            vectorised(
                #[inline(always)]
                || {
                    to.iter_mut().zip(from).for_each(|(to, x)| *to = (x - mean) * factor);
                    to.iter_mut().zip(scale).for_each(|(to, scale)| *to *= scale);
                    to.iter_mut().zip(bias).for_each(|(to, bias)| *to += bias);
                },
            );
        }
    });
}
