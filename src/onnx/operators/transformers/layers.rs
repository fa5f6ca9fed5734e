//! What ONNX Runtime's optimiser fuses around attention: activations, residual sums and embeddings.

use super::heads::{count_to, size};
use crate::base::dtype::DType::{F32, I32};
use crate::base::error::{Result, invalid};
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::ops::{Binary, Weighting, all_floats};

/// ONNX Runtime's default for the fused normalisations, which is BERT's.
const EPSILON: f32 = 1e-12;

/// `x` plus a `bias` that broadcasts to it.
pub(in crate::onnx) fn biased(x: Var, bias: Option<Var>) -> Result<Var> {
    let Some(bias) = bias else { return Ok(x) };
    let dtype = all_floats(&[x.dtype(), bias.dtype()])?[0];
    x.graph().apply(Weighting(Binary::Add), &[&x.cast(F32)?, &bias.cast(F32)?])?.narrowed_to(dtype)
}

pub(in crate::onnx) fn quick_gelu(n: &mut Node<'_>) -> Result<Var> {
    let (given, alpha) = (n.input(0)?, n.float("alpha")?.unwrap_or(1.702));
    let x = given.in_f32("QuickGelu")?;
    x.mul(&x.mul(alpha)?.sigmoid()?)?.narrowed_to(given.dtype())
}

/// SkipLayerNormalization if it `is_centred`, and else its simplified form, which has no shift.
pub(in crate::onnx) fn skip_and_normalise(n: &mut Node<'_>, is_centred: bool) -> Result<Var> {
    let shift = if is_centred { n.optional_input(3) } else { None };
    let bias = n.optional_input(3 + usize::from(is_centred));
    // The bias comes first, so that both sums can join the matmul that gives the input.
    let sum = biased(biased(n.input(0)?, bias)?, Some(n.input(1)?))?;
    let normalised = sum.normalised(-1, n.float("epsilon")?.unwrap_or(EPSILON), is_centred)?;
    let result = sum.weighted(&normalised.values, &n.input(2)?, shift.as_ref());
    n.further_outputs = vec![normalised.mean, normalised.deviation.reciprocal()?, sum];
    result
}

pub(in crate::onnx) fn embed_and_normalise(n: &mut Node<'_>) -> Result<Var> {
    let ids = n.input(0)?;
    let positions = n.optional_input(8).map_or_else(|| count_to(&size(&ids, 1)?), Ok)?;
    let segments = match (n.optional_input(1), n.optional_input(4)) {
        (Some(ids), Some(table)) => Some(table.gather(&ids, 0)?),
        (None, None) => None,
        _ => return Err(invalid!("segment_ids and segment_embedding must be given together")),
    };
    let placed = biased(n.input(2)?.gather(&ids, 0)?, Some(n.input(3)?.gather(&positions, 0)?))?;
    let sum = biased(placed, segments)?;

    // It only helps to infer shapes.
    n.ignore(&["mask_index_type"]);
    let lens = match n.optional_input(7) {
        Some(mask) => mask.equal(1)?.cast(I32)?.sum([1], false)?,
        None => n.graph.scalar(I32, 0)?.expand_to(&size(&ids, 0)?)?,
    };
    let epsilon = n.float("epsilon")?.unwrap_or(EPSILON);
    let result = sum.layer_norm(&n.input(5)?, Some(&n.input(6)?), -1, epsilon);
    n.further_outputs = vec![lens, sum];
    result
}
