//! Axes and shapes, as many operators read them.

use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Expr, Operand, Operator, Role, Shapes, TensorInfo};

/// Resolves an axis that may count from the end.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!(
        (0..rank as i64).contains(&resolved),
        "there is no axis {axis} among {rank} dimensions"
    );
    Ok(resolved as usize)
}

pub(crate) fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut resolved = Vec::new();
    for &given in axes {
        let next = axis(given, rank)?;
        ensure!(!resolved.contains(&next), "axis {given} is named twice");
        resolved.push(next);
    }
    Ok(resolved)
}

/// The numbers of elements before, within and after a range of axes.
pub(crate) fn around(shape: &[usize], axes: std::ops::Range<usize>) -> [usize; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]]
        .map(|dims| dims.iter().product())
}

/// The shape that two shapes broadcast to, by NumPy's rule.
pub(crate) fn broadcast(a: &[Expr], b: &[Expr], assume: &Assumptions) -> Result<Vec<Expr>> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = long.to_vec();
    for (len, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *len == Expr::ONE {
            *len = other;
        } else if other != Expr::ONE && other != *len {
            let are_numbers = len.number().and(other.number()).is_some();
            ensure!(
                !are_numbers && assume.the_rest(),
                "the shapes {a:?} and {b:?} do not broadcast"
            );
            // Either might be 1. Of two symbols, it is far more likely that they are equal.
            if len.number().is_none() && !matches!(other, Expr::Sum(_)) {
                *len = other;
            }
        }
    }
    Ok(shape)
}

/// Whether `from` can be broadcast to `to` without changing that.
pub(crate) fn broadcasts_to(from: &[Expr], to: &[Expr], assume: &Assumptions) -> bool {
    let fits = |(&from, &to): (&Expr, &Expr)| {
        from == Expr::ONE
            || from == to
            || (from.number().and(to.number()).is_none() && assume.the_rest())
    };
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(fits)
}

/// The shape rule of an operator whose inputs all broadcast.
pub(crate) fn all_broadcast(inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
    let (first, others) = (inputs[0].shape.clone(), &inputs[1..]);
    Ok(vec![others.iter().try_fold(first, |shape, it| broadcast(&shape, &it.shape, assume))?])
}

pub(crate) fn check_single(input: &TensorInfo, assume: &Assumptions) -> Result<()> {
    ensure!(assume.equal(input.len(), Expr::ONE), "expected one number, not {input}");
    Ok(())
}

/// The one integer that a parameter holds.
pub(crate) fn single(input: &TensorInfo, assume: &Assumptions) -> Result<Expr> {
    check_single(input, assume)?;
    Ok(input.exprs()?.first().map_or(Expr::Unknown, |&it| it))
}

pub(crate) fn check_sizes(sizes: &[Expr], assume: &Assumptions) -> Result<()> {
    ensure!(
        sizes.iter().all(|&size| assume.at_most(Expr::ZERO, size)),
        "the sizes {sizes:?} cannot be negative"
    );
    Ok(())
}

/// The inputs as a run has them, if their sizes are numbers and the parameters are constants.
pub(crate) fn concrete(operator: &dyn Operator, inputs: &[TensorInfo]) -> Option<Vec<Operand>> {
    let operand = |(index, input): (usize, &TensorInfo)| match input.constant() {
        Some(constant) => Some(Operand::known(constant.clone())),
        None if operator.role(index) == Role::Parameter => None,
        None => input.fixed_type().map(Operand::unknown),
    };
    inputs.iter().enumerate().map(operand).collect()
}
