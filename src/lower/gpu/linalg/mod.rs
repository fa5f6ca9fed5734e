//! Matrix products, by a vendor's BLAS or by our own tiled kernel.

mod epilogue;
pub(crate) mod tiles;

use tiles::dispatch_product;

use crate::backend::{Gemm, Op};
use crate::base::error::Result;
use crate::lower::common::matmul::Factors;
use crate::lower::context::{Lowering, Slot};
use crate::lower::walk::Walk;
use crate::ops::MatMul;

/// A BLAS steps through a stack by one stride.
pub(crate) fn suits_blas(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    let factors = Factors::new(operator, cx);
    factors.batches().is_flat() && factors.left.depth.0 > 0
}

pub(crate) fn blas_matmul(operator: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    let factors @ Factors { left, right } = &Factors::new(operator, cx);
    let batches = factors.batches().scaled([left.matrix_len(), right.matrix_len()]);
    let ([left_stride, right_stride], rows, columns) =
        (batches.inner_strides(), left.kept.0, right.kept.0);
    cx.push(Op::Gemm(Gemm {
        label: cx.label.clone(),
        inputs: [Slot::Input(0), Slot::Input(1)],
        output: Slot::Output(0),
        sizes: [batches.len(), rows, columns, left.depth.0],
        transposed: [left.depth.1 > 1, right.kept.1 > 1],
        batch_strides: [left_stride as usize, right_stride as usize, rows * columns],
        output_start: 0,
        output_row_stride: columns,
        accumulates: false,
    }));
    cx.epilogue.apply(cx);
    Ok(())
}

pub(crate) fn tiled_matmul(operator: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    let factors @ Factors { left, right } = &Factors::new(operator, cx);
    let (batch, rows, columns) = (factors.batch(), left.kept.0, right.kept.0);
    let batches = Walk::broadcasting(&batch, [left.batch, right.batch, &batch]);
    let batches = batches.scaled([left.matrix_len(), right.matrix_len(), rows * columns]);
    let stacks = [
        (Slot::Input(0), [left.kept.1, left.depth.1]),
        (Slot::Input(1), [right.depth.1, right.kept.1]),
        (Slot::Output(0), [columns, 1]),
    ];
    dispatch_product(cx, &batches, [rows, columns, left.depth.0], stacks, cx.epilogue);
    Ok(())
}
