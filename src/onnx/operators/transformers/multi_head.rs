//! ONNX Runtime's MultiHeadAttention, and its Attention, which also projects its input.

use super::heads::{
    count_to, merge_heads, number, per_sequence, prepend, size, split_heads, thirds,
};
use super::layers::biased;
use super::scoring::{Scoring, query_positions};
use super::{head_count, pair, rank, refuse_flag, refuse_inputs};
use crate::base::dtype::DType::I32;
use crate::base::error::{Result, ensure, unsupported};
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::onnx::operators::movement::reshaped;

pub(in crate::onnx) fn multi_head_attention(n: &mut Node<'_>) -> Result<Var> {
    refuse_inputs(n, 8, &["past_sequence_length", "cache_indirection"])?;
    if n.output_types.len() > 3 {
        return Err(unsupported!("the output \"qk\" is not supported"));
    }
    let heads = required(head_count(n, "num_heads")?, "num_heads")?;
    // The keys and values of cross-attention may come from a cache, with their biases in them.
    let are_cached = rank(n, 1) == Some(4);
    let (queries, Some(keys), Some(values)) =
        (n.input(0)?, n.optional_input(1), n.optional_input(2))
    else {
        return Err(unsupported!("a packed query or key is not supported"));
    };
    let mut biases = [None, None, None];
    if let Some(bias) = n.optional_input(3) {
        let width = size(&queries, 2)?;
        let rest = size(&bias, 0)?.sub(&width.mul(2)?)?;
        biases = thirds(&bias, &Var::concat([&width, &width, &rest], 0)?)?.map(Some);
    }
    let mut operands = [queries, keys, values];
    for (x, bias) in operands.iter_mut().zip(biases).take(if are_cached { 1 } else { 3 }) {
        *x = split_heads(&biased(x.clone(), bias)?, heads)?;
    }
    let past = pair(n, 6, "past_key and past_value")?;
    ensure!(!are_cached || past.is_none(), "keys of 4 dimensions cannot have a past");
    attend(n, operands, past, 4)
}

pub(in crate::onnx) fn projected_attention(n: &mut Node<'_>) -> Result<Var> {
    refuse_flag(n, "do_rotary")?;
    refuse_flag(n, "past_present_share_buffer")?;
    refuse_inputs(n, 6, &["past_sequence_length"])?;
    n.ignore(&["rotary_embedding_dim"]);
    let heads = required(head_count(n, "num_heads")?, "num_heads")?;
    let projected = biased(n.input(0)?.matmul(&n.input(1)?)?, n.optional_input(2))?;
    let widths = match n.ints("qkv_hidden_sizes")? {
        Some(widths) => projected.integers(widths)?,
        None => size(&projected, -1)?.div(3)?.tile([3])?,
    };
    let [queries, keys, values] = thirds(&projected, &widths)?.map(|it| split_heads(&it, heads));
    // The keys and the values are stacked in one tensor.
    let mut past = None;
    if let Some(both) = n.optional_input(4) {
        let halves = both.split([1, 1], 0)?;
        past = Some([halves[0].squeeze([0])?, halves[1].squeeze([0])?]);
    }
    let output = attend(n, [queries?, keys?, values?], past, 3)?;
    let [keys, values] = [0, 1].map(|it| n.further_outputs[it].unsqueeze([0]));
    n.further_outputs = vec![Var::concat([&keys?, &values?], 0)?];
    Ok(output)
}

/// What both do once the heads are first. The further outputs are the present keys and values.
fn attend(
    n: &mut Node<'_>,
    [queries, mut keys, mut values]: [Var; 3],
    past: Option<[Var; 2]>,
    mask_input: usize,
) -> Result<Var> {
    let offset = prepend(past, [&mut keys, &mut values])?;
    let scale = n.float("scale")?.filter(|&it| it != 0.0);
    let mut scoring = Scoring { scale, ..Scoring::default() };
    let (penalty, mask_rank) = (n.float("mask_filter_value")?.unwrap_or(-1e4), rank(n, mask_input));
    if let Some(mask) = n.optional_input(mask_input) {
        scoring.terms.push(visible_keys(&mask, mask_rank, &keys)?.select(0.0, penalty)?);
    }
    scoring.terms.extend(n.optional_input(5));
    if n.flag("unidirectional", false)? {
        // In ONNX Runtime the last query sees every key, even if there are more than queries.
        let positions = query_positions(&queries, &offset)?;
        let is_last = positions.equal(&offset.add(&size(&queries, 2)?)?.sub(1)?.cast(I32)?)?;
        scoring.limit_ahead(&is_last.select(&size(&keys, 2)?.cast(I32)?, &positions)?, 0)?;
    }
    let output = scoring.attend([&queries, &keys, &values], false)?.output;
    n.further_outputs = vec![keys, values];
    merge_heads(&output)?.narrowed_to(queries.dtype())
}

/// Where a padding mask lets the `keys` be seen. Its form goes by its rank.
fn visible_keys(mask: &Var, rank: Option<usize>, keys: &Var) -> Result<Var> {
    let (mask, batch, one) = (mask.cast(I32)?, size(keys, 0)?, number(keys, 1)?);
    match rank {
        // Where each sequence ends; and then, if there are twice as many numbers, where each starts.
        Some(1) => {
            let (len, sequences) = (size(&mask, 0)?, count_to(&batch)?);
            let entries = |indices: &Var| per_sequence(&mask.gather(indices, 0)?, &batch);
            let last = entries(&sequences.sub(&batch.cast(I32)?)?)?;
            let starts = len.equal(&batch.mul(2)?)?.select(&last, 0)?;
            let positions = count_to(&size(keys, 2)?)?;
            positions.less(&entries(&sequences)?)?.and(&positions.greater_or_equal(&starts)?)
        }
        Some(2) => reshaped(&mask, &[&size(&mask, 0)?, &one, &one, &size(&mask, 1)?])?.greater(0),
        Some(3) => reshaped(&mask, &[&size(&mask, 0)?, &one, &size(&mask, 1)?, &size(&mask, 2)?])?
            .greater(0),
        Some(rank) => Err(unsupported!("a padding mask of {rank} dimensions is not supported")),
        None => {
            Err(unsupported!("the model does not say how many dimensions the padding mask has"))
        }
    }
}
