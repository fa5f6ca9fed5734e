//! What all the attention operators share, written as `passes/patterns` recognises it.

use super::heads::{count_to, extended, number, repeat_heads, size};
use crate::base::dtype::DType::{F32, I32};
use crate::base::error::Result;
use crate::graph::Var;
use crate::ops::{Binary, Weighting, all_floats};

/// Further than any key is from a query, and small enough to add to a position in `i32`.
pub(super) const FAR: i64 = 1 << 30;

/// How the products of queries and keys become weights.
#[derive(Default)]
pub(super) struct Scoring {
    /// By default, one over the square root of a query's size.
    pub scale: Option<f32>,
    /// If positive, the scores are squashed by `tanh` to within this of zero.
    pub softcap: f32,
    /// Masks and biases, which are added to the scores.
    pub terms: Vec<Var>,
    /// The first key that each query sees, and the first that it no longer does, as `i32`s that
    /// broadcast to `[batch, 1, queries, 1]`. So a causal mask or a sliding window is never drawn.
    pub start: Option<Var>,
    pub end: Option<Var>,
    /// For each head or for all, one more score in the softmax, whose weight goes to no value.
    pub sinks: Option<Var>,
}

/// All in `f32`, with the heads first.
pub(super) struct Attended {
    pub output: Var,
    /// The scores once they are scaled, once capped and once masked; and then the weights.
    pub stages: [Var; 4],
}

/// The position of each of the `queries`, as a column, where the first is at `offset`.
pub(super) fn query_positions(queries: &Var, offset: &Var) -> Result<Var> {
    count_to(&size(queries, 2)?)?.unsqueeze([1])?.add(&offset.cast(I32)?)
}

impl Scoring {
    /// Hides the keys that are more than this far before the query at each of the `positions`.
    pub fn limit_behind(&mut self, positions: &Var, distance: i64) -> Result<()> {
        self.start = Some(positions.sub(distance.min(FAR))?);
        Ok(())
    }

    /// Hides the keys that are more than this far after it.
    pub fn limit_ahead(&mut self, positions: &Var, distance: i64) -> Result<()> {
        self.hide_from(positions.add(distance.min(FAR) + 1)?)
    }

    /// Hides the keys from `end` on.
    pub fn hide_from(&mut self, end: Var) -> Result<()> {
        self.end = Some(if let Some(other) = &self.end { other.minimum(&end)? } else { end });
        Ok(())
    }

    /// Attends with operands whose heads are first. If `may_share`, there may be fewer heads of keys
    /// and values than of queries. A query that sees no key gives zeros.
    pub fn attend(&self, [queries, keys, values]: [&Var; 3], may_share: bool) -> Result<Attended> {
        all_floats(&[queries.dtype(), keys.dtype()])?;
        let operand = |x: &Var| match x.in_f32("Attention")? {
            x if may_share => repeat_heads(&x, queries),
            x => Ok(x),
        };
        let scale = match self.scale {
            Some(scale) => queries.float(scale)?,
            None => size(queries, 3)?.cast(F32)?.sqrt()?.reciprocal()?,
        };
        let turned = operand(keys)?.transpose([0, 1, 3, 2])?;
        let scaled = queries.cast(F32)?.mul(&scale)?.matmul(&turned)?;
        let capped = match self.softcap {
            cap if cap > 0.0 => scaled.div(cap)?.tanh()?.mul(cap)?,
            _ => scaled.clone(),
        };
        let masked = self.mask(capped.clone(), &size(keys, 2)?)?;
        let weights = self.weigh(&masked)?;
        let output = weights.matmul(&operand(values)?)?;
        Ok(Attended { output, stages: [scaled, capped, masked, weights] })
    }

    fn mask(&self, mut scores: Var, keys: &Var) -> Result<Var> {
        for term in &self.terms {
            scores = scores.graph().apply(Weighting(Binary::Add), &[&scores, &term.cast(F32)?])?;
        }
        let positions = count_to(keys)?;
        if let Some(start) = &self.start {
            scores = positions.less(start)?.select(f32::NEG_INFINITY, &scores)?;
        }
        if let Some(end) = &self.end {
            scores = positions.less(end)?.select(&scores, f32::NEG_INFINITY)?;
        }
        Ok(scores)
    }

    fn weigh(&self, scores: &Var) -> Result<Var> {
        if let Some(sinks) = &self.sinks {
            let sinks = sinks.cast(F32)?.reshape([-1, 1, 1])?;
            let all = extended(scores, &number(scores, 1)?, &sinks)?;
            return all.softmax(-1)?.slice(-1, 0, -1, 1);
        }
        let weights = scores.softmax(-1)?;
        if self.terms.is_empty() && self.start.is_none() && self.end.is_none() {
            return Ok(weights);
        }
        scores.max([-1], true)?.equal(f32::NEG_INFINITY)?.select(0.0, &weights)
    }
}
