//! One pass of a resize: along an axis, each output is a weighted sum of neighbouring inputs.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::sampling::{Axis, Sampling};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::kernel::{Template, wgsl};
use crate::ops::lowering::{Launch, words};
use crate::ops::{Lowering, Slot, table};
use crate::platform::simd;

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
            .include(wgsl!("spatial/blend"));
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

    fn between_rows(&self, args: &mut Args<'_>, len: usize) {
        let from = args.input::<f32>(0);
        args.threads.split_weighted(args.output::<f32>(0), len, self.taps, |start, out| {
            simd::run(Rows { blend: self, from, len, first: start / len, out });
        });
    }
}

/// Whole rows of `len` of the output, from the row `first` on, each a blend of rows of the input.
struct Rows<'a> {
    blend: &'a Blend,
    from: &'a [f32],
    len: usize,
    first: usize,
    out: &'a mut [f32],
}

impl SimdOp for Rows<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { blend: Blend { input, taps, starts, weights }, from, len, first, out } = self;
        let (ops, mut slab, mut at) = (isa.f32(), first / starts.len(), first % starts.len());
        for to in out.chunks_exact_mut(len) {
            let from = &from[(slab * input + starts[at]) * len..];
            let weights = &weights[at * taps..][..*taps];
            (slab, at) = if at + 1 == starts.len() { (slab + 1, 0) } else { (slab, at + 1) };
            let Some(last) = len.checked_sub(ops.len()) else {
                for (column, to) in to.iter_mut().enumerate() {
                    *to = (0..).zip(weights).map(|(row, it)| from[row * len + column] * it).sum();
                }
                continue;
            };
            // The last vector overlaps the one before, and so is whole too.
            for column in (0..len).step_by(ops.len()).map(|column| column.min(last)) {
                let mut sum = ops.zero();
                for (row, &weight) in weights.iter().enumerate() {
                    sum =
                        ops.mul_add(ops.load(&from[row * len + column..]), ops.splat(weight), sum);
                }
                ops.store(sum, &mut to[column..]);
            }
        }
    }
}
