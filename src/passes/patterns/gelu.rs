//! Finding GELU: the product of `x`, `1 + erf(x / √2)` and a half, in any order.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};
use std::sync::Arc;

use super::{Found, Search};
use crate::ir::ValueId;
use crate::ops::{Binary, Unary};

pub(super) fn find(search: &mut Search<'_>, result: ValueId) -> Option<Found> {
    let is_product = |search: &Search<'_>, _, id| {
        search.uses[id] == 1 && search.peek(id, &Binary::Mul).is_some()
    };
    let (outer, inner) = search.take_with(result, Binary::Mul, &is_product)?;
    let &[a, b] = search.take(inner, &Binary::Mul)? else { return None };
    let others =
        Vec::from_iter([outer, a, b].into_iter().filter(|&id| search.scalar(id) != Some(0.5)));
    let [a, b] = others[..] else { return None };
    let (x, _) = [(a, b), (b, a)]
        .into_iter()
        .find(|&(x, gate)| search.attempt(|it| take_gate(it, gate, x)).is_some())?;
    search
        .have_same_shape(x, result)
        .then(|| Found { operator: Arc::new(Unary::Gelu), inputs: vec![x] })
}

/// `1 + erf(x / √2)`.
fn take_gate(search: &mut Search<'_>, gate: ValueId, x: ValueId) -> Option<(ValueId, ValueId)> {
    let (erf, _) =
        search.take_with(gate, Binary::Add, &|search, _, it| search.scalar(it) == Some(1.0))?;
    let scaled = search.take(erf, &Unary::Erf)?[0];
    [(Binary::Div, SQRT_2), (Binary::Mul, FRAC_1_SQRT_2)].into_iter().find_map(|(operator, by)| {
        search.take_with(scaled, operator, &|search, data, it| {
            data == x && search.scalar(it) == Some(by)
        })
    })
}
