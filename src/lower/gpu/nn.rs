//! Softmax, the normalisations and rotary embeddings.

use super::launch::{Launch, words};
use super::rows::Rows;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::{Template, WORKGROUP_SIZE, wgsl};
use crate::lower::common::chain::Chain;
use crate::lower::common::rotary::rotated_rows;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{BatchNorm, Guard, Normalisation, Rotary, Softmax};

pub(crate) fn softmax(operator: &Softmax, cx: &mut Lowering<'_>) -> Result<()> {
    let (rows, x) = (Rows::new(operator.sizes(cx.output().shape())?), Chain::over(cx.inputs));
    dispatch_softmax(cx, &x, rows, operator.log, Guard::None, Slot::Output(0));
    Ok(())
}

/// Emits the kernel for the middle axis of a chain's result.
pub(super) fn dispatch_softmax(
    cx: &mut Lowering<'_>,
    from: &Chain<'_>,
    rows: Rows,
    log: bool,
    guard: Guard,
    to: Slot,
) {
    let mut launch = from.launch(cx, DType::F32, to, &rows.params());
    launch.template = launch
        .template
        .library(wgsl!("elementwise/exponential"))
        .include(wgsl!("lib/softmax_term"))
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

pub(crate) fn rotary(_: &Rotary, cx: &mut Lowering<'_>) -> Result<()> {
    let counts = [0, 1].map(|it| cx.outputs.get(it).map_or(0, |ty| ty.len() / 2));
    let half = cx.output().shape().last().map_or(0, |len| len / 2);
    let mut params = words([counts[0], counts[1], half, 0]);
    let mut template =
        Template::new(cx.name, DType::F32).array("cosines", "f32").array("sines", "f32");
    let mut turns = String::new();
    for tensor in 0..cx.outputs.len() {
        let rows = rotated_rows(cx, tensor);
        let axes = rows
            .axes()
            .iter()
            .rev()
            .map(|it| [it.strides[0] as usize, it.strides[1] as usize, it.len, 0]);
        params.extend(axes.chain([[0, 0, 1, 0]; 3]).take(3).flat_map(words));
        let (from, to) = (format!("x{tensor}"), Template::output_name(tensor));
        template = template.array(&from, "f32");
        let pair = ["index", "index - params.counts.x"][tensor];
        turns += &format!(
            "if {pair} < params.counts[{tensor}] {{
                let at = places({pair}, {tensor}u);
                let pair = turned(vec2({from}[at.x], {from}[at.x + params.half]), at.y);
                {to}[at.z] = pair.x;
                {to}[at.z + params.half] = pair.y;
            }}"
        );
    }
    params.resize(28, 0);
    let shader = wgsl!("nn/rotary").replace("TURN_EACH", &turns);
    let template = template.with_outputs(cx.outputs.len()).trusted().include(&shader);
    let workgroups = (counts[0] + counts[1]).div_ceil(WORKGROUP_SIZE);
    cx.dispatch(Launch::new(template, cx.inputs.len(), params), workgroups);
    Ok(())
}
