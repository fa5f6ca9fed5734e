//! A [`Fold`] on the CPU, of terms that are in memory or that a chain computes. Both are combined
//! in one order, and so give the same bits.

use std::ops::Range;
use std::sync::OnceLock;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::chain::Chain;
use crate::lower::common::fold::{Finish, Fold, Merge};
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::elementwise::blocks::{Blocks, Buffers};
use crate::platform::simd::{self, vectorised};

/// The most terms that are added up in `f32`. Longer sums would drift.
pub(crate) const BLOCK: usize = 2048;

/// The most results that are worked on side by side.
const COLUMNS: usize = 256;

pub(crate) fn sum(terms: &[f32]) -> f64 {
    terms.chunks(BLOCK).map(|block| f64::from(simd::run(rten_vecmath::Sum::new(block)))).sum()
}

/// The largest or the smallest of some terms, or NaN if any is.
pub(crate) fn extreme(terms: &[f32], largest: bool) -> f32 {
    // Floats sort as integers do, once the negative ones are reversed; and those vectorise.
    let reverse = |bits: i32| bits ^ (bits >> 31 & i32::MAX);
    let flip = if largest { 0 } else { -1 };
    let (best, magnitude) = vectorised(
        #[inline(always)]
        || {
            let (mut best, mut magnitude) = (i32::MIN, 0);
            for x in terms {
                best = best.max(reverse(x.to_bits() as i32) ^ flip);
                magnitude = magnitude.max(x.to_bits() as i32 & i32::MAX);
            }
            (best, f32::from_bits(magnitude as u32))
        },
    );
    if magnitude.is_nan() { magnitude } else { f32::from_bits(reverse(best ^ flip) as u32) }
}

/// `f32` or `i64`.
pub(crate) trait Term: Pod + Send + Sync {
    type Total: Copy + Default + Sync;

    fn empty(fold: Fold) -> Self::Total;
    fn merge(how: Merge, total: Self::Total, term: Self) -> Self::Total;
    fn finish(how: Finish, total: Self::Total) -> Self;

    fn merge_all(how: Merge, total: Self::Total, terms: &[Self]) -> Self::Total {
        terms.iter().fold(total, |total, &term| Self::merge(how, total, term))
    }
}

impl Term for f32 {
    type Total = f64;

    fn empty(fold: Fold) -> f64 {
        fold.empty_float().into()
    }

    #[inline(always)]
    fn merge(how: Merge, total: f64, term: f32) -> f64 {
        let term = f64::from(term);
        match how {
            Merge::Sum => total + term,
            Merge::Product => total * term,
            _ if term.is_nan() => term,
            Merge::Min if term < total => term,
            Merge::Max if term > total => term,
            _ => total,
        }
    }

    fn finish(how: Finish, total: f64) -> f32 {
        match how {
            Finish::Keep => total as f32,
            Finish::DivideBy(count) => (total / count as f64) as f32,
            Finish::Root => total.sqrt() as f32,
        }
    }

    fn merge_all(how: Merge, total: f64, terms: &[f32]) -> f64 {
        match how {
            Merge::Sum => total + sum(terms),
            Merge::Product => terms.iter().fold(total, |total, &term| total * f64::from(term)),
            _ => Self::merge(how, total, extreme(terms, how == Merge::Max)),
        }
    }
}

impl Term for i64 {
    type Total = i64;

    fn empty(fold: Fold) -> i64 {
        fold.empty_integer()
    }

    #[inline(always)]
    fn merge(how: Merge, total: i64, term: i64) -> i64 {
        match how {
            Merge::Sum => total.wrapping_add(term),
            Merge::Product => total.wrapping_mul(term),
            Merge::Min => total.min(term),
            Merge::Max => total.max(term),
        }
    }

    fn finish(how: Finish, total: i64) -> i64 {
        match how {
            Finish::Keep => total,
            Finish::DivideBy(count) => total / count as i64,
            Finish::Root => (total as u64).isqrt() as i64,
        }
    }
}

