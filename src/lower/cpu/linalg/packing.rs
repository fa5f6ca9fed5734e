//! The panel layout of a product's right operand.
//!
//! Packed, a matrix is a row of panels, and a panel is `depth` rows of [`panel_width`] elements.
//! The last panel is only as many vectors wide as it needs, and is filled up with zeros. A narrow
//! weight has the same layout, in its own dtype.

use std::ops::Range;

use super::narrow::NarrowPanels;
use super::tile::panel_width;
use crate::backend::cpu::Threads;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::host_memory::HostMemory;
use crate::lower::common::matmul::MatrixStack;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::dtypes::with_bits;
use crate::lower::cpu::layout::transposition::transpose;
use crate::platform::simd::lanes;

impl MatrixStack {
    /// The packed form of an operator's input, emitting the task that makes it if it is not so
    /// already. That of a constant may be [narrow](NarrowPanels).
    pub fn of_input(self, cx: &mut Lowering<'_>, input: usize) -> Slot {
        if cx.inputs[input].packed.is_some() {
            return Slot::Input(input);
        }
        let packed = cx.scratch(self.bytes(DType::F32));
        cx.host_on(vec![Slot::Input(input)], packed, move |args| {
            let (from, threads) = (args.input(0), args.threads);
            self.pack(DType::F32, from, args.output(0), threads);
            Ok(())
        });
        packed
    }

    /// The same in `f32`, for an operand that is small enough to be widened whole in each run.
    pub fn of_input_in_f32(self, cx: &mut Lowering<'_>, input: usize) -> Slot {
        let Some(panels) = NarrowPanels::of(&cx.inputs[input], self) else {
            return self.of_input(cx, input);
        };
        let widened = cx.scratch(self.bytes(DType::F32));
        cx.host_on(vec![Slot::Input(input)], widened, move |args| {
            let (memory, to) = (args.input(0), args.output::<f32>(0));
            for (matrix, first) in self.panels() {
                let to = &mut to[self.panel(matrix, first)];
                // SAFETY: this is room for the whole panel.
                unsafe {
                    panels.panel(memory, matrix, first).widen(0..self.depth, to.as_mut_ptr())
                };
            }
            Ok(())
        });
        widened
    }

    /// The elements of one packed matrix.
    pub fn matrix_len(&self) -> usize {
        self.depth * self.columns.next_multiple_of(lanes())
    }

    /// Of all of them. It saturates, and is then too much to allocate.
    pub fn bytes(&self, dtype: DType) -> usize {
        let factors = [self.matrices, self.depth, self.columns.next_multiple_of(lanes())];
        factors.into_iter().fold(dtype.size(), usize::saturating_mul)
    }

    /// The length of a row of the panel that starts at the column `first`.
    #[inline]
    pub fn width_from(&self, first: usize) -> usize {
        panel_width().min(self.columns - first).next_multiple_of(lanes())
    }

    /// Where the elements of that panel are.
    #[inline]
    pub fn panel(&self, matrix: usize, first: usize) -> Range<usize> {
        let start = matrix * self.matrix_len() + first * self.depth;
        start..start + self.depth * self.width_from(first)
    }

    /// The matrix and the first column of each panel.
    fn panels(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let (width, across) = (panel_width(), self.columns.div_ceil(panel_width()));
        (0..self.matrices * across).map(move |index| (index / across, index % across * width))
    }

    pub fn pack(&self, dtype: DType, from: &[u8], to: &mut [u8], threads: &Threads) {
        if to.is_empty() {
            return;
        }
        let (size, width) = (dtype.size(), panel_width());
        let len = self.matrix_len() * size;
        // Between the first elements of two columns.
        let step = if self.transposed { self.depth * size } else { size };
        threads.split(to, len, |start, to| {
            let sources = from.chunks_exact(self.depth * self.columns * size).skip(start / len);
            for (matrix, source) in to.chunks_exact_mut(len).zip(sources) {
                let panels = matrix.chunks_mut(self.depth * width * size);
                for (first, panel) in (0..).step_by(width).zip(panels) {
                    self.pack_panel(dtype, &source[first * step..], first, panel);
                }
            }
        });
    }

    /// Packs transposed matrices that are at the start of `memory`. Each panel's columns are together
    /// there, and no later than the panel will be. So the last goes first, through a copy.
    pub fn pack_in_place(&self, dtype: DType, memory: &mut [u8]) -> Result<()> {
        assert!(self.transposed);
        let (size, column) = (dtype.size(), self.depth * dtype.size());
        let mut room = HostMemory::zeroed(panel_width().min(self.columns) * column)?;
        for (matrix, first) in self.panels().rev() {
            let copy = &mut room.bytes_mut()[..panel_width().min(self.columns - first) * column];
            copy.copy_from_slice(&memory[(matrix * self.columns + first) * column..][..copy.len()]);
            let Range { start, end } = self.panel(matrix, first);
            self.pack_panel(dtype, copy, first, &mut memory[start * size..end * size]);
        }
        Ok(())
    }

    /// `source` starts with the panel's first element.
    fn pack_panel(&self, dtype: DType, source: &[u8], first: usize, panel: &mut [u8]) {
        let (size, width) = (dtype.size(), self.width_from(first));
        let columns = width.min(self.columns - first);
        let used = columns * size;
        for (k, row) in panel.chunks_exact_mut(width * size).enumerate() {
            if !self.transposed {
                row[..used].copy_from_slice(&source[k * self.columns * size..][..used]);
            }
            if columns < width {
                row[used..].fill(0);
            }
        }
        if self.transposed {
            let (from, sides) = (&source[..used * self.depth], [columns, self.depth]);
            with_bits!(dtype, T => {
                let from: &[T] = bytemuck::cast_slice(from);
                let to: &mut [T] = &mut bytemuck::cast_slice_mut(panel)[..self.depth * width];
                // SAFETY: `from` has `columns` rows of `depth`, and `to` has `depth` rows of `width`.
                unsafe { transpose(from.as_ptr(), self.depth, to.as_mut_ptr(), width, sides) }
            });
        }
    }
}
