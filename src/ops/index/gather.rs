//! Picking from a tensor by index.

use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::ir::{Assumptions, Identity, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::{axis, data_and_integers};

/// Takes the data and the indices, which may count from the end. One out of range is an error.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Gather {
    /// Each index picks a whole slice along the axis.
    Slices { axis: i64 },
    /// Each index picks one element along the axis, at its own position on the others.
    Elements { axis: i64 },
    /// The last axis of the indices has a position on the data's first axes after the batch.
    Tuples { batch_axes: usize },
}

impl Gather {
    /// The axes of the data that are indexed, where `tuple` is the length of the indices' last axis.
    pub fn indexed_axes(&self, rank: usize, tuple: usize) -> Result<std::ops::Range<usize>> {
        match *self {
            Self::Slices { axis: given } | Self::Elements { axis: given } => {
                axis(given, rank).map(|axis| axis..axis + 1)
            }
            Self::Tuples { batch_axes } => Ok(batch_axes..batch_axes.saturating_add(tuple)),
        }
    }
}

impl Operator for Gather {
    fn name(&self) -> &'static str {
        match self {
            Self::Slices { .. } => "Gather",
            Self::Elements { .. } => "GatherElements",
            Self::Tuples { .. } => "GatherND",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        match *self {
            Self::Slices { axis } | Self::Elements { axis } => node.int("axis", axis),
            Self::Tuples { batch_axes } => node.int("batch_dims", batch_axes as i64).widen(1),
        };
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (data, indices) = (&inputs[0].shape[..], &inputs[1].shape[..]);
        let (tuple, tuples) = indices
            .split_last()
            .map_or((0, indices), |(len, rest)| (len.size().unwrap_or(0), rest));
        let std::ops::Range { start, end } = self.indexed_axes(data.len(), tuple)?;
        let shape = match self {
            Self::Slices { .. } => Some([&data[..start], indices, &data[end..]].concat()),
            Self::Elements { .. } => {
                let fits = |it: usize| it == start || assume.at_most(indices[it], data[it]);
                (indices.len() == data.len() && (0..data.len()).all(fits)).then(|| indices.to_vec())
            }
            Self::Tuples { .. } => {
                let fits = tuple > 0
                    && end <= data.len()
                    && tuples
                        .get(..start)
                        .is_some_and(|batch| assume.same_shape(batch, &data[..start]));
                fits.then(|| [tuples, &data[end..]].concat())
            }
        };
        Ok(vec![
            shape.ok_or_else(|| invalid!("indices of {indices:?} do not suit data of {data:?}"))?,
        ])
    }
}
