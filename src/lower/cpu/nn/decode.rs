//! Attention on the CPU for a query or a few, as when a decoder makes a token.
//!
//! The time goes on reading the KV cache, so each stretch of it is read once, in place, for all the
//! heads that share it. The stretches are divided among the threads, each with a softmax of its own,
//! and their results are then merged. The method is known as flash decoding.

use bytemuck::cast_slice;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::attention::{Cap, Task, affected, headroom, weight};
use crate::backend::cpu::{Args, Inputs};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::lower::common::attention::{Heads, reads_halves};
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Attention, Guard, Mask};
use crate::platform::simd::{self, LINE, lanes, prefetch, vectorised};
use crate::platform::widening::{AnyF16, Narrow};

/// With more, it pays to lay the queries across a vector.
const MOST_QUERIES: usize = 4;

/// The keys of a stretch. They and their values stay in the first-level cache.
const STRETCH: usize = 48;

/// Whether there are few queries, and they, the keys and the values are rows of whole vectors.
pub(crate) fn has_few_queries(operator: &Attention, cx: &Lowering<'_>) -> bool {
    Heads::new(operator, cx).is_ok_and(
        |Heads { sizes: [queries, keys, depth, width], operands: [q, k, v], .. }| {
            queries <= MOST_QUERIES
                && queries < keys
                && cx.inputs[1].ty.dtype() == cx.inputs[2].ty.dtype()
                && [q.strides[1], k.strides[0], v.strides[1]] == [1; 3]
                && [depth, width].iter().all(|&len| len > 0 && len.is_multiple_of(lanes()))
        },
    )
}

pub(crate) fn decode(operator: &Attention, cx: &mut Lowering<'_>) -> Result<()> {
    let (task, mut inputs) = Task::new(operator, cx)?;
    let reads_halves = reads_halves(operator, cx);
    let decoder = std::sync::Arc::new(Decoder { task, group: operator.group, reads_halves });
    let ty = TensorType::new(
        DType::F32,
        &[
            decoder.task.walk.len(),
            decoder.stretches(),
            decoder.task.heads.sizes[0],
            decoder.share_len(),
        ],
    )?;
    let (shares, this) = (cx.scratch(ty.bytes()), decoder.clone());
    cx.host_on(inputs.clone(), shares, move |args| {
        this.attend(args);
        Ok(())
    });
    inputs.push(shares);
    let last = inputs.len() - 1;
    cx.host_on(inputs, Slot::Output(0), move |args| {
        decoder.merge(args.inputs(), args.input(last), args.output(0));
        Ok(())
    });
    Ok(())
}

/// A *share* is what one stretch gives one query of one head: the weighted sum of its values, then
/// its largest score and the sum of its weights. Shares are in the order of groups, stretches, the
/// group's heads, and queries.
struct Decoder {
    task: Task,
    group: usize,
    reads_halves: bool,
}

impl Decoder {
    fn stretches(&self) -> usize {
        self.task.heads.sizes[1].div_ceil(STRETCH)
    }

    fn share_len(&self) -> usize {
        self.task.heads.sizes[3] + LINE
    }

    /// The queries of all the heads in a group.
    fn rows(&self) -> usize {
        self.group * self.task.heads.sizes[0]
    }

    fn attend(&self, args: &mut Args<'_>) {
        let attend_to =
            if self.reads_halves { Self::attend_to::<AnyF16> } else { Self::attend_to::<f32> };
        let (inputs, threads, shares) = (args.inputs(), args.threads, args.output::<f32>(0));
        let (len, stretches) = (self.rows() * self.share_len(), self.stretches());
        threads.split_weighted(shares, len, STRETCH * 4 / lanes(), |start, shares| {
            for (index, shares) in (start / len..).zip(shares.chunks_exact_mut(len)) {
                attend_to(self, inputs, index / stretches, index % stretches * STRETCH, shares);
            }
        });
    }

