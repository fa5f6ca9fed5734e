//! Attention as a batch of strided matrices, and its plain implementation.

use super::chain::Chain;
use super::elementwise::Elementwise;
use super::matrices::Matrices;
use super::movement::View;
use crate::backend::Op;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Operand, Operator, capacity_along};
use crate::lower::context::{Lowering, Slot};
use crate::lower::walk::{Walk, strides};
use crate::ops::{
    Attention, Axes, Binary, Cast, Comparison, Effect, Guard, Logic, Mask, MatMul, Reduce, Softmax,
    Statistic, Trilu, Unary, in_order,
};

pub(crate) struct Heads {
    /// The result's axes before its matrices.
    outer: Vec<usize>,
    /// The same, with the last split into groups and their members if heads share keys.
    pub batch: Vec<usize>,
    /// The numbers of queries and of keys, and the lengths of a query and of a value.
    pub sizes: [usize; 4],
    /// A row for each query, a column for each key, and a row for each value.
    pub operands: [Matrices; 3],
    pub result: Matrices,
    group: usize,
}

impl Heads {
    pub fn new(operator: &Attention, cx: &Lowering<'_>) -> Result<Self> {
        let (stored, group) = (axes_of(cx.output(), None), operator.group);
        let mut result = stored.clone();
        for (axis, stored) in
            in_order(&operator.result_order, (0..stored.len()).collect())?.into_iter().zip(stored)
        {
            result[axis] = stored;
        }
        let rank = result.len() - 2;
        let outer = Vec::from_iter(result[..rank].iter().map(|&(len, _)| len));
        let mut batch = outer.clone();
        if let Some(heads) = batch.pop_if(|_| group > 1) {
            batch.extend([heads / group, group]);
        }

        let [q, k, v] = [0, 1, 2].map(|it| {
            in_order(&operator.orders[it], axes_of(&cx.inputs[it].ty, operator.grows[it]))
        });
        let axes = [q?, k?, v?];
        let (depth, keys) = (axes[0][axes[0].len() - 1].0, axes[2][axes[2].len() - 2].0);
        let operands = [0, 1, 2]
            .map(|it| Matrices::new(Slot::Input(it), &axes[it], rank).grouped(group, it > 0));
        let sizes = [result[rank].0, keys, depth, result[rank + 1].0];
        let result = Matrices::new(Slot::Output(0), &result, rank).grouped(group, false);
        Ok(Self { outer, batch, sizes, operands, result, group })
    }

    /// A row-major tensor that broadcasts to the scores.
    pub fn broadcast(&self, slot: Slot, shape: &[usize]) -> Matrices {
        Matrices::dense(slot, shape, self.outer.len()).grouped(self.group, false)
    }

    /// One row-major matrix of these sizes for each head.
    pub fn dense(&self, slot: Slot, sizes: [usize; 2]) -> Matrices {
        self.broadcast(slot, &[&self.outer[..], &sizes].concat())
    }

    pub fn type_of(&self, sizes: [usize; 2]) -> Result<TensorType> {
        TensorType::new(DType::F32, &[&self.outer[..], &sizes].concat())
    }
}

/// For an implementation that reads the masks where they are, too.
pub(crate) struct StridedHeads {
    pub heads: Heads,
    /// The offsets of the three operands and of the masks, and last that of the result.
    pub walk: Walk<{ 4 + Attention::MAX_MASKS }>,
    /// A causal one's offset includes its input.
    pub masks: Vec<(Mask, Matrices)>,
}

impl StridedHeads {
    pub fn new(operator: &Attention, cx: &Lowering<'_>) -> Result<Self> {
        let heads = Heads::new(operator, cx)?;
        let mut masks = Vec::new();
        for (input, &mask) in (3..).zip(&operator.masks) {
            masks.push(match mask {
                Mask::Causal { effects, offset } => {
                    let offset = last_diagonal(&cx.inputs[input], offset)?;
                    (Mask::Causal { effects, offset }, heads.operands[0].clone())
                }
                _ => (mask, heads.broadcast(Slot::Input(input), cx.inputs[input].shape())),
            });
        }
        let stacks = || heads.operands.iter().chain(masks.iter().map(|(_, it)| it));
        let walk = Matrices::walk(
            &heads.batch,
            std::array::from_fn(|it| stacks().nth(it).unwrap_or(&heads.result)),
        );
        Ok(Self { heads, walk, masks })
    }
}

/// Each axis's length and stride, in a tensor that has spare capacity along an axis that `grows`.
fn axes_of(ty: &TensorType, grows: Option<usize>) -> Vec<(usize, isize)> {
    let mut stored = ty.shape().to_vec();
    if let Some(axis) = grows {
        stored[axis] = capacity_along(ty, axis);
    }
    ty.shape().iter().copied().zip(strides(&stored)).collect()
}

