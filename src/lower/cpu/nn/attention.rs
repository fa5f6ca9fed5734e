//! Attention on the CPU, a panel of queries at a time, without ever holding all the scores.
//!
//! Everything is computed transposed, with the queries across the vectors. The keys and the values
//! are then left operands, which need no packing; the weights come out as a packed panel; and the
//! softmax works down the columns, with no sums across a vector.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::cast_slice;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::{Exp, Tanh};

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::attention::{Heads, StridedHeads};
use crate::lower::common::matrices::Matrices;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::epilogue::registers::Destination;
use crate::lower::cpu::layout::transposition::transpose;
use crate::lower::cpu::linalg::tile::{MAX_PANEL_WIDTH, Tiles, panel_width};
use crate::lower::walk::Walk;
use crate::ops::{Attention, Effect, Guard, Mask};
use crate::platform::simd::{self, lanes, vectorised};

/// The longest query or value that fits the stack.
const MAX_DEPTH: usize = 256;

/// The keys whose scores stay in the first-level cache.
const KEYS_AT_A_TIME: usize = 96;

/// Whether the queries and the values fit the stack.
pub(crate) fn has_short_heads(operator: &Attention, cx: &Lowering<'_>) -> bool {
    let last = |input: usize| {
        let shape = cx.inputs[input].shape();
        let order = operator.orders[input].as_ref().and_then(|it| it.permutation.as_ref()?.last());
        shape[order.map_or(shape.len() - 1, |&it| it.rem_euclid(shape.len() as i64) as usize)]
    };
    (1..=MAX_DEPTH).contains(&last(0)) && last(2) <= MAX_DEPTH
}

pub(crate) fn blocked_attention(operator: &Attention, cx: &mut Lowering<'_>) -> Result<()> {
    let (task, inputs) = Task::new(operator, cx)?;
    cx.host_on(inputs, Slot::Output(0), move |args| {
        task.run(args);
        Ok(())
    });
    Ok(())
}

/// The first three are those of [`StridedHeads`].
pub(super) struct Task {
    pub heads: Heads,
    pub walk: Walk<{ 4 + Attention::MAX_MASKS }>,
    pub masks: Vec<(Mask, Matrices)>,
    pub scale: f32,
    pub softcap: Option<f32>,
    pub guard: Guard,
}

/// The offsets of a block of the keys or of the values, as the left operand of [`Tiles`].
struct Left {
    rows: [usize; MAX_DEPTH],
    depth: [usize; MAX_DEPTH],
}

impl Left {
    /// For the transposes of matrices that have these strides, and at most these sizes.
    fn new([depth_stride, row_stride]: [usize; 2], [depth, rows]: [usize; 2]) -> Self {
        let mut left = Self { rows: [0; _], depth: [0; _] };
        (0..).zip(&mut left.rows[..rows]).for_each(|(row, to)| *to = row * row_stride);
        (0..)
            .zip(&mut left.depth[..depth])
            .for_each(|(k, to)| *to = k * depth_stride * size_of::<f32>());
        left
    }

    /// Adds the product of `rows` by `depth` elements of `left` and a panel to `sums`.
    fn multiply(&self, left: &[f32], [rows, depth]: [usize; 2], panel: &[f32], sums: &mut [f32]) {
        let (rows, depth) = (&self.rows[..rows], &self.depth[..depth]);
        let vectors = panel.len() / depth.len() / lanes();
        let (width, last) =
            (vectors * lanes(), rows[rows.len() - 1] + depth[depth.len() - 1] / size_of::<f32>());
        assert!(last < left.len() && sums.len() == rows.len() * width && vectors > 0);
        let (sums, starts) = (sums.as_mut_ptr(), &mut [0; MAX_DEPTH][..rows.len()]);
        starts.iter_mut().zip((0..).step_by(width)).for_each(|(start, at)| *start = at);
        let (left, right, target) =
            (left.as_ptr(), panel.as_ptr(), &Destination::plain(sums, starts));
        let tiles = Tiles {
            left,
            rows,
            depth,
            right,
            earlier: sums,
            target,
            upcoming: right.cast(),
            readable: &[],
        };
        // SAFETY: the assertion bounds `left` and `sums`, and the panel gave the width.
        unsafe { tiles.run(vectors) };
    }
}

