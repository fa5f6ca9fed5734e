//! Determinants, with a workgroup or a part of one for each matrix.

use super::rows::Rows;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::wgsl;
use crate::lower::common::chain::Chain;
use crate::lower::common::determinant::by_elimination;
use crate::lower::context::Lowering;
use crate::ops::Determinant;

pub(crate) fn determinant(_: &Determinant, cx: &mut Lowering<'_>) -> Result<()> {
    by_elimination(cx, &|cx, side, work| {
        let rows = Rows::new([cx.output().len(), side * side, 1]);
        let params = [&rows.params()[..], &[("side", side)]].concat();
        let mut launch = Chain::over(cx.inputs).launch(cx, DType::F32, work, &params);
        launch.template = launch.template.library(wgsl!("elementwise/rounded"));
        rows.dispatch_bare(cx, launch, wgsl!("linalg/determinant"));
    })
}
