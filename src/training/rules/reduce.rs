//! Operators that combine elements along axes. Layer normalisation and attention are built from these.

use crate::base::dtype::DType::F32;
use crate::base::error::Result;
use crate::base::limits::MAX_RANK;
use crate::graph::Var;
use crate::ops::{Axes, BatchNorm, Count, Cumulative, Reduce, Softmax, Statistic, Total};
use crate::training::step::{Shares, Step};

pub(super) fn reduce(operator: &Reduce, step: &Step<'_>) -> Shares {
    let (x, y, g) = step.parts();
    let is_reduced = operator.reduced(step.shape(0)?.len(), &step.axes(1)?)?;
    let axes = Vec::from_iter((0..).zip(is_reduced).filter(|it| it.1).map(|it| it.0));
    let drops_axes = matches!(operator.axes, Axes::Given { keep_dims: false, .. });
    let in_place = |it: &Var| match drops_axes && !axes.is_empty() {
        true => it.unsqueeze(axes.clone()),
        false => Ok(it.clone()),
    };
    let (y, g) = (in_place(y)?, in_place(g)?);
    // No axes would mean all of them.
    let total =
        |it: &Var| if axes.is_empty() { Ok(it.clone()) } else { it.sum(axes.clone(), true) };
    let count = |it: &Var| it.unary(Count);

    step.each(|_| match operator.statistic {
        Statistic::Sum => g.expand_to(&x.sizes_now()?),
        Statistic::Mean => {
            let terms = count(x)?.div(&count(&y)?.maximum(1)?)?.cast(F32)?;
            g.cast(F32)?.div(&terms)?.narrowed_to(x.dtype())?.expand_to(&x.sizes_now()?)
        }
        Statistic::L2 => x.mul(&g.div(&y.equal(0.0)?.select(1.0, &y)?)?),
        // Ties share alike.
        Statistic::Min | Statistic::Max => {
            let is_extreme = x.equal(&y)?;
            is_extreme.select(&g.div(&total(&is_extreme.cast(x.dtype())?)?)?, 0.0)
        }
        Statistic::Product if axes.is_empty() => Ok(g.clone()),
        // The product of the others, without dividing by zero.
        Statistic::Product => {
            let is_zero = x.equal(0.0)?;
            let (factors, zeros) = (is_zero.select(1.0, x)?, is_zero.cast(F32)?);
            let others = factors.product(axes.clone(), true)?.div(&factors)?;
            // A lone zero among the others is written as itself, so that it has a slope in turn.
            let (count, own) = (total(&zeros)?.sub(&zeros)?, is_zero.select(x, 0.0)?);
            let (lone, are_several) = (total(&own)?.sub(&own)?, count.greater(1.0)?);
            // The product of several is 0 and has no slope, and so is this power. Its curvature, which
            // we have no formula for, comes out as infinite or NaN, and not as a plausible 0.
            let several = are_several.select(&lone, 1.0)?.pow(1.5)?;
            let of_zeros = are_several.select(&several, &count.equal(0.0)?.select(1.0, &lone)?)?;
            g.mul(&others.mul(&of_zeros)?)
        }
    })
}

pub(super) fn cumulative(operator: &Cumulative, step: &Step<'_>) -> Shares {
    if operator.total != Total::Sum {
        return super::no_rule();
    }
    let backwards = Cumulative { reverse: !operator.reverse, ..*operator };
    step.each(|_| step.graph.apply(backwards, &[step.parts().2, &step.inputs[1]]))
}

pub(super) fn softmax(operator: &Softmax, step: &Step<'_>) -> Shares {
    let (_, y, g) = step.parts();
    let axes = match operator.through_last {
        true if operator.axis < 0 => Vec::from_iter((operator.axis..0).take(MAX_RANK)),
        true => Vec::from_iter(operator.axis..step.shape(0)?.len() as i64),
        false => vec![operator.axis],
    };
    let total = |it: &Var| it.sum(axes.clone(), true);
    step.each(|_| match operator.log {
        true => g.sub(&y.exp()?.mul(&total(g)?)?),
        false => g.sub(&total(&g.mul(y)?)?)?.mul(y),
    })
}

/// As in inference: the mean and the variance are inputs, and not the batch's own.
pub(super) fn batch_norm(operator: &BatchNorm, step: &Step<'_>) -> Shares {
    let rank = step.shape(0)?.len() as i64;
    let sizes = Vec::from_iter((1..rank.max(2)).map(|axis| if axis == 1 { -1 } else { 1 }));
    let by_channel = |input: usize| step.inputs[input].cast(F32)?.reshape(sizes.clone());
    let total = |it: &Var| -> Result<Var> {
        it.sum(Vec::from_iter((0..rank).filter(|&axis| axis != 1)), true)
    };
    let (x, g) = (step.inputs[0].cast(F32)?, step.parts().2.cast(F32)?);
    let inverse = by_channel(4)?.add(operator.epsilon())?.sqrt()?.reciprocal()?;
    let slope = by_channel(1)?.mul(&inverse)?;
    let by_scale = || total(&g.mul(&x.sub(&by_channel(3)?)?)?)?.mul(&inverse);
    step.each(|input| {
        let share = match input {
            0 => g.mul(&slope),
            1 => by_scale(),
            2 => total(&g),
            3 => total(&g)?.mul(&slope)?.neg(),
            _ => by_scale()?.mul(&slope)?.mul(&inverse)?.mul(-0.5),
        };
        share?.narrowed_to(step.inputs[input].dtype())?.shaped_like(&step.inputs[input])
    })
}
