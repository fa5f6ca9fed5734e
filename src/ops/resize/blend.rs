//! One pass of a resize: along an axis, each output is a weighted sum of neighbouring inputs.

use super::sampling::{Axis, Sampling};
use crate::backend::cpu::Args;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{Template, wgsl};
use crate::ops::lowering::{Launch, words};
use crate::ops::{Lowering, Slot, table};
use crate::simd::vectorised;
use crate::tensor::Tensor;

pub(super) struct Blend {
    input: usize,
    taps: usize,
    /// For each output, the first of its inputs.
    starts: Vec<usize>,
    /// For each output, `taps` of them.
    weights: Vec<f32>,
}

impl Blend {
    /// A neighbour beyond the edge gives its weight to the edge, so that every tap is inside.
    pub fn new(sampling: &Sampling, axis: &Axis) -> Result<Self> {
        let ((stretch, reach), input) = (sampling.filter(axis), axis.input);
        let taps = reach.saturating_mul(2).min(input);
        let mut starts = table(axis.output, |_| 0)?;
        let mut weights = table(axis.output.saturating_mul(taps), |_| 0.0)?;
        for (at, (start, weights)) in starts.iter_mut().zip(weights.chunks_mut(taps)).enumerate() {
            let position = sampling.locate(axis, at).unwrap_or_default();
            let first = position.floor() as i64 + 1 - reach as i64;
            *start = first.clamp(0, (input - taps) as i64) as usize;
            let mut total = 0.0;
            for neighbour in first..first + 2 * reach as i64 {
                let inside = neighbour.clamp(0, input as i64 - 1);
                if inside == neighbour || !sampling.excludes_outside {
                    let weight = sampling.weight((neighbour as f64 - position) / stretch);
                    weights[inside as usize - *start] += weight as f32;
                    total += weight;
                }
            }
            weights.iter_mut().for_each(|weight| *weight /= total as f32);
        }
        Ok(Self { input, taps, starts, weights })
    }

    /// `around` has the numbers of elements outside and inside the axis.
    pub fn lower(
        self,
        cx: &mut Lowering<'_>,
        around: [usize; 2],
        from: Slot,
        to: Slot,
    ) -> Result<()> {
        let [outer, inner] = around;
        if cx.on_cpu() {
            cx.host_on(vec![from], to, move |args| {
                if inner == 1 {
                    self.along_rows(args)
                } else {
                    self.between_rows(args, inner)
                }
                Ok(())
            });
            return Ok(());
        }
        let output = self.starts.len();
        let starts = Tensor::from_vec([output], table(output, |at| self.starts[at] as u32)?)?;
        let weights = Tensor::from_vec([self.weights.len()], self.weights)?;
        let template = Template::new("Resize", DType::F32)
            .input("a", DType::F32)
            .input("starts", DType::U32)
            .input("weights", DType::F32)
            .with_faults()
            .include(wgsl!("blend"));
        let inputs = vec![from, cx.constant(&starts), cx.constant(&weights)];
        let params = words([outer * output * inner, self.input, output, inner, self.taps]);
        cx.map(Launch { template, inputs, output: to, params, fault: None });
        Ok(())
    }

    fn along_rows(&self, args: &mut Args<'_>) {
        let (from, output) = (args.input::<f32>(0), self.starts.len());
        args.threads.split_weighted(args.output::<f32>(0), output, self.taps, |start, out| {
            let rows = from[start / output * self.input..].chunks_exact(self.input);
            for (to, from) in out.chunks_exact_mut(output).zip(rows) {
                // The common counts are spelt out so that they unroll.
                match self.taps {
                    2 => self.blend_row(to, from, 2),
                    4 => self.blend_row(to, from, 4),
                    taps => self.blend_row(to, from, taps),
                }
            }
        });
    }

    #[inline(always)]
    fn blend_row(&self, to: &mut [f32], from: &[f32], taps: usize) {
        for ((to, &start), weights) in
            to.iter_mut().zip(&self.starts).zip(self.weights.chunks_exact(taps))
        {
            let from = &from[start..start + taps];
            *to = (1..taps).fold(from[0] * weights[0], |sum, tap| sum + from[tap] * weights[tap]);
        }
    }

    fn between_rows(&self, args: &mut Args<'_>, inner: usize) {
        let (from, output, taps) = (args.input::<f32>(0), self.starts.len(), self.taps);
        args.threads.split_weighted(args.output::<f32>(0), inner, taps, |start, out| {
            let (mut slab, mut at) = (start / inner / output, start / inner % output);
            vectorised(
                #[inline(always)]
                || {
                    for to in out.chunks_exact_mut(inner) {
                        let from = &from[(slab * self.input + self.starts[at]) * inner..];
                        weigh_rows(to, from, &self.weights[at * taps..][..taps]);
                        (slab, at) = if at + 1 == output { (slab + 1, 0) } else { (slab, at + 1) };
                    }
                },
            );
        });
    }
}

/// Sets `to` to the weighted sum of the first rows of `from`.
#[inline(always)]
fn weigh_rows(to: &mut [f32], from: &[f32], weights: &[f32]) {
    const LANES: usize = 16;
    let len = to.len();
    let Some(last) = len.checked_sub(LANES) else {
        for (at, to) in to.iter_mut().enumerate() {
            *to = (0..).zip(weights).map(|(row, weight)| from[row * len + at] * weight).sum();
        }
        return;
    };
    // The last block overlaps the one before, and so is whole too.
    for at in (0..len).step_by(LANES).map(|at| at.min(last)) {
        let mut sums = [0.0; LANES];
        for (row, weight) in weights.iter().enumerate() {
            let from = &from[row * len + at..][..LANES];
            (0..LANES).for_each(|lane| sums[lane] += from[lane] * weight);
        }
        to[at..][..LANES].copy_from_slice(&sums);
    }
}
