//! Finding an [`Attention`]: `softmax(masked(queries · keys × scale)) · values`.

use std::sync::Arc;

use super::masks::take_mask;
use super::{Found, Search};
use crate::ir::{Expr, ValueId};
use crate::ops::{
    Attention, Binary, Comparison, Guard, Logic, MatMul, Repeat, Softmax, Statistic, Transpose,
    Unary, axis, in_order,
};

pub(super) fn find(search: &mut Search<'_>, result: ValueId) -> Option<Found> {
    let (mixed, result_order) = take_transposes(search, result, None);
    let &[weights, values] = search.take(mixed, &MatMul::Stacked)? else { return None };
    let (weights, guard) =
        search.attempt(|search| take_guard(search, weights)).unwrap_or((weights, Guard::None));
    let (&Softmax { axis: along, log: false, .. }, &[mut scores]) = search.peek_any(weights)?
    else {
        return None;
    };
    let rank = search.shape(weights)?.len();
    search.claim(weights).filter(|()| axis(along, rank).ok() == rank.checked_sub(1))?;

    let (mut masks, mut mask_inputs, mut positions) = (Vec::new(), Vec::new(), None);
    while masks.len() < Attention::MAX_MASKS
        && let Some((rest, mask, input)) =
            search.attempt(|search| take_mask(search, scores, weights, &mut positions))
    {
        scores = rest;
        masks.insert(0, mask);
        mask_inputs.insert(0, input);
    }
    let (mut scale, mut softcap) = (1.0, None);
    scores = take_factor(search, scores, &mut scale);
    if let Some(uncapped) = search.take(scores, &Unary::Tanh) {
        softcap = Some(std::mem::replace(&mut scale, 1.0));
        // They are divided by the cap, and may have been scaled before that.
        let scaled = take_factor(search, uncapped[0], &mut scale);
        scores = take_factor(search, scaled, &mut scale);
    }
    let &[queries, keys] = search.take(scores, &MatMul::Stacked)? else { return None };
    // Constants are better off packed.
    let is_constant = |id: ValueId| {
        search.program.values[id].known.as_ref().is_some_and(|it| it.memory().is_some())
    };
    let is_a_stack =
        |id| search.shape(id).is_some_and(|it| (2..=Attention::MAX_RANK).contains(&it.len()));
    if [keys, values].into_iter().any(is_constant)
        || ![queries, keys, values, mixed].into_iter().all(is_a_stack)
    {
        return None;
    }

    let mut orders = [None, None, None];
    let mut inputs = vec![queries, keys, values];
    for (index, (input, order)) in inputs.iter_mut().zip(&mut orders).enumerate() {
        // The keys may be scaled before they are transposed, or after.
        let mut unscaled = |search: &mut Search<'_>, id| {
            if index < 2 { take_factor(search, id, &mut scale) } else { id }
        };
        let transposed = unscaled(search, *input);
        (*input, *order) = take_transposes(search, transposed, None);
        *input = unscaled(search, *input);
    }
    // PyTorch repeats the heads itself, before an Attention that is spelt out with a repetition too.
    let mut group = 1;
    for _ in 0..2 {
        group *= search.attempt(|it| take_groups(it, &mut inputs, &mut orders)).unwrap_or(1);
    }
    inputs.extend(mask_inputs.into_iter().chain(positions));
    let grows = [None; 3];
    let operator = Attention { orders, grows, group, scale, softcap, masks, guard, result_order };
    f32::is_normal(scale).then(|| Found { operator: Arc::new(operator), inputs })
}

/// The `weights` of `where(condition, 0, weights)`, which is there for rows that are wholly masked.
/// The condition is that the weight is NaN, or that its row's largest score is `-inf`.
fn take_guard(search: &mut Search<'_>, id: ValueId) -> Option<(ValueId, Guard)> {
    let &[condition, zero, weights] = search.take(id, &Logic::Where)? else { return None };
    (search.scalar(zero) == Some(0.0) && search.have_same_shape(id, weights)).then_some(())?;
    if let Some(&[is_number]) = search.take(condition, &Logic::Not) {
        let compared = search.take(is_number, &Comparison::Equal)?;
        return (compared == [weights; 2]).then_some((weights, Guard::Nan));
    }
    let &[largest, lowest] = search.take(condition, &Comparison::Equal)? else { return None };
    let scores = search.peek_any::<Softmax>(weights)?.1[0];
    let is_masked = search.take_reduction(largest, Statistic::Max)? == (scores, 1)
        && search.scalar(lowest) == Some(f32::NEG_INFINITY);
    is_masked.then_some((weights, Guard::Masked))
}

