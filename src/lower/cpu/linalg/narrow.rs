//! Panels of weights that are stored in fewer bits than an `f32`.
//!
//! With several rows, a slice of a panel is widened into the cache, where the ordinary tiles use it
//! again and again. With one row each weight is used once, so it is widened in a register, and the
//! product takes no longer than reading the narrow bytes. Both give the bits that `f32` weights would.

use std::marker::PhantomData;
use std::ops::Range;

use half::{bf16, f16};
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::nibbles::{self, PER_WORD};
use super::tile::{MAX_PANEL_WIDTH, panel_vectors, panel_width};
use crate::base::dtype::DType;
use crate::ir::{Encoding, Format, Operand, Scaling, Zeros};
use crate::lower::common::matmul::MatrixStack;
use crate::platform::simd::{self, prefetch, vectorised};
use crate::platform::widening::{Narrow, rounded};

/// How many bytes ahead of one row's product the weights are fetched.
pub(super) const FETCHED_AHEAD: usize = 4096;

/// Evaluates `$body` with `$T` as the type of a narrow encoding's elements, or else `$nibbles`.
macro_rules! with_narrow {
    ($encoding:expr, $T:ident => $body:expr, else $nibbles:expr) => {
        with_narrow!($encoding, $T => $body, $nibbles; F16 => f16, BF16 => bf16, I8 => i8, U8 => u8)
    };
    ($encoding:expr, $T:ident => $body:expr, $nibbles:expr; $($name:ident => $type:ty),*) => {
        match $encoding {
            $(Encoding::$name => { type $T = $type; $body })*
            Encoding::I4 | Encoding::U4 => $nibbles,
            Encoding::F32 => unreachable!("the format is narrow"),
        }
    };
}

/// A packed right operand that is narrow.
#[derive(Clone, Copy)]
pub(crate) struct NarrowPanels {
    stack: MatrixStack,
    format: Format,
}

impl NarrowPanels {
    pub fn of(operand: &Operand, stack: MatrixStack) -> Option<Self> {
        operand.format().filter(Format::is_narrow).map(|format| Self { stack, format })
    }

    /// The panel that starts at the column `first` of a matrix.
    pub fn panel<'a>(&'a self, memory: &'a [u8], matrix: usize, first: usize) -> Panel<'a> {
        let Self { stack, format } = self;
        let (Range { start, end }, size) = match format.encoding.has_four_bits() {
            true => (stack.in_words().panel(matrix, first), size_of::<u32>()),
            false => (stack.panel(matrix, first), format.encoding.dtype().size()),
        };
        Panel {
            format,
            memory,
            elements: &memory[start * size..end * size],
            width: stack.width_from(first),
            columns: panel_width().min(stack.columns - first),
            depth_axis: usize::from(stack.transposed),
            corner: match stack.transposed {
                true => [matrix * stack.columns + first, 0],
                false => [matrix * stack.depth, first],
            },
        }
    }
}

pub(crate) struct Panel<'a> {
    format: &'a Format,
    /// Of the whole operand.
    memory: &'a [u8],
    elements: &'a [u8],
    /// The length of a row, and how much of that is not padding.
    pub(super) width: usize,
    columns: usize,
    /// The axis of the format's matrix that the depth runs along, and where in that the panel starts.
    depth_axis: usize,
    corner: [usize; 2],
}

/// The scale and the zero point of each of a panel's columns, for some of its rows.
#[repr(align(64))]
pub(super) struct Factors {
    pub scales: [f32; MAX_PANEL_WIDTH],
    pub zeros: [f32; MAX_PANEL_WIDTH],
}

impl Factors {
    pub const BLANK: Self = Self { scales: [0.0; _], zeros: [0.0; _] };
}

