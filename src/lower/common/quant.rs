//! Quantizing and dequantizing, as elementwise chains.

use super::chain::Chain;
use super::elementwise::Elementwise;
use super::fold::{Finish, Fold, Merge};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::ir::Operand;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{DynamicQuantize, Granularity, Linear, around, axis};

pub(crate) fn linear(operator: &Linear, cx: &mut Lowering<'_>) -> Result<()> {
    let shape = cx.output().shape();
    let (mut sources, mut slots) = (cx.inputs.to_vec(), [0, 1, 2].map(Slot::Input));
    for (source, slot) in sources.iter_mut().zip(&mut slots).skip(1) {
        let dtype = source.ty.dtype();
        let ty = match operator.granularity {
            Granularity::Axis(along) if !is_single(source) => {
                let mut aligned = vec![1; shape.len() - axis(along, shape.len())?];
                aligned[0] = source.ty.len();
                TensorType::new(dtype, &aligned)?
            }
            Granularity::Block(along, size) if !is_single(source) => {
                let (ty, along) = (TensorType::new(dtype, shape)?, axis(along, shape.len())?);
                let from = std::mem::replace(slot, cx.scratch(ty.bytes()));
                cx.target().spread(
                    cx,
                    Spread { dtype, sizes: around(shape, along..along + 1), block: size },
                    from,
                    *slot,
                );
                ty
            }
            _ => continue,
        };
        *source = Operand::unknown(ty);
    }
    let mut chain = Chain::over_slots(&sources, &slots);
    chain.push(operator, vec![0, 1, 2], cx.output().clone(), None);
    chain.store(cx, Slot::Output(0));
    Ok(())
}

fn is_single(operand: &Operand) -> bool {
    matches!(operand.shape(), [] | [1])
}

/// Repeats each block's value for all of its elements, along the middle axis of `sizes`.
pub(crate) struct Spread {
    pub dtype: DType,
    pub sizes: [usize; 3],
    pub block: usize,
}

pub(crate) fn dynamic_quantize(_: &DynamicQuantize, cx: &mut Lowering<'_>) -> Result<()> {
    let (data, len) = (Chain::over(cx.inputs), cx.output().len());
    let extremes = [(); 2].map(|()| cx.scratch(size_of::<f32>()));
    for (merge, to) in [Merge::Min, Merge::Max].into_iter().zip(extremes) {
        Fold { merge, finish: Finish::Keep, origin: DType::F32, sizes: [1, len, 1], piece: len }
            .whole_lines(cx, &data, to)?;
    }

    let [scale, zero] = [1, 2].map(|output| Operand::unknown(cx.outputs[output].clone()));
    let mut emit = |operator, sources: &[Operand], slots: &[Slot], output: usize| {
        let (mut chain, ty) = (Chain::over_slots(sources, slots), &cx.outputs[output]);
        chain.push(operator, (0..sources.len()).collect(), ty.clone(), None);
        chain.store(cx, Slot::Output(output));
    };
    let floats = [scale.clone(), scale.clone()];
    emit(&FromRange::Scale as &dyn Elementwise, &floats, &extremes, 1);
    emit(&FromRange::Zero, &floats, &[extremes[0], Slot::Output(1)], 2);
    if len > 0 {
        const QUANTIZE: Linear = Linear {
            quantizes: true,
            granularity: Granularity::Tensor,
            divides_in: DType::F32,
            implied_zero: None,
        };
        let sources = [Operand::unknown(data.result().clone()), scale, zero];
        emit(&QUANTIZE, &sources, &[Slot::Input(0), Slot::Output(1), Slot::Output(2)], 0);
    }
    Ok(())
}

/// The range is widened to take in zero.
pub(crate) enum FromRange {
    /// Of the lowest and the highest.
    Scale,
    /// Of the lowest and the scale.
    Zero,
}