/// What is transposed to give a value, or else the value; and the one order of its axes that comes
/// to the same as those transpositions and then `order`.
fn take_transposes(
    search: &mut Search<'_>,
    mut id: ValueId,
    mut order: Option<Transpose>,
) -> (ValueId, Option<Transpose>) {
    // One splits the heads, and one turns the keys.
    for _ in 0..2 {
        if let Some((Transpose { permutation: Some(first) }, inputs)) = search.peek_any(id)
            && let Ok(both) = in_order(&order, first.clone())
            && search.shape(id).is_some()
            && search.claim(id).is_some()
        {
            (id, order) = (inputs[0], Some(Transpose { permutation: Some(both) }));
        }
    }
    (id, order)
}

/// What is multiplied or divided by a constant to give a value; or else the value.
fn take_factor(search: &mut Search<'_>, id: ValueId, scale: &mut f32) -> ValueId {
    let is_factor = |search: &Search<'_>, scaled, it| {
        search.scalar(it).is_some() && search.have_same_shape(scaled, id)
    };
    for operator in [Binary::Mul, Binary::Div] {
        if let Some((scaled, factor)) = search.take_with(id, operator, &is_factor)
            && let Some(factor) = search.scalar(factor)
        {
            *scale = if operator == Binary::Mul { *scale * factor } else { *scale / factor };
            return scaled;
        }
    }
    id
}

/// Puts in place of the keys and the values what their heads are repeated from, and gives how often.
fn take_groups(
    search: &mut Search<'_>,
    inputs: &mut [ValueId],
    orders: &mut [Option<Transpose>; 3],
) -> Option<usize> {
    let [keys, values] = [1, 2].map(|it| take_repeated_heads(search, inputs[it], &orders[it]));
    let ((keys, group), (values, _)) = keys.zip(values).filter(|(a, b)| a.1 == b.1)?;
    let heads = [inputs[1], inputs[2]].map(|it| Some(search.shape(it)?[1]));
    (heads[0] == heads[1] && heads[0]?.number().is_some()).then_some(())?;
    for (index, original) in [(1, keys), (2, values)] {
        (inputs[index], orders[index]) = take_transposes(search, original, orders[index].take());
    }
    Some(group)
}

/// The tensor of `[batch, heads, rows, columns]` whose heads are each repeated to give a value, and
/// how often. Exporters insert an axis after the heads, expand it, and merge the two.
fn take_repeated_heads(
    search: &mut Search<'_>,
    id: ValueId,
    order: &Option<Transpose>,
) -> Option<(ValueId, usize)> {
    let take_view = |search: &mut Search<'_>, id| {
        let view = search.producer(id).filter(|it| it.operator.is_free())?;
        search.claim(id).map(|()| view.inputs[0])
    };
    let expanded = take_view(search, id)?;
    let unsqueezed =
        search.take(expanded, &Repeat::Expand).or_else(|| search.take(expanded, &Repeat::Tile))?[0];
    let original = take_view(search, unsqueezed)?;
    let [batch, heads, rows, columns] = search.shape(original)?[..] else { return None };
    let group = *search.shape(expanded)?.get(2)?;
    let is_repetition = search.shape(unsqueezed)? == [batch, heads, Expr::ONE, rows, columns]
        && search.shape(expanded)? == [batch, heads, group, rows, columns]
        && search.shape(id)? == [batch, heads * group, rows, columns];
    let stays_second = in_order(order, vec![0, 1, 2, 3]).is_ok_and(|it| it[1] == 1);
    Some((original, group.size().filter(|&it| it > 0 && is_repetition && stays_second)?))
}
