//! How many dimensions values have, which ONNX wants stated of outputs even where their sizes vary.

use crate::base::limits::MAX_RANK;
use crate::base::tensor::TensorType;
use crate::ir::{Dim, Node, Operand, Program, infer};
use crate::lower::{are_small, evaluate};
use crate::ops::{Axes, Reduce};

/// Sizes to try for the open dimensions, until one suits the windows and reshapes on the way.
/// 1 is last, since it is the size that Squeeze removes.
const TRIALS: [usize; 6] = [2, 12, 64, 224, 960, 1];

/// None for a value that no trial reaches.
pub(super) fn of_values(program: &Program) -> Vec<Option<usize>> {
    let (mut ranks, decides_shapes) = (vec![None; program.values.len()], program.decides_shapes());
    for trial in TRIALS {
        let mut values: Vec<_> = program.values.iter().map(|it| it.known.clone()).collect();
        for (info, id) in &program.inputs {
            let size = |dim: &Dim| if let Dim::Fixed(size) = *dim { size } else { trial };
            let shape = info.dims.as_ref().map(|dims| Vec::from_iter(dims.iter().map(size)));
            let ty = shape.and_then(|shape| TensorType::new(info.dtype, &shape).ok());
            values[*id] = values[*id].take().or(ty.map(Operand::unknown));
        }
        for node in &program.nodes {
            let operands = node.inputs.iter().map(|&id| values[id].clone());
            let Some(operands) = operands.collect::<Option<Vec<_>>>() else { continue };
            let results =
                results_of(node, &operands, node.outputs.iter().any(|&id| decides_shapes[id]));
            let results = results.or_else(|| {
                let shape = vec![trial; rank_for_any_values(node, &operands)?];
                let made_up = |&id: &usize| TensorType::new(program.values[id].dtype, &shape).ok();
                node.outputs.iter().map(|id| made_up(id).map(Operand::unknown)).collect()
            });
            for (&id, result) in node.outputs.iter().zip(results.unwrap_or_default()) {
                values[id] = Some(result);
            }
        }
        for (rank, value) in ranks.iter_mut().zip(values) {
            *rank = rank.or(value.map(|it| it.ty.rank()));
        }
        if program.roots().all(|id| ranks[id].is_some()) {
            break;
        }
    }
    ranks
}

fn results_of(node: &Node, operands: &[Operand], decides_shapes: bool) -> Option<Vec<Operand>> {
    let types = infer(&*node.operator, operands).ok()?;
    if decides_shapes && are_small(&types) && node.can_evaluate(operands) {
        let results = evaluate(&*node.operator, &node.label, operands, &types).ok()?;
        return Some(results.into_iter().map(Operand::known).collect());
    }
    Some(types.into_iter().map(Operand::unknown).collect())
}

/// For an operator whose sizes or axes come from an input's values: only their number matters.
fn rank_for_any_values(node: &Node, operands: &[Operand]) -> Option<usize> {
    let (rank, count) = (operands.first()?.ty.rank(), operands.get(1)?.ty.len());
    if let Some(Reduce { axes: Axes::Given { keep_dims, .. }, .. }) = node.operator.downcast() {
        return rank.checked_sub(if *keep_dims { 0 } else { count });
    }
    let rank = match node.operator.name() {
        "CumSum" | "Dropout" | "Pad" | "Resize" | "Slice" | "Split" | "Tile" | "Trilu" => rank,
        "Expand" => rank.max(count),
        "Range" => 1,
        "Reshape" => count,
        "Squeeze" => rank.checked_sub(count)?,
        "Unsqueeze" => rank + count,
        _ => return None,
    };
    (rank <= MAX_RANK).then_some(rank)
}
