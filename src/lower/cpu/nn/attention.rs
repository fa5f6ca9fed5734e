//! Attention on the CPU, a panel of queries at a time, without ever holding all the scores.
//!
//! Everything is computed transposed, with the queries across the vectors. The keys and the values
//! are then left operands, which need no packing; the weights come out as a packed panel; and the
//! softmax works down the columns, with no sums across a vector.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp, SimdUnaryOp};
use rten_vecmath::Exp;

use crate::backend::cpu::Args;
use crate::lower::common::matrices::Matrices;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::epilogue::registers::Destination;
use crate::lower::cpu::layout::transposition::transpose;
use crate::lower::cpu::linalg::tile::{MAX_PANEL_WIDTH, Tiles, panel_width};
use crate::lower::table::table;
use crate::lower::walk::Walk;
use crate::platform::simd::{self, lanes, vectorised};

/// The longest query or value that fits the stack.
const MAX_DEPTH: usize = 256;

/// The keys whose scores stay in the first-level cache.
const KEYS_AT_A_TIME: usize = 96;

/// `softmax(queries · keys × scale + mask) · values`, for each head of a batch. No size is zero.
pub(crate) struct Heads {
    pub batch: Vec<usize>,
    /// The numbers of queries and of keys, and the lengths of a query and of a value.
    pub sizes: [usize; 4],
    /// A row for each query, a column for each key, and a row for each value.
    pub operands: [Matrices; 3],
    pub mask: Option<Matrices>,
    pub scale: f32,
    /// Whether a row that the softmax would make NaN weighs nothing instead.
    pub zeroes_nan: bool,
    pub result: Matrices,
}

/// An operand as the left one of [`Tiles`].
struct Left {
    rows: Vec<usize>,
    depth: Vec<usize>,
    /// From its first element to past its last.
    extent: usize,
}

impl Left {
    /// The transpose of matrices that have `depth` rows.
    fn new(matrices: &Matrices, [depth, rows]: [usize; 2]) -> Option<Self> {
        let [depth_stride, row_stride] = matrices.strides;
        Some(Self {
            rows: table(rows, |row| row * row_stride).ok()?,
            depth: table(depth, |k| k * depth_stride * size_of::<f32>()).ok()?,
            extent: (rows - 1) * row_stride + (depth - 1) * depth_stride + 1,
        })
    }

    /// Adds the product of a part of `left` and a panel to `sums`.
    fn multiply(&self, left: &[f32], part: [Range<usize>; 2], panel: &[f32], sums: &mut [f32]) {
        let [rows, depth] = part;
        let (rows, depth) = (&self.rows[rows], &self.depth[depth]);
        let vectors = panel.len() / depth.len() / lanes();
        let width = vectors * lanes();
        assert!(left.len() >= self.extent && sums.len() == rows.len() * width && vectors > 0);
        let (sums, starts) = (sums.as_mut_ptr(), &mut [0; MAX_DEPTH][..rows.len()]);
        starts.iter_mut().zip((0..).step_by(width)).for_each(|(start, at)| *start = at);
        let (left, right, target) =
            (left.as_ptr(), panel.as_ptr(), &Destination::plain(sums, starts));
        let tiles =
            Tiles { left, rows, depth, right, earlier: sums, target, upcoming: right.cast() };
        // SAFETY: the assertion bounds `left` and `sums`, and the panel gave the width.
        unsafe { tiles.run(vectors) };
    }
}

struct Task {
    heads: Heads,
    /// The offsets of the three operands, the mask and the result.
    walk: Walk<5>,
    keys: Left,
    values: Left,
}

#[repr(align(64))]
struct Panel<const LEN: usize>([MaybeUninit<f32>; LEN]);

impl<const LEN: usize> Panel<LEN> {
    fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; _])
    }

    fn zeros(&mut self, len: usize) -> &mut [f32] {
        self.0[..len].fill(MaybeUninit::new(0.0));
        // SAFETY: they have just been written.
        unsafe { self.0[..len].assume_init_mut() }
    }
}

