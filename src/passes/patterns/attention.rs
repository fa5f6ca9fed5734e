//! Finding an [`Attention`].

use super::{Found, Members, Search, split};
use crate::ir::ValueId;
use crate::lower::{Attention, Factor};
use crate::ops::{Softmax, Transpose};

pub(super) fn find(search: &Search<'_>, members: &mut Members, result: ValueId) -> Option<Found> {
    let (mixed, order) = take_transpose(search, members, result);
    let &[weights, values] = &search.take(members, mixed, "MatMul")?.inputs[..] else {
        return None;
    };
    let unguarded = take_guard(search, members, weights);
    let (weights, readers) = unguarded.map_or((weights, 1), |weights| (weights, 3));
    let (softmax, zeroes_nan) =
        (search.take_shared(members, weights, "Softmax", readers)?, unguarded.is_some());
    let (axis, masked) = (softmax.operator.downcast::<Softmax>()?.axis, softmax.inputs[0]);

    let is_product = |id| search.producer(id, "MatMul").is_some();
    let is_scores = |id, _| {
        let scaling = ["Mul", "Div"].into_iter().find_map(|name| search.producer(id, name));
        is_product(id) || scaling.is_some_and(|it| it.inputs.iter().any(|&id| is_product(id)))
    };
    let (scaled, mask) = split(search.take_with(members, masked, "Add", is_scores), masked);
    let mut factors = Vec::new();
    let scores = take_factor(search, members, scaled, &mut factors);
    let &[queries, keys] = &search.take(members, scores, "MatMul")?.inputs[..] else { return None };
    // Those are better off packed.
    if [keys, values]
        .iter()
        .any(|&id| search.program.values[id].known.as_ref().is_some_and(|it| it.memory().is_some()))
    {
        return None;
    }

    let [queries, keys] = [queries, keys].map(|id| take_factor(search, members, id, &mut factors));
    let operands = [queries, keys, values].map(|id| take_transpose(search, members, id));
    Some(Box::new(move |number| {
        factors.iter_mut().for_each(|factor| factor.value = number(factor.value));
        let operands = operands.map(|(id, order)| (number(id), order));
        let ([scores, weights, mixed], mask) =
            ([scores, weights, mixed].map(number), mask.map(number));
        Box::new(Attention {
            operands,
            factors,
            mask,
            axis,
            zeroes_nan,
            scores,
            weights,
            mixed,
            order,
        })
    }))
}

/// The `x` of `where(x is NaN, 0, x)`, which PyTorch adds for rows that are wholly masked.
fn take_guard(search: &Search<'_>, members: &mut Members, id: ValueId) -> Option<ValueId> {
    let mut taken = Members::new();
    let &[is_nan, zero, x] = &search.take(&mut taken, id, "Where")?.inputs[..] else { return None };
    let is_number = search.take(&mut taken, is_nan, "Not")?.inputs[0];
    search.take_with(&mut taken, is_number, "Equal", |a, b| [a, b] == [x; 2])?;
    let is_zero =
        search.is_scalar(zero, Some(0.0)) && search.program.constant(zero)?.ty().rank() <= 2;
    is_zero.then(|| members.extend(taken)).map(|()| x)
}

/// What is transposed to give a value, and how; or else the value.
fn take_transpose(
    search: &Search<'_>,
    members: &mut Members,
    id: ValueId,
) -> (ValueId, Option<Vec<i64>>) {
    let mut take = || {
        let transpose = search.producer(id, "Transpose")?.operator.downcast::<Transpose>()?;
        let order = transpose.permutation.clone()?;
        Some((search.take(members, id, "Transpose")?.inputs[0], Some(order)))
    };
    take().unwrap_or((id, None))
}

/// What is scaled to give a value; or else the value. The factor may be a root of a size.
fn take_factor(
    search: &Search<'_>,
    members: &mut Members,
    id: ValueId,
    factors: &mut Vec<Factor>,
) -> ValueId {
    let is_factor = |_, it| search.is_scalar(it, None) || search.producer(it, "Sqrt").is_some();
    for (name, divides) in [("Mul", false), ("Div", true)] {
        if let Some((scaled, value)) = search.take_with(members, id, name, is_factor) {
            factors.push(Factor { value, divides });
            return scaled;
        }
    }
    id
}
