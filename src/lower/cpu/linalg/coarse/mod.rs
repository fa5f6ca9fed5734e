//! The product of 4-bit weights and activations that are rounded to bytes, where the model allows it.
//!
//! Each row is quantized 32 depths at a time, so a block's sum is a few integer dot products, which
//! are then scaled. That is a third of the instructions that floats take.

mod kernels;

use std::mem::MaybeUninit;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use rten_simd::ops::{BitOps, FloatOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::narrow::NarrowPanels;
use super::product::PARALLEL_WORK;
use super::tile::{MAX_PANEL_WIDTH, ROWS, panel_width};
use crate::base::error::Result;
use crate::lower::common::matmul::{Factors, MatrixStack};
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::epilogue::registers::Destination;
use crate::lower::cpu::epilogue::sink::{Block, Sink, TaskMemory};
use crate::ops::MatMul;
use crate::platform::simd::{self, lanes};
use kernels::{Kernel, Tiles};

/// The depths that share a scale.
const DEPTHS: usize = 32;

/// The most rows that pass over a panel in turn.
const BLOCK_ROWS: usize = 16 * ROWS;

/// The most panels that a thread takes at a time.
const PANELS: usize = 16;

/// Some neighbouring terms of a row, quantized.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Group {
    /// For each word of weights: the terms of its low nibbles, and those of its high ones.
    words: [[i32; 2]; DEPTHS / 8],
    scale: f32,
    /// The negated sum of the quantized terms, which a zero point multiplies.
    excess: f32,
}

pub(crate) fn suits_coarse(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    *operator == MatMul::Coarse && CoarseProduct::new(operator, cx).is_some()
}

pub(crate) fn coarse(operator: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    let product = CoarseProduct::new(operator, cx).expect("it suits");
    let memory = TaskMemory {
        inputs: vec![Slot::Input(0), Slot::Input(1)],
        bias: None,
        columns: product.weights.stack.columns,
        workspace: cx.inputs[0].ty.len() / DEPTHS * (size_of::<Group>() / size_of::<f32>()),
    };
    let run = move |sink: &Sink<'_>, workspace: &mut [f32]| {
        let (terms, groups) = (sink.input(0).as_chunks().0, cast_slice_mut(workspace));
        sink.threads.split_weighted(groups, 1, DEPTHS, |start, to| {
            simd::run(Quantize { from: &terms[start..], to });
        });
        product.run(sink, cast_slice(workspace));
        Ok(())
    };
    cx.epilogue.host(cx, memory, Box::new(run));
    Ok(())
}

struct CoarseProduct {
    kernel: Kernel,
    weights: NarrowPanels,
    /// The depths for which a weight's scale holds.
    block: usize,
}

impl CoarseProduct {
    /// None unless the weights are one matrix of whole groups and whole vectors.
    fn new(operator: &MatMul, cx: &Lowering<'_>) -> Option<Self> {
        let stack = MatrixStack::of_right(&Factors::new(operator, cx).right);
        let weights = NarrowPanels::of(&cx.inputs[1], stack)?;
        let (block, kernel) = (weights.block_of_words()?, Kernel::best()?);
        let is_whole = [block, stack.depth].iter().all(|&it| it > 0 && it.is_multiple_of(DEPTHS));
        (is_whole && stack.matrices == 1 && stack.columns.is_multiple_of(lanes())).then_some(Self {
            kernel,
            weights,
            block,
        })
    }

    fn run(&self, sink: &Sink<'_>, groups: &[Group]) {
        let MatrixStack { depth, columns, .. } = self.weights.stack;
        let (rows, panels) = (groups.len() / (depth / DEPTHS), columns.div_ceil(panel_width()));
        let is_parallel = (rows * columns).saturating_mul(depth) >= PARALLEL_WORK / 4;
        let threads = if is_parallel { sink.threads.count() } else { 1 };
        // Many rows give the threads even shares. With few, each reads its own weights.
        let (down, across) = match (rows.div_ceil(BLOCK_ROWS), panels.div_ceil(PANELS)) {
            (1, across) => (1, across.next_multiple_of(threads).min(panels)),
            (down, across) => (down.next_multiple_of(threads), across),
        };
        let height = rows.div_ceil(down).next_multiple_of(ROWS);
        sink.threads.run_if(is_parallel, rows.div_ceil(height) * across, &|index, _| {
            let (first, cut) = (index / across * height, index % across);
            let panels = cut * panels / across..(cut + 1) * panels / across;
            // SAFETY: no two indices give the same block.
            unsafe { self.multiply(sink, groups, first..rows.min(first + height), panels) };
        });
    }

