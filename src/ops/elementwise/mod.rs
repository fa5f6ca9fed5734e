//! What elementwise operators share.
//!
//! Each gives only its arithmetic, as a loop for the CPU and as an expression for a GPU. The rest
//! is done for a [`Chain`] of them, and an operator by itself is a chain of one; so fusing cannot
//! change a result.

mod blocks;
mod chain;
mod loops;
mod shader;

pub(super) use blocks::{Blocks, Buffers};
pub(super) use chain::Chain;
pub(crate) use loops::Loop;
pub(crate) use shader::Expression;

use super::walk::broadcast;
use super::{Lowering, Operand};
use crate::base::error::Result;

/// The most operands of one operator.
pub(super) const MAX_OPERANDS: usize = 3;

/// An operator whose one output has, at each place, a function of its inputs' elements at that
/// place. The inputs broadcast.
pub(crate) trait Elementwise {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop;

    fn in_wgsl(&self, inputs: &[Operand]) -> Expression;
}

/// The shape rule of an operator whose inputs all broadcast.
pub(super) fn shapes(inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
    Ok(vec![inputs.iter().try_fold(Vec::new(), |shape, input| broadcast(&shape, input.shape()))?])
}

/// Lowers an operator by itself.
pub(super) fn lower(operator: &dyn Elementwise, cx: &mut Lowering<'_>) -> Result<()> {
    let mut chain = Chain::over(cx.inputs);
    chain.push(operator, (0..cx.inputs.len()).collect(), cx.output().clone(), None);
    chain.lower(cx);
    Ok(())
}
