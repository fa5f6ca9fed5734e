//! Importers of the operators that are a MatMul of rearranged operands.

use super::movement::reshaped;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::ops;

pub(super) fn fused_matmul(n: &mut Node<'_>) -> Result<Var> {
    let (a, b) = (n.input(0)?, n.input(1)?);
    let dtype = ops::all_floats(&[a.dtype(), b.dtype()])?[0];
    let mut operand = |x: Var, [matrices, batch]: [&str; 2]| {
        let x = x.cast(DType::F32)?;
        match (n.flag(batch, false)?, n.flag(matrices, false)?) {
            (false, false) => Ok(x),
            (false, true) => regrouped(&x, -2, [0, 2, 1]),
            (true, false) => regrouped(&x, 1, [1, 0, 2]),
            (true, true) => regrouped(&x, 1, [1, 2, 0]),
        }
    };
    let (a, b) = (operand(a, ["transA", "transBatchA"])?, operand(b, ["transB", "transBatchB"])?);
    a.matmul(&b)?.mul(n.float("alpha")?.unwrap_or(1.0))?.narrowed_to(dtype)
}

/// Puts three groups of axes in another order, at any rank: those before `cut`, those from there
/// up to the last, and the last.
fn regrouped(x: &Var, cut: i64, order: [usize; 3]) -> Result<Var> {
    let groups = [x.sizes(0, cut)?, x.sizes(cut, -1)?, x.sizes(-1, i64::MAX)?];
    let lens: Vec<_> = groups.iter().map(|it| it.product([0], true)).collect::<Result<_>>()?;
    let moved = x.resized(&Var::concat(&lens, 0)?)?.transpose(order.map(|group| group as i64))?;
    reshaped(&moved, &order.map(|group| &groups[group]))
}

/// Each row is multiplied by a copy of each matrix that it selects.
pub(super) fn grouped_matmul(n: &mut Node<'_>) -> Result<Var> {
    let (rows, weights, groups) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let dtype = ops::all_floats(&[rows.dtype(), weights.dtype()])?[0];
    let (rows, matrices) = (rows.cast(DType::F32)?, weights.cast(DType::F32)?.gather(&groups, 0)?);
    let mut products = match n.flag("transB", false)? {
        true => matrices.matmul(&rows.unsqueeze([1, 3])?)?.squeeze([3])?,
        false => rows.unsqueeze([1, 2])?.matmul(&matrices)?.squeeze([2])?,
    };
    if let Some(bias) = n.optional_input(3) {
        products = products.add(&bias.in_f32("the bias")?.gather(&groups, 0)?)?;
    }
    products.narrowed_to(dtype)
}
