//! Finding GELU: the product of `x`, `1 + erf(x / √2)` and a half, in any order.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use super::{Members, Search};
use crate::ir::ValueId;

/// Gives the `x`.
pub(super) fn find(search: &Search<'_>, members: &mut Members, result: ValueId) -> Option<ValueId> {
    // One of higher rank could change the shape.
    let is = |id, value| {
        search.is_scalar(id, Some(value))
            && search.program.constant(id).is_some_and(|it| it.shape().is_empty())
    };
    let is_product = |_, id| search.reads[id] == 1 && search.producer(id, "Mul").is_some();
    let (outer, inner) = search.take_with(members, result, "Mul", is_product)?;
    let (a, b) = search.take_with(members, inner, "Mul", |_, _| true)?;
    let mut others = [outer, a, b].into_iter().filter(|&id| !is(id, 0.5));
    let (Some(a), Some(b), None) = (others.next(), others.next(), others.next()) else {
        return None;
    };

    [(a, b), (b, a)].into_iter().find_map(|(x, gate)| {
        let mut taken = Members::new();
        let (erf, _) = search.take_with(&mut taken, gate, "Add", |_, it| is(it, 1.0))?;
        let scaled = search.take(&mut taken, erf, "Erf")?.inputs[0];
        [("Div", SQRT_2), ("Mul", FRAC_1_SQRT_2)].into_iter().find_map(|(name, by)| {
            search.take_with(&mut taken, scaled, name, |data, it| data == x && is(it, by))
        })?;
        members.extend(taken);
        Some(x)
    })
}