/// The result has elements, so only the number of values can be zero.
pub(crate) fn has_no_keys(_: &Attention, cx: &Lowering<'_>) -> bool {
    cx.inputs[2].ty.len() == 0
}

pub(crate) fn zeros(_: &Attention, cx: &mut Lowering<'_>) -> Result<()> {
    cx.push(Op::Fill { to: Slot::Output(0), byte: 0 });
    Ok(())
}

/// Whether the keys or the values are a cache of `f16`.
pub(crate) fn reads_halves(_: &Attention, cx: &Lowering<'_>) -> bool {
    cx.inputs[1..3].iter().any(|it| it.ty.dtype() == DType::F16)
}

/// For an implementation that reads only `f32`: it gets dense copies of the keys and the values.
pub(crate) fn on_widened(operator: &Attention, cx: &mut Lowering<'_>) -> Result<()> {
    let (mut inputs, mut slots) = (cx.inputs.to_vec(), Vec::from_iter((0..3).map(Slot::Input)));
    let mut grows = operator.grows;
    for index in (1..3).filter(|&it| cx.inputs[it].ty.dtype() == DType::F16) {
        let narrow = &cx.inputs[index].ty;
        let axes = axes_of(narrow, grows[index].take());
        let view = View { start: 0, axes: axes.into_iter().map(|(len, it)| (len, [it])).collect() };
        let wide = TensorType::new(DType::F32, narrow.shape())?;
        let [dense, widened] = [narrow, &wide].map(|it| cx.scratch(it.bytes()));
        cx.target().copy_view(cx, view, DType::F16, slots[index], dense);
        let cast = |cx: &mut Lowering<'_>| cx.lower(&Cast(DType::F32));
        cx.redirected(&cx.inputs[index..=index], &[dense], (widened, &wide), &cast)?;
        (inputs[index], slots[index]) = (Operand::unknown(wide), widened);
    }
    let operator = Attention { grows, ..operator.clone() };
    cx.redirected(&inputs, &slots, (Slot::Output(0), cx.output()), &|cx| cx.lower(&operator))
}

/// The last diagonal that a causal mask's second effect applies to, from its input.
fn last_diagonal(input: &Operand, offset: i64) -> Result<i64> {
    Ok(input.parameter()?.integer(0).saturating_add(offset))
}

/// One operator after another, with everything between them in memory.
pub(crate) fn plain_attention(operator: &Attention, cx: &mut Lowering<'_>) -> Result<()> {
    let heads = Heads::new(operator, cx)?;
    let [queries, keys, depth, width] = heads.sizes;
    let mut copy = |index: usize, sizes| -> Result<_> {
        let (ty, from) = (heads.type_of(sizes)?, &heads.operands[index]);
        let to = cx.scratch(ty.bytes());
        if ty.len() > 0 {
            cx.target().copy_view(cx, from.view(&heads.batch, sizes), DType::F32, from.slot, to);
        }
        Ok((to, Operand::unknown(ty)))
    };
    let (q, k, v) = (copy(0, [queries, depth])?, copy(1, [depth, keys])?, copy(2, [keys, width])?);
    let apply = |cx: &mut Lowering<'_>,
                 operator: &dyn Operator,
                 inputs: &[(Slot, Operand)],
                 ty: &TensorType| {
        let (to, (slots, operands)): (_, (Vec<_>, Vec<_>)) =
            (cx.quadratic_scratch(ty.bytes()), inputs.iter().cloned().unzip());
        cx.redirected(&operands, &slots, (to, ty), &|cx| cx.lower(operator))
            .map(|()| (to, Operand::unknown(ty.clone())))
    };

    let ty = heads.type_of([queries, keys])?;
    let scores = apply(cx, &MatMul::Stacked, &[q, k], &ty)?;
    masked_scores(operator, cx, scores.0, &ty)?.store(cx, scores.0);
    let softmax = Softmax { axis: -1, through_last: false, log: false };
    let weights = apply(cx, &softmax, std::slice::from_ref(&scores), &ty)?;
    if operator.guard != Guard::None {
        let mut sources = vec![weights.clone(), scalar(cx, 0.0)];
        // What is compared, and then the choice between the weight and zero.
        let (compared, choice) = if operator.guard == Guard::Masked {
            let axes = Axes::Given { keep_dims: true, empty_is_none: false };
            let last = (scores.0, Operand::known(Tensor::from_slice([1], &[-1i64])?));
            let (max, rows) = (Reduce { statistic: Statistic::Max, axes }, [queries, 1]);
            sources.push(apply(cx, &max, &[scores, last], &heads.type_of(rows)?)?);
            sources.push(scalar(cx, f32::NEG_INFINITY));
            (vec![2, 3], vec![4, 1, 0])
        } else {
            (vec![0, 0], vec![2, 0, 1])
        };
        let mut chain = chain_over(sources);
        chain.push(&Comparison::Equal, compared, TensorType::new(DType::Bool, ty.shape())?, None);
        chain.push(&Logic::Where, choice, ty, None);
        chain.store(cx, weights.0);
    }
    let (mixed, Operand { ty, .. }) =
        apply(cx, &MatMul::Stacked, &[weights, v], &heads.type_of([queries, width])?)?;
    let view =
        View { start: 0, axes: in_order(&operator.result_order, View::whole(ty.shape()).axes)? };
    cx.target().copy_view(cx, view, DType::F32, mixed, Slot::Output(0));
    Ok(())
}

