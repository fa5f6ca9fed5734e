//! Finding a [`Normalisation`]: `(x - mean(x)) / sqrt(mean((x - mean(x))²) + epsilon) × scale + bias`.

use std::sync::Arc;

use super::{Found, Search};
use crate::ir::ValueId;
use crate::ops::{Binary, Normalisation, Statistic, Unary};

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
    let (squares, axes) = search.take_reduction(variance, Statistic::Mean)?;
    let is_square = |search: &Search<'_>, base, exponent| {
        base == centred && search.scalar(exponent) == Some(2.0)
    };
    search
        .take_with(squares, Binary::Pow, &is_square)
        .or_else(|| search.take_with(squares, Binary::Mul, &|_, a, b| [a, b] == [centred; 2]))?;
    let uncentred = search.attempt(|search| {
        let &[x, mean] = search.take(centred, &Binary::Sub)? else { return None };
        (search.take_reduction(mean, Statistic::Mean)? == (x, axes)).then_some(x)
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
        search.claim(inverse)?;
        Some((a, divisor_of(search, inverse)?))
    })
}
