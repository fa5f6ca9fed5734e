//! Storing weights in the layout of the code that reads them.

use std::collections::HashMap;

use crate::backend::Executes;
use crate::base::error::Result;
use crate::ir::{Node, Operand, Program};
use crate::lower::WeightLayout;

/// Rearranges constants as the CPU code that reads them wants them.
pub(super) fn run(program: &mut Program) -> Result<()> {
    let mut uses = program.use_counts();
    let mut packed = HashMap::new();
    let mut nodes = std::mem::take(&mut program.nodes);
    for Node { operator, label, site, inputs, .. } in &mut nodes {
        if program.sites[*site].executes() != Executes::HostTasks {
            continue;
        }
        for (index, input) in inputs.iter_mut().enumerate() {
            let Some(Operand { ty, value: Some(value), .. }) = program.values[*input].known.clone()
            else {
                continue;
            };
            let Some(packing) = WeightLayout::of(&**operator, index, &ty) else { continue };
            let original = *input;
            *input = match packed.get(&(original, packing)) {
                Some(&id) => id,
                None => {
                    let memory = packing.apply(&value).map_err(|error| error.within(&label))?;
                    let operand = Operand { ty, value: None, packed: Some(memory) };
                    program.add_value(value.dtype(), Some(operand))
                }
            };
            packed.insert((original, packing), *input);
            program.release(original, &mut uses);
        }
    }
    program.nodes = nodes;
    Ok(())
}
