//! How large a tensor the kernels can index, on a device that could bind a larger one.
//!
//! WGSL's integers have 32 bits. Any kernel is right for tensors under 2 GiB, whether it counts their
//! bytes or signs their offsets. Those of Gather, MatMul and the elementwise operators count only
//! elements, with no sign, and so reach further.

use crate::backend::Op;
use crate::base::error::{Result, unsupported};
use crate::ir::Operator;
use crate::lower::context::{Commands, Lowering, Scratch};
use crate::ops::{Fused, Gather, InParts, MatMul, WithEpilogue};

const MOST_BYTES: usize = i32::MAX as usize;

/// A grid is rounded up, and the indices of its spare invocations must not wrap either.
const MOST_ELEMENTS: usize = 4_000_000_000;

/// Checks the operands of the `commands` that an operator has emitted.
pub(crate) fn check_reach(
    operator: &dyn Operator,
    cx: &Lowering<'_>,
    commands: &Commands,
) -> Result<()> {
    let has_indices = |command: &Op<_>| matches!(command, Op::Dispatch(_) | Op::Gemm(_));
    if cx.device.max_binding <= MOST_BYTES || !commands.list.iter().any(has_indices) {
        return Ok(());
    }
    let types = cx.inputs.iter().map(|it| &it.ty).chain(cx.outputs);
    let scratch = commands.scratch.iter().map(Scratch::bytes);
    let (largest, limit, unit) = match most_elements(operator) {
        Some(limit) => (types.map(|it| it.len()).max(), limit, "elements"),
        None => (types.map(|it| it.bytes()).chain(scratch).max(), MOST_BYTES, "bytes"),
    };
    match largest.filter(|&size| size > limit) {
        Some(size) => Err(unsupported!(
            "a tensor of {size} {unit} exceeds the {limit} that this operator can index on a GPU"
        )),
        None => Ok(()),
    }
}

/// None for an operator whose limit is in bytes.
fn most_elements(operator: &dyn Operator) -> Option<usize> {
    if let Some(Fused { members, .. }) = operator.downcast() {
        members.iter().all(|it| it.operator.is_elementwise()).then_some(MOST_ELEMENTS)
    } else if let Some(WithEpilogue { product, .. }) = operator.downcast() {
        most_elements(&**product)
    } else if let Some(InParts { product, .. }) = operator.downcast() {
        // The whole has more elements than any output.
        most_elements(&**product).map(|it| it / InParts::MOST)
    } else if operator.is::<MatMul>() {
        // A BLAS takes its sizes as `i32`.
        Some(i32::MAX as usize)
    } else {
        (operator.is_elementwise() || operator.is::<Gather>()).then_some(MOST_ELEMENTS)
    }
}
