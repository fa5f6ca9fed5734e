//! What the devices' determinants share.

use super::movement::View;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::lower::context::{Lowering, Slot};

/// Has `eliminate`, which is given the matrices' side, work on a copy of them that it makes in a
/// slot. It must leave each determinant as the first element of its matrix.
pub(crate) fn by_elimination(
    cx: &mut Lowering<'_>,
    eliminate: &dyn Fn(&mut Lowering<'_>, usize, Slot),
) -> Result<()> {
    let ty = &cx.inputs[0].ty;
    let side = ty.shape()[ty.rank() - 1];
    let results = if side == 0 {
        cx.table(size_of::<f32>(), || Ok(Tensor::scalar(1f32)))
    } else {
        let work = cx.scratch(ty.bytes());
        eliminate(cx, side, work);
        work
    };
    let firsts = View { start: 0, axes: vec![(cx.output().len(), [(side * side) as isize])] };
    cx.target().copy_view(cx, firsts, DType::F32, results, Slot::Output(0));
    Ok(())
}
