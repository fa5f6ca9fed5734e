//! A stack of matrices, wherever its elements lie.

use super::movement::View;
use crate::lower::context::Slot;
use crate::lower::walk::{Walk, strides};

/// All strides count elements, and are 0 along an axis that is broadcast.
#[derive(Clone)]
pub(crate) struct Matrices {
    pub slot: Slot,
    batch: Vec<isize>,
    /// From row to row, and from column to column.
    pub strides: [usize; 2],
}

impl Matrices {
    /// From each axis's length and stride, broadcast to `rank` axes before the last two.
    pub fn new(slot: Slot, axes: &[(usize, isize)], rank: usize) -> Self {
        let mut batch = vec![0; rank + 2 - axes.len()];
        batch.extend(axes.iter().map(|&(len, stride)| if len == 1 { 0 } else { stride }));
        let strides = [batch[rank], batch[rank + 1]].map(isize::unsigned_abs);
        batch.truncate(rank);
        Self { slot, batch, strides }
    }

    /// A row-major tensor.
    pub fn dense(slot: Slot, shape: &[usize], rank: usize) -> Self {
        Self::new(slot, &Vec::from_iter(shape.iter().copied().zip(strides(shape))), rank)
    }

    /// Splits the last axis of the batch into groups and their members. If `is_shared`, the stack has
    /// only one matrix for each group.
    pub fn grouped(mut self, members: usize, is_shared: bool) -> Self {
        if let Some(stride) = self.batch.pop_if(|_| members > 1) {
            self.batch.extend(if is_shared {
                [stride, 0]
            } else {
                [stride * members as isize, stride]
            });
        }
        self
    }

    /// All the elements, for matrices of these sizes in this batch.
    pub fn view(&self, batch: &[usize], sizes: [usize; 2]) -> View {
        let strides = self.batch.iter().copied().chain(self.strides.map(|it| it as isize));
        let lens = batch.iter().copied().chain(sizes);
        View { start: 0, axes: lens.zip(strides).map(|(len, stride)| (len, [stride])).collect() }
    }

    /// Where each of several stacks has each matrix of a batch.
    pub fn walk<const N: usize>(batch: &[usize], stacks: [&Self; N]) -> Walk<N> {
        Walk::new((0..batch.len()).map(|axis| (batch[axis], stacks.map(|it| it.batch[axis]))))
    }
}
