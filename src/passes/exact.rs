//! Withdrawing a model's permission to round activations, where no rewrite may change a result.

use std::sync::Arc;

use crate::base::error::Result;
use crate::ir::Program;
use crate::ops::MatMul;

pub(super) fn run(program: &mut Program) -> Result<()> {
    for node in &mut program.nodes {
        if node.operator.downcast() == Some(&MatMul::Coarse) {
            node.operator = Arc::new(MatMul::Stacked);
        }
    }
    Ok(())
}
