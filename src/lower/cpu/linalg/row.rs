//! The product of one row and packed weights, which is most of a decoder's token.
//!
//! Each weight is used once, so a narrow one is widened in a register, and the product should take no
//! longer than reading the bytes. A core reads several stretches of memory side by side much faster
//! than one, so several panels are taken at a time.

use std::marker::PhantomData;
use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::narrow::{Factors, NarrowPanels, Panel, with_narrow};
use super::nibbles::{self, Prepared};
use super::product::PARALLEL_WORK;
use super::tile::{MAX_PANEL_WIDTH, panel_vectors, panel_width};
use super::vector::{self, put_row};
use crate::base::error::Result;
use crate::ir::Encoding;
use crate::lower::common::matmul::{self, MatrixStack};
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::epilogue::sink::{Sink, TaskMemory};
use crate::ops::MatMul;
use crate::platform::simd::{self, vectorised};
use crate::platform::widening::Narrow;

/// The most columns that a thread takes at a time.
const WIDTH: usize = 1024;

/// The panels that are read side by side. WebAssembly on x86 has registers for the sums of only two.
const STREAMS: usize = if cfg!(target_family = "wasm") { 2 } else { vector::STREAMS };

pub(crate) fn is_row_by_packed(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    cx.inputs[1].format().is_some() && {
        let left = matmul::Factors::new(operator, cx).left;
        left.kept.0 == 1 && left.depth.0 > 0
    }
}

pub(crate) fn row_by_packed(operator: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    let factors = matmul::Factors::new(operator, cx);
    let (batches, stack) = (factors.batches(), MatrixStack::of_right(&factors.right));
    let weights = NarrowPanels { stack, format: cx.inputs[1].format().expect("they are packed") };
    let (MatrixStack { depth, columns, .. }, width) = (stack, panel_width());
    let panels = columns.div_ceil(width);
    let is_parallel = cx.output().len().saturating_mul(depth) >= PARALLEL_WORK / 4;
    let threads = if is_parallel { cx.device.threads } else { 1 };
    let cuts = panels.div_ceil(WIDTH / width).next_multiple_of(threads).min(panels);
    let prepared = weights.block_of_words().map(|block| Prepared { depth, block });
    let workspace = prepared.map_or(0, |it| cx.inputs[0].ty.len() / depth * it.len());

    let run = move |sink: &Sink<'_>, workspace: &mut [f32]| {
        let rows = sink.input(0);
        let prepared = prepared.filter(|it| {
            rows.chunks(depth)
                .zip(workspace.chunks_mut(it.len()))
                .all(|(row, to)| it.write(row, to))
        });
        sink.threads.run_if(is_parallel, batches.len() * cuts, &|index, _| {
            let (batch, cut) = (index / cuts, index % cuts);
            let [start, end] = [cut, cut + 1].map(|it| columns.min(it * panels / cuts * width));
            let [number, matrix] = batches.offsets(batch).map(|offset| offset as usize);
            let mut piece = Piece {
                panel: &|column| weights.panel(sink.bytes(1), matrix, start + column),
                row: &rows[number * depth..][..depth],
                columns: end - start,
                sums: [0.0; _],
            };
            match weights.format.encoding {
                Encoding::F32 => piece.multiply::<f32>(),
                narrow => with_narrow!(narrow, T => piece.multiply::<T>(), else {
                    piece.multiply_nibbles(prepared.map(|it| (it, &workspace[number * it.len()..][..it.len()])));
                }),
            }
            // SAFETY: no two indices give the same columns.
            unsafe { put_row(sink, batch * columns, start, &piece.sums[..end - start]) };
        });
        Ok(())
    };
    let memory =
        TaskMemory { inputs: vec![Slot::Input(0), Slot::Input(1)], bias: None, columns, workspace };
    cx.epilogue.host(cx, memory, Box::new(run));
    Ok(())
}

/// Some neighbouring columns of the product.
struct Piece<'a> {
    /// Gives the panel that starts at one of them.
    panel: &'a dyn Fn(usize) -> Panel<'a>,
    row: &'a [f32],
    columns: usize,
    sums: [f32; WIDTH],
}

