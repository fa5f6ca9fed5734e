//! The operators that repeat, cut and surround, as methods of [`Var`].

use super::Var;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ops;
use crate::ops::PadMode;

impl Var {
    /// A vector from `start` up to `limit`, in steps of `step`. All three decide a shape.
    #[track_caller]
    pub fn range(start: &Var, limit: &Var, step: &Var) -> Result<Var> {
        start.graph.apply(ops::Range, &[start, limit, step])
    }

    /// Removes these axes, which must be of size 1; or, if there are none, all that are.
    #[track_caller]
    pub fn squeeze(&self, axes: impl Into<Vec<i64>>) -> Result<Var> {
        match axes.into() {
            axes if axes.is_empty() => self.unary(ops::Squeeze),
            axes => self.graph.apply(ops::Squeeze, &[self, &self.integers(axes)?]),
        }
    }

    /// A reshape in which 0 is a size like any other.
    #[track_caller]
    pub(crate) fn resized(&self, sizes: &Var) -> Result<Var> {
        self.graph.apply(ops::Reshape { zero_copies: false }, &[self, sizes])
    }

    /// Repeats the elements, as broadcasting with a tensor of these sizes would.
    #[track_caller]
    pub fn expand(&self, sizes: impl Into<Vec<i64>>) -> Result<Var> {
        self.expand_to(&self.integers(sizes.into())?)
    }

    /// As [`expand`](Self::expand), with sizes that are computed.
    #[track_caller]
    pub fn expand_to(&self, sizes: &Var) -> Result<Var> {
        self.graph.apply(ops::Repeat::Expand, &[self, sizes])
    }

    /// So many copies, end to end, along each axis.
    #[track_caller]
    pub fn tile(&self, repeats: impl Into<Vec<i64>>) -> Result<Var> {
        self.graph.apply(ops::Repeat::Tile, &[self, &self.integers(repeats.into())?])
    }

    /// Cuts `axis` into parts of these sizes.
    #[track_caller]
    pub fn split(&self, sizes: impl Into<Vec<i64>>, axis: i64) -> Result<Vec<Var>> {
        let sizes = sizes.into();
        self.graph
            .apply_all(ops::Split { axis, parts: sizes.len() }, &[self, &self.integers(sizes)?])
    }

    /// Adds the `amounts` before each axis, then those after each. A negative one crops.
    /// `constant` is one element, for [`PadMode::Constant`] to use in place of zero.
    #[track_caller]
    pub fn pad(
        &self,
        amounts: impl Into<Vec<i64>>,
        mode: PadMode,
        constant: Option<&Var>,
    ) -> Result<Var> {
        self.pad_by(&self.integers(amounts.into())?, mode, constant, None)
    }

    #[track_caller]
    pub(crate) fn pad_by(
        &self,
        amounts: &Var,
        mode: PadMode,
        constant: Option<&Var>,
        axes: Option<&Var>,
    ) -> Result<Var> {
        let constant = match constant {
            Some(constant) => constant,
            None => &self.graph.constant(Tensor::zeros(self.dtype(), [])?)?,
        };
        let inputs: Vec<_> = [self, amounts, constant].into_iter().chain(axes).collect();
        self.graph.apply(ops::Pad(mode), &inputs)
    }

    /// Zeroes each matrix above a diagonal, counted up from the main one.
    #[track_caller]
    pub fn tril(&self, diagonal: i64) -> Result<Var> {
        self.triangle(false, diagonal)
    }

    /// Zeroes each matrix below a diagonal, counted up from the main one.
    #[track_caller]
    pub fn triu(&self, diagonal: i64) -> Result<Var> {
        self.triangle(true, diagonal)
    }

    #[track_caller]
    fn triangle(&self, upper: bool, diagonal: i64) -> Result<Var> {
        let diagonal = self.graph.constant(Tensor::scalar(diagonal))?;
        self.graph.apply(ops::Trilu { upper }, &[self, &diagonal])
    }
}
