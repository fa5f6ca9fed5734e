//! Choosing the convolutions that may use Winograd's method.
//!
//! Its rounding errors are harmless in a learned network. They are not where a direct sum would
//! have been exact, as in counting the pixels of a mask, nor where a later operator turns a small
//! error into a large one.

use std::sync::Arc;

use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Node, Program, ValueId};
use crate::ops::{Binary, Cast, Comparison, Conv, Pool, Precision, Role, Unary};

pub(super) fn run(program: &mut Program) -> Result<()> {
    let (is_fragile, is_whole) = (fragile_values(program), whole_values(program));
    for index in 0..program.nodes.len() {
        let node = &program.nodes[index];
        if let Some(Conv { window, groups, .. }) = node.operator.downcast()
            && !is_fragile[node.outputs[0]]
            && !is_whole[node.inputs[0]]
            && are_learned(program, node.inputs[1])
        {
            let conv = Conv { window: window.clone(), groups: *groups, may_use_winograd: true };
            program.nodes[index].operator = Arc::new(conv);
        }
    }
    Ok(())
}

/// For each value, whether it reaches a root, a comparison or a rounding without being mixed with
/// many others on the way, as it is in a matmul or a normalisation's mean.
fn fragile_values(program: &Program) -> Vec<bool> {
    let mut is_fragile = vec![false; program.values.len()];
    for node in program.nodes.iter().rev() {
        let operator = &node.operator;
        let passes_on = operator.elementwise().is_some()
            || operator.precision() == Precision::Either
            || operator.downcast::<Pool>().is_some();
        if magnifies_errors(program, node)
            || (passes_on && node.outputs.iter().any(|&id| is_fragile[id]))
        {
            node.inputs_as(Role::Data).for_each(|id| is_fragile[id] = true);
        }
    }
    is_fragile
}

fn magnifies_errors(program: &Program, node: &Node) -> bool {
    use Unary::{Ceil, Floor, Log, Round, Sign, Sqrt};
    let operator = &node.operator;
    let is_square = || matches!(floats(program, node.inputs[1]), [2.0]);
    matches!(operator.downcast(), Some(Ceil | Floor | Log | Round | Sign | Sqrt))
        || matches!(operator.downcast(), Some(Binary::Mod | Binary::Rem))
        || (operator.downcast() == Some(&Binary::Pow) && !is_square())
        || matches!(operator.downcast(), Some(Cast(to)) if !to.is_float())
        || operator.downcast::<Comparison>().is_some()
}

/// For each value, whether it is a mask or integers, at most cast and moved about.
fn whole_values(program: &Program) -> Vec<bool> {
    let mut is_whole = Vec::from_iter(program.values.iter().map(|it| !it.dtype.is_float()));
    for node in &program.nodes {
        let only_moves =
            node.operator.precision() == Precision::Either && node.operator.elementwise().is_none();
        if (only_moves || node.operator.downcast() == Some(&Cast(DType::F32)))
            && node.inputs_as(Role::Data).all(|id| is_whole[id])
        {
            node.outputs.iter().for_each(|&id| is_whole[id] = true);
        }
    }
    is_whole
}

/// Filters that were written by hand have few distinct weights, or short binary fractions whose
/// sums are exact. Of those that arrive at run time, nothing is known.
fn are_learned(program: &Program, filters: ValueId) -> bool {
    const FEW: usize = 32;
    let mut distinct = Vec::new();
    for weight in floats(program, filters) {
        if (weight * 256.0).fract() != 0.0 && !distinct.contains(weight) {
            distinct.push(*weight);
        }
        if distinct.len() > FEW {
            return true;
        }
    }
    false
}

/// The elements of a constant, or none for any other value.
fn floats(program: &Program, id: ValueId) -> &[f32] {
    program.constant(id).and_then(|it| it.as_slice().ok()).unwrap_or_default()
}
