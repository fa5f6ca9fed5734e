//! Local rewrites that change no result, and hide no failure.
//!
//! That rules out much of school algebra: `x + 0` turns -0 into 0, `x * 0` and `x - x` keep a NaN,
//! `x / x` may divide by zero, and float sums depend on their order.

use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Node, Program, ValueId};
use crate::ops::{Binary, Cast, Unary};

pub(super) fn run(program: &mut Program) -> Result<()> {
    let mut producers = vec![None; program.values.len()];
    program.rewrite(|program, node| {
        let producer = |id: ValueId| Some(&program.nodes[(*producers.get(id)?)?]);
        let equal = without_neutral(program, node)
            .or_else(|| without_idle_cast(program, node))
            .or_else(|| without_repeat(program, node, producer(*node.inputs.first()?)?));
        // An operator that computes nothing still brings its value to its site.
        let is_here = |&id: &ValueId| producer(id).map_or(0, |it| it.site) == node.site;
        if let Some(equal) = equal.filter(is_here) {
            program.options.log(2, format_args!("{} changes nothing, and is dropped", node.label));
            program.replace(node.outputs[0], equal);
            return false;
        }
        multiply_by_reciprocal(program, node);
        node.outputs.iter().for_each(|&id| producers[id] = Some(program.nodes.len()));
        true
    });
    Ok(())
}

/// The `x` of `x * 1` and its like.
fn without_neutral(program: &Program, node: &Node) -> Option<ValueId> {
    let (neutral, commutes) = match node.operator.downcast()? {
        Binary::Add => (-0.0, true),
        Binary::Sub => (0.0, false),
        Binary::Mul => (1.0, true),
        Binary::Div | Binary::Pow => (1.0, false),
        _ => return None,
    };
    let ty = |id: ValueId| program.values[id].known.as_ref().map(|it| &it.ty);
    let leaves = |x: ValueId, other: ValueId| {
        let constant = program.constant(other)?;
        let keeps_shape =
            constant.shape().is_empty() || ty(x).is_some() && ty(x) == ty(node.outputs[0]);
        (keeps_shape && is_all(constant, neutral)).then_some(x)
    };
    let (a, b) = (node.inputs[0], node.inputs[1]);
    leaves(a, b).or_else(|| leaves(b, a).filter(|_| commutes))
}

/// Widening leaves a cast to `f32` with nothing to do, and it would hide a pattern.
fn without_idle_cast(program: &Program, node: &Node) -> Option<ValueId> {
    let &Cast(to) = node.operator.downcast()?;
    Some(node.inputs[0]).filter(|&id| program.values[id].dtype == to)
}

/// Compares bits, to tell -0 from 0.
fn is_all(tensor: &Tensor, value: f32) -> bool {
    let wanted = if tensor.dtype().is_float() { value.into() } else { value as i64 as f64 };
    (0..tensor.len()).all(|index| tensor.number(index).to_bits() == wanted.to_bits())
}

/// What a second `Relu` gives, or a cast back from a dtype that lost nothing.
fn without_repeat(program: &Program, node: &Node, inner: &Node) -> Option<ValueId> {
    if [node, inner].iter().all(|it| it.operator.downcast() == Some(&Unary::Relu)) {
        return Some(node.inputs[0]);
    }
    let (&Cast(to), &Cast(via)) = (node.operator.downcast()?, inner.operator.downcast()?);
    let is_lossless = to.is_float() == via.is_float()
        // Two floats of one size divide their bits differently.
        && (to.size() < via.size() || to.size() == via.size() && !to.is_narrow_float())
        && ![to, via].contains(&DType::Bool);
    Some(inner.inputs[0]).filter(|&id| is_lossless && program.values[id].dtype == to)
}

/// Only a power of two has an exact reciprocal. A GPU may take a subnormal one for zero.
fn multiply_by_reciprocal(program: &mut Program, node: &mut Node) {
    const FRACTION: u32 = (1 << (f32::MANTISSA_DIGITS - 1)) - 1;
    if node.operator.downcast() == Some(&Binary::Div)
        && let Some(constant) = program.constant(node.inputs[1])
        && constant.ty().rank() == 0
        && let Ok(&[divisor]) = constant.as_slice::<f32>()
        && divisor.to_bits() & FRACTION == 0
        && divisor.recip().is_normal()
    {
        program.options.log(2, format_args!("{} becomes a product", node.label));
        node.inputs[1] = program.add_constant(Tensor::scalar(divisor.recip()));
        node.operator = Arc::new(Binary::Mul);
    }
}
