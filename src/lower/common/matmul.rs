//! A matmul as a batch of products of strided matrices.

use crate::lower::context::Lowering;
use crate::lower::walk::{Walk, joint_shape};
use crate::ops::{MatMul, StackAxes};

/// An operand as a stack of dense matrices.
pub(crate) struct Stack<'a> {
    pub batch: &'a [usize],
    /// The length along which products are summed, and its stride.
    pub depth: (usize, usize),
    /// The same for the rows of a left operand, or the columns of a right one.
    pub kept: (usize, usize),
}

impl<'a> Stack<'a> {
    pub fn new(operator: &MatMul, operand: usize, shape: &'a [usize]) -> Option<Self> {
        let StackAxes { batch, depth, kept, is_depth_outer } = operator.axes(operand, shape)?;
        Some(match kept {
            None => Self { batch, depth: (depth, 1), kept: (1, 0) },
            Some(kept) if is_depth_outer => Self { batch, depth: (depth, kept), kept: (kept, 1) },
            Some(kept) => Self { batch, depth: (depth, 1), kept: (kept, depth) },
        })
    }

    /// The same matrix, if memory holds its transpose.
    pub fn flipped(self) -> Self {
        let (depth, kept) = (self.depth.0, self.kept.0);
        match self.depth.1 {
            1 => Self { depth: (depth, kept), kept: (kept, 1), ..self },
            _ => Self { depth: (depth, 1), kept: (kept, depth), ..self },
        }
    }

    pub fn matrix_len(&self) -> usize {
        self.depth.0 * self.kept.0
    }
}

pub(crate) struct Factors<'a> {
    pub left: Stack<'a>,
    pub right: Stack<'a>,
}

impl<'a> Factors<'a> {
    pub fn new(operator: &MatMul, cx: &Lowering<'a>) -> Self {
        let stack =
            |it: usize| Stack::new(operator, it, cx.inputs[it].shape()).expect("it is checked");
        let (mut left, mut right) = (stack(0), stack(1));
        if cx.inputs[1].format().is_some_and(|it| it.is_transposed) {
            right = right.flipped();
        }
        if right.batch.iter().all(|&len| len == 1) && left.depth.1 == 1 {
            // Every matrix meets the same right operand, so they are one tall matrix.
            left.kept = (left.kept.0 * left.batch.iter().product::<usize>(), left.depth.0);
            (left.batch, right.batch) = (&[], &[]);
        }
        Self { left, right }
    }

    pub fn batch(&self) -> Vec<usize> {
        joint_shape(self.left.batch, self.right.batch)
    }

    /// From each result to the numbers of its two matrices.
    pub fn batches(&self) -> Walk<2> {
        Walk::broadcasting(&self.batch(), [self.left.batch, self.right.batch])
    }
}

/// The right operand of a product: so many dense matrices, each of `depth` by `columns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MatrixStack {
    pub matrices: usize,
    pub depth: usize,
    pub columns: usize,
    /// Whether the source has each matrix as `columns` by `depth`.
    pub transposed: bool,
}

impl MatrixStack {
    pub fn of_right(stack: &Stack<'_>) -> Self {
        let ((columns, column_stride), matrices) = (stack.kept, stack.batch.iter().product());
        Self { matrices, depth: stack.depth.0, columns, transposed: column_stride > 1 }
    }

    /// The rows and columns of the source, with its matrices one above another.
    pub fn stored_sides(&self) -> [usize; 2] {
        match self.transposed {
            true => [self.matrices * self.columns, self.depth],
            false => [self.matrices * self.depth, self.columns],
        }
    }
}