    /// Computes one group's shares of the stretch that starts at the key `first`. The cache is of `T`.
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    fn attend_to<T: Narrow>(
        &self,
        inputs: Inputs<'_>,
        group: usize,
        first: usize,
        shares: &mut [f32],
    ) {
        let Task { heads, walk, scale, softcap, .. } = &self.task;
        let ([queries, keys, depth, width], [q, k, v]) = (heads.sizes, &heads.operands);
        let (count, headroom) = (STRETCH.min(keys - first), headroom(keys));
        for (row, share) in shares.chunks_exact_mut(self.share_len()).enumerate() {
            let (offsets, query) =
                (walk.offsets(group * self.group + row / queries), row % queries);
            let from = |input: usize, at: usize| {
                &cast_slice::<_, T>(inputs.get(input))[offsets[input] as usize + at..]
            };
            let keys = Rows { all: from(1, first * k.strides[1]), stride: k.strides[1], count };
            let values = Rows { all: from(2, first * v.strides[0]), stride: v.strides[0], count };
            // Memory would be idle after the first row, so each fetches a part of the next stretch.
            let ahead =
                STRETCH + row * STRETCH / self.rows()..STRETCH + (row + 1) * STRETCH / self.rows();
            let upcoming = |rows: &Rows<'_, T>, len: usize| Upcoming {
                address: rows.all.as_ptr().wrapping_add(ahead.start * rows.stride).cast(),
                step: (ahead.len() * len * size_of::<T>()).div_ceil(STRETCH),
            };

            let mut scores = [f32::NEG_INFINITY; STRETCH];
            let start = offsets[0] as usize + query * q.strides[0];
            let terms = &cast_slice(inputs.get(0))[start..][..depth];
            simd::run(Score {
                terms,
                scale: *scale,
                upcoming: upcoming(&keys, depth),
                keys,
                scores: &mut scores,
            });
            if let Some(cap) = *softcap {
                simd::run(Cap { scores: &mut scores, cap });
                scores[count..].fill(f32::NEG_INFINITY);
            }
            self.mask(inputs, &offsets[3..], [query, first], &mut scores[..count]);
            simd::run(Mix {
                scores: &mut scores,
                upcoming: upcoming(&values, width),
                values,
                share,
                headroom,
            });
        }
    }

    /// Masks one query's scores, from the key `first` on. `offsets` are the head's, in each mask.
    #[inline(always)]
    fn mask(
        &self,
        inputs: Inputs<'_>,
        offsets: &[isize],
        [query, first]: [usize; 2],
        scores: &mut [f32],
    ) {
        for (index, (mask, matrices)) in self.task.masks.iter().enumerate() {
            let (from, [down, across]) = (inputs.get(3 + index), matrices.strides);
            let at = offsets[index] as usize + query * down + first * across;
            match *mask {
                Mask::Added => {
                    apply(scores, &cast_slice::<_, f32>(from)[at..], across, |score, term| {
                        score + term
                    })
                }
                Mask::Flags([no, yes]) => apply(scores, &from[at..], across, |score, flag| {
                    let (no, yes) = (affected(score, no), affected(score, yes));
                    if flag != 0 { yes } else { no }
                }),
                Mask::Causal { effects: [ahead, behind], offset } => {
                    let seen = (query as i64 + 1 - first as i64).saturating_add(offset);
                    let (early, late) =
                        scores.split_at_mut(seen.clamp(0, scores.len() as i64) as usize);
                    early.iter_mut().for_each(|score| *score = affected(*score, behind));
                    late.iter_mut().for_each(|score| *score = affected(*score, ahead));
                }
                Mask::Bounded([no, yes]) => {
                    let bound = cast_slice::<_, i32>(from)[at];
                    let positions: &[i32] = cast_slice(inputs.get(3 + self.task.masks.len()));
                    let across = usize::from(positions.len() > 1);
                    apply(scores, &positions[first * across..], across, |score, position| {
                        let (no, yes) = (affected(score, no), affected(score, yes));
                        if position < bound { yes } else { no }
                    });
                }
            }
        }
    }

    #[cfg_attr(for_size, optimize(speed), inline(never))]
    fn merge(&self, inputs: Inputs<'_>, shares: &[f32], out: &mut [f32]) {
        let Task { heads, walk, guard, .. } = &self.task;
        let ([queries, _, _, width], [down, across]) = (heads.sizes, heads.result.strides);
        let (len, stretches) = (self.share_len(), self.stretches());
        for index in 0..walk.len() * queries {
            let (offsets, group, row) =
                (walk.offsets(index / queries), index / self.rows(), index % self.rows());
            let own = &shares[(group * stretches * self.rows() + row) * len..];
            let own = own.chunks(self.rows() * len).take(stretches);
            let largest = own.clone().fold(f32::MIN, |largest, share| largest.max(share[width]));
            let to = &mut out[offsets[offsets.len() - 1] as usize + index % queries * down..];
            for start in (0..width).step_by(PIECE) {
                let (mut sums, mut total) = ([0.0; PIECE], 0.0);
                let sums = &mut sums[..PIECE.min(width - start)];
                simd::run(Merge {
                    shares: own.clone(),
                    largest,
                    start,
                    width,
                    sums,
                    total: &mut total,
                });
                if *guard != Guard::None && total == 0.0 || *guard == Guard::Nan && total.is_nan() {
                    self.weigh_by_nothing(inputs.get(2), offsets[2] as usize + start, sums);
                    total = 1.0;
                }
                let share = total.recip();
                (start..).zip(sums).for_each(|(at, sum)| to[at * across] = *sum * share);
            }
        }
    }

    /// Sums some columns of the values, from the element `first` on, with weights of zero. Nothing
    /// times an infinite value is still NaN.
    fn weigh_by_nothing(&self, values: &[u8], first: usize, sums: &mut [f32]) {
        let Heads { sizes: [_, keys, ..], operands: [_, _, v], .. } = &self.task.heads;
        let is_finite = |at: usize| match self.reads_halves {
            true => cast_slice::<_, half::f16>(values)[at].is_finite(),
            false => cast_slice::<_, f32>(values)[at].is_finite(),
        };
        for (column, sum) in (first..).zip(sums) {
            let are_finite = (0..*keys).all(|key| is_finite(column + key * v.strides[0]));
            *sum = if are_finite { 0.0 } else { f32::NAN };
        }
    }
}

