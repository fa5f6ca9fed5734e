//! Einsum, as one batched matmul for each pair of operands.
//!
//! An operand is a strided view with a stride for each index, which makes diagonals and broadcasting
//! free. It is copied only if a matmul could not read it as it lies.

use super::chain::Chain;
use super::movement::View;
use super::reduce::reduce_chain;
use crate::backend::Op;
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::base::limits::MAX_RANK;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::Operand;
use crate::lower::context::{Lowering, Slot};
use crate::lower::walk::strides;
use crate::ops::{Axes, Binary, Einsum, MatMul, Reduce, Statistic};

/// A set of indices, with a bit for each. There are at most 52 letters and [`MAX_RANK`] others.
type Set = u64;

/// An input, or the product of some.
struct Term {
    slot: Slot,
    /// The indices that it varies with. An axis of size 1 has none.
    indices: Set,
    /// For each index.
    strides: Vec<isize>,
}

struct Contraction {
    dtype: DType,
    /// For each index.
    sizes: Vec<usize>,
    output: Set,
}

pub(crate) fn einsum(operator: &Einsum, cx: &mut Lowering<'_>) -> Result<()> {
    if cx.inputs.iter().any(|input| input.ty.len() == 0) {
        cx.push(Op::Fill { to: Slot::Output(0), byte: 0 });
        return Ok(());
    }
    let indices = operator.indices(&Vec::from_iter(cx.inputs.iter().map(|it| it.ty.rank())))?;
    let (mut sizes, mut output, mut terms) = (vec![1; indices.count], 0, Vec::new());
    for (number, (input, own)) in cx.inputs.iter().zip(&indices.of_inputs).enumerate() {
        let mut term =
            Term { slot: Slot::Input(number), indices: 0, strides: vec![0; sizes.len()] };
        let axes = own.iter().zip(input.shape()).zip(strides(input.shape()));
        for ((&index, &size), stride) in axes.filter(|&((_, &size), _)| size > 1) {
            sizes[index] = size;
            term.indices |= 1 << index;
            term.strides[index] += stride;
            output |= Set::from(index < indices.in_output) << index;
        }
        terms.push(term);
    }
    Contraction { dtype: cx.output().dtype(), sizes, output }.emit(cx, terms)
}

/// The indices of some sets, each in ascending order: the order of a dense term's axes.
fn in_order(groups: &[Set]) -> Vec<usize> {
    let members = |&set: &Set| (0..Set::BITS as usize).filter(move |index| set >> index & 1 == 1);
    groups.iter().flat_map(members).collect()
}

impl Contraction {
    fn emit(&self, cx: &mut Lowering<'_>, mut terms: Vec<Term>) -> Result<()> {
        // What the output and the remaining terms have, but for one of those.
        let needed = |terms: &[Term], skipped: Option<usize>| {
            let others = terms.iter().enumerate().filter(|&(it, _)| Some(it) != skipped);
            others.fold(self.output, |set, (_, term)| set | term.indices)
        };
        let mut result = terms.remove(0);
        result = self.summed(cx, result, needed(&terms, None), terms.is_empty())?;
        // Each time, take the term that leaves the smallest product.
        while let Some(next) = (0..terms.len()).min_by_key(|&it| {
            self.len((result.indices | terms[it].indices) & needed(&terms, Some(it)))
        }) {
            let (other, kept) = (terms.remove(next), needed(&terms, None));
            let other = self.summed(cx, other, kept | result.indices, false)?;
            result = self.product(cx, [result, other], kept, terms.is_empty())?;
        }
        match result.slot {
            Slot::Output(_) => {}
            Slot::Input(_) if self.is_dense(&result, &[self.output]) => cx.view(),
            _ => self.copy(cx, &result, &[self.output], Slot::Output(0))?,
        }
        Ok(())
    }

    /// Sums over the indices that are not `kept`.
    fn summed(&self, cx: &mut Lowering<'_>, term: Term, kept: Set, is_last: bool) -> Result<Term> {
        let (kept, gone) = (term.indices & kept, term.indices & !kept);
        if gone == 0 {
            return Ok(term);
        }
        let (groups, axis) = match self.is_dense(&term, &[gone, kept]) {
            true => ([gone, kept], 0),
            false => ([kept, gone], 1),
        };
        let (from, ty) = (self.dense(cx, &term, &groups)?, self.type_of(&groups)?);
        let (sums, sums_type) = self.new_term(cx, &[kept], is_last)?;
        cx.redirected(&[Operand::unknown(ty)], &[from], (sums.slot, &sums_type), &|cx| {
            sum_along(cx, Chain::over(cx.inputs), axis)
        })?;
        Ok(sums)
    }

