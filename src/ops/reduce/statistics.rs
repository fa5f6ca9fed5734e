//! Operators that make one value of the elements along some axes.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{
    Assumptions, Expr, Identity, Operator, Precision, Role, Shapes, Spelling, TensorInfo,
};
use crate::ops::{all_floats, all_numbers, data_and_integers, distinct_axes};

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
    /// Which axes are reduced, given those in the second input.
    pub fn reduced(&self, rank: usize, given: &[i64]) -> Result<Vec<bool>> {
        let axes = match self.axes {
            Axes::Spatial => (2..rank).collect(),
            Axes::Given { empty_is_none: false, .. } if given.is_empty() => (0..rank).collect(),
            Axes::Given { .. } => distinct_axes(given, rank)?,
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

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (data, keep) = (&inputs[0], !matches!(self.axes, Axes::Given { keep_dims: false, .. }));
        ensure!(
            self.axes != Axes::Spatial || data.rank() >= 2,
            "expected a batch of channels, not {data}"
        );
        let Some(given) = inputs.get(1).map_or(Ok(Some(Vec::new())), TensorInfo::integers)? else {
            let removed = if keep { 0 } else { inputs[1].list()?.len() };
            return Ok(vec![vec![Expr::Unknown; data.rank().saturating_sub(removed)]]);
        };
        let axes = data.shape.iter().zip(self.reduced(data.rank(), &given)?);
        let size = |(&len, reduced)| if reduced { keep.then_some(Expr::ONE) } else { Some(len) };
        let shape: Vec<_> = axes.filter_map(size).collect();
        let needs_terms = self.statistic == Statistic::Mean && !data.dtype.is_float();
        ensure!(
            !needs_terms || shape.contains(&Expr::ZERO) || assume.positive(data.len()),
            "{data} has no mean"
        );
        Ok(vec![shape])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