    /// # Safety
    /// Nothing else may be using those rows of those panels in the output.
    unsafe fn multiply(
        &self,
        sink: &Sink<'_>,
        groups: &[Group],
        rows: Range<usize>,
        panels: Range<usize>,
    ) {
        #[repr(align(64))]
        struct Spare([MaybeUninit<f32>; BLOCK_ROWS * MAX_PANEL_WIDTH]);
        let MatrixStack { depth, columns, .. } = self.weights.stack;
        let (mut spare, mut offsets) = (Spare([MaybeUninit::uninit(); _]), [[0; BLOCK_ROWS]; 2]);
        let [in_output, in_spare] = offsets.each_mut().map(|it| &mut it[..rows.len()]);
        in_output.iter_mut().zip(rows.clone()).for_each(|(offset, row)| *offset = row * columns);
        let (block, row_len) = (Block::new(in_output, 0..0), depth / DEPTHS);
        let left = &groups[rows.start * row_len..rows.end * row_len];

        for first in panels.map(|it| it * panel_width()) {
            let panel = &self.weights.panel(sink.bytes(1), 0, first);
            in_spare.iter_mut().zip(0..).for_each(|(offset, row)| *offset = row * panel.width);
            let spare = Destination::plain(spare.0.as_mut_ptr().cast(), in_spare);
            let compute = |target: &Destination<'_>| {
                let tiles = Tiles::new(left, row_len, panel, self.block, target);
                // SAFETY: the target is for these rows and this panel.
                unsafe { self.kernel.run(&tiles) };
            };
            // SAFETY: the block is ours, the kernel puts all of it, and `spare` has room for it.
            unsafe { sink.write(&block.at(first..first + panel.width), spare, &compute) };
        }
    }
}

/// Rounds terms to the nearest of 255 steps between the group's largest magnitude and its negative.
struct Quantize<'a> {
    from: &'a [[f32; DEPTHS]],
    to: &'a mut [Group],
}

impl SimdOp for Quantize<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        /// The largest magnitude of a group that is taken for zeros. Its reciprocal must be finite.
        const TINY: f32 = 1e-35;
        let (ops, integers) = (isa.f32(), isa.i32());
        for (terms, group) in self.from.iter().zip(self.to) {
            // Magnitudes are in the order of their bits, with NaN last.
            let largest = terms.iter().fold(0, |most, term| term.abs().to_bits().max(most));
            let largest = f32::from_bits(largest);
            let factor = if largest > TINY { 127.0 / largest } else { 0.0 };
            let mut steps = [0; DEPTHS];
            for (from, to) in terms.chunks_exact(ops.len()).zip(steps.chunks_exact_mut(ops.len())) {
                integers.store(ops.to_int_round(ops.mul(ops.load(from), ops.splat(factor))), to);
            }
            if largest.is_infinite() {
                // The scale is infinite too, so only the infinite terms count, by their signs.
                steps = terms.map(|it| if it.is_infinite() { it.signum() as i32 } else { 0 });
            }
            let mut bytes = [0; DEPTHS];
            for at in 0..DEPTHS {
                bytes[at] = steps[at / 8 * 8 + at % 4 * 2 + at % 8 / 4] as i8;
            }
            *group = Group {
                words: bytemuck::cast(bytes),
                scale: largest / 127.0,
                excess: -(steps.iter().fold(0, |sum: i32, &step| sum.wrapping_add(step)) as f32),
            };
        }
    }
}
