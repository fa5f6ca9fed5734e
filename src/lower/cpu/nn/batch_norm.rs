//! Batch normalisation with fixed statistics, in both layouts.

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::layout;
use crate::ops::BatchNorm;
use crate::platform::simd::vectorised;

pub(crate) fn batch_norm(operator: &BatchNorm, cx: &mut Lowering<'_>) -> Result<()> {
    let (plane, epsilon) = (cx.output().shape().iter().skip(2).product(), operator.epsilon());
    cx.host(BatchNorm::INPUTS.len(), move |args| normalise(args, plane, epsilon));
    Ok(())
}

pub(crate) fn batch_norm_pixels(operator: &BatchNorm, cx: &mut Lowering<'_>) -> Result<()> {
    let (epsilon, channels) = (operator.epsilon(), cx.inputs[1].ty.len());
    let (data, factors) = (layout::data(cx)?, cx.scratch(cx.inputs[1].ty.bytes()));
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
