//! The matrix product behind MatMul and Conv.
//!
//! The right operand is packed into panels a few vectors wide, once if it is constant. The left is
//! never copied: its elements are broadcast straight from `row offset + depth offset`, which
//! describes a transposed matrix or a convolution's patches as easily as a plain one.

pub(crate) mod coarse;
pub(crate) mod narrow;
pub(crate) mod nibbles;
pub(crate) mod packing;
pub(crate) mod product;
mod read_ahead;
pub(crate) mod row;
pub(crate) mod tile;
pub(crate) mod vector;

use crate::lower::common::matmul::MatrixStack;
use product::Product;
use vector::multiply_rows;

use crate::base::error::Result;
use crate::lower::common::matmul::Factors;
use crate::lower::context::{Lowering, Slot};
use crate::lower::walk::Walk;
use crate::ops::MatMul;

/// Packing a matrix for one row would cost more than the product.
pub(crate) fn is_row_by_unpacked(operator: &MatMul, cx: &Lowering<'_>) -> bool {
    cx.inputs[1].packed.is_none() && {
        let Factors { left, right } = Factors::new(operator, cx);
        left.kept.0 == 1 && left.depth.0 > 0 && right.kept.0 > 1
    }
}

pub(crate) fn row_by_unpacked(operator: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    let factors = Factors::new(operator, cx);
    let batches = factors.batches().scaled([factors.left.matrix_len(), 1]);
    multiply_rows(cx, batches, MatrixStack::of_right(&factors.right), cx.epilogue);
    Ok(())
}

pub(crate) fn packed_matmul(operator: &MatMul, cx: &mut Lowering<'_>) -> Result<()> {
    let factors = Factors::new(operator, cx);
    let (left, packing) = (&factors.left, MatrixStack::of_right(&factors.right));
    let [rows, depth] =
        [left.kept, left.depth].map(|(len, stride)| Walk::new([(len, [stride as isize])]));
    let product =
        Product::new(factors.batches().scaled([left.matrix_len(), 1]), rows, depth, packing);
    let inputs = vec![Slot::Input(0), packing.of_input(cx, 1)];
    product.emit_with(cx, inputs, None, cx.epilogue);
    Ok(())
}
