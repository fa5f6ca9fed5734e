//! Dropping the operators that, with these shapes, give their input as it is.
//!
//! They cost no command, but would keep their neighbours from being fused. A reverse pass is full of
//! them, since it is built for whatever shapes a run may have.

use crate::base::error::Result;
use crate::ir::Program;
use crate::ops::{Repeat, Reshape, StopGradient};

pub(super) fn run(program: &mut Program) -> Result<()> {
    let mut sites = vec![0; program.values.len()];
    let mut is_root = vec![false; program.values.len()];
    program.roots().for_each(|id| is_root[id] = true);
    program.rewrite(|program, node| {
        let operator = &node.operator;
        let may_be_idle =
            operator.is::<Reshape>() || operator.is::<Repeat>() || operator.is::<StopGradient>();
        let shape = |id| program.info(id).map(|it| it.shape);
        // An operator that computes nothing still brings its value to its site.
        let is_idle = may_be_idle
            && !is_root[node.outputs[0]]
            && sites[node.inputs[0]] == node.site
            && shape(node.inputs[0]).is_some_and(|it| Some(it) == shape(node.outputs[0]));
        if is_idle {
            program.replace(node.outputs[0], node.inputs[0]);
        }
        node.outputs.iter().for_each(|&id| sites[id] = node.site);
        !is_idle
    });
    Ok(())
}
