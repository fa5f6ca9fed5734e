//! Finding rotary embeddings: `x × cos + concat(-x[half:], x[:half]) × sin`.

use std::sync::Arc;

use super::{Found, Search};
use crate::backend::Executes;
use crate::ir::{Program, ValueId};
use crate::ops::{Binary, Concat, Rotary, Slice, Unary, axis};

pub(super) fn find(search: &mut Search<'_>, result: ValueId) -> Option<Found> {
    let is_joined = |search: &Search<'_>, _, id| search.peek_any::<Concat>(id).is_some();
    let has_joined_factor = |search: &Search<'_>, _, id| {
        search
            .peek(id, &Binary::Mul)
            .is_some_and(|it| it.iter().any(|&id| is_joined(search, 0, id)))
    };
    let (straight, crossed) = search.take_with(result, Binary::Add, &has_joined_factor)?;
    let (sin, swapped) = search.take_with(crossed, Binary::Mul, &is_joined)?;
    let (&Concat { axis: along }, &[negated, first]) = search.peek_any(swapped)? else {
        return None;
    };
    search.claim(swapped)?;
    let second = search.take(negated, &Unary::Neg)?[0];
    let x = take_half(search, first, 0).filter(|&x| take_half(search, second, 1) == Some(x))?;
    let (cos, _) = search.take_with(straight, Binary::Mul, &|_, _, id| id == x)?;

    let (shape, angles) = (search.shape(x)?, search.shape(cos)?);
    let suits = axis(along, shape.len()).ok()? + 1 == shape.len()
        && shape.len().max(angles.len()) <= Rotary::MAX_RANK
        && shape.last() == angles.last()
        && search.have_same_shape(cos, sin);
    suits.then(|| Found { operator: Arc::new(Rotary), inputs: vec![cos, sin, x] })
}

/// Takes a Slice that gives the first or the second half of a last axis, and says of what.
fn take_half(search: &mut Search<'_>, id: ValueId, number: i64) -> Option<ValueId> {
    let (Slice { has_axes: true }, [x, lists @ ..]) = search.peek_any(id)? else { return None };
    let single = |&list: &ValueId| match search.program.info(list)?.integers().ok()??[..] {
        [only] => Some(only),
        _ => None,
    };
    let (shape, lists) = (search.shape(*x)?, lists.iter().map(single).collect::<Option<Vec<_>>>()?);
    let ([start, end, along] | [start, end, along, 1]) = lists[..] else { return None };
    let len = shape.last()?.number().filter(|len| *len > 0 && len % 2 == 0)?;
    let within = |at: i64| if at < 0 { at.saturating_add(len).max(0) } else { at.min(len) };
    let is_half = axis(along, shape.len()).ok()? + 1 == shape.len()
        && [within(start), within(end)] == [number * len / 2, (number + 1) * len / 2];
    is_half.then(|| search.claim(id).map(|()| *x))?
}

/// On a GPU, turns a layer's queries and its keys in one launch.
pub(super) fn pair(program: &mut Program) {
    let (producers, mut earlier) = (program.producers(), None::<usize>);
    for index in 0..program.nodes.len() {
        let node = &program.nodes[index];
        if !node.operator.is::<Rotary>() || program.sites[node.site].executes() != Executes::Kernels
        {
            continue;
        }
        let can_join = |&first: &usize| {
            let other = &program.nodes[first];
            other.runs_with(node)
                && other.inputs[..2] == node.inputs[..2]
                && producers[node.inputs[2]].is_none_or(|it| it < first)
        };
        let Some(first) = earlier.take().filter(can_join) else {
            earlier = Some(index);
            continue;
        };
        // The second is left with a result that nothing reads.
        let (x, result) = (node.inputs[2], node.outputs[0]);
        program.nodes[index].outputs[0] = program.add_value(program.values[result].dtype, None);
        program.nodes[first].inputs.push(x);
        program.nodes[first].outputs.push(result);
    }
}