impl Panel<'_> {
    /// Where the elements at a depth start.
    pub fn row(&self, depth: usize) -> *const u8 {
        self.elements.as_ptr().wrapping_add(self.bytes_to(depth))
    }

    /// Of 4-bit elements.
    #[inline(always)]
    pub(super) fn row_of_words(&self, index: usize) -> *const i32 {
        self.elements.as_ptr().cast::<i32>().wrapping_add(index * self.width)
    }

    /// What to flip in a word of 4-bit elements to make them unsigned.
    #[inline(always)]
    pub(super) fn sign_bits(&self) -> i32 {
        if self.format.encoding == Encoding::I4 { 0x8888_8888_u32.cast_signed() } else { 0 }
    }

    /// Writes the rows at some depths in `f32`.
    ///
    /// # Safety
    /// `to` must have room for them.
    pub unsafe fn widen(&self, depths: Range<usize>, to: *mut f32) {
        assert!(self.bytes_to(depths.end) <= self.elements.len());
        let len = depths.len() * self.width;
        with_narrow!(self.format.encoding, T => {
            simd::run(Widen::<T> { panel: self, depths, to, element: PhantomData })
        }, else simd::run(nibbles::Widen { panel: self, depths, to }));
        // SAFETY: these have just been written.
        let values = unsafe { std::slice::from_raw_parts_mut(to, len) };
        if let Some(rounding) = self.rounding() {
            vectorised(
                #[inline(always)]
                || values.iter_mut().for_each(|x| *x = rounded(*x, rounding)),
            );
        }
    }

    /// Whether [`multiply_row`](Self::multiply_row) applies. Its loop has only the usual cases.
    pub fn can_multiply_row(&self) -> bool {
        let is_integer = !self.format.encoding.dtype().is_float();
        self.width == panel_width()
            && self.format.scaling.is_some() == is_integer
            && self.rounding().is_none()
    }

    /// Writes the product of a row and the panel to `sums`. `terms` has the offset in bytes of the
    /// row's element at each depth.
    ///
    /// # Safety
    /// Those must be in bounds, and `sums` must have room for a row of the panel.
    pub unsafe fn multiply_row(&self, row: *const f32, terms: &[usize], sums: *mut f32) {
        assert!(self.can_multiply_row() && self.bytes_to(terms.len()) == self.elements.len());
        with_narrow!(self.format.encoding, T => {
            simd::run(MultiplyRow::<T> { panel: self, row, terms, sums, element: PhantomData })
        }, else simd::run(nibbles::MultiplyRow { panel: self, row, terms, sums }));
    }

    /// The bytes that hold the first `depth` rows.
    fn bytes_to(&self, depth: usize) -> usize {
        match self.format.encoding.has_four_bits() {
            true => depth.div_ceil(PER_WORD) * self.width * size_of::<u32>(),
            false => depth * self.width * self.format.encoding.dtype().size(),
        }
    }

    fn rounding(&self) -> Option<DType> {
        self.format.scaling.map(|it| it.rounding).filter(|it| it.is_narrow_float())
    }

    /// Reads the factors at the first of some depths, and gives the end of those that share them.
    #[inline(always)]
    pub(super) fn read_factors<I: Isa>(
        &self,
        isa: I,
        depths: Range<usize>,
        factors: &mut Factors,
    ) -> usize {
        let Some(scaling @ Scaling { block, strides, .. }) = &self.format.scaling else {
            return depths.end;
        };
        let (down, across) = (self.depth_axis, 1 - self.depth_axis);
        let at = self.corner[down] + depths.start;
        let (first, within) = (at / block[down] * strides[down], at % block[down]);
        if block[across] == 1 && self.columns == self.width {
            self.load_factors(isa, scaling, first + self.corner[across], factors);
        } else {
            self.repeat_factors(scaling, first, factors);
        }
        depths.end.min(depths.start + block[down] - within)
    }

    /// Where each lane has its own, from the block `first` on. With short blocks this is a good part
    /// of one row's product, so it makes no call.
    #[inline(always)]
    fn load_factors<I: Isa>(&self, isa: I, scaling: &Scaling, first: usize, factors: &mut Factors) {
        let (ops, is_signed) = (isa.f32(), self.format.encoding.dtype() == DType::I8);
        for column in (0..self.width).step_by(ops.len()) {
            let entries = |at: usize, size: usize| {
                let entries =
                    self.memory[at + (first + column) * size..][..ops.len() * size].as_ptr();
                // The next block's are a row of the grid away, where no hardware will look for them.
                prefetch(entries.wrapping_add(scaling.strides[self.depth_axis] * size));
                prefetch(entries.wrapping_add(self.width * size));
                entries
            };
            // SAFETY: `entries` checks that there is a vector's worth, and no panel is wider than the
            // factors.
            unsafe {
                let scales = ops.load_ptr(entries(scaling.scales_at, size_of::<f32>()).cast());
                let zeros = match scaling.zeros {
                    Zeros::All(zero) => ops.splat(zero.into()),
                    Zeros::Bytes(at) if is_signed => i8::load(isa, entries(at, 1).cast()),
                    Zeros::Bytes(at) => u8::load(isa, entries(at, 1)),
                    Zeros::Floats(at) => ops.load_ptr(entries(at, size_of::<f32>()).cast()),
                };
                let zeros = ops.add(zeros, ops.splat(self.offset()));
                ops.store_ptr(scales, factors.scales.as_mut_ptr().add(column));
                ops.store_ptr(zeros, factors.zeros.as_mut_ptr().add(column));
            }
        }
    }

    /// For any other panel. The blocks at this depth start with the number `first`.
    #[inline(never)]
    fn repeat_factors(&self, scaling: &Scaling, first: usize, factors: &mut Factors) {
        let across = 1 - self.depth_axis;
        let (start, width) = (self.corner[across], scaling.block[across]);
        let (mut block, mut run) = (first + start / width, 0..width - start % width);
        while run.start < self.columns {
            let [scale, zero] = scaling.factors(self.format.encoding, self.memory, block);
            let columns = run.start..run.end.min(self.columns);
            factors.scales[columns.clone()].fill(scale);
            factors.zeros[columns].fill(zero + self.offset());
            (block, run) = (block + 1, run.end..run.end + width);
        }
    }

    /// What [`sign_bits`](Self::sign_bits) add to an element, and so must be added to its zero point.
    #[inline(always)]
    fn offset(&self) -> f32 {
        if self.format.encoding == Encoding::I4 { 8.0 } else { 0.0 }
    }
}

