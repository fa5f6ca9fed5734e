//! Finding a [`Normalisation`].

use super::{Found, Members, Search, split};
use crate::ir::ValueId;
use crate::lower::Normalisation;

pub(super) fn find(search: &Search<'_>, members: &mut Members, result: ValueId) -> Option<Found> {
    // Weights that are constant along a row are left to fusion.
    let is_weight = |_, id| {
        search.program.constant(id).is_some_and(|it| it.shape().last().is_some_and(|&len| len > 1))
    };
    let (scaled, bias) = split(search.take_with(members, result, "Add", is_weight), result);
    let (plain, scale) = split(search.take_with(members, scaled, "Mul", is_weight), scaled);
    if bias.is_some() && scale.is_none() {
        return None;
    }

    let (centred, deviation) = take_quotient(search, members, plain)?;
    let padded = search.take(members, deviation, "Sqrt")?.inputs[0];
    let (variance, epsilon) =
        search.take_with(members, padded, "Add", |_, it| search.is_scalar(it, None))?;
    let squares = search.take(members, variance, "ReduceMean")?.inputs[0];
    let is_power = |base, exponent| base == centred && search.is_scalar(exponent, Some(2.0));
    let readers = match search.take_with(members, squares, "Pow", is_power) {
        Some(_) => 2,
        None => {
            search.take_with(members, squares, "Mul", |a, b| [a, b] == [centred; 2]).map(|_| 3)?
        }
    };

    let before = members.len();
    let (x, mean) = match take_centring(search, members, centred, readers) {
        Some((x, mean)) => (x, Some(mean)),
        None => {
            members.truncate(before);
            (centred, None)
        }
    };
    Some(Box::new(move |number| {
        let [mean, scale, bias] = [mean, scale, bias].map(|id| id.map(number));
        let [x, variance, epsilon] = [x, variance, epsilon].map(number);
        Box::new(Normalisation { x, mean, variance, epsilon, scale, bias })
    }))
}

/// `a / b`, or `a × (1 / b)`.
fn take_quotient(
    search: &Search<'_>,
    members: &mut Members,
    id: ValueId,
) -> Option<(ValueId, ValueId)> {
    let divisor_of = |id| match search.producer(id, "Div").map(|it| &it.inputs[..]) {
        Some(&[one, divisor]) if search.is_scalar(one, Some(1.0)) => Some(("Div", divisor)),
        _ => search.producer(id, "Reciprocal").map(|it| ("Reciprocal", it.inputs[0])),
    };
    search.take_with(members, id, "Div", |_, _| true).or_else(|| {
        let (a, inverse) =
            search.take_with(members, id, "Mul", |_, it| divisor_of(it).is_some())?;
        let (name, b) = divisor_of(inverse)?;
        search.take(members, inverse, name).map(|_| (a, b))
    })
}

/// `x - mean(x)`, as `x` and the mean.
fn take_centring(
    search: &Search<'_>,
    members: &mut Members,
    id: ValueId,
    readers: usize,
) -> Option<(ValueId, ValueId)> {
    let &[x, mean] = &search.take_shared(members, id, "Sub", readers)?.inputs[..] else {
        return None;
    };
    (search.take(members, mean, "ReduceMean")?.inputs[0] == x).then_some((x, mean))
}
