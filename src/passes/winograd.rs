//! Choosing the convolutions that may use Winograd's method.
//!
//! Its rounding errors are harmless in a learned network. They are not where a direct sum would
//! have been exact, as in counting the pixels of a mask, nor where a later operator turns a small
//! error into a large one.

use std::sync::Arc;

use super::weights::Weights;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Node, Operator, Precision, Program, Role};
use crate::ops::{
    ArgExtreme, Binary, Cast, Comparison, Conv, ConvTranspose, MatMul, MatMulInteger, Pool,
    Pooling, Reduce, Softmax, Statistic, Unary,
};

pub(super) fn run(program: &mut Program) -> Result<()> {
    let (is_fragile, is_whole) = (fragile_values(program), whole_values(program));
    let producers = program.producers();
    for index in 0..program.nodes.len() {
        let node = &program.nodes[index];
        if let Some(Conv { window, groups, .. }) = node.operator.downcast()
            && !is_fragile[node.outputs[0]]
            && !is_whole[node.inputs[0]]
            && let filters = program.values[node.inputs[1]].known.as_ref()
            && filters.is_some_and(|it| it.shape().ends_with(&[3, 3]))
            && let Some(filters) = Weights::new(program, &producers).elements(node.inputs[1])
            && are_learned(&filters)
        {
            let conv = Conv { window: window.clone(), groups: *groups, may_use_winograd: true };
            program.nodes[index].operator = Arc::new(conv);
        }
    }
    Ok(())
}

/// For each value, whether it reaches a root, a comparison or a rounding without being mixed with
/// many others on the way.
fn fragile_values(program: &Program) -> Vec<bool> {
    let mut is_fragile = vec![false; program.values.len()];
    for node in program.nodes.iter().rev() {
        let passes_on = !mixes(&*node.operator) && node.outputs.iter().any(|&id| is_fragile[id]);
        if passes_on || magnifies_errors(program, node) {
            node.inputs_as(Role::Data).for_each(|id| is_fragile[id] = true);
        }
    }
    is_fragile
}

/// Whether it sums many elements, and so has rounding errors like Winograd's of its own.
fn mixes(operator: &dyn Operator) -> bool {
    use Statistic::{L2, Mean, Sum};
    matches!(operator.downcast(), Some(Reduce { statistic: L2 | Mean | Sum, .. }))
        || operator.is::<Conv>()
        || operator.is::<ConvTranspose>()
        || operator.is::<MatMul>()
        || operator.is::<MatMulInteger>()
        || operator.is::<Softmax>()
}

fn magnifies_errors(program: &Program, node: &Node) -> bool {
    use Unary::{Ceil, Floor, Log, Round, Sign, Sqrt};
    let operator = &node.operator;
    let is_square = || {
        let exponent = program.constant(node.inputs[1]).map(Tensor::as_slice::<f32>);
        matches!(exponent, Some(Ok([2.0])))
    };
    matches!(operator.downcast(), Some(Ceil | Floor | Log | Round | Sign | Sqrt))
        || matches!(operator.downcast(), Some(Binary::Mod | Binary::Rem))
        || (operator.downcast() == Some(&Binary::Pow) && !is_square())
        || matches!(operator.downcast(), Some(Cast(to)) if !to.is_float())
        || matches!(operator.downcast(), Some(Pool { kind: Pooling::MaxWithIndices { .. }, .. }))
        || operator.is::<Comparison>()
        || operator.is::<ArgExtreme>()
}

/// For each value, whether it is a mask or integers, at most cast and moved about.
fn whole_values(program: &Program) -> Vec<bool> {
    let mut is_whole = Vec::from_iter(program.values.iter().map(|it| !it.dtype.is_float()));
    for node in &program.nodes {
        let operator = &node.operator;
        let moves = operator.precision() == Precision::Either && !operator.is_elementwise();
        if (moves || operator.is::<Cast>()) && node.inputs_as(Role::Data).all(|id| is_whole[id]) {
            node.outputs.iter().for_each(|&id| is_whole[id] = true);
        }
    }
    is_whole
}

/// Whether no filter was written by hand. Training leaves some that are all but dead, and those
/// can look as if they were.
fn are_learned(filters: &Tensor) -> bool {
    let (Ok(weights @ [_, ..]), [count, ..]) = (filters.as_slice::<f32>(), filters.shape()) else {
        return false;
    };
    let largest = |weights: &[f32]| weights.iter().fold(0.0, |most, it| it.abs().max(most));
    let suspects = weights.chunks(weights.len() / count).filter(|it| looks_written(it));
    suspects.map(largest).reduce(f32::max).is_none_or(|it| it < largest(weights) / 32.0)
}

/// A filter that was written by hand has few distinct weights, or short binary fractions whose sums
/// are exact.
fn looks_written(filter: &[f32]) -> bool {
    const FEW: usize = 8;
    let mut distinct = Vec::new();
    filter.iter().all(|weight| {
        if (weight * 4096.0).fract() != 0.0 && !distinct.contains(weight) {
            distinct.push(*weight);
        }
        distinct.len() <= FEW
    })
}
