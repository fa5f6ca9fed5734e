//! Constant folding.

use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Operand, Program, infer};
use crate::lower::evaluate;

/// How many more elements a result may have than what it is made from.
const SLACK: usize = 1024;

/// Computes what depends on constants alone, unless the result is much larger than they are.
pub(super) fn run(program: &mut Program) -> Result<()> {
    let mut uses = program.use_counts();
    // Or a few operators that each double their input would fill the memory.
    let constants = program.values.iter().filter_map(|it| it.known.as_ref()?.value.as_ref());
    let largest = constants.map(Tensor::len).fold(SLACK, usize::saturating_add);
    for node in std::mem::take(&mut program.nodes) {
        let operands = node.inputs.iter().map(|&id| program.values[id].known.clone());
        if let Some(operands) = operands.collect::<Option<Vec<_>>>()
            && node.can_evaluate(&operands)
        {
            let types = infer(&*node.operator, &operands).map_err(|it| it.within(&node.label))?;
            let read = operands.iter().map(|it| it.ty.len()).fold(SLACK, usize::saturating_add);
            if types.iter().map(TensorType::len).all(|written| written <= read.min(largest)) {
                let results = evaluate(&*node.operator, &node.label, &operands, &types)?;
                for (&id, result) in node.outputs.iter().zip(results) {
                    program.values[id].known = Some(Operand::known(result));
                }
                program.options.log(2, format_args!("{} is computed now", node.label));
                node.inputs.iter().for_each(|&id| program.release(id, &mut uses));
                continue;
            }
        }
        program.nodes.push(node);
    }
    Ok(())
}