impl Heads {
    /// Gives `None`, and emits nothing, if the queries or the values are too long, or the keys
    /// too many.
    pub fn emit(self, cx: &mut Lowering<'_>) -> Option<()> {
        let ([_, count, depth, width], [q, k, v]) = (self.sizes, &self.operands);
        if depth.max(width) > MAX_DEPTH {
            return None;
        }
        let mask = self.mask.as_ref().unwrap_or(q);
        let inputs = [q, k, v, mask].map(|it| it.slot).to_vec();
        let task = Task {
            walk: Matrices::walk(&self.batch, [q, k, v, mask, &self.result]),
            keys: Left::new(k, [depth, count])?,
            values: Left::new(v, [count, width])?,
            heads: self,
        };
        cx.host_on(inputs, Slot::Output(0), move |args| {
            task.run(args);
            Ok(())
        });
        Some(())
    }
}

impl Task {
    fn run(&self, args: &mut Args<'_>) {
        let [queries, _, _, width] = self.heads.sizes;
        let (inputs, threads) = ([0, 1, 2, 3].map(|index| args.input::<f32>(index)), args.threads);
        let out = args.output::<f32>(0);
        assert_eq!(out.len(), self.walk.len() * queries * width);
        let (out, step) = (AtomicPtr::new(out.as_mut_ptr()), panel_width());
        let panels = queries.div_ceil(step);
        threads.run(self.walk.len() * panels, &|index, _| {
            let (offsets, first) = (self.walk.offsets(index / panels), index % panels * step);
            let head = [0, 1, 2, 3].map(|it| &inputs[it][offsets[it] as usize..]);
            let to = out.load(Relaxed).wrapping_offset(offsets[4]);
            // SAFETY: the result's strides are a reordering of those of `out`, whose size has been
            // asserted; and no two indices give the same rows.
            unsafe { self.attend(head, first..queries.min(first + step), to) };
        });
    }

    /// # Safety
    /// `out` must be the head's result, and nothing else may be using these rows of it.
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    unsafe fn attend(&self, [q, k, v, mask]: [&[f32]; 4], queries: Range<usize>, out: *mut f32) {
        let Heads { sizes: [_, count, depth, width], scale, .. } = self.heads;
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
            self.keys.multiply(k, [keys.clone(), 0..depth], panel, scores);
            if let Some(Matrices { strides, .. }) = self.heads.mask {
                gather(scores, columns, &mask[first * strides[1]..], strides, &queries);
            }
            let (largest, totals) = (&mut largest[..columns], &mut totals[..columns]);
            simd::run(Weigh { scores, mixed, largest, totals });
            self.values.multiply(v, [0..width, keys], scores, mixed);
        }

        if self.heads.zeroes_nan && totals[..queries.len()].iter().any(|&it| is_undefined(it)) {
            // Nothing times an infinite value is still NaN.
            let nothing = room.zeros(width * columns);
            for first in (0..count).step_by(KEYS_AT_A_TIME) {
                let keys = first..count.min(first + KEYS_AT_A_TIME);
                let weights = scores.zeros(keys.len() * columns);
                self.values.multiply(v, [0..width, keys], weights, nothing);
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

fn is_undefined(total: f32) -> bool {
    total == 0.0 || total.is_nan()
}

/// Adds some rows of a matrix to the columns of a panel.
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

/// Turns more scores into weights, relative to each column's largest so far. What has been summed
/// relative to an earlier largest is scaled to match.
struct Weigh<'a> {
    scores: &'a mut [f32],
    mixed: &'a mut [f32],
    largest: &'a mut [f32],
    totals: &'a mut [f32],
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
                largest = ops.max(largest, ops.load(&row[at..]));
            }
            let shrink = weight(isa, ops.sub(former, largest));
            let mut total = ops.zero();
            for row in self.scores.chunks_exact_mut(columns) {
                let weight = weight(isa, ops.sub(ops.load(&row[at..]), largest));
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

/// The exponential, but never a subnormal one: those are a hundred times slower to compute with.
#[inline(always)]
fn weight<I: Isa>(isa: I, x: I::F32) -> I::F32 {
    let ops = isa.f32();
    let vanishes = ops.lt(x, ops.splat(-87.0));
    ops.select(ops.zero(), Exp::apply(isa, ops.select(ops.zero(), x, vanishes)), vanishes)
}
