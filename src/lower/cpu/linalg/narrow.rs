//! Panels of weights that are stored in fewer bits than an `f32`.
//!
//! A slice of a panel is widened into the cache, where the ordinary tiles use it again and again.
//! That gives the bits that `f32` weights would. A single row has [its own loops](super::row).

use std::marker::PhantomData;
use std::ops::Range;

use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::nibbles::{self, PER_WORD};
use super::tile::{MAX_PANEL_WIDTH, panel_width};
use crate::base::dtype::DType;
use crate::ir::{Encoding, Format, Operand, Scaling, Zeros};
use crate::lower::common::matmul::MatrixStack;
use crate::platform::simd::{self, prefetch, vectorised};
use crate::platform::widening::{Narrow, rounded};

/// Evaluates `$body` with `$T` as the type of a narrow encoding's elements, or else `$nibbles`.
macro_rules! with_narrow {
    ($encoding:expr, $T:ident => $body:expr, else $nibbles:expr) => {
        with_narrow!($encoding, $T => $body, $nibbles; F16 => half::f16, BF16 => half::bf16, I8 => i8, U8 => u8)
    };
    ($encoding:expr, $T:ident => $body:expr, $nibbles:expr; $($name:ident => $type:ty),*) => {{
        use $crate::ir::Encoding;
        match $encoding {
            $(Encoding::$name => { type $T = $type; $body })*
            Encoding::I4 | Encoding::U4 => $nibbles,
            Encoding::F32 => unreachable!("the format is narrow"),
        }
    }};
}
pub(super) use with_narrow;

/// A packed right operand. Only a narrow one may be [widened](Panel::widen).
#[derive(Clone, Copy)]
pub(crate) struct NarrowPanels {
    pub stack: MatrixStack,
    pub format: Format,
}

impl NarrowPanels {
    pub fn of(operand: &Operand, stack: MatrixStack) -> Option<Self> {
        operand.format().filter(Format::is_narrow).map(|format| Self { stack, format })
    }

    /// The depths in a block, if the elements have four bits and are not rounded, and each block is
    /// whole words of one column.
    pub fn block_of_words(&self) -> Option<usize> {
        let Self { stack, format } = self;
        let Scaling { block, rounding, .. } = format.scaling?;
        let [down, across] = if stack.transposed { [block[1], block[0]] } else { block };
        let is_whole = [down, stack.depth].iter().all(|len| len.is_multiple_of(PER_WORD))
            && across == 1
            && (stack.matrices == 1 || stack.depth.is_multiple_of(down));
        (is_whole && format.encoding.has_four_bits() && !rounding.is_narrow_float()).then_some(down)
    }

    /// The panel that starts at the column `first` of a matrix.
    #[inline]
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
    pub fn has_depth(&self, depth: usize) -> bool {
        self.bytes_to(depth) <= self.elements.len()
    }

    /// Where the elements at a depth start.
    pub fn row(&self, depth: usize) -> *const u8 {
        self.elements.as_ptr().wrapping_add(self.bytes_to(depth))
    }

    /// The bytes that follow the elements at some depths: as many again, unless the operand ends.
    pub fn after(&self, depths: Range<usize>) -> &[u8] {
        let [start, end] = [depths.start, depths.end].map(|it| self.bytes_to(it));
        let rest =
            &self.memory[self.elements.as_ptr().addr() - self.memory.as_ptr().addr() + end..];
        &rest[..rest.len().min(end - start)]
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
        assert!(self.has_depth(depths.end));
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

    /// Whether it is of floats as they are, or of scaled integers that are not then rounded.
    pub fn is_plain(&self) -> bool {
        self.format.scaling.is_some() != self.format.encoding.dtype().is_float()
            && self.rounding().is_none()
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

    /// Cuts some depths where their factors change, and gives the number of the first block at each.
    #[inline(always)]
    pub(super) fn blocks(
        &self,
        mut depths: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, usize)> {
        let (down, scaling) = (self.depth_axis, self.format.scaling.as_ref());
        let (len, stride) =
            scaling.map_or((usize::MAX, 0), |it| (it.block[down], it.strides[down]));
        let at = self.corner[down] + depths.start;
        let (mut block, mut left) = (at / len * stride, len - at % len);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let (start, this) = (depths.start, block);
                (depths.start, block, left) =
                    (start + left.min(depths.end - start), block + stride, len);
                (start < depths.end).then_some((start..depths.start, this))
            },
        )
    }