    /// The product of two terms, summed over the indices that both have and that are not `kept`.
    fn product(
        &self,
        cx: &mut Lowering<'_>,
        [a, b]: [Term; 2],
        kept: Set,
        is_last: bool,
    ) -> Result<Term> {
        let shared = a.indices & b.indices;
        let (batch, depth) = (shared & kept, shared & !kept);
        // The term whose own indices come first in the output gives the rows.
        let first = |term: &Term| (term.indices & !shared).trailing_zeros();
        let (a, b) = if first(&a) <= first(&b) { (a, b) } else { (b, a) };
        let (rows, columns) = (a.indices & !shared, b.indices & !shared);

        // A matmul would be slow for a batch of dot products, or for products with no sum.
        let is_matmul = self.dtype.is_float() && depth != 0 && rows | columns != 0;
        let (transposed, layouts) = if is_matmul {
            let is_flipped = |term, [outer, inner]: [Set; 2]| {
                outer != 0 && inner != 0 && self.is_dense(term, &[batch, inner, outer])
            };
            let layout = |is_flipped, [outer, inner]: [Set; 2]| match is_flipped {
                true => vec![batch, inner, outer],
                false => vec![batch, outer, inner],
            };
            let flips = [is_flipped(&a, [rows, depth]), is_flipped(&b, [depth, columns])];
            (flips, [layout(flips[0], [rows, depth]), layout(flips[1], [depth, columns])])
        } else {
            ([false; 2], [vec![batch, rows, 0, depth], vec![batch, 0, columns, depth]])
        };
        let slots = [self.dense(cx, &a, &layouts[0])?, self.dense(cx, &b, &layouts[1])?];
        let operands = [self.type_of(&layouts[0])?, self.type_of(&layouts[1])?];
        let (result, ty) = self.new_term(cx, &[batch, rows, columns], is_last)?;
        cx.redirected(&operands.map(Operand::unknown), &slots, (result.slot, &ty), &|cx| {
            if is_matmul {
                return cx.lower(&MatMul::Gemm { transposed });
            }
            let mut products = Chain::over(cx.inputs);
            let ty = self.type_of(&[batch, rows, columns, depth])?;
            products.push(&Binary::Mul, vec![0, 1], ty, None);
            sum_along(cx, products, 3)
        })?;
        Ok(result)
    }

    /// Memory for a dense term. The last goes straight to the output, if its axes are in that order.
    fn new_term(
        &self,
        cx: &mut Lowering<'_>,
        groups: &[Set],
        is_last: bool,
    ) -> Result<(Term, TensorType)> {
        let (ty, order) = (self.type_of(groups)?, in_order(groups));
        let is_output = is_last && order.is_sorted();
        let slot = if is_output { Slot::Output(0) } else { cx.scratch(ty.bytes()) };
        let indices = groups.iter().fold(0, |all, group| all | group);
        Ok((Term { slot, indices, strides: self.dense_strides(groups) }, ty))
    }

    /// Where a term is dense, with its axes in the order of `groups`, once it is copied if need be.
    fn dense(&self, cx: &mut Lowering<'_>, term: &Term, groups: &[Set]) -> Result<Slot> {
        if self.is_dense(term, groups) {
            return Ok(term.slot);
        }
        let to = cx.scratch(self.type_of(groups)?.bytes());
        self.copy(cx, term, groups, to).map(|()| to)
    }

    fn copy(&self, cx: &mut Lowering<'_>, term: &Term, groups: &[Set], to: Slot) -> Result<()> {
        let axis = |index: usize| (self.sizes[index], [term.strides[index]]);
        let axes = Vec::from_iter(in_order(groups).into_iter().map(axis));
        if axes.len() > MAX_RANK {
            return Err(unsupported!("a partial product has more than {MAX_RANK} dimensions"));
        }
        cx.target().copy_view(cx, View { start: 0, axes }, self.dtype, term.slot, to);
        Ok(())
    }

    fn is_dense(&self, term: &Term, groups: &[Set]) -> bool {
        term.strides == self.dense_strides(groups)
    }

    fn dense_strides(&self, groups: &[Set]) -> Vec<isize> {
        let (mut strides, mut stride) = (vec![0; self.sizes.len()], 1);
        for index in in_order(groups).into_iter().rev() {
            strides[index] = stride;
            stride *= self.sizes[index] as isize;
        }
        strides
    }

    /// With one axis for each group of indices.
    fn type_of(&self, groups: &[Set]) -> Result<TensorType> {
        TensorType::new(self.dtype, &Vec::from_iter(groups.iter().map(|&group| self.len(group))))
    }

    fn len(&self, group: Set) -> usize {
        in_order(&[group]).into_iter().map(|it| self.sizes[it]).fold(1, usize::saturating_mul)
    }
}

fn sum_along(cx: &mut Lowering<'_>, terms: Chain<'_>, axis: i64) -> Result<()> {
    let axes = Axes::Given { keep_dims: false, empty_is_none: false };
    let axis = Operand::known(Tensor::scalar(axis));
    reduce_chain(&Reduce { statistic: Statistic::Sum, axes }, terms, Some(&axis), cx)
}
