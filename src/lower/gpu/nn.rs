//! Softmax and the normalisations.

use super::launch::{Launch, words};
use super::rows::Rows;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::{Template, wgsl};
use crate::lower::common::chain::Chain;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{BatchNorm, Softmax};

pub(crate) fn softmax(operator: &Softmax, cx: &mut Lowering<'_>) -> Result<()> {
    let sizes = operator.sizes(cx.output().shape())?;
    dispatch_softmax(cx, &Chain::over(cx.inputs), sizes, operator.log, f32::NAN, Slot::Output(0));
    Ok(())
}

/// Emits the kernel for the middle axis of a chain's result. A row with no softmax is `undefined`.
pub(crate) fn dispatch_softmax(
    cx: &mut Lowering<'_>,
    from: &Chain<'_>,
    sizes: [usize; 3],
    log: bool,
    undefined: f32,
    to: Slot,
) {
    let rows = Rows::new(sizes);
    let mut launch = from.launch(cx, DType::F32, to, &rows.params());
    launch.template = launch
        .template
        .constant("IS_LOG", log)
        .constant("UNDEFINED_BITS", format_args!("{}u", undefined.to_bits()));
    rows.dispatch(cx, launch, wgsl!("nn/softmax"));
}

pub(crate) fn batch_norm(operator: &BatchNorm, cx: &mut Lowering<'_>) -> Result<()> {
    let (channels, plane) = (cx.inputs[1].ty.len(), cx.output().shape().iter().skip(2).product());
    let template = Template::new(cx.name, DType::F32).include(wgsl!("nn/batch_norm"));
    let template = BatchNorm::INPUTS.iter().fold(template, |it, name| it.input(name, DType::F32));
    let params = words([cx.output().len(), channels, plane, operator.epsilon().to_bits() as usize]);
    cx.map(Launch::new(template, BatchNorm::INPUTS.len(), params));
    Ok(())
}