/// The most elements of a result that are merged at a time.
const PIECE: usize = 128;

/// Changes each score by a mask's element. Those are neighbours, or one is broadcast.
#[inline(always)]
fn apply<T: Copy>(scores: &mut [f32], mask: &[T], stride: usize, change: impl Fn(f32, T) -> f32) {
    vectorised(
        #[inline(always)]
        || match stride {
            0 => scores.iter_mut().for_each(|score| *score = change(*score, mask[0])),
            _ => scores.iter_mut().zip(mask).for_each(|(score, &it)| *score = change(*score, it)),
        },
    );
}

/// The keys or the values of a stretch.
struct Rows<'a, T> {
    all: &'a [T],
    stride: usize,
    count: usize,
}

impl<T> Rows<'_, T> {
    /// The first row, if each has `len` elements.
    #[inline(always)]
    fn start(&self, len: usize) -> *const T {
        self.all[..(self.count - 1) * self.stride + len].as_ptr()
    }
}

/// Memory to fetch while computing, and how many bytes of it for each key.
struct Upcoming {
    address: *const u8,
    step: usize,
}

impl Upcoming {
    #[inline(always)]
    fn fetch_for(&mut self, keys: usize) {
        let end = self.address.wrapping_add(keys * self.step);
        while self.address < end {
            prefetch(self.address);
            self.address = self.address.wrapping_add(64);
        }
        self.address = end;
    }
}

/// The scaled products of a query, which is whole vectors, and each key.
struct Score<'a, T> {
    terms: &'a [f32],
    scale: f32,
    keys: Rows<'a, T>,
    upcoming: Upcoming,
    scores: &'a mut [f32; STRETCH],
}

impl<T: Narrow> SimdOp for Score<'_, T> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let whole = self.keys.count - self.keys.count % 4;
        for key in (0..whole).step_by(4) {
            self.score::<I, 4>(isa, key);
        }
        for key in whole..self.keys.count {
            self.score::<I, 1>(isa, key);
        }
    }
}

