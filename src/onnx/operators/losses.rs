//! Importers of the losses for classification.

use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::ops::{self, common_dtype, data_and_integers};

pub(super) fn negative_log_likelihood(n: &mut Node<'_>) -> Result<Var> {
    let x = n.input(0)?;
    loss(n, &x.in_f32("the input")?, x.dtype())
}

pub(super) fn softmax_cross_entropy(n: &mut Node<'_>) -> Result<Var> {
    let scores = n.input(0)?;
    let log_probabilities = scores.in_f32("the scores")?.log_softmax(1)?;
    n.further_outputs = vec![log_probabilities.narrowed_to(scores.dtype())?];
    loss(n, &log_probabilities, scores.dtype())
}

/// From `f32` of `[batch, classes, ..]`, with the node's labels and optional weights.
fn loss(n: &mut Node<'_>, log_probabilities: &Var, dtype: DType) -> Result<Var> {
    let mut labels = n.input(1)?;
    data_and_integers(&[dtype, labels.dtype()])?;
    labels = labels.cast(DType::I64)?;
    let is_ignored = n.int("ignore_index")?.map(|it| labels.equal(it)).transpose()?;
    if let Some(is_ignored) = &is_ignored {
        labels = is_ignored.select(0, &labels)?;
    }
    // An ignored loss may be infinite, so a weight of zero would not do.
    let masked = |x: Var| is_ignored.as_ref().map_or(Ok(x.clone()), |it| it.select(0.0, &x));

    let mut losses = picked(log_probabilities, &labels)?.neg()?;
    let weights = match n.optional_input(2) {
        Some(weights) => {
            common_dtype(&[dtype, weights.dtype()])?;
            let weights = weights.cast(DType::F32)?.gather(&labels, 0)?;
            losses = n.graph.apply(ops::Weighting(ops::Binary::Mul), &[&losses, &weights])?;
            weights
        }
        None => labels.float(1.0)?.expand_to(&labels.shape()?)?,
    };
    let losses = masked(losses)?;
    let reduced = match n.string("reduction")?.as_deref() {
        Some("none") => losses,
        Some("sum") => losses.sum([], false)?,
        Some("mean") | None => losses.sum([], false)?.div(&masked(weights)?.sum([], false)?)?,
        Some(other) => return Err(invalid!("the reduction {other:?} is none of none, sum, mean")),
    };
    reduced.narrowed_to(dtype)
}

/// The element of each label's class.
fn picked(x: &Var, labels: &Var) -> Result<Var> {
    let elements = x.gather_elements(&labels.unsqueeze([1])?, 1)?;
    // A gather takes too few labels as well. Reshaping, where a squeeze would do, refuses those.
    let sizes = |start, end| x.unary(ops::Shape { start, end });
    let shape = Var::concat([&sizes(0, 1)?, &sizes(2, i64::MAX)?], 0)?;
    elements.resized(&shape)
}
