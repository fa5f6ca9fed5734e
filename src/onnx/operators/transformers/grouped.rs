//! ONNX Runtime's GroupQueryAttention: one layer of a decoder, with its KV cache.
//!
//! Each sequence of a batch has a length of its own, and the cache may have room beyond them all.
//! Those lengths are computed from the attention mask, and stay on the device: they only say where
//! the new keys are written, and bound a mask. The one input that decides a shape is
//! `total_sequence_length`, which exporters take from the mask's shape.

use super::heads::{
    EitherLayout, between, count_to, extended, merge_heads, number, per_sequence, size,
    split_heads, thirds,
};
use super::rotary::{Rotation, look_up};
use super::scoring::{Scoring, query_positions};
use super::{head_count, pair, refuse_flag, refuse_inputs};
use crate::base::dtype::DType::{I32, I64};
use crate::base::error::{Result, ensure, unsupported};
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::onnx::operators::movement::reshaped;
use crate::ops::ReplaceSlice;

pub(in crate::onnx) fn group_query_attention(n: &mut Node<'_>) -> Result<Var> {
    refuse_the_rest(n)?;
    let heads = required(head_count(n, "num_heads")?, "num_heads")?;
    let shared = required(head_count(n, "kv_num_heads")?, "kv_num_heads")?;
    ensure!(heads % shared == 0, "{heads} heads cannot share {shared} heads of keys evenly");
    let [mut queries, mut keys, values] = match (n.input(0)?, pair(n, 1, "key and value")?) {
        (queries, Some([keys, values])) => [queries, keys, values],
        (packed, None) => unpack(&packed, heads, shared)?,
    };

    // With the new tokens.
    let lens = per_sequence(&n.input(5)?.cast(I32)?.add(1)?, &size(&queries, 0)?)?;
    let total = n.input(6)?.cast(I64)?.reshape([1])?;
    // A prompt that is padded on the right is longer than its sequence, and still starts at 0.
    let start_of = |new: &Var| lens.sub(&size(new, 1)?.cast(I32)?)?.maximum(0);
    let (offset, keys_at) = (start_of(&queries)?, start_of(&keys)?);
    if let Some(rotation) = rotation(n, &queries, &offset, &total)? {
        let rotated = size(&rotation.angles[0], -1)?.mul(2)?;
        for (x, heads) in [(&mut queries, heads), (&mut keys, shared)] {
            *x = rotation.apply(x, &EitherLayout::with_heads(x, heads)?, &rotated)?;
        }
    }

    let (queries, past) = (split_heads(&queries, heads)?, pair(n, 3, "past_key and past_value")?);
    let present = |index: usize, new: &Var| {
        let new = split_heads(new, shared)?;
        let past =
            past.as_ref().map_or_else(|| new.slice(2, 0, 0, 1), |it| Ok(it[index].clone()))?;
        append(&past, &new, &keys_at, &total)
    };
    let (keys, values) = (present(0, &keys)?, present(1, &values)?);

    let mut scoring = scoring(n, &query_positions(&queries, &offset)?)?;
    scoring.hide_from(lens)?;
    if let Some(bias) = n.optional_input(10) {
        // It does not cover the room that the cache has left.
        let (room, zero) = (size(&keys, 2)?.sub(&total)?, n.graph.scalar(bias.dtype(), 0)?);
        scoring.terms.push(extended(&bias, &room, &zero)?);
    }
    let output = scoring.attend([&queries, &keys, &values], heads != shared)?.output;
    n.further_outputs = vec![keys, values];
    merge_heads(&output)?.narrowed_to(queries.dtype())
}

fn refuse_the_rest(n: &mut Node<'_>) -> Result<()> {
    let inputs = ["k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"];
    refuse_inputs(n, 12, &inputs)?;
    for name in ["k_quant_type", "v_quant_type"] {
        if let Some(kind) = n.string(name)?.filter(|it| it != "NONE") {
            return Err(unsupported!("the {name} {kind:?} is not supported"));
        }
    }
    // These concern only what has just been refused.
    n.ignore(&["kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"]);
    refuse_flag(n, "sliding_window_cache")?;
    refuse_flag(n, "qk_output")
}

/// The queries, keys and values that are side by side in one tensor.
fn unpack(packed: &Var, heads: i64, shared: i64) -> Result<[Var; 3]> {
    let head = size(packed, 2)?.div(heads.saturating_add(shared.saturating_mul(2)))?;
    thirds(packed, &packed.integers(vec![heads, shared, shared])?.mul(&head)?)
}

/// For `queries` whose heads are merged, and which follow `offset` tokens.
fn rotation(
    n: &mut Node<'_>,
    queries: &Var,
    offset: &Var,
    total: &Var,
) -> Result<Option<Rotation>> {
    let (tables, given) = (pair(n, 7, "cos_cache and sin_cache")?, n.optional_input(9));
    let is_interleaved = n.flag("rotary_interleaved", false)?;
    if !n.flag("do_rotary", false)? {
        return Ok(None);
    }
    let len = size(queries, 1)?;
    let positions = match given {
        None => offset.flatten(1)?.add(&count_to(&len)?)?,
        // For a first prompt, ONNX Runtime counts on from the very first position that is given.
        Some(given) => {
            let first = given.slice(0, 0, 1, 1)?.slice(1, 0, 1, 1)?;
            len.equal(total)?.select(&first.add(&count_to(&len)?.cast(I64)?)?, &given)?
        }
    };
    let angles = look_up(&required(tables, "cos_cache")?, &positions)?;
    Ok(Some(Rotation { angles, is_interleaved }))
}

/// The cache with the `new` rows at `starts` and zeros after them, grown to `total` if it is shorter.
fn append(past: &Var, new: &Var, starts: &Var, total: &Var) -> Result<Var> {
    // Any rows would do, since they are overwritten. These cost nothing, and are ready no sooner than
    // the layer is, so its cache is still near the processor when attention reads it.
    let more = between(new, 2, &number(new, 0)?, &total.sub(&size(past, 2)?)?.maximum(0)?)?;
    let grown = Var::concat([past, &more], 2)?;
    // What was never written may be anything, and a weight of 0 does not cancel a NaN.
    let is_written = count_to(&size(&grown, 2)?)?.unsqueeze([1])?.less(starts)?;
    let kept = is_written.select(&grown, 0)?;
    let starts = reshaped(starts, &[&size(new, 0)?])?;
    past.graph().apply(ReplaceSlice { axis: 2 }, &[&kept, new, &starts])
}

/// For the queries at these `positions`.
fn scoring(n: &mut Node<'_>, positions: &Var) -> Result<Scoring> {
    let is_smooth = n.int("smooth_softmax")? == Some(1);
    let mut scoring = Scoring {
        scale: n.float("scale")?.filter(|&it| it != 0.0),
        softcap: n.float("softcap")?.unwrap_or(0.0),
        sinks: n.optional_input(11).or(is_smooth.then_some(positions.float(0.0)?)),
        ..Scoring::default()
    };
    let (is_causal, window) = (n.flag("causal", true)?, n.int("local_window_size")?.unwrap_or(-1));
    if is_causal {
        scoring.limit_ahead(positions, 0)?;
    }
    if window >= 0 {
        ensure!(is_causal, "a local_window_size needs causal attention");
        // The window counts the query's own token.
        scoring.limit_behind(positions, window - 1)?;
    }
    Ok(scoring)
}
