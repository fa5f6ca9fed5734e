//! A value's number of dimensions, for importers of operators whose meaning depends on it.

use super::Var;
use crate::ir::{Assumptions, Expr, Program, TensorInfo, ValueId, infer_symbolic};

/// The most operators that are looked at, so that importing stays linear in a model's size.
const REACH: usize = 256;

impl Var {
    /// How many dimensions it has, if a few operators lead to it from values whose ranks are known.
    pub(crate) fn rank(&self) -> Option<usize> {
        info(&self.graph.0.program.lock(), self.id, &mut { REACH }).map(|it| it.rank())
    }
}

fn info(program: &Program, id: ValueId, reach: &mut usize) -> Option<TensorInfo> {
    let value = &program.values[id];
    if let Some(operand) = &value.known {
        return Some(operand.into());
    }
    if let Some(input) = program.index_of_input(id) {
        let rank = program.inputs[input].0.dims.as_ref()?.len();
        return Some(TensorInfo::new(value.dtype, vec![Expr::Unknown; rank]));
    }
    *reach = reach.checked_sub(1)?;
    let node = &program.nodes[program.index_of_producer(id)?];
    let inputs: Vec<_> =
        node.inputs.iter().map(|&it| info(program, it, reach)).collect::<Option<_>>()?;
    let outputs = infer_symbolic(&*node.operator, &inputs, &Assumptions::new(true)).ok()?;
    outputs.into_iter().nth(node.outputs.iter().position(|&it| it == id)?)
}