/// One head's part of a task's inputs.
struct Head<'a> {
    operands: [&'a [f32]; 3],
    masks: [&'a [u8]; Attention::MAX_MASKS],
    /// Of the keys, if a mask needs them.
    positions: &'a [i32],
    keys: &'a Left,
    values: &'a Left,
}

#[repr(align(64))]
struct Panel<const LEN: usize>([MaybeUninit<f32>; LEN]);

impl<const LEN: usize> Panel<LEN> {
    fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; _])
    }

    fn zeros(&mut self, len: usize) -> &mut [f32] {
        simd::zeroed(&mut self.0[..len])
    }
}

impl Task {
    /// Also gives the memory that it reads.
    pub fn new(operator: &Attention, cx: &Lowering<'_>) -> Result<(Self, Vec<Slot>)> {
        let StridedHeads { heads, walk, masks } = StridedHeads::new(operator, cx)?;
        let stacks = heads.operands.iter().chain(masks.iter().map(|(_, it)| it));
        let positions = (3 + masks.len()..cx.inputs.len()).map(Slot::Input);
        let inputs = stacks.map(|it| it.slot).chain(positions).collect();
        let &Attention { scale, softcap, guard, .. } = operator;
        Ok((Self { heads, walk, masks, scale, softcap, guard }, inputs))
    }

    fn run(&self, args: &mut Args<'_>) {
        let ([queries, count, depth, width], [_, k, v]) = (self.heads.sizes, &self.heads.operands);
        let (inputs, threads, out) = (args.inputs(), args.threads, args.output::<f32>(0));
        assert_eq!(out.len(), self.walk.len() * queries * width);
        let (out, step) = (AtomicPtr::new(out.as_mut_ptr()), panel_width());
        let (panels, block) = (queries.div_ceil(step), count.min(KEYS_AT_A_TIME));
        let (keys, values) =
            (&Left::new(k.strides, [depth, block]), &Left::new(v.strides, [block, width]));
        let is_bounded = self.masks.iter().any(|it| matches!(it.0, Mask::Bounded(_)));
        let positions = if is_bounded { cast_slice(inputs.get(3 + self.masks.len())) } else { &[] };
        threads.run(self.walk.len() * panels, &|index, _| {
            let (offsets, first) = (self.walk.offsets(index / panels), index % panels * step);
            let from =
                |input: usize, size: usize| &inputs.get(input)[offsets[input] as usize * size..];
            let operands = [0, 1, 2].map(|it| cast_slice(from(it, size_of::<f32>())));
            let masks = std::array::from_fn(|it| match self.masks.get(it) {
                Some((Mask::Added, _)) => from(3 + it, size_of::<f32>()),
                Some((Mask::Bounded(_), _)) => from(3 + it, size_of::<i32>()),
                Some((Mask::Flags(_), _)) => from(3 + it, 1),
                _ => &[],
            });
            let to = out.load(Relaxed).wrapping_offset(offsets[offsets.len() - 1]);
            // SAFETY: the result's strides are a reordering of those of `out`, whose size has been
            // asserted; and no two indices give the same rows.
            unsafe {
                self.attend(
                    &Head { operands, masks, positions, keys, values },
                    first..queries.min(first + step),
                    to,
                )
            };
        });
    }

    /// Masks the scores of some keys, each of which has a row of `columns`.
    #[inline(always)]
    fn mask(
        &self,
        head: &Head<'_>,
        scores: &mut [f32],
        columns: usize,
        first_key: usize,
        queries: &Range<usize>,
    ) {
        for (&(mask, Matrices { strides, .. }), from) in self.masks.iter().zip(head.masks) {
            let rows = (first_key..).zip(scores.chunks_exact_mut(columns));
            match mask {
                Mask::Added => gather(
                    scores,
                    columns,
                    &cast_slice(from)[first_key * strides[1]..],
                    strides,
                    queries,
                ),
                Mask::Flags(effects) => {
                    for (key, row) in rows {
                        let flags = &from[queries.start * strides[0] + key * strides[1]..];
                        for (query, score) in row[..queries.len()].iter_mut().enumerate() {
                            *score = affected(
                                *score,
                                effects[usize::from(flags[query * strides[0]] != 0)],
                            );
                        }
                    }
                }
                Mask::Causal { effects: [ahead, behind], offset } => {
                    for (key, row) in rows {
                        let first_behind =
                            (key as i64 - queries.start as i64).saturating_sub(offset);
                        let (early, late) =
                            row.split_at_mut(first_behind.clamp(0, columns as i64) as usize);
                        early.iter_mut().for_each(|score| *score = affected(*score, ahead));
                        late.iter_mut().for_each(|score| *score = affected(*score, behind));
                    }
                }
                Mask::Bounded(effects) => {
                    let (all, bounds) = (cast_slice(from), &mut [0; MAX_PANEL_WIDTH][..columns]);
                    for (bound, query) in bounds.iter_mut().zip(queries.clone()) {
                        *bound = all[query * strides[0]];
                    }
                    apply_bounds(scores, head.positions, first_key, bounds, effects);
                }
            }
        }
    }

