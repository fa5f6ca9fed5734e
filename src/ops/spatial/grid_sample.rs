//! Sampling images at positions that are data.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::ir::{Assumptions, Expr, Identity, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::{Interpolation, Keyword, all_floats};

/// Takes images with 1 to 3 spatial axes, and a grid of `[batch, ..output, axes]`. A point of the
/// grid has a coordinate from -1 to 1 for each axis, the innermost first.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct GridSample {
    /// Of two elements that are equally near, the one at the even position is taken.
    pub interpolation: Interpolation,
    pub outside: Outside,
    /// Whether -1 and 1 are the centres of the outermost elements, and not their outer edges.
    pub aligns_corners: bool,
}

/// What lies beyond an image's edges.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Outside {
    Zeros,
    Border,
    /// The image, mirrored at -1 and at 1.
    Reflection,
}

impl Keyword for Outside {
    const ALL: &[(&str, Self)] =
        &[("zeros", Self::Zeros), ("border", Self::Border), ("reflection", Self::Reflection)];
}

impl GridSample {
    /// No position is further out than this many elements, which keeps indices within an `i32`.
    pub const FARTHEST: usize = 1 << 29;

    /// The elements along each axis that a sample is made from.
    pub fn taps(&self) -> usize {
        match self.interpolation {
            Interpolation::Nearest => 1,
            Interpolation::Linear => 2,
            Interpolation::Cubic => 4,
        }
    }
}

impl Operator for GridSample {
    fn name(&self) -> &'static str {
        "GridSample"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.string("mode", self.interpolation.word())
            .string("padding_mode", self.outside.word())
            .flag("align_corners", self.aligns_corners);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(&inputs[1..]).and(all_floats(&inputs[..1]))
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (data, grid) = (&inputs[0].shape, &inputs[1].shape);
        let axes = data.len().saturating_sub(2);
        if !(1..=3).contains(&axes) {
            return Err(unsupported!("an image has 1 to 3 spatial axes, unlike {data:?}"));
        }
        ensure!(
            grid.len() == data.len()
                && assume.same_shape(&[grid[0], grid[axes + 1]], &[data[0], axes.into()]),
            "a grid of {grid:?} does not suit images of {data:?}"
        );
        let can_be_sampled =
            |&len: &Expr| assume.positive(len) && assume.at_most(len, Self::FARTHEST.into());
        ensure!(data[2..].iter().all(can_be_sampled), "images of {data:?} cannot be sampled");
        Ok(vec![[&data[..2], &grid[1..=axes]].concat()])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
