//! A stack of matrices, wherever its elements lie.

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

    /// Where each of several stacks has each matrix of a batch.
    pub fn walk<const N: usize>(batch: &[usize], stacks: [&Self; N]) -> Walk<N> {
        Walk::new((0..batch.len()).map(|axis| (batch[axis], stacks.map(|it| it.batch[axis]))))
    }
}