    /// # Safety
    /// `out` must be the head's result, and nothing else may be using these rows of it.
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    unsafe fn attend(&self, head: &Head<'_>, queries: Range<usize>, out: *mut f32) {
        let ([_, count, depth, width], [q, k, v], scale) =
            (self.heads.sizes, head.operands, self.scale);
        let (key_step, value_step) =
            (self.heads.operands[1].strides[1], self.heads.operands[2].strides[0]);
        let columns = queries.len().next_multiple_of(lanes());
        let [mut room, mut mixed] =
            [(); 2].map(|()| Panel::<{ MAX_DEPTH * MAX_PANEL_WIDTH }>::new());
        let mut scores = Panel::<{ KEYS_AT_A_TIME * MAX_PANEL_WIDTH }>::new();
        let (panel, mixed) = (room.zeros(depth * columns), mixed.zeros(width * columns));
        match self.heads.operands[0].strides {
            [row_stride, 1] => {
                let rows = &q[queries.start * row_stride..(queries.end - 1) * row_stride + depth];
                let (to, sides) = (panel.as_mut_ptr(), [queries.len(), depth]);
                // SAFETY: `rows` spans the queries, and the panel has `depth` rows of `columns`.
                unsafe { transpose(rows.as_ptr(), row_stride, to, columns, sides) };
            }
            strides => gather(panel, columns, q, strides, &queries),
        }
        panel.iter_mut().for_each(|term| *term *= scale);

        let (mut largest, mut totals) = ([f32::MIN; MAX_PANEL_WIDTH], [0.0; MAX_PANEL_WIDTH]);
        for first in (0..count).step_by(KEYS_AT_A_TIME) {
            let keys = first..count.min(first + KEYS_AT_A_TIME);
            let scores = scores.zeros(keys.len() * columns);
            head.keys.multiply(&k[first * key_step..], [keys.len(), depth], panel, scores);
            if let Some(cap) = self.softcap {
                simd::run(Cap { scores, cap });
            }
            self.mask(head, scores, columns, first, &queries);
            let (largest, totals) = (&mut largest[..columns], &mut totals[..columns]);
            simd::run(Weigh { scores, mixed, largest, totals, headroom: headroom(count) });
            head.values.multiply(&v[first * value_step..], [width, keys.len()], scores, mixed);
        }

        let is_undefined =
            |total: f32| total == 0.0 || (self.guard == Guard::Nan && total.is_nan());
        if self.guard != Guard::None && totals[..queries.len()].iter().any(|&it| is_undefined(it)) {
            // Nothing times an infinite value is still NaN.
            let nothing = room.zeros(width * columns);
            for first in (0..count).step_by(KEYS_AT_A_TIME) {
                let keys = first..count.min(first + KEYS_AT_A_TIME);
                let weights = scores.zeros(keys.len() * columns);
                head.values.multiply(
                    &v[first * value_step..],
                    [width, keys.len()],
                    weights,
                    nothing,
                );
            }
            for (column, total) in totals[..columns].iter_mut().enumerate() {
                if is_undefined(*total) {
                    (column..mixed.len()).step_by(columns).for_each(|at| mixed[at] = nothing[at]);
                    *total = 1.0;
                }
            }
        }

        vectorised(
            #[inline(always)]
            || {
                let shares = &mut totals[..columns];
                shares.iter_mut().for_each(|total| *total = total.recip());
                for row in mixed.chunks_exact_mut(columns) {
                    row.iter_mut().zip(&*shares).for_each(|(sum, share)| *sum *= share);
                }
            },
        );
        let [row_stride, stride] = self.heads.result.strides;
        // SAFETY: the caller's contract is the same, and `mixed` has `width` rows of `columns`.
        unsafe {
            let out = out.add(queries.start * row_stride);
            if stride == 1 {
                return transpose(mixed.as_ptr(), columns, out, row_stride, [width, queries.len()]);
            }
            for (index, row) in mixed.chunks_exact(columns).enumerate() {
                for (query, &value) in row[..queries.len()].iter().enumerate() {
                    *out.add(query * row_stride + index * stride) = value;
                }
            }
        }
    }
}

