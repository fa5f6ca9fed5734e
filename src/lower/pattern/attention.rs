//! Attention, with its operands read, and its result written, through their transposes.

use super::{Shortcut, scalar};
use crate::backend::Executes;
use crate::base::tensor::Tensor;
use crate::ir::Operand;
use crate::lower::common::chain::Chain;
use crate::lower::common::epilogue::NO_EPILOGUE;
use crate::lower::common::matrices::Matrices;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::nn::attention::Heads;
use crate::lower::gpu::linalg::tiles::dispatch_product;
use crate::lower::gpu::nn::dispatch_softmax;
use crate::lower::walk::strides;
use crate::ops::{Binary, axis, distinct_axes};

/// `softmax(queries · keys × factors + mask) · values`.
pub(crate) struct Attention {
    /// The queries, keys and values, each with the order that its axes are put in.
    pub operands: [(usize, Option<Vec<i64>>); 3],
    pub factors: Vec<Factor>,
    pub mask: Option<usize>,
    /// The softmax's.
    pub axis: i64,
    /// Whether a row that the softmax would make NaN weighs nothing instead.
    pub zeroes_nan: bool,
    /// The results of the first product, the softmax and the second product.
    pub scores: usize,
    pub weights: usize,
    pub mixed: usize,
    /// The order that the last one's axes are put in.
    pub order: Option<Vec<i64>>,
}

pub(crate) struct Factor {
    pub value: usize,
    pub divides: bool,
}

impl Shortcut for Attention {
    fn name(&self) -> &'static str {
        "Attention"
    }

    fn lower(&self, values: &[Operand], cx: &mut Lowering<'_>) -> Option<()> {
        let (scores, mixed) = (values[self.scores].shape(), values[self.mixed].shape());
        let ((batch, &[queries, keys]), (outer, &[_, width])) =
            (scores.split_last_chunk()?, mixed.split_last_chunk()?);
        let suits = values[self.weights].shape() == scores
            && outer == batch
            && axis(self.axis, scores.len()).ok()? == scores.len() - 1
            && self.operands.iter().all(|&(value, _)| values[value].ty.rank() >= 2);
        let scale = self.factors.iter().try_fold(1.0, |scale, factor| {
            let value =
                scalar(&values[factor.value]).filter(|_| values[factor.value].ty.rank() <= 1)?;
            Some(if factor.divides { scale / value } else { scale * value })
        });
        let scale = scale.filter(|scale: &f32| suits && scale.is_normal())?;

        let [q, k, v] = self.operands.each_ref().map(|(value, order)| {
            let shape = values[*value].shape();
            let all = Vec::from_iter(shape.iter().copied().zip(strides(shape)));
            (Slot::Input(*value), Vec::from_iter(resolve(order, all.len()).map(|axis| all[axis])))
        });
        let depth = q.1[q.1.len() - 1].0;
        let mut result = Vec::from_iter(mixed.iter().map(|&len| (len, 0)));
        for (axis, stride) in resolve(&self.order, mixed.len()).zip(strides(cx.output().shape())) {
            result[axis].1 = stride;
        }
        let matrices = |(slot, axes): (Slot, Vec<_>)| Matrices::new(slot, &axes, batch.len());
        let ([q, k, v], result) = ([q, k, v].map(matrices), matrices((Slot::Output(0), result)));
        let mask = self.mask.map(|mask| (Slot::Input(mask), &values[mask]));
        if cx.device.executes == Executes::HostTasks {
            let mask = mask.map(|(slot, it)| Matrices::dense(slot, it.shape(), batch.len()));
            let (batch, sizes) = (batch.to_vec(), [queries, keys, depth, width]);
            let (operands, zeroes_nan) = ([q, k, v], self.zeroes_nan);
            return Heads { batch, sizes, operands, mask, scale, zeroes_nan, result }.emit(cx);
        }

        let ty = &values[self.scores].ty;
        let [products, weights] =
            [(); 2].map(|()| Matrices::dense(cx.scratch(ty.bytes()), scores, batch.len()));
        let multiply = |cx: &mut Lowering<'_>, sizes, stacks: [&Matrices; 3]| {
            let (batches, stacks) =
                (Matrices::walk(batch, stacks), stacks.map(|it| (it.slot, it.strides)));
            dispatch_product(cx, &batches, sizes, stacks, &NO_EPILOGUE);
        };
        multiply(cx, [queries, keys, depth], [&q, &k, &products]);
        // A scalar that is known is not read from its slot.
        let known = [Operand::unknown(ty.clone()), Operand::known(Tensor::scalar(scale))];
        let sources = known.map(|it| (products.slot, it)).into_iter();
        let (slots, sources): (Vec<_>, Vec<_>) =
            sources.chain(mask.map(|(slot, it)| (slot, it.clone()))).unzip();
        let mut chain = Chain::over_slots(&sources, &slots);
        chain.push(&Binary::Mul, vec![0, 1], ty.clone(), None);
        if mask.is_some() {
            chain.push(&Binary::Add, vec![3, 2], ty.clone(), None);
        }
        let undefined = if self.zeroes_nan { 0.0 } else { f32::NAN };
        dispatch_softmax(cx, &chain, [ty.len() / keys, keys, 1], false, undefined, weights.slot);
        multiply(cx, [queries, width, keys], [&weights, &v, &result]);
        Some(())
    }
}

/// The axes of an order that has been checked.
fn resolve(order: &Option<Vec<i64>>, rank: usize) -> impl Iterator<Item = usize> + use<> {
    let axes = order.as_ref().and_then(|order| distinct_axes(order, rank).ok());
    axes.unwrap_or_else(|| (0..rank).collect()).into_iter()
}
