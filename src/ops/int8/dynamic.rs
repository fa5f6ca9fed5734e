//! Quantizing a tensor by its own range.

use super::linear::{Granularity, Linear, nearest};
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::kernel::wgsl;
use crate::ops::elementwise::{Chain, Elementwise, Expression, Loop};
use crate::ops::fold::{Finish, Fold, Merge};
use crate::ops::{Identity, Lowering, Operand, Operator, Slot, Spelling};

/// Gives the data as `u8`, its scale and its zero point. A NaN makes the scale NaN.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct DynamicQuantize;

impl Operator for DynamicQuantize {
    fn name(&self) -> &'static str {
        "DynamicQuantizeLinear"
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        match inputs[0] {
            DType::F32 => Ok(vec![DType::U8, DType::F32, DType::U8]),
            dtype => Err(unsupported!("only f32 is supported, not {dtype}")),
        }
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![inputs[0].shape().to_vec(), Vec::new(), Vec::new()])
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (data, len) = (Chain::over(cx.inputs), cx.output().len());
        let extremes = [(); 2].map(|()| cx.scratch(size_of::<f32>()));
        for (merge, to) in [Merge::Min, Merge::Max].into_iter().zip(extremes) {
            Fold {
                merge,
                finish: Finish::Keep,
                origin: DType::F32,
                sizes: [1, len, 1],
                piece: len,
            }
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
                divides_in_f16: false,
                implied_zero: None,
            };
            let sources = [Operand::unknown(data.result().clone()), scale, zero];
            emit(&QUANTIZE, &sources, &[Slot::Input(0), Slot::Output(1), Slot::Output(2)], 0);
        }
        Ok(())
    }
}

/// The range is widened to take in zero.
enum FromRange {
    /// Of the lowest and the highest.
    Scale,
    /// Of the lowest and the scale.
    Zero,
}

impl Elementwise for FromRange {
    fn on_cpu(&self, _: &[Operand]) -> Loop {
        match self {
            Self::Scale => Loop::of_calls(|lowest: f32, highest| {
                let range = highest.clamp(0.0, f32::INFINITY) - lowest.min(0.0);
                Ok(if range == 0.0 { 1.0 } else { range / 255.0 })
            }),
            Self::Zero => {
                Loop::binary(|lowest: f32, scale| nearest(-lowest / scale).clamp(0, 255) as u8)
            }
        }
    }

    fn in_wgsl(&self, _: &[Operand]) -> Expression {
        Expression::new(match self {
            Self::Scale => "scale_of_range(x, y)",
            Self::Zero => "u32(quantized(quotient_to_round(-x, y), 0, 0, 255))",
        })
        .using(wgsl!("elementwise/rounded"))
        .using(wgsl!("elementwise/quantize"))
    }
}
