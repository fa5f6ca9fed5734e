//! The passes of the fast Fourier transform.

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::fourier::{Butterflies, Passes, Samples, Transfer};
use crate::lower::context::Lowering;
use crate::ops::{Dft, Stft};
use crate::platform::simd::vectorised;

type Complex = [f32; 2];

const PASSES: Passes = Passes {
    transfer: |cx, pass| {
        let inputs = [pass.from.numbers].into_iter().chain(pass.factors).map(|it| it.slot);
        cx.host_on(inputs.collect(), pass.to.slot, move |args| transfer(args, &pass));
    },
    butterflies: |cx, pass| {
        cx.host_on(vec![pass.from, pass.twiddles], pass.to, move |args| butterflies(args, &pass));
    },
};

pub(crate) fn dft(operator: &Dft, cx: &mut Lowering<'_>) -> Result<()> {
    PASSES.dft(operator, cx)
}

pub(crate) fn stft(operator: &Stft, cx: &mut Lowering<'_>) -> Result<()> {
    PASSES.stft(operator, cx)
}

fn transfer(args: &mut Args<'_>, pass: &Transfer) -> Result<()> {
    let (Samples { numbers, len, stride, period }, from) = (pass.from, args.input::<f32>(0));
    let factors = pass.factors.map(|it| (args.input::<f32>(1), it.parts));
    let value = |offset: usize, position: usize| {
        if position < len {
            let sample = number(from, numbers.parts, offset);
            factors.map_or(sample, |(all, parts)| times(sample, number(all, parts, position)))
        } else if position < period && period - position < len {
            let [real, imaginary] =
                number(from, numbers.parts, offset - (2 * position - period) * stride);
            [real, -imaginary]
        } else {
            [0.0; 2]
        }
    };
    let (parts, steps) = (pass.to.parts, pass.walk.inner_strides().map(isize::unsigned_abs));
    args.threads.split_weighted(args.output::<f32>(0), 16, 4, |start, out| {
        pass.walk.for_each_run(
            start / parts..(start + out.len()) / parts,
            |run, [offset, position]| {
                for (step, at) in run.enumerate() {
                    let [real, imaginary] = value(
                        offset as usize + step * steps[0],
                        position as usize + step * steps[1],
                    );
                    // If there is only one part, the real one is written last.
                    out[(at + 1) * parts - 1] = imaginary * pass.scale;
                    out[at * parts] = real * pass.scale;
                }
            },
        );
    });
    Ok(())
}

fn butterflies(args: &mut Args<'_>, pass: &Butterflies) -> Result<()> {
    /// So many sums stay in the first-level cache while their terms are added.
    const BLOCK: usize = 512;
    let &Butterflies { spacing, radix, done, run, .. } = pass;
    let (from, twiddles) = (args.input::<Complex>(0), args.input::<Complex>(1));
    args.threads.split_weighted(args.output::<Complex>(0), 8, 2 * radix, |mut at, mut rest| {
        vectorised(
            #[inline(always)]
            || {
                while !rest.is_empty() {
                    let (frequency, skipped) = (at / run, at % run);
                    let len = (run - skipped).min(BLOCK).min(rest.len());
                    let sums = rest.split_off_mut(..len).expect("there are so many");
                    let terms = &from[frequency % done * radix * run + skipped..];
                    sums.copy_from_slice(&terms[..len]);
                    let mut turn = 0;
                    for term in 1..radix {
                        turn += frequency * spacing;
                        turn -= if turn < twiddles.len() { 0 } else { twiddles.len() };
                        let twiddle = twiddles[turn];
                        for (sum, &x) in sums.iter_mut().zip(&terms[term * run..]) {
                            let [real, imaginary] = times(x, twiddle);
                            *sum = [sum[0] + real, sum[1] + imaginary];
                        }
                    }
                    at += len;
                }
            },
        );
    });
    Ok(())
}

#[inline(always)]
fn number(all: &[f32], parts: usize, index: usize) -> Complex {
    [all[index * parts], if parts == 2 { all[index * 2 + 1] } else { 0.0 }]
}

#[inline(always)]
fn times([a, b]: Complex, [c, d]: Complex) -> Complex {
    [a * c - b * d, b * c + a * d]
}