/// The chain that scales, caps and masks the `scores`, whose type is `ty`.
pub(crate) fn masked_scores(
    operator: &Attention,
    cx: &mut Lowering<'_>,
    scores: Slot,
    ty: &TensorType,
) -> Result<Chain<'static>> {
    let mut sources = vec![(scores, Operand::unknown(ty.clone())), scalar(cx, operator.scale)];
    sources.extend(operator.softcap.map(|cap| scalar(cx, cap)));
    for (input, mask) in (3..).zip(&operator.masks) {
        sources.push(match *mask {
            Mask::Causal { offset, .. } => {
                causal_flags(cx, ty, last_diagonal(&cx.inputs[input], offset)?)?
            }
            _ => (Slot::Input(input), cx.inputs[input].clone()),
        });
        if let Some(effects) = mask.effects() {
            sources.extend(effects.map(|(Effect::Add(it) | Effect::Set(it))| scalar(cx, it)));
        }
    }
    let (positions, input) = (sources.len(), 3 + operator.masks.len());
    sources.extend(cx.inputs.get(input).map(|it| (Slot::Input(input), it.clone())));

    let (mut chain, truths) = (chain_over(sources), &TensorType::new(DType::Bool, ty.shape())?);
    let mut link = |operator: &'static dyn Elementwise, operands: &[usize], ty: &TensorType| {
        chain.push(operator, operands.into(), ty.clone(), None);
        chain.values.len() - 1
    };
    let (mut score, mut source) = (link(&Binary::Mul, &[0, 1], ty), 2);
    if operator.softcap.is_some() {
        let squashed = link(&Unary::Tanh, &[score], ty);
        (score, source) = (link(&Binary::Mul, &[squashed, source], ty), source + 1);
    }
    for mask in &operator.masks {
        let Some(effects) = mask.effects() else {
            (score, source) = (link(&Binary::Add, &[score, source], ty), source + 1);
            continue;
        };
        let flags = match mask {
            Mask::Bounded(_) => link(&Comparison::Less, &[positions, source], truths),
            _ => source,
        };
        let [no, yes] = [0, 1].map(|it| match effects[it] {
            Effect::Add(_) => link(&Binary::Add, &[score, source + 1 + it], ty),
            Effect::Set(_) => source + 1 + it,
        });
        (score, source) = (link(&Logic::Where, &[flags, yes, no], ty), source + 3);
    }
    Ok(chain)
}

fn chain_over(sources: Vec<(Slot, Operand)>) -> Chain<'static> {
    let (slots, sources): (Vec<_>, Vec<_>) = sources.into_iter().unzip();
    Chain::over_slots(&sources, &slots)
}

/// A matrix that is true up to a diagonal.
fn causal_flags(
    cx: &mut Lowering<'_>,
    scores: &TensorType,
    diagonal: i64,
) -> Result<(Slot, Operand)> {
    let ty = TensorType::new(DType::Bool, &scores.shape()[scores.rank() - 2..])?;
    let [ones, flags] = [(); 2].map(|()| cx.quadratic_scratch(ty.bytes()));
    let one = cx.table(1, || Ok(Tensor::scalar(true)));
    cx.target().copy_view(
        cx,
        View { start: 0, axes: vec![(ty.len(), [0])] },
        DType::Bool,
        one,
        ones,
    );
    let inputs = [Operand::unknown(ty.clone()), Operand::known(Tensor::scalar(diagonal))];
    cx.redirected(&inputs, &[ones], (flags, &ty), &|cx| cx.lower(&Trilu { upper: false }))?;
    Ok((flags, Operand::unknown(ty)))
}

fn scalar(cx: &mut Lowering<'_>, value: f32) -> (Slot, Operand) {
    let operand = Operand::known(Tensor::scalar(value));
    (cx.table(size_of::<f32>(), move || Ok(Tensor::scalar(value))), operand)
}
