//! An operator that only moves elements has each one's gradient moved back, and summed where it was copied.

use crate::base::dtype::DType::{F32, I64};
use crate::base::error::Result;
use crate::graph::Var;
use crate::ir::{Expr, Role};
use crate::ops::{
    Concat, Count, Gather, Pad, PadMode, Range, Repeat, Scatter, ScatterMode, Slice, Split,
    Transpose, Trilu, axis,
};
use crate::training::step::{Shares, Step};

/// Serves any such operator: it is applied to the elements' positions, to learn where each has gone.
pub(super) fn by_tracing<T>(_: &T, step: &Step<'_>) -> Shares {
    step.each(|input| traced(step, input))
}

/// Element `i` is `start + i * step`. The limit only decides how many there are.
pub(super) fn range(_: &Range, step: &Step<'_>) -> Shares {
    let (_, y, g) = step.parts();
    step.each(|input| {
        let share = match input {
            0 => g.sum([0], false)?,
            1 => return step.inputs[1].filled(0),
            _ => g.mul(&y.filled(1)?.cumsum(0)?.sub(1)?)?.sum([0], false)?,
        };
        share.shaped_like(&step.inputs[input])
    })
}

fn traced(step: &Step<'_>, input: usize) -> Result<Var> {
    let x = &step.inputs[input];
    let (count, [zero, one]) = (x.unary(Count)?, [0, 1].map(|it| step.graph.scalar(I64, it)));
    let (zero, one) = (zero?, one?);
    // What came from any other input goes to one more place, which is cut off.
    let positions = |(index, other): (usize, &Var)| match step.node.operator.role(index) {
        _ if index == input => Var::range(&zero, &count, &one)?.shaped_like(x)?.add(1),
        Role::Data if other.dtype().is_float() => zero.expand_to(&other.sizes_now()?),
        _ => Ok(other.clone()),
    };
    let inputs = step.inputs.iter().enumerate().map(positions).collect::<Result<Vec<_>>>()?;
    let sources = step.graph.apply_again(step.node, &Vec::from_iter(&inputs))?.remove(0);
    let sums = added_up(step.parts().2, &sources, &count.add(1)?)?;
    sums.slice(0, 1, i64::MAX, 1)?.shaped_like(x)
}

/// A list of `len` zeros, with each of the terms added at its position.
pub(super) fn added_up(terms: &Var, positions: &Var, len: &Var) -> Result<Var> {
    let zeros = terms.graph().scalar(terms.dtype(), 0)?.expand_to(&len.reshape([1])?)?;
    let (terms, positions) = (terms.flatten(0)?.squeeze([0])?, positions.flatten(0)?.squeeze([0])?);
    zeros.scatter_nd(&positions.unsqueeze([1])?, &terms, ScatterMode::Add)
}

pub(super) fn reshape<T>(_: &T, step: &Step<'_>) -> Shares {
    let (x, _, g) = step.parts();
    step.each(|_| g.shaped_like(x))
}

pub(super) fn transpose(operator: &Transpose, step: &Step<'_>) -> Shares {
    let order = operator.permute(&Vec::from_iter(0..step.shape(0)?.len()))?;
    let mut back = vec![0; order.len()];
    (0..).zip(order).for_each(|(place, axis)| back[axis] = place);
    step.each(|_| step.parts().2.transpose(back.clone()))
}

pub(super) fn concat(operator: &Concat, step: &Step<'_>) -> Shares {
    // An input that adds nothing may have any other sizes, or be an empty list.
    let is_empty = |x: &Var| x.static_shape().is_some_and(|it| it.contains(&0));
    let is_empty_list = |x: &Var| x.static_shape().is_some_and(|it| it == [0]);
    let widest = step.inputs.iter().position(|it| !is_empty_list(it)).unwrap_or(0);
    let along = axis(operator.axis, step.shape(widest)?.len())?;
    let size = |x: &Var| x.size_along(if is_empty_list(x) { 0 } else { along });
    let sizes = step.inputs.iter().map(size).collect::<Result<Vec<_>>>()?;
    let split = Split { axis: operator.axis, parts: sizes.len() };
    let parts = step.graph.apply_all(split, &[step.parts().2, &Var::concat(&sizes, 0)?])?;
    step.each(|input| match &step.inputs[input] {
        x if is_empty(x) => x.filled(0),
        _ => Ok(parts[input].clone()),
    })
}

