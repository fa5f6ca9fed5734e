//! Operators that make one value of the elements along some axes.

use super::elementwise::Chain;
use super::fold::{Finish, Fold, Merge, through_widest};
use super::fused::{Reduction, Terms};
use super::layout::{self, ChannelsLast};
use super::{
    Binary, Identity, Lowering, Operand, Operator, Precision, Role, Slot, Spelling, all_floats,
    all_numbers, around, data_and_integers, distinct_axes,
};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::base::tensor::{Tensor, TensorType};

/// Integers of any size are combined as `i64`.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Reduce {
    pub statistic: Statistic,
    pub axes: Axes,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Statistic {
    Sum,
    Mean,
    Product,
    Min,
    Max,
    /// The square root of the sum of squares.
    L2,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Axes {
    /// Those in an optional second input.
    Given {
        keep_dims: bool,
        /// Whether no axes mean none, rather than all.
        empty_is_none: bool,
    },
    /// All but the batch and the channels. Only for a mean.
    Spatial,
}

impl Reduce {
    /// Which axes are reduced.
    fn reduced(&self, inputs: &[Operand]) -> Result<Vec<bool>> {
        let rank = inputs[0].ty.rank();
        let axes = match (self.axes, inputs.get(1).map(Operand::integers).transpose()?) {
            (Axes::Spatial, _) => {
                ensure!(rank >= 2, "expected a batch of channels, not {}", inputs[0].ty);
                (2..rank).collect()
            }
            (_, Some(axes)) if !axes.is_empty() => distinct_axes(&axes, rank)?,
            (Axes::Given { empty_is_none: true, .. }, _) => Vec::new(),
            _ => (0..rank).collect(),
        };
        Ok((0..rank).map(|axis| axes.contains(&axis)).collect())
    }
}

impl Operator for Reduce {
    fn name(&self) -> &'static str {
        match self.statistic {
            _ if self.axes == Axes::Spatial => "GlobalAveragePool",
            Statistic::Sum => "ReduceSum",
            Statistic::Mean => "ReduceMean",
            Statistic::Product => "ReduceProd",
            Statistic::Min => "ReduceMin",
            Statistic::Max => "ReduceMax",
            Statistic::L2 => "ReduceL2",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if let Axes::Given { keep_dims, empty_is_none } = self.axes {
            node.flag("keepdims", keep_dims).flag("noop_with_empty_axes", empty_is_none);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let data = data_and_integers(inputs)?;
        match self.statistic {
            _ if self.axes == Axes::Spatial => all_floats(&data),
            Statistic::Min | Statistic::Max => Ok(data),
            _ => all_numbers(&data),
        }
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let (ty, keep) =
            (&inputs[0].ty, !matches!(self.axes, Axes::Given { keep_dims: false, .. }));
        let axes = ty.shape().iter().zip(self.reduced(inputs)?);
        let size = |(&len, reduced)| if reduced { keep.then_some(1) } else { Some(len) };
        let shape: Vec<_> = axes.filter_map(size).collect();
        let needs_terms = self.statistic == Statistic::Mean && !ty.dtype().is_float();
        ensure!(!needs_terms || ty.len() > 0 || shape.contains(&0), "{ty} has no mean");
        Ok(vec![shape])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn reduction(&self) -> Option<&dyn Reduction> {
        Some(self)
    }

    fn channels_last(&self) -> Option<&dyn ChannelsLast> {
        (self.axes == Axes::Spatial).then_some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        self.lower_over(Terms(Chain::over(&cx.inputs[..1])), cx.inputs, cx)
    }
}

impl ChannelsLast for Reduce {
    fn lower_last(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let [images, channels, pixels] = around(cx.inputs[0].shape(), 1..2);
        let inputs = [
            Operand::unknown(TensorType::new(DType::F32, &[images, pixels, channels])?),
            Operand::known(Tensor::scalar(1i64)),
        ];
        let mean = Self { axes: Axes::Given { keep_dims: true, empty_is_none: false }, ..*self };
        let (data, output) = (layout::data(cx)?, (Slot::Output(0), cx.output()));
        cx.redirected(&inputs, &[data], output, &|cx| mean.lower(cx))
    }
}

impl Reduction for Reduce {
    fn lower_over(
        &self,
        Terms(mut terms): Terms<'_>,
        inputs: &[Operand],
        cx: &mut Lowering<'_>,
    ) -> Result<()> {
        let (ty, results) = (&inputs[0].ty, cx.output().len());
        let (origin, count) = (ty.dtype(), ty.len() / results);
        if count == 1 && self.statistic != Statistic::L2 {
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
            _ => passes(ty.shape(), &self.reduced(inputs)?),
        };
        let (merge, last) = match self.statistic {
            Statistic::Sum => (Merge::Sum, Finish::Keep),
            Statistic::Mean => (Merge::Sum, Finish::DivideBy(count)),
            Statistic::Product => (Merge::Product, Finish::Keep),
            Statistic::Min => (Merge::Min, Finish::Keep),
            Statistic::Max => (Merge::Max, Finish::Keep),
            Statistic::L2 => (Merge::Sum, Finish::Root),
        };
        through_widest(cx, terms, &|cx, mut terms, output| {
            if self.statistic == Statistic::L2 {
                terms.then(&Binary::Mul, 2, origin.widest())?;
            }
            for (index, &sizes) in passes.iter().enumerate() {
                let totals = TensorType::new(origin.widest(), &[sizes[0], sizes[2]])?;
                let (finish, to) = match index + 1 == passes.len() {
                    true => (last, output),
                    false => (Finish::Keep, cx.scratch(totals.bytes())),
                };
                Fold { merge, finish, origin, sizes, piece: sizes[1] }
                    .whole_lines(cx, &terms, to)?;
                terms = Chain::reading(to, totals);
            }
            Ok(())
        })
    }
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
