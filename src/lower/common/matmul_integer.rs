//! A MatMulInteger as a batch of products.

use super::matmul::MatrixStack;
use crate::base::dtype::DType;
use crate::ir::Operand;
use crate::lower::walk::{Walk, joint_shape};

#[derive(Clone)]
pub(crate) struct IntegerProduct {
    /// To the numbers of each result's two matrices.
    pub batches: Walk<2>,
    pub left_matrices: usize,
    pub rows: usize,
    pub right: MatrixStack,
    pub dtypes: [DType; 2],
    /// For each side, its zero points' strides per matrix and per row or column.
    pub zeros: [[usize; 2]; 2],
}

impl IntegerProduct {
    pub fn new(inputs: &[Operand]) -> Self {
        let (a, b) = (inputs[0].shape(), inputs[1].shape());
        let (stacks, right) = ([batch_of(a), batch_of(b)], right_of(b));
        let rows = if a.len() > 1 { a[a.len() - 2] } else { 1 };
        let mut product = Self {
            batches: Walk::broadcasting(&joint_shape(stacks[0], stacks[1]), stacks),
            left_matrices: stacks[0].iter().product(),
            rows,
            right,
            dtypes: [0, 1].map(|side| inputs[side].ty.dtype()),
            zeros: [2, 3].map(|input| zero_strides(inputs[input].shape())),
        };
        let [per_matrix, per_row] = product.zeros[0];
        if right.matrices == 1 && per_matrix == rows * per_row {
            // Every matrix meets the same right operand, so they are one tall matrix.
            product.rows *= std::mem::replace(&mut product.left_matrices, 1);
            product.batches = Walk::new([]);
        }
        product
    }
}

/// The axes before the last two.
fn batch_of(shape: &[usize]) -> &[usize] {
    &shape[..shape.len().saturating_sub(2)]
}

pub(crate) fn right_of(shape: &[usize]) -> MatrixStack {
    let batch = batch_of(shape);
    let (depth, columns) = (shape[batch.len()], shape.get(batch.len() + 1).copied().unwrap_or(1));
    MatrixStack { matrices: batch.iter().product(), depth, columns, transposed: false }
}

/// The strides of zero points from matrix to matrix, and from row to row or column to column.
fn zero_strides(shape: &[usize]) -> [usize; 2] {
    let batch = batch_of(shape);
    let each: usize = shape[batch.len()..].iter().product();
    [if batch.iter().all(|&len| len == 1) { 0 } else { each }, usize::from(each > 1)]
}
