//! Layer normalisation in one pass over memory.

use rten_vecmath::SumSquareSub;

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::context::Lowering;
use crate::lower::cpu::reduce::sums::{BLOCK, sum};
use crate::ops::Normalisation;
use crate::platform::simd::{self, vectorised};

pub(crate) fn normalisation(operator: &Normalisation, cx: &mut Lowering<'_>) -> Result<()> {
    let (&Normalisation { is_centred, epsilon, .. }, weights) = (operator, cx.inputs.len() - 1);
    let len = operator.row_len(cx.output().shape());
    cx.host(cx.inputs.len(), move |args| {
        normalise(args, len, is_centred, epsilon, weights);
        Ok(())
    });
    Ok(())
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
