//! The operators that combine elements along axes, as methods of [`Var`].

use super::Var;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ops::{ArgExtreme, Axes, Cumulative, Reduce, Softmax, Statistic, Total};

/// Those that take `axes` reduce all if there are none, and with `keep_dims` leave each at size 1.
impl Var {
    /// The sum over `axes`. Integers wrap.
    #[track_caller]
    pub fn sum(&self, axes: impl Into<Vec<i64>>, keep_dims: bool) -> Result<Var> {
        self.reduce(Statistic::Sum, axes.into(), keep_dims)
    }

    /// The mean over `axes`. Integers round towards zero.
    #[track_caller]
    pub fn mean(&self, axes: impl Into<Vec<i64>>, keep_dims: bool) -> Result<Var> {
        self.reduce(Statistic::Mean, axes.into(), keep_dims)
    }

    /// The product over `axes`. Integers wrap.
    #[track_caller]
    pub fn product(&self, axes: impl Into<Vec<i64>>, keep_dims: bool) -> Result<Var> {
        self.reduce(Statistic::Product, axes.into(), keep_dims)
    }

    /// The smallest over `axes`, or NaN if any is. For `bool`, whether all are true.
    #[track_caller]
    pub fn min(&self, axes: impl Into<Vec<i64>>, keep_dims: bool) -> Result<Var> {
        self.reduce(Statistic::Min, axes.into(), keep_dims)
    }

    /// The largest over `axes`, or NaN if any is. For `bool`, whether any is true.
    #[track_caller]
    pub fn max(&self, axes: impl Into<Vec<i64>>, keep_dims: bool) -> Result<Var> {
        self.reduce(Statistic::Max, axes.into(), keep_dims)
    }

    /// The square root of the sum of squares over `axes`.
    #[track_caller]
    pub fn l2_norm(&self, axes: impl Into<Vec<i64>>, keep_dims: bool) -> Result<Var> {
        self.reduce(Statistic::L2, axes.into(), keep_dims)
    }

    /// The mean of each channel of `[batch, channels, ..]`, with the other axes kept at size 1.
    #[track_caller]
    pub fn global_average_pool(&self) -> Result<Var> {
        self.unary(Reduce { statistic: Statistic::Mean, axes: Axes::Spatial })
    }

    /// The index along `axis` of the first NaN or else the first largest, as `i64`.
    #[track_caller]
    pub fn arg_max(&self, axis: i64, keep_dims: bool) -> Result<Var> {
        self.unary(ArgExtreme { largest: true, axis, keep_dims, last: false })
    }

    /// The index along `axis` of the first NaN or else the first smallest, as `i64`.
    #[track_caller]
    pub fn arg_min(&self, axis: i64, keep_dims: bool) -> Result<Var> {
        self.unary(ArgExtreme { largest: false, axis, keep_dims, last: false })
    }

    /// The sum of each element and those before it along `axis`.
    #[track_caller]
    pub fn cumsum(&self, axis: i64) -> Result<Var> {
        let axis = self.graph.constant(Tensor::scalar(axis))?;
        self.graph.apply(Cumulative::of(Total::Sum), &[self, &axis])
    }

    /// Exponentials that sum to 1 along `axis`.
    #[track_caller]
    pub fn softmax(&self, axis: i64) -> Result<Var> {
        self.unary(Softmax { axis, through_last: false, log: false })
    }

    /// The logarithm of [`softmax`](Self::softmax), which stays finite where that is zero.
    #[track_caller]
    pub fn log_softmax(&self, axis: i64) -> Result<Var> {
        self.unary(Softmax { axis, through_last: false, log: true })
    }

    #[track_caller]
    fn reduce(&self, statistic: Statistic, axes: Vec<i64>, keep_dims: bool) -> Result<Var> {
        let operator = Reduce { statistic, axes: Axes::Given { keep_dims, empty_is_none: false } };
        self.graph.apply(operator, &[self, &self.integers(axes)?])
    }
}
