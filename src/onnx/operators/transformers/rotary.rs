//! Rotary position embeddings.

use super::heads::{EitherLayout, between, count_to, number, size};
use super::{head_count, refuse_flag};
use crate::base::dtype::DType::F32;
use crate::base::error::{Result, unsupported};
use crate::base::tensor::Tensor;
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::onnx::operators::movement::reshaped;
use crate::ops::{Binary, Weighting, all_floats};

/// Turns pairs of a head's elements, each by an angle that depends on the token's position.
pub(super) struct Rotation {
    /// The cosines and the sines, each of `[batch, length, pairs]`.
    pub angles: [Var; 2],
    /// Whether a pair's elements are neighbours, or else one from each half.
    pub is_interleaved: bool,
}

pub(in crate::onnx) fn rotary_embedding(n: &mut Node<'_>) -> Result<Var> {
    let tables = [n.input(1)?, n.input(2)?];
    let angles = match n.optional_input(3) {
        Some(positions) => look_up(&tables, &positions)?,
        None => tables,
    };
    let x = n.input(0)?;
    embed(n, &x, angles)
}

pub(in crate::onnx) fn microsoft_rotary_embedding(n: &mut Node<'_>) -> Result<Var> {
    refuse_flag(n, "is_packed_batching")?;
    if n.float("scale")?.is_some_and(|it| it != 1.0) {
        return Err(unsupported!("a scale other than 1 is not supported"));
    }
    let (x, given) = (n.input(0)?, n.input(1)?.unsqueeze([0])?.flatten(-1)?);
    // A single position is that of the first token. Where each token has its own, this adds [0].
    let steps = count_to(&size(&x, -2)?.sub(&size(&given, 1)?)?.add(1)?)?;
    let positions = given.add(&steps.cast(given.dtype())?)?;
    let angles = look_up(&[n.input(2)?, n.input(3)?], &positions)?;
    embed(n, &x, angles)
}

/// The rows of the tables of cosines and sines for these `positions`.
pub(super) fn look_up([cos, sin]: &[Var; 2], positions: &Var) -> Result<[Var; 2]> {
    Ok([cos.gather(positions, 0)?, sin.gather(positions, 0)?])
}

/// Rotates as the attributes say, which are the same in both domains.
fn embed(n: &mut Node<'_>, x: &Var, angles: [Var; 2]) -> Result<Var> {
    let rotated = n.size("rotary_embedding_dim")?.filter(|&it| it > 0);
    let layout = match (head_count(n, "num_heads")?, rotated) {
        (Some(heads), _) => EitherLayout::with_heads(x, heads)?,
        (None, Some(_)) => EitherLayout::with_inner(x, number(x, 1)?)?,
        (None, None) => {
            EitherLayout::with_inner(x, size(x, -1)?.div(&size(&angles[0], -1)?.mul(2)?)?)?
        }
    };
    let rotated = rotated.map_or_else(|| layout.head_size(x), |it| number(x, it as i64))?;
    Rotation { angles, is_interleaved: n.flag("interleaved", false)? }.apply(x, &layout, &rotated)
}

impl Rotation {
    /// Turns the first `rotated` elements of each head. Where that is all of them, the slices and
    /// the concatenation are views, which leaves one copy and one fused kernel.
    pub fn apply(&self, x: &Var, layout: &EitherLayout, rotated: &Var) -> Result<Var> {
        let [cos, sin] = &self.angles;
        let dtype = all_floats(&[x, cos, sin].map(Var::dtype))?[0];
        let heads = layout.view(&x.cast(F32)?, &layout.head_size(x)?)?;
        let (one, turning) = (number(x, 1)?, between(&heads, -1, &number(x, 0)?, rotated)?);

        // A pair's two elements get an axis of their own.
        let (axis, count) = (if self.is_interleaved { -1 } else { -2 }, rotated.div(2)?);
        let with_members = |members: &Var| match self.is_interleaved {
            true => Var::concat([&count, members], 0),
            false => Var::concat([members, &count], 0),
        };
        let pairs = layout.view(&turning, &with_members(&number(x, 2)?)?)?;
        let spread = |it: &Var| {
            let sizes = [&size(it, 0)?, &one, &size(it, 1)?, &one, &with_members(&one)?];
            reshaped(&it.cast(F32)?, &sizes)
        };
        let signs = Tensor::from_slice(&[2, 1][..-axis as usize], &[-1f32, 1.0])?;
        let signed = spread(sin)?.mul(&x.graph().constant(signs)?)?;
        let times =
            |it: &Var, factors: &Var| x.graph().apply(Weighting(Binary::Mul), &[it, factors]);
        let partners = pairs.slice(axis, -1, i64::MIN, -1)?;
        let turned = times(&pairs, &spread(cos)?)?.add(&times(&partners, &signed)?)?;

        let rest = between(&heads, -1, rotated, &number(x, i64::MAX)?)?;
        let whole = Var::concat([&layout.view(&turned, rotated)?, &rest], -1)?;
        whole.resized(&x.shape()?)?.narrowed_to(dtype)
    }
}
