//! Finding a [`Normalisation`]: `(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon) × scale + bias`.

use std::sync::Arc;

use super::{Found, Search};
use crate::ir::ValueId;
use crate::ops::{Axes, Binary, Normalisation, Reduce, Statistic, Unary};

pub(super) fn find(search: &mut Search<'_>, result: ValueId) -> Option<Found> {
    // Weights that are the same along a row are left to fusion.
    let is_weight = |search: &Search<'_>, _, id| {
        search.program.constant(id).is_some_and(|it| it.shape().last() > Some(&1))
    };
    let (mut plain, mut weights) = (result, Vec::new());
    if let Some((scaled, bias)) = search.take_with(plain, Binary::Add, &is_weight) {
        let (rest, scale) = search.take_with(scaled, Binary::Mul, &is_weight)?;
        (plain, weights) = (rest, vec![scale, bias]);
    } else if let Some((rest, scale)) = search.take_with(plain, Binary::Mul, &is_weight) {
        (plain, weights) = (rest, vec![scale]);
    }

    let (centred, deviation) = take_quotient(search, plain)?;
    let padded = search.take(deviation, &Unary::Sqrt)?[0];
    let (variance, epsilon) =
        search.take_with(padded, Binary::Add, &|search, _, it| search.scalar(it).is_some())?;
    let (squares, axes) = take_mean(search, variance)?;
    let is_square = |search: &Search<'_>, base, exponent| {
        base == centred && search.scalar(exponent) == Some(2.0)
    };
    let readers = match search.take_with(squares, Binary::Pow, &is_square) {
        Some(_) => 2,
        None => {
            search.take_with(squares, Binary::Mul, &|_, a, b| [a, b] == [centred; 2]).map(|_| 3)?
        }
    };
    let uncentred = search.attempt(|search| {
        let &[x, mean] = search.peek(centred, &Binary::Sub)? else { return None };
        search.claim(centred, readers)?;
        (take_mean(search, mean)? == (x, axes)).then_some(x)
    });

    let x = uncentred.unwrap_or(centred);
    // The constants that are not inputs must have had no say in the shape.
    (search.have_same_shape(x, plain) && search.have_same_shape(x, squares)).then_some(())?;
    let operator =
        Normalisation { axes, is_centred: uncentred.is_some(), epsilon: search.scalar(epsilon)? };
    Some(Found { operator: Arc::new(operator), inputs: [&[x], &weights[..]].concat() })
}

/// `a / b`, or `a × (1 / b)`.
fn take_quotient(search: &mut Search<'_>, id: ValueId) -> Option<(ValueId, ValueId)> {
    let divisor_of = |search: &Search<'_>, id| match search.peek(id, &Binary::Div) {
        Some(&[one, divisor]) if search.scalar(one) == Some(1.0) => Some(divisor),
        _ => search.peek(id, &Unary::Reciprocal).map(|inputs| inputs[0]),
    };
    search.take_with(id, Binary::Div, &|_, _, _| true).or_else(|| {
        let (a, inverse) =
            search.take_with(id, Binary::Mul, &|search, _, it| divisor_of(search, it).is_some())?;
        search.claim(inverse, 1)?;
        Some((a, divisor_of(search, inverse)?))
    })
}

/// A mean over the last axes that keeps them: of what, and over how many.
fn take_mean(search: &mut Search<'_>, id: ValueId) -> Option<(ValueId, usize)> {
    let (mean, inputs) = search.peek_any::<Reduce>(id)?;
    let given = inputs
        .get(1)
        .map_or(Some(Vec::new()), |&it| search.program.info(it)?.integers().ok()?)?;
    let reduced = mean.reduced(search.shape(inputs[0])?.len(), &given).ok()?;
    let axes = reduced.iter().filter(|&&it| it).count();
    let keeps_dims = !matches!(mean.axes, Axes::Given { keep_dims: false, .. });
    (mean.statistic == Statistic::Mean && keeps_dims && axes > 0 && reduced.is_sorted())
        .then_some(())?;
    search.claim(id, 1).map(|()| (inputs[0], axes))
}
