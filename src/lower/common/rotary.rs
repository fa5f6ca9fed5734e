//! What the implementations of rotary embeddings start from.

use crate::lower::context::Lowering;
use crate::lower::walk::Walk;

/// From each row of one of the results to the numbers of its tensor's row and of its angles'.
pub(crate) fn rotated_rows(cx: &Lowering<'_>, tensor: usize) -> Walk<2> {
    let shapes = [cx.outputs[tensor].shape(), cx.inputs[2 + tensor].shape(), cx.inputs[0].shape()];
    let [result, x, angles] = shapes.map(|shape| &shape[..shape.len() - 1]);
    Walk::broadcasting(result, [x, angles])
}