impl Piece<'_> {
    fn multiply<T: Narrow>(&mut self) {
        let (width, row) = (panel_width(), self.row);
        if !(self.panel)(0).is_plain() {
            return (0..self.columns).step_by(width).for_each(|first| self.multiply_widened(first));
        }
        // Each stream reads on where it left off. One that has ended repeats the first.
        let full = self.columns / width;
        for index in 0..full.div_ceil(STREAMS) {
            let numbers: [_; STREAMS] =
                std::array::from_fn(|it| index + it * full.div_ceil(STREAMS));
            let firsts = numbers.map(|it| width * if it < full { it } else { index });
            let (panels, sums) = (firsts.map(self.panel), &mut self.sums);
            simd::run(Multiply::<T, STREAMS> {
                panels: &panels,
                firsts,
                column: 0,
                row,
                sums,
                element: PhantomData,
            });
        }
        for column in (0..self.columns % width).step_by(simd::lanes()) {
            let (firsts, sums) = ([full * width], &mut self.sums);
            let panels = &firsts.map(self.panel);
            simd::run(Multiply::<T, 1> { panels, firsts, column, row, sums, element: PhantomData });
        }
    }

    fn multiply_nibbles(&mut self, prepared: Option<(Prepared, &[f32])>) {
        for first in (0..self.columns).step_by(panel_width()) {
            let (panel, sums) = (&(self.panel)(first), &mut self.sums[first..]);
            match prepared.filter(|_| panel.is_full()) {
                Some((shape, row)) => simd::run(nibbles::Multiply { panel, shape, row, sums }),
                None => self.multiply_widened(first),
            }
        }
    }

    /// Through memory, for the rare panels that have no loop of their own.
    #[inline(never)]
    fn multiply_widened(&mut self, first: usize) {
        const DEPTHS: usize = 32;
        let (panel, mut widened) = ((self.panel)(first), [0.0; DEPTHS * MAX_PANEL_WIDTH]);
        let sums = &mut self.sums[first..][..panel.width];
        for (depth, terms) in (0..).step_by(DEPTHS).zip(self.row.chunks(DEPTHS)) {
            // SAFETY: there is room for so many rows of the widest panel.
            unsafe { panel.widen(depth..depth + terms.len(), widened.as_mut_ptr()) };
            vectorised(
                #[inline(always)]
                || {
                    for (term, weights) in terms.iter().zip(widened.chunks_exact(panel.width)) {
                        sums.iter_mut()
                            .zip(weights)
                            .for_each(|(sum, weight)| *sum += term * weight);
                    }
                },
            );
        }
    }
}

/// Puts the products of a row and `N` [plain](Panel::is_plain) panels at their `firsts` in `sums`.
/// Several panels must be full. Of a single one it takes only the vector at `column`.
///
/// Floats are summed in the order of the tiles, so a row has the same bits as it would among others.
/// The scale of a block of integers is applied to the block's sum.
struct Multiply<'a, T, const N: usize> {
    panels: &'a [Panel<'a>; N],
    firsts: [usize; N],
    column: usize,
    row: &'a [f32],
    sums: &'a mut [f32],
    element: PhantomData<T>,
}

impl<T: Narrow, const N: usize> SimdOp for Multiply<'_, T, N> {
    type Output = ();

    // Indexed loops of constant length unroll fully, which keeps every sum in a register.
    #[expect(clippy::needless_range_loop)]
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { panels, firsts, column, row, sums, .. } = self;
        let (ops, lanes, mut factors) = (isa.f32(), isa.f32().len(), [Factors::BLANK; N]);
        let vectors = if N == 1 { 1 } else { panel_vectors(lanes) };
        let width = if N == 1 { panels[0].width } else { vectors * lanes };
        assert!(
            column + vectors * lanes <= width
                && panels.iter().all(|it| it.width == width && it.has_depth(row.len()))
        );
        let mut totals = [[ops.zero(); 4]; N];
        for (Range { start, end }, block) in panels[0].blocks(0..row.len()) {
            let (mut starts, mut partial) = ([std::ptr::null::<T>(); N], [[ops.zero(); 4]; N]);
            for n in 0..N {
                starts[n] = panels[n].row(0).cast::<T>().wrapping_add(column);
                if T::IS_INTEGER {
                    panels[n].read_factors(isa, block, &mut factors[n]);
                }
            }
            for (depth, &term) in (start..).zip(&row[start..end]) {
                for n in 0..N {
                    for v in 0..vectors {
                        // SAFETY: each panel has a row of that width for each term, and no panel is
                        // wider than the factors.
                        let weight = unsafe {
                            let element = T::load(isa, starts[n].add(depth * width + v * lanes));
                            let zero = factors[n].zeros.as_ptr().add(column + v * lanes);
                            if T::IS_INTEGER {
                                ops.sub(element, ops.load_ptr(zero))
                            } else {
                                element
                            }
                        };
                        partial[n][v] = ops.mul_add(ops.splat(term), weight, partial[n][v]);
                    }
                }
            }
            for n in 0..N {
                for v in 0..vectors {
                    let scale = ops.load(&factors[n].scales[column + v * lanes..]);
                    totals[n][v] = if T::IS_INTEGER {
                        ops.mul_add(partial[n][v], scale, totals[n][v])
                    } else {
                        partial[n][v]
                    };
                }
            }
        }
        for n in 0..N {
            for v in 0..vectors {
                ops.store(totals[n][v], &mut sums[firsts[n] + column + v * lanes..]);
            }
        }
    }
}
