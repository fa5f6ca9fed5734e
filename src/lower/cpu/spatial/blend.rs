//! One pass of a resize.

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::backend::cpu::Args;
use crate::lower::common::resize::{Blend, BlendWeights};
use crate::lower::context::{Lowering, Slot};
use crate::platform::simd;

pub(crate) fn blend_axis(
    cx: &mut Lowering<'_>,
    Blend { filters, inner, .. }: Blend,
    from: Slot,
    to: Slot,
) {
    cx.host_on(vec![from], to, move |args| {
        match inner {
            1 => filters.get()?.along_rows(args),
            _ => filters.get()?.between_rows(args, inner),
        }
        Ok(())
    });
}

impl BlendWeights {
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
    blend: &'a BlendWeights,
    from: &'a [f32],
    len: usize,
    first: usize,
    out: &'a mut [f32],
}

impl SimdOp for Rows<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { blend: BlendWeights { input, taps, starts, weights }, from, len, first, out } =
            self;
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