    /// Reads those of one of the [`blocks`](Self::blocks).
    #[inline(always)]
    pub(super) fn read_factors<I: Isa>(&self, isa: I, first: usize, factors: &mut Factors) {
        let (Some(scaling), across) = (&self.format.scaling, 1 - self.depth_axis) else { return };
        if scaling.block[across] > 1 || self.columns < self.width {
            return self.repeat_factors(scaling, first, factors);
        }
        let (ops, lists) = (isa.f32(), self.lists(first, 1));
        for column in (0..self.width).step_by(ops.len()) {
            // SAFETY: the column is within the panel.
            let [scales, zeros] = unsafe { lists.load(isa, 0, column) };
            ops.store(scales, &mut factors.scales[column..]);
            ops.store(zeros, &mut factors.zeros[column..]);
        }
    }

    /// Whether it is as wide as a panel can be, with no padding.
    pub fn is_full(&self) -> bool {
        self.columns == panel_width()
    }

    /// The factors of `count` [`blocks`](Self::blocks) from `first` on, where each column has its own.
    #[inline(always)]
    pub(super) fn lists(&self, first: usize, count: usize) -> Lists<'_> {
        let scaling = self.format.scaling.as_ref().expect("it has factors");
        let (first, stride) =
            (first + self.corner[1 - self.depth_axis], scaling.strides[self.depth_axis]);
        let list = |at: usize, size: usize| {
            &self.memory[at + first * size..][..((count - 1) * stride + self.width) * size]
        };
        let zeros = match scaling.zeros {
            Zeros::All(zero) => ZeroList::All(f32::from(zero) + self.offset()),
            Zeros::Bytes(at) if self.format.encoding.dtype() == DType::I8 => {
                ZeroList::Signed(list(at, 1), self.offset())
            }
            Zeros::Bytes(at) => ZeroList::Unsigned(list(at, 1)),
            Zeros::Floats(at) => ZeroList::Floats(list(at, size_of::<f32>()), self.offset()),
        };
        Lists {
            scales: list(scaling.scales_at, size_of::<f32>()),
            zeros,
            stride,
            width: self.width,
        }
    }

    /// For columns that share their factors. The blocks at this depth start with the number `first`.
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

/// Some rows of the grid of factors, from a panel's first column on.
#[derive(Clone, Copy)]
pub(super) struct Lists<'a> {
    scales: &'a [u8],
    zeros: ZeroList<'a>,
    stride: usize,
    width: usize,
}

/// A number beside a list is added to each entry.
#[derive(Clone, Copy)]
enum ZeroList<'a> {
    All(f32),
    Signed(&'a [u8], f32),
    Unsigned(&'a [u8]),
    Floats(&'a [u8], f32),
}

impl Lists<'_> {
    /// A vector of scales and one of zero points.
    ///
    /// # Safety
    /// The row must be among these, and the vector's columns within the panel.
    #[inline(always)]
    pub unsafe fn load<I: Isa>(&self, isa: I, row: usize, column: usize) -> [I::F32; 2] {
        let ops = isa.f32();
        let entries = |list: &[u8], size: usize| {
            let entries = list.as_ptr().wrapping_add((row * self.stride + column) * size);
            // The rows of the grid are far apart, so no hardware will look for the next panel's.
            prefetch(entries.wrapping_add(self.width * size));
            entries
        };
        // SAFETY: the lists span those rows and columns.
        unsafe {
            let zeros = match self.zeros {
                ZeroList::All(zero) => ops.splat(zero),
                ZeroList::Signed(list, term) => {
                    ops.add(i8::load(isa, entries(list, 1).cast()), ops.splat(term))
                }
                ZeroList::Unsigned(list) => u8::load(isa, entries(list, 1)),
                ZeroList::Floats(list, term) => {
                    ops.add(ops.load_ptr(entries(list, size_of::<f32>()).cast()), ops.splat(term))
                }
            };
            [ops.load_ptr(entries(self.scales, size_of::<f32>()).cast()), zeros]
        }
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
        let Self { panel, depths, mut to, .. } = self;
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
            for (depths, block) in panel.blocks(depths) {
                panel.read_factors(isa, block, &mut factors);
                let len = depths.len() * width;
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
                (from, to) = (from.add(len), to.add(len));
            }
        }
    }
}