pub(crate) fn fold_pass(cx: &mut Lowering<'_>, fold: Fold, terms: &Chain<'_>, to: Slot) {
    let blocks = terms.stored().is_none().then(|| terms.blocks(cx, None));
    let inputs = blocks.as_ref().map_or(Vec::from_iter(terms.stored()), |it| it.inputs.clone());
    let run = if fold.origin.is_float() { run::<f32> } else { run::<i64> };
    cx.host_on(inputs, to, move |args| run(fold, blocks.as_ref(), args));
}

fn run<T: Term>(fold: Fold, blocks: Option<&Blocks>, args: &mut Args<'_>) -> Result<()> {
    let (inputs, threads, failure) = (args.inputs(), args.threads, OnceLock::new());
    let [outer, len, inner] = fold.sizes;
    let weight = fold.piece * blocks.map_or(1, |it| 1 + it.weight);
    threads.split_weighted(args.output::<T>(0), inner.min(COLUMNS), weight, |start, to| {
        let done = match blocks {
            None => fill(fold, &mut Terms::Stored(cast_slice(inputs.get(0))), start, to),
            Some(blocks) => {
                let mut buffers = Buffers::new();
                let registers = blocks.registers(&mut buffers);
                let compute = &mut |first, terms: &mut [T]| {
                    blocks.compute(inputs, threads, registers, first, cast_slice_mut(terms))
                };
                let limit = if inner <= COLUMNS { outer * len * inner } else { 0 };
                let window = &mut [T::zeroed(); BLOCK];
                fill(fold, &mut Terms::Computed { compute, window, held: 0..0, limit }, start, to)
            }
        };
        if let Err(error) = done {
            _ = failure.set(error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

enum Terms<'a, T> {
    Stored(&'a [T]),
    /// A window at a time, since rows may be short.
    Computed {
        compute: &'a mut dyn FnMut(usize, &mut [T]) -> Result<()>,
        window: &'a mut [T; BLOCK],
        held: Range<usize>,
        /// How far to compute ahead: to the end, if terms are wanted in order.
        limit: usize,
    },
}

impl<T> Terms<'_, T> {
    /// Lends at most [`BLOCK`] of them.
    #[inline(always)]
    fn get(&mut self, start: usize, len: usize) -> Result<&[T]> {
        match self {
            Self::Stored(terms) => Ok(&terms[start..][..len]),
            Self::Computed { compute, window, held, limit } => {
                if start < held.start || start + len > held.end {
                    *held = start..(start + BLOCK / len * len).min(*limit).max(start + len);
                    compute(start, &mut window[..held.len()])?;
                }
                Ok(&window[start - held.start..][..len])
            }
        }
    }
}

/// Fills `to` with the results from `start` on.
fn fill<T: Term>(
    fold: Fold,
    terms: &mut Terms<'_, T>,
    mut start: usize,
    mut to: &mut [T],
) -> Result<()> {
    let (Fold { merge, finish, sizes: [_, whole, inner], piece, .. }, pieces) =
        (fold, fold.pieces());
    let mut totals = [T::Total::default(); COLUMNS];
    while !to.is_empty() {
        let (line, column) = (start / inner, start % inner);
        let skipped = line % pieces * piece;
        let base = (line / pieces * whole + skipped) * inner + column;
        let len = piece.min(whole - skipped);
        let totals = &mut totals[..COLUMNS.min(inner - column).min(to.len())];
        totals.fill(T::empty(fold));
        if inner == 1 {
            for first in (0..len).step_by(BLOCK) {
                let block = terms.get(base + first, BLOCK.min(len - first))?;
                totals[0] = T::merge_all(merge, totals[0], block);
            }
        } else {
            vectorised(
                #[inline(always)]
                || -> Result<()> {
                    for row in 0..len {
                        let terms = terms.get(base + row * inner, totals.len())?;
                        let pairs = totals.iter_mut().zip(terms);
                        // The usual case gets a loop without a choice in it.
                        match merge {
                            Merge::Sum => {
                                pairs.for_each(|(it, &x)| *it = T::merge(Merge::Sum, *it, x))
                            }
                            other => pairs.for_each(|(it, &x)| *it = T::merge(other, *it, x)),
                        }
                    }
                    Ok(())
                },
            )?;
        }
        let results;
        (results, to) = to.split_at_mut(totals.len());
        results.iter_mut().zip(totals).for_each(|(to, total)| *to = T::finish(finish, *total));
        start += results.len();
    }
    Ok(())
}
