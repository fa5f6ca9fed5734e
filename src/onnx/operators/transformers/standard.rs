//! ONNX's own Attention.

use super::heads::{EitherLayout, extended, per_sequence, prepend, size};
use super::scoring::{FAR, Scoring, query_positions};
use super::{head_count, pair, rank};
use crate::base::dtype::DType::{Bool, F32, I32};
use crate::base::error::{Result, ensure, invalid};
use crate::graph::Var;
use crate::onnx::node::Node;

pub(in crate::onnx) fn attention(n: &mut Node<'_>) -> Result<Var> {
    let heads = match (head_count(n, "q_num_heads")?, head_count(n, "kv_num_heads")?) {
        // PyTorch counts the heads even where they are first.
        _ if rank(n, 0) == Some(4) => None,
        (Some(heads), Some(shared)) => Some([heads, shared]),
        (None, None) if rank(n, 0) != Some(3) => None,
        _ => return Err(invalid!("inputs of 3 dimensions need q_num_heads and kv_num_heads")),
    };
    let given = n.input(0)?;
    let (mut queries, mut keys, mut values) = (given.clone(), n.input(1)?, n.input(2)?);
    let mut layout = None;
    if let Some([heads, shared]) = heads {
        queries = layout.insert(EitherLayout::with_heads(&given, heads)?).heads_first(&given)?;
        for x in [&mut keys, &mut values] {
            *x = EitherLayout::with_heads(x, shared)?.heads_first(x)?;
        }
    }

    let (past, lens) = (pair(n, 4, "past_key and past_value")?, n.optional_input(6));
    ensure!(past.is_none() || lens.is_none(), "nonpad_kv_seqlen cannot be given with a past");
    let softcap = n.float("softcap")?.unwrap_or(0.0);
    let mut scoring = Scoring { scale: n.float("scale")?, softcap, ..Scoring::default() };
    // How many keys come before the first query.
    let mut offset = prepend(past, [&mut keys, &mut values])?;
    if let Some(lens) = lens {
        let lens = per_sequence(&lens.clamp(0, FAR - 1)?.cast(I32)?, &size(&queries, 0)?)?;
        offset = lens.sub(&size(&queries, 2)?.cast(I32)?)?;
        scoring.hide_from(lens)?;
    }
    limit_distances(n, &mut scoring, &query_positions(&queries, &offset)?)?;
    if let Some(mask) = n.optional_input(3) {
        scoring.terms.push(as_term(mask, &size(&keys, 2)?, n.opset)?);
    }

    // Whatever it asks for, the softmax is computed in f32.
    n.ignore(&["softmax_precision"]);
    let attended = scoring.attend([&queries, &keys, &values], true)?;
    let mode = n.size("qk_matmul_output_mode")?.unwrap_or(0);
    let stage = attended.stages.get(mode);
    let stage = stage.ok_or_else(|| invalid!("there is no qk_matmul_output_mode {mode}"))?;
    n.further_outputs = vec![keys, values, stage.narrowed_to(given.dtype())?];
    match layout {
        Some(layout) => layout.restore(&attended.output, &given)?.narrowed_to(given.dtype()),
        None => attended.output.narrowed_to(given.dtype()),
    }
}

/// Applies causality and the sliding window to the queries at these `positions`.
fn limit_distances(n: &mut Node<'_>, scoring: &mut Scoring, positions: &Var) -> Result<()> {
    let mut window = |name| match n.int(name)?.unwrap_or(-1) {
        ..-1 => Err(invalid!("{name} must be at least -1")),
        distance => Ok(Some(distance).filter(|&it| it >= 0)),
    };
    let (behind, ahead) = (window("left_window_size")?, window("right_window_size")?);
    if let Some(distance) = behind {
        scoring.limit_behind(positions, distance)?;
    }
    match n.flag("is_causal", false)?.then_some(0).or(ahead) {
        Some(distance) => scoring.limit_ahead(positions, distance),
        None => Ok(()),
    }
}

/// What a mask adds to the scores. From opset 24, one that is too short hides the rest of the `keys`.
fn as_term(mut mask: Var, keys: &Var, opset: i64) -> Result<Var> {
    let is_flags = mask.dtype() == Bool;
    if opset >= 24 {
        let (given, hidden) = match is_flags {
            true => (mask.clone(), mask.graph().scalar(Bool, false)?),
            false => (mask.cast(F32)?, mask.float(f32::NEG_INFINITY)?),
        };
        mask = extended(&given, &keys.sub(&size(&given, -1)?)?, &hidden)?;
    }
    if is_flags { mask.select(0.0, f32::NEG_INFINITY) } else { Ok(mask) }
}
