//! Operators that copy a strided view of their input: Transpose and Slice.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::base::limits::MAX_TENSOR_BYTES;
use crate::ir::{Assumptions, Expr, Identity, Operator, Role, Shapes, Spelling, TensorInfo};
use crate::ops::{data_and_integers, distinct_axes};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Transpose {
    /// The input's axis for each of the output's. Reversed if absent.
    pub permutation: Option<Vec<i64>>,
}

impl Transpose {
    /// Puts whatever stands for the input's axes in the order of the output's.
    pub fn permute<T: Copy>(&self, axes: &[T]) -> Result<Vec<T>> {
        let Some(order) = &self.permutation else {
            return Ok(axes.iter().rev().copied().collect());
        };
        ensure!(order.len() == axes.len(), "{order:?} is not an order of {} axes", axes.len());
        Ok(distinct_axes(order, axes.len())?.into_iter().map(|it| axes[it]).collect())
    }
}

impl Operator for Transpose {
    fn name(&self) -> &'static str {
        "Transpose"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if let Some(permutation) = &self.permutation {
            node.ints("perm", permutation);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Ok(inputs.to_vec())
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        Ok(vec![self.permute(&inputs[0].shape)?])
    }
}

/// Takes the data, the starts, the ends, the axes if `has_axes`, and optionally the steps.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Slice {
    pub has_axes: bool,
}

/// What a [`Slice`] takes from one axis.
pub(crate) struct Cut {
    pub axis: usize,
    start: Expr,
    end: Expr,
    pub step: Expr,
}

impl Slice {
    /// None if the axes are not known yet.
    pub fn cuts(&self, inputs: &[TensorInfo]) -> Result<Option<Vec<Cut>>> {
        let (starts, ends) = (inputs[1].list()?, inputs[2].list()?);
        let count = starts.len();
        let axes =
            if self.has_axes { inputs[3].integers()? } else { Some((0..count as i64).collect()) };
        let Some(axes) = axes else { return Ok(None) };
        let steps = inputs.get(3 + usize::from(self.has_axes));
        let steps = steps.map_or_else(|| Ok(vec![Expr::ONE; count]), TensorInfo::list)?;
        ensure!(
            [ends.len(), axes.len(), steps.len()] == [count; 3],
            "the starts {starts:?}, ends {ends:?}, axes {axes:?} and steps {steps:?} differ in number"
        );
        ensure!(!steps.contains(&Expr::ZERO), "a slice's step cannot be 0");
        let cut =
            |(i, axis): (usize, _)| Cut { axis, start: starts[i], end: ends[i], step: steps[i] };
        Ok(Some(distinct_axes(&axes, inputs[0].rank())?.into_iter().enumerate().map(cut).collect()))
    }
}

impl Cut {
    /// The first index that it takes from an axis of `len`, and how many it takes, if all are numbers.
    pub fn select(&self, len: Expr) -> Option<(i64, i64)> {
        let [len, step] = [len.number()?, self.step.number()?];
        if len == 0 {
            return Some((0, 0));
        }
        let [start, end] =
            [self.start.number()?, self.end.number()?].map(|it| if it < 0 { it + len } else { it });
        let (first, distance) = if step > 0 {
            (start.clamp(0, len), end.clamp(0, len) - start.clamp(0, len))
        } else {
            (start.clamp(0, len - 1), start.clamp(0, len - 1) - end.clamp(-1, len - 1))
        };
        Some((first, (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as i64))
    }

    /// How many it takes, unless that depends on whether a bound is clamped.
    fn count(&self, len: Expr) -> Option<Expr> {
        if let Some((_, count)) = self.select(len) {
            return Some(Expr::Number(count));
        }
        let is_ordered = |a: Expr, b| a.is_at_most(b) == Some(true);
        // Exporters write the end of an axis as a huge number.
        let is_past = |bound| {
            is_ordered(len, bound) || is_ordered(Expr::Number(MAX_TENSOR_BYTES as i64), bound)
        };
        let clamped = |bound| match is_past(bound) {
            true => Some(len),
            false => (is_ordered(Expr::ZERO, bound) && is_ordered(bound, len)).then_some(bound),
        };
        let (start, end) = (clamped(self.start)?, clamped(self.end)?);
        (self.step == Expr::ONE && is_ordered(start, end)).then(|| end - start)
    }
}

impl Operator for Slice {
    fn name(&self) -> &'static str {
        "Slice"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if !self.has_axes {
            node.omit(3);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        let mut shape = inputs[0].shape.clone();
        match self.cuts(inputs)? {
            Some(cuts) => cuts
                .iter()
                .for_each(|it| shape[it.axis] = it.count(shape[it.axis]).unwrap_or(Expr::Unknown)),
            None => shape.fill(Expr::Unknown),
        }
        Ok(vec![shape])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }
}