impl<T: Narrow> Score<'_, T> {
    #[inline(always)]
    fn score<I: Isa, const N: usize>(&mut self, isa: I, first: usize) {
        let (ops, stride) = (isa.f32(), self.keys.stride);
        let (mut from, mut sums) =
            (self.keys.start(self.terms.len()).wrapping_add(first * stride), [ops.zero(); N]);
        self.upcoming.fetch_for(N);
        for terms in self.terms.chunks_exact(ops.len()) {
            let terms = ops.mul(ops.load(terms), ops.splat(self.scale));
            for (key, sum) in sums.iter_mut().enumerate() {
                // SAFETY: `start` has checked that each key is as long as the query.
                *sum = ops.mul_add(terms, unsafe { T::load(isa, from.add(key * stride)) }, *sum);
            }
            from = from.wrapping_add(ops.len());
        }
        for (score, sum) in self.scores[first..][..N].iter_mut().zip(sums) {
            *score = ops.sum(sum);
        }
    }
}

/// Makes a share from a stretch's scores. Those past its keys are `-inf`.
struct Mix<'a, T> {
    scores: &'a mut [f32; STRETCH],
    values: Rows<'a, T>,
    upcoming: Upcoming,
    share: &'a mut [f32],
    headroom: u32,
}

impl<T: Narrow> SimdOp for Mix<'_, T> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(mut self, isa: I) {
        let (ops, width) = (isa.f32(), self.share.len() - LINE);
        let (mut largest, mut total) = (ops.splat(f32::MIN), ops.zero());
        for scores in self.scores.chunks_exact(ops.len()) {
            largest = simd::larger(isa, largest, ops.load(scores));
        }
        let largest = ops.fold_splat(largest, f32::MIN, f32::max);
        for scores in self.scores.chunks_exact_mut(ops.len()) {
            let weights = weight(isa, ops.sub(ops.load(scores), largest), self.headroom);
            total = ops.add(total, weights);
            ops.store(weights, scores);
        }
        // The rest of the line is written too, since memory may not be left undefined.
        for rest in self.share[width..].chunks_exact_mut(ops.len()) {
            ops.store(largest, rest);
        }
        self.share[width + 1] = ops.sum(total);

        let mut done = 0;
        while done < width {
            done += match (width - done) / ops.len() {
                8.. => self.mix::<I, 8>(isa, done),
                4.. => self.mix::<I, 4>(isa, done),
                _ => self.mix::<I, 1>(isa, done),
            };
        }
    }
}

impl<T: Narrow> Mix<'_, T> {
    /// Sums `N` vectors of each value, from the element `first` on, and gives their length.
    #[inline(always)]
    fn mix<I: Isa, const N: usize>(&mut self, isa: I, first: usize) -> usize {
        let (ops, len) = (isa.f32(), N * isa.f32().len());
        let (mut from, mut sums) =
            (self.values.start(first + len).wrapping_add(first), [ops.zero(); N]);
        for &weight in &self.scores[..self.values.count] {
            if first == 0 {
                self.upcoming.fetch_for(1);
            }
            for (index, sum) in sums.iter_mut().enumerate() {
                // SAFETY: `start` has checked that each value has these vectors.
                let value = unsafe { T::load(isa, from.add(index * ops.len())) };
                *sum = ops.mul_add(ops.splat(weight), value, *sum);
            }
            from = from.wrapping_add(self.values.stride);
        }
        for (to, sum) in self.share[first..].chunks_exact_mut(ops.len()).zip(sums) {
            ops.store(sum, to);
        }
        len
    }
}

/// Adds up some elements of one query's shares, each made relative to the `largest` score of all.
struct Merge<'a, S> {
    shares: S,
    largest: f32,
    start: usize,
    width: usize,
    sums: &'a mut [f32],
    total: &'a mut f32,
}

impl<'a, S: Iterator<Item = &'a [f32]>> SimdOp for Merge<'_, S> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, mut total) = (isa.f32(), isa.f32().zero());
        for share in self.shares {
            let shrink = weight(isa, ops.splat(share[self.width] - self.largest), 0);
            total = ops.mul_add(ops.splat(share[self.width + 1]), shrink, total);
            for (sum, part) in self
                .sums
                .chunks_exact_mut(ops.len())
                .zip(share[self.start..].chunks_exact(ops.len()))
            {
                ops.store(ops.mul_add(ops.load(part), shrink, ops.load(sum)), sum);
            }
        }
        *self.total = rten_simd::Simd::to_array(total)[0];
    }
}