/// Made only under the contract of [`Panel::widen`].
struct Widen<'a, T> {
    panel: &'a Panel<'a>,
    depths: Range<usize>,
    to: *mut f32,
    element: PhantomData<T>,
}

impl<T: Narrow> SimdOp for Widen<'_, T> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { panel, mut depths, mut to, .. } = self;
        let (ops, width, mut factors) = (isa.f32(), panel.width, Factors::BLANK);
        let mut from = panel.row(depths.start).cast::<T>();
        // SAFETY: `from` and `to` go through the same rows, which are whole vectors, and no wider
        // than the factors.
        unsafe {
            if panel.format.scaling.is_none() {
                for at in (0..depths.len() * width).step_by(ops.len()) {
                    ops.store_ptr(T::load(isa, from.add(at)), to.add(at));
                }
                return;
            }
            while !depths.is_empty() {
                let end = panel.read_factors(isa, depths.clone(), &mut factors);
                let len = (end - depths.start) * width;
                for column in (0..width).step_by(ops.len()) {
                    let scale = ops.load_ptr(factors.scales.as_ptr().add(column));
                    let zero = ops.load_ptr(factors.zeros.as_ptr().add(column));
                    let mut at = column;
                    while at < len {
                        let value = ops.mul(ops.sub(T::load(isa, from.add(at)), zero), scale);
                        ops.store_ptr(value, to.add(at));
                        at += width;
                    }
                }
                (from, to, depths.start) = (from.add(len), to.add(len), end);
            }
        }
    }
}

/// Made only under the contract of [`Panel::multiply_row`].
struct MultiplyRow<'a, T> {
    panel: &'a Panel<'a>,
    row: *const f32,
    terms: &'a [usize],
    sums: *mut f32,
    element: PhantomData<T>,
}

impl<T: Narrow> SimdOp for MultiplyRow<'_, T> {
    type Output = ();

    // Indexed loops of constant length unroll fully, which keeps every sum in a register.
    #[expect(clippy::needless_range_loop)]
    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let Self { panel, row, terms, sums, .. } = self;
        let (ops, mut factors) = (isa.f32(), Factors::BLANK);
        let (lanes, vectors) = (ops.len(), panel_vectors(ops.len()));
        let [mut totals, mut scales, mut zeros] = [[ops.zero(); 4]; 3];
        let (mut from, mut done) = (panel.row(0).cast::<T>(), 0);
        // SAFETY: the panel has a row of `vectors` for each term, and the caller vouched for the rest.
        unsafe {
            while done < terms.len() {
                let end = panel.read_factors(isa, done..terms.len(), &mut factors);
                for v in 0..vectors {
                    scales[v] = ops.load_ptr(factors.scales.as_ptr().add(v * lanes));
                    zeros[v] = ops.load_ptr(factors.zeros.as_ptr().add(v * lanes));
                }
                for &offset in &terms[done..end] {
                    let upcoming = from.cast::<u8>().wrapping_add(FETCHED_AHEAD);
                    prefetch(upcoming);
                    if vectors * lanes * size_of::<T>() > 64 {
                        prefetch(upcoming.wrapping_add(64));
                    }
                    let x = ops.splat(*row.byte_add(offset));
                    for v in 0..vectors {
                        let mut weight = T::load(isa, from.add(v * lanes));
                        if T::IS_INTEGER {
                            weight = ops.mul(ops.sub(weight, zeros[v]), scales[v]);
                        }
                        totals[v] = ops.mul_add(x, weight, totals[v]);
                    }
                    from = from.add(vectors * lanes);
                }
                done = end;
            }
            for v in 0..vectors {
                ops.store_ptr(totals[v], sums.add(v * lanes));
            }
        }
    }
}