#[inline(always)]
pub(super) fn affected(score: f32, effect: Effect) -> f32 {
    match effect {
        Effect::Add(term) => score + term,
        Effect::Set(value) => value,
    }
}

/// Masks a row of scores for each key from `first` on, with a column for each query's bound.
fn apply_bounds(
    scores: &mut [f32],
    positions: &[i32],
    first: usize,
    bounds: &[i32],
    [no, yes]: [Effect; 2],
) {
    vectorised(
        #[inline(always)]
        || {
            for (key, row) in (first..).zip(scores.chunks_exact_mut(bounds.len())) {
                // A single position is broadcast.
                let position = positions[key.min(positions.len() - 1)];
                for (score, &bound) in row.iter_mut().zip(bounds) {
                    let (outside, inside) = (affected(*score, no), affected(*score, yes));
                    *score = if position < bound { inside } else { outside };
                }
            }
        },
    );
}

/// Adds some rows of a matrix to the columns of a panel.
#[cfg_attr(for_size, optimize(speed), inline(never))]
fn gather(
    panel: &mut [f32],
    columns: usize,
    from: &[f32],
    [row_stride, stride]: [usize; 2],
    rows: &Range<usize>,
) {
    for (index, to) in panel.chunks_exact_mut(columns).enumerate() {
        let from = &from[rows.start * row_stride + index * stride..];
        if row_stride == 0 {
            let term = from[0];
            to.iter_mut().for_each(|to| *to += term);
        } else {
            let terms = from.iter().step_by(row_stride).take(rows.len());
            to.iter_mut().zip(terms).for_each(|(to, term)| *to += term);
        }
    }
}

/// Makes each score `cap` times its `tanh`. They fill whole vectors.
pub(super) struct Cap<'a> {
    pub scores: &'a mut [f32],
    pub cap: f32,
}

impl SimdOp for Cap<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        for scores in self.scores.chunks_exact_mut(ops.len()) {
            ops.store(ops.mul(Tanh::apply(isa, ops.load(scores)), ops.splat(self.cap)), scores);
        }
    }
}

/// Turns more scores into weights, relative to each column's largest so far. What has been summed
/// relative to an earlier largest is scaled to match.
struct Weigh<'a> {
    scores: &'a mut [f32],
    mixed: &'a mut [f32],
    largest: &'a mut [f32],
    totals: &'a mut [f32],
    headroom: u32,
}

impl SimdOp for Weigh<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, columns) = (isa.f32(), self.largest.len());
        for at in (0..columns).step_by(ops.len()) {
            let former = ops.load(&self.largest[at..]);
            let mut largest = former;
            for row in self.scores.chunks_exact(columns) {
                largest = simd::larger(isa, largest, ops.load(&row[at..]));
            }
            let shrink = weight(isa, ops.sub(former, largest), 0);
            let mut total = ops.zero();
            for row in self.scores.chunks_exact_mut(columns) {
                let weight = weight(isa, ops.sub(ops.load(&row[at..]), largest), self.headroom);
                total = ops.add(total, weight);
                ops.store(weight, &mut row[at..]);
            }
            for row in self.mixed.chunks_exact_mut(columns) {
                ops.store(ops.mul(ops.load(&row[at..]), shrink), &mut row[at..]);
            }
            let total = ops.mul_add(ops.load(&self.totals[at..]), shrink, total);
            ops.store(total, &mut self.totals[at..]);
            ops.store(largest, &mut self.largest[at..]);
        }
    }
}

/// How often every weight is halved, so that all of them add up to less than 1. Their products with
/// the values are summed before they are divided by that total, and would otherwise overflow.
pub(super) fn headroom(keys: usize) -> u32 {
    keys.ilog2() + 1
}

/// The exponential, halved so often. It is never subnormal: those are a hundred times slower to
/// compute with.
#[inline(always)]
pub(super) fn weight<I: Isa>(isa: I, x: I::F32, halvings: u32) -> I::F32 {
    let (ops, factor) = (isa.f32(), f32::from_bits((127 - halvings) << 23));
    let vanishes = ops.lt(x, ops.splat(halvings as f32 * std::f32::consts::LN_2 - 87.0));
    let weight = Exp::apply(isa, ops.select(ops.zero(), x, vanishes));
    ops.select(ops.zero(), ops.mul(weight, ops.splat(factor)), vanishes)
}
