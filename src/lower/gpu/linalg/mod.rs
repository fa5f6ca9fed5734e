//! Matrix products, by a vendor's BLAS or by our own kernels.

pub(crate) mod blas_lt;
pub(crate) mod dense;
pub(crate) mod epilogue;
pub(crate) mod tiles;

use tiles::dispatch_product;

use super::weights::widen;
use crate::backend::{Gemm, Op};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::lower::common::matmul::Factors;
use crate::lower::context::{Lowering, Slot};
use crate::lower::walk::Walk;
use crate::ops::MatMul;

/// The most rows for which narrow weights are not worth widening.
const FEW_ROWS: usize = 32;

/// The most weights that are in `f32` at once: 16 MiB, which a large card's cache holds.
const WIDENED: usize = 4 << 20;

/// A BLAS steps through a stack by one stride, and only one narrow matrix is widened for it.
pub(crate) fn suits_blas(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    let factors = Factors::new(operator, cx);
    let is_narrow_stack = has_narrow_weights(cx) && factors.right.batch.iter().any(|&len| len > 1);
    factors.batches().is_flat() && factors.left.depth.0 > 0 && !is_narrow_stack
}

/// For a few rows, widening would take longer than the product.
pub(crate) fn pays_for_blas(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    !has_narrow_weights(cx) || Factors::new(operator, cx).left.kept.0 > FEW_ROWS
}

fn has_narrow_weights(cx: &Lowering<'_>) -> bool {
    cx.inputs[1].format().is_some_and(|it| it.is_narrow())
}

/// The operator's product of `f32`, from its inputs to its output.
fn whole_gemm(operator: &MatMul, cx: &Lowering<'_>) -> Gemm<Slot> {
    let factors @ Factors { left, right } = &Factors::new(operator, cx);
    let batches = factors.batches().scaled([left.matrix_len(), right.matrix_len()]);
    let ([left_stride, right_stride], rows, columns, depth) =
        (batches.inner_strides(), left.kept.0, right.kept.0, left.depth.0);
    Gemm {
        label: cx.label.clone(),
        inputs: vec![Slot::Input(0), Slot::Input(1)],
        dtype: DType::F32,
        output: Slot::Output(0),
        sizes: [batches.len(), rows, columns, depth],
        transposed: [left.depth.1 > 1, right.kept.1 > 1],
        batch_strides: [left_stride as usize, right_stride as usize, rows * columns],
        output_start: 0,
        output_row_stride: columns,
        accumulates: false,
    }
}

/// Narrow weights are widened for it, some columns at a time.
pub(crate) fn blas_matmul(operator: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    let whole = whole_gemm(operator, cx);
    let ([batches, rows, columns, depth], column_stride) =
        (whole.sizes, Factors::new(operator, cx).right.kept.1);
    if !has_narrow_weights(cx) {
        cx.push(Op::Gemm(whole));
    } else {
        let step = (WIDENED / depth).clamp(1, columns);
        let widened = cx.scratch(step * depth * size_of::<f32>());
        for first in (0..columns).step_by(step) {
            let len = step.min(columns - first);
            let part =
                if whole.transposed[1] { [len, depth, depth] } else { [depth, len, columns] };
            widen(cx, first * column_stride, part, widened);
            cx.push(Op::Gemm(Gemm {
                inputs: vec![Slot::Input(0), widened],
                sizes: [batches, rows, len, depth],
                output_start: first,
                ..whole.clone()
            }));
        }
    }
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
