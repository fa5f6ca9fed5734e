//! Reductions, as one [`Fold`] for each run of neighbouring axes.

use super::chain::Chain;
use super::fold::{Finish, Fold, Merge, through_widest};
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::ir::Operand;
use crate::lower::context::Lowering;
use crate::ops::{Binary, Reduce, Statistic, around, axis};

pub(crate) fn reduce(reduce: &Reduce, cx: &mut Lowering<'_>) -> Result<()> {
    reduce_chain(reduce, Chain::over(&cx.inputs[..1]), cx.inputs.get(1), cx)
}

/// Reduces the result of `terms` as it is computed.
pub(crate) fn reduce_chain(
    reduce: &Reduce,
    mut terms: Chain<'_>,
    axes: Option<&Operand>,
    cx: &mut Lowering<'_>,
) -> Result<()> {
    let (ty, results) = (terms.result().clone(), cx.output().len());
    let axes = &axes.map_or(Ok(Vec::new()), Operand::integers)?;
    let (origin, count) = (ty.dtype(), ty.len() / results);
    if count == 1 && reduce.statistic != Statistic::L2 {
        match terms.stored() {
            Some(_) => cx.view(),
            None => terms.lower(cx),
        }
        return Ok(());
    }
    // A kernel's indices have 32 bits, with room for the last workgroup to overshoot.
    if !(1..=i32::MAX as usize).contains(&ty.len()) {
        terms = Chain::reading(terms.in_memory(cx), ty.clone());
    }
    let passes = match count {
        0 | 1 => vec![[results, count, 1]],
        _ => passes(ty.shape(), &reduce.reduced(ty.rank(), axes)?),
    };
    let (merge, last) = match reduce.statistic {
        Statistic::Sum => (Merge::Sum, Finish::Keep),
        Statistic::Mean => (Merge::Sum, Finish::DivideBy(count)),
        Statistic::Product => (Merge::Product, Finish::Keep),
        Statistic::Min => (Merge::Min, Finish::Keep),
        Statistic::Max => (Merge::Max, Finish::Keep),
        Statistic::L2 => (Merge::Sum, Finish::Root),
    };
    through_widest(cx, terms, &|cx, mut terms, output| {
        if reduce.statistic == Statistic::L2 {
            terms.then(&Binary::Mul, 2, origin.widest())?;
        }
        for (index, &sizes) in passes.iter().enumerate() {
            let totals = TensorType::new(origin.widest(), &[sizes[0], sizes[2]])?;
            let (finish, to) = match index + 1 == passes.len() {
                true => (last, output),
                false => (Finish::Keep, cx.scratch(totals.bytes())),
            };
            Fold { merge, finish, origin, sizes, piece: sizes[1] }.whole_lines(cx, &terms, to)?;
            terms = Chain::reading(to, totals);
        }
        Ok(())
    })
}

/// The sizes around each run of reduced axes, from the last, once the later runs are gone.
fn passes(shape: &[usize], reduced: &[bool]) -> Vec<[usize; 3]> {
    let (mut shape, mut passes, mut end) = (shape.to_vec(), Vec::new(), shape.len());
    for run in reduced.chunk_by(PartialEq::eq).rev() {
        let axes = end - run.len()..end;
        end = axes.start;
        if run[0] {
            passes.extend(Some(around(&shape, axes.clone())).filter(|&[_, len, _]| len != 1));
            shape[axes].fill(1);
        }
    }
    passes
}

/// The numbers of elements before, along and after one axis.
pub(crate) fn along(operand: &Operand, given: i64) -> Result<[usize; 3]> {
    let axis = axis(given, operand.ty.rank())?;
    Ok(around(operand.shape(), axis..axis + 1))
}
