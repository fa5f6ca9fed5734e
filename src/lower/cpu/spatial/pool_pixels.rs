//! Pooling on the CPU with the channels last, a pixel of the output at a time.

use bytemuck::Pod;

use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::layout;
use crate::lower::cpu::quant::packing::flip;
use crate::ops::{Extent, Geometry, Pool, Pooling};
use crate::platform::simd::vectorised;

pub(crate) fn has_bytes(_: &Pool, cx: &Lowering<'_>) -> bool {
    cx.output().dtype().size() == 1
}

pub(crate) fn pool_pixels(operator: &Pool, cx: &mut Lowering<'_>) -> Result<()> {
    let geometry = operator.geometry(cx.inputs[0].shape())?;
    let windows = Windows { geometry, channels: cx.output().shape()[1] };
    let (data, dtype, kind) = (layout::data(cx)?, cx.output().dtype(), operator.kind);
    cx.host_on(vec![data], Slot::Output(0), move |args| {
        match kind {
            Pooling::Average { counts_padding } => {
                let finish =
                    |row: [usize; 2], to: &mut [f32]| windows.divide(row, to, counts_padding);
                windows.fold(args, 0.0, |sum, x| sum + x, finish);
            }
            _ if dtype == DType::F32 => {
                let larger = |most, x| if x > most { x } else { most };
                windows.fold(args, f32::NEG_INFINITY, larger, |_, _| {});
            }
            _ => {
                let flip = flip(dtype, DType::U8);
                windows.fold(args, flip, |a, b| (a ^ flip).max(b ^ flip) ^ flip, |_, _| {});
            }
        }
        Ok(())
    });
    Ok(())
}

struct Windows {
    geometry: Geometry,
    channels: usize,
}

impl Windows {
    /// Combines the pixels under each window. `finish` then gets each row, with its depth and height.
    fn fold<T: Pod + Send + Sync>(
        &self,
        args: &mut Args<'_>,
        start: T,
        combine: impl Fn(T, T) -> T + Sync,
        finish: impl Fn([usize; 2], &mut [T]) + Sync,
    ) {
        let (Self { geometry, channels }, from) = (self, args.input::<T>(0));
        let ([depth, height, width], weight) = (&geometry.axes, geometry.taps());
        let len = width.output * channels;
        args.threads.split_weighted(args.output::<T>(0), len, weight, |first, out| {
            for (row, to) in (first / len..).zip(out.chunks_exact_mut(len)) {
                let [image, z, y] = geometry.output_row(row);
                to.fill(start);
                for z in depth.taps(z) {
                    for y in height.taps(y) {
                        let row = (image * depth.input + z) * height.input + y;
                        let from = &from[row * width.input * channels..];
                        vectorised(
                            #[inline(always)]
                            || self.merge_row(to, from, &combine),
                        );
                    }
                }
                finish([z, y], to);
            }
        });
    }

    /// Combines each pixel of `to` with those of `from` that are under its window.
    #[inline(always)]
    fn merge_row<T: Copy>(&self, to: &mut [T], from: &[T], combine: &impl Fn(T, T) -> T) {
        /// Pieces of a constant length become vectors, where a loop would mostly be its remainder.
        const PIECE: usize = 16;
        // For WebAssembly it is the other way round: LLVM vectorises a comparison only in a loop.
        let whole = if cfg!(target_family = "wasm") { 0 } else { self.channels / PIECE * PIECE };
        for (x, to) in to.chunks_exact_mut(self.channels).enumerate() {
            let (pieces, rest) = to.split_at_mut(whole);
            let pieces = pieces.as_chunks_mut::<PIECE>().0;
            for x in self.geometry.axes[2].taps(x) {
                let (others, last) = from[x * self.channels..][..self.channels].split_at(whole);
                for (to, from) in pieces.iter_mut().zip(others.as_chunks::<PIECE>().0) {
                    let (mut piece, from) = (*to, *from);
                    (0..PIECE).for_each(|at| piece[at] = combine(piece[at], from[at]));
                    *to = piece;
                }
                rest.iter_mut().zip(last).for_each(|(to, &x)| *to = combine(*to, x));
            }
        }
    }

    /// Makes averages of one row's sums.
    fn divide(&self, [z, y]: [usize; 2], sums: &mut [f32], counts_padding: bool) {
        let count = |axis: &Extent, at: usize| {
            let axis = if counts_padding { axis.including_padding() } else { *axis };
            axis.taps(at).count() as f32
        };
        let [depth, height, width] = &self.geometry.axes;
        let rows = count(depth, z) * count(height, y);
        for (x, pixel) in sums.chunks_exact_mut(self.channels).enumerate() {
            let count = rows * count(width, x);
            pixel.iter_mut().for_each(|sum| *sum /= count);
        }
    }
}
