//! The panel layout of a product's right operand.
//!
//! Packed, a matrix is a row of panels, and a panel is `depth` rows of [`panel_width`] elements.
//! The last panel is only as many vectors wide as it needs, and is filled up with zeros.

use std::sync::Arc;

use super::tile::panel_width;
use crate::backend::cpu::{self, Threads};
use crate::base::error::{Result, invalid};
use crate::base::host_memory::HostMemory;
use crate::base::tensor::Tensor;
use crate::lower::common::matmul::MatrixStack;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::layout::transposition::transpose;
use crate::platform::simd::lanes;

impl MatrixStack {
    /// Packs a constant.
    pub fn apply(&self, tensor: &Tensor) -> Result<Arc<HostMemory>> {
        let mut packed = cpu::allocate(self.bytes()?)?;
        let bytes = Arc::get_mut(&mut packed).expect("the memory is new").bytes_mut();
        self.pack(tensor.as_slice()?, bytemuck::cast_slice_mut(bytes), &Threads::single());
        Ok(packed)
    }

    /// The packed form of an operator's input, emitting the task that makes it if it is not so
    /// already.
    pub fn of_input(self, cx: &mut Lowering<'_>, input: usize) -> Result<Slot> {
        if cx.inputs[input].packed.is_some() {
            return Ok(Slot::Input(input));
        }
        let packed = cx.scratch(self.bytes()?);
        cx.host_on(vec![Slot::Input(input)], packed, move |args| {
            let (from, threads) = (args.input(0), args.threads);
            self.pack(from, args.output(0), threads);
            Ok(())
        });
        Ok(packed)
    }

    /// The elements of one packed matrix.
    pub fn matrix_len(&self) -> usize {
        self.depth * self.columns.next_multiple_of(lanes())
    }

    fn bytes(&self) -> Result<usize> {
        let factors = [self.matrices, self.depth, self.columns.next_multiple_of(lanes())];
        let bytes = factors.into_iter().try_fold(size_of::<f32>(), usize::checked_mul);
        bytes.ok_or_else(|| invalid!("{factors:?} is larger than the address space"))
    }

    fn pack(&self, from: &[f32], to: &mut [f32], threads: &Threads) {
        if to.is_empty() {
            return;
        }
        let (len, width) = (self.matrix_len(), panel_width());
        threads.split(to, len, |start, to| {
            let sources = from.chunks_exact(self.depth * self.columns).skip(start / len);
            for (matrix, source) in to.chunks_exact_mut(len).zip(sources) {
                for (first, panel) in
                    (0..).step_by(width).zip(matrix.chunks_mut(self.depth * width))
                {
                    self.pack_panel(source, first, panel);
                }
            }
        });
    }

    fn pack_panel(&self, source: &[f32], first: usize, panel: &mut [f32]) {
        let width = panel.len() / self.depth;
        let columns = width.min(self.columns - first);
        for (k, row) in panel.chunks_exact_mut(width).enumerate() {
            if !self.transposed {
                row[..columns].copy_from_slice(&source[k * self.columns + first..][..columns]);
            }
            if columns < width {
                row[columns..].fill(0.0);
            }
        }
        if self.transposed {
            let (from, sides) =
                (&source[first * self.depth..][..columns * self.depth], [columns, self.depth]);
            // SAFETY: `from` has `columns` rows of `depth`, and the panel `depth` rows of `width`.
            unsafe { transpose(from.as_ptr(), self.depth, panel.as_mut_ptr(), width, sides) };
        }
    }
}