pub(super) fn split(operator: &Split, step: &Step<'_>) -> Shares {
    step.each(|_| Var::concat(&step.gradients()?, operator.axis))
}

pub(super) fn slice(operator: &Slice, step: &Step<'_>) -> Shares {
    let (x, _, g) = step.parts();
    let infos = step.inputs.iter().map(|it| step.info(it)).collect::<Result<Vec<_>>>()?;
    let shape = &infos[0].shape;
    let margins = operator.cuts(&infos)?.and_then(|cuts| {
        let mut amounts = vec![0; 2 * shape.len()];
        for cut in cuts {
            let (first, count) = cut.select(shape[cut.axis]).filter(|_| cut.step == Expr::ONE)?;
            amounts[cut.axis] = first;
            amounts[cut.axis + shape.len()] = shape[cut.axis].number()? - first - count;
        }
        Some(amounts)
    });
    match margins {
        Some(amounts) => {
            step.each(|_| g.pad(amounts.clone(), PadMode::Constant, None)?.shaped_like(x))
        }
        None => by_tracing(operator, step),
    }
}

pub(super) fn pad(operator: &Pad, step: &Step<'_>) -> Shares {
    step.each(|input| match (operator.0, input) {
        (PadMode::Constant, 0) => step.parts().2.pad_by(
            &step.inputs[1].neg()?,
            PadMode::Constant,
            None,
            step.inputs.get(3),
        ),
        _ => traced(step, input),
    })
}

pub(super) fn repeat(operator: &Repeat, step: &Step<'_>) -> Shares {
    let (x, _, g) = step.parts();
    if *operator == Repeat::Tile {
        return by_tracing(operator, step);
    }
    let sizes = [step.info(&step.inputs[1])?.list()?];
    step.each(|_| g.clone().summed_to(x, &step.shape(0)?, &sizes))
}

pub(super) fn triangle(operator: &Trilu, step: &Step<'_>) -> Shares {
    let same = || Trilu { upper: operator.upper };
    step.each(|_| step.graph.apply(same(), &[step.parts().2, &step.inputs[1]]))
}

/// Whole rows, such as an embedding's, need no position for each element.
pub(super) fn gather(operator: &Gather, step: &Step<'_>) -> Shares {
    let ((x, _, g), indices) = (step.parts(), &step.inputs[1]);
    let tuples = match *operator {
        Gather::Slices { axis: 0 } => indices.unsqueeze([-1])?,
        Gather::Tuples { batch_axes: 0 } => indices.clone(),
        _ => return by_tracing(operator, step),
    };
    step.each(|_| x.filled(0)?.scatter_nd(&tuples, g, ScatterMode::Add))
}

pub(super) fn scatter(operator: &Scatter, step: &Step<'_>) -> Shares {
    let ((x, y, g), indices, updates) = (step.parts(), &step.inputs[1], &step.inputs[2]);
    let at_updates = |it: &Var| it.gather_nd(indices, 0);
    match operator.0 {
        ScatterMode::Replace => by_tracing(operator, step),
        ScatterMode::Add => {
            step.each(|input| if input == 0 { Ok(g.clone()) } else { at_updates(g) })
        }
        // Ties share alike.
        ScatterMode::Max | ScatterMode::Min => {
            let wins = [x.equal(y)?.cast(F32)?, updates.equal(&at_updates(y)?)?.cast(F32)?];
            let share = g.div(&wins[0].scatter_nd(indices, &wins[1], ScatterMode::Add)?)?;
            step.each(|input| {
                if input == 0 { share.mul(&wins[0]) } else { at_updates(&share)?.mul(&wins[1]) }
            })
        }
        ScatterMode::Mul | ScatterMode::Mean => super::no_rule(),
    }
}
