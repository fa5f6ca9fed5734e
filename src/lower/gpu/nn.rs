//! Attention, softmax and the normalisations.

use super::launch::{Launch, words};
use super::linalg::tiles::dispatch_product;
use super::rows::Rows;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::{Template, wgsl};
use crate::lower::common::attention::{Heads, masked_scores};
use crate::lower::common::chain::Chain;
use crate::lower::common::epilogue::NO_EPILOGUE;
use crate::lower::common::matrices::Matrices;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Attention, BatchNorm, Guard, Normalisation, Softmax};

pub(crate) fn softmax(operator: &Softmax, cx: &mut Lowering<'_>) -> Result<()> {
    let sizes = operator.sizes(cx.output().shape())?;
    dispatch_softmax(
        cx,
        &Chain::over(cx.inputs),
        sizes,
        operator.log,
        Guard::None,
        Slot::Output(0),
    );
    Ok(())
}

/// Emits the kernel for the middle axis of a chain's result.
fn dispatch_softmax(
    cx: &mut Lowering<'_>,
    from: &Chain<'_>,
    sizes: [usize; 3],
    log: bool,
    guard: Guard,
    to: Slot,
) {
    let rows = Rows::new(sizes);
    let mut launch = from.launch(cx, DType::F32, to, &rows.params());
    launch.template = launch
        .template
        .library(wgsl!("elementwise/exponential"))
        .constant("IS_LOG", log)
        .constant("ZEROES_MASKED", guard != Guard::None)
        .constant("ZEROES_NAN", guard == Guard::Nan);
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

pub(crate) fn normalisation(operator: &Normalisation, cx: &mut Lowering<'_>) -> Result<()> {
    let (len, weights) = (operator.row_len(cx.output().shape()), cx.inputs.len() - 1);
    let rows = Rows::new([cx.output().len() / len, len, 1]);
    let sizes = [&rows.params()[..], &[("epsilon", operator.epsilon.to_bits() as usize)]].concat();
    let x = Chain::reading(Slot::Input(0), cx.inputs[0].ty.clone());
    let mut launch = x.launch(cx, DType::F32, Slot::Output(0), &sizes);
    for (name, input) in ["scale", "bias"].into_iter().zip(1..=weights) {
        launch.template = launch.template.input(name, DType::F32);
        launch.inputs.push(Slot::Input(input));
    }
    let weighted = ["x", "x * scale[i]", "x * scale[i] + bias[i]"][weights];
    launch.template = (launch.template.constant("IS_CENTRED", operator.is_centred))
        .include(&format!("fn weighted(x: f32, i: u32) -> f32 {{ return {weighted}; }}"));
    rows.dispatch(cx, launch, wgsl!("nn/normalise"));
    Ok(())
}

/// Two matmuls that read and write through the operands' strides, around a masked softmax.
pub(crate) fn attention(operator: &Attention, cx: &mut Lowering<'_>) -> Result<()> {
    let heads = Heads::new(operator, cx)?;
    let ([queries, keys, depth, width], [q, k, v]) = (heads.sizes, &heads.operands);
    let ty = heads.type_of([queries, keys])?;
    let [scores, weights] =
        [(); 2].map(|()| heads.dense(cx.quadratic_scratch(ty.bytes()), [queries, keys]));
    let multiply = |cx: &mut Lowering<'_>, sizes, stacks: [&Matrices; 3]| {
        let (batches, stacks) =
            (Matrices::walk(&heads.batch, stacks), stacks.map(|it| (it.slot, it.strides)));
        dispatch_product(cx, &batches, sizes, stacks, &NO_EPILOGUE);
    };
    multiply(cx, [queries, keys, depth], [q, k, &scores]);
    let masked = masked_scores(operator, cx, scores.slot, &ty)?;
    dispatch_softmax(cx, &masked, [ty.len() / keys, keys, 1], false, operator.guard, weights.slot);
    multiply(cx, [queries, width, keys], [&weights, v, &heads.result]);
    Ok(())
}
