//! Quantizing a tensor by its own range, in one task that reads it twice.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::linear::{scale_of, to_byte, zero_of};
use crate::backend::cpu::{Args, Threads};
use crate::base::error::Result;
use crate::lower::context::{Lowering, Slot};
use crate::ops::DynamicQuantize;
use crate::platform::simd::{LINE, vectorised};

pub(crate) fn has_elements(_: &DynamicQuantize, cx: &Lowering<'_>) -> bool {
    cx.output().len() > 0
}

pub(crate) fn dynamic_quantize(_: &DynamicQuantize, cx: &mut Lowering<'_>) -> Result<()> {
    let run = Arc::new(|args: &mut Args<'_>| {
        let from = args.input::<f32>(0);
        let [lowest, highest] = extremes(from, args.threads);
        let scale = scale_of(lowest, highest);
        let zero = zero_of(lowest, scale);
        args.output(1)[0] = scale;
        args.output(2)[0] = zero;
        args.threads.split_weighted(args.output::<u8>(0), 4 * LINE, 4, |start, to| {
            let pairs = to.iter_mut().zip(&from[start..]);
            vectorised(
                #[inline(always)]
                || pairs.for_each(|(to, &x)| *to = to_byte(x, scale, zero)),
            );
        });
        Ok(())
    });
    cx.host_task(vec![Slot::Input(0)], (0..3).map(Slot::Output).collect(), run);
    Ok(())
}

/// The lowest and the highest of zero and some values. If any is NaN, so is one of the two.
fn extremes(values: &[f32], threads: &Threads) -> [f32; 2] {
    const PIECE: usize = 1 << 14;
    // Floats sort as integers do, once the negative ones are reversed; and those vectorise.
    let reverse = |bits: i32| bits ^ (bits >> 31 & i32::MAX);
    let (lowest, highest) = (AtomicI32::new(0), AtomicI32::new(0));
    threads.run(values.len().div_ceil(PIECE), &|index, _| {
        let piece = &values[index * PIECE..values.len().min((index + 1) * PIECE)];
        let (low, high) = vectorised(
            #[inline(always)]
            || {
                let keys = piece.iter().map(|x| reverse(x.to_bits() as i32));
                keys.fold((0, 0), |(low, high), key| (key.min(low), key.max(high)))
            },
        );
        lowest.fetch_min(low, Relaxed);
        highest.fetch_max(high, Relaxed);
    });
    [lowest, highest].map(|it| f32::from_bits(reverse(it.into_inner()) as u32))
}
