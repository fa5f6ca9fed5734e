//! The operators that take indices, as methods of [`Var`].

use super::Var;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::Operator;
use crate::ops::{Gather, Scatter, ScatterMode};

/// Indices are `i64` or `i32`, and may count from the end. One that is out of range fails the run.
impl Var {
    /// Picks a slice along `axis` for each index.
    #[track_caller]
    pub fn gather(&self, indices: &Var, axis: i64) -> Result<Var> {
        self.graph.apply(Gather::Slices { axis }, &[self, indices])
    }

    /// Picks an element along `axis` for each index, at the index's own place on the other axes.
    #[track_caller]
    pub fn gather_elements(&self, indices: &Var, axis: i64) -> Result<Var> {
        self.graph.apply(Gather::Elements { axis }, &[self, indices])
    }

    /// Picks a slice for each row of `indices`, which is a position on the first axes after
    /// `batch_axes`. The two tensors share the batch axes.
    #[track_caller]
    pub fn gather_nd(&self, indices: &Var, batch_axes: usize) -> Result<Var> {
        self.graph.apply(Gather::Tuples { batch_axes }, &[self, indices])
    }

    /// A copy with a slice of `updates` for each row of `indices`, which is a position on the first
    /// axes. A position may come more than once.
    #[track_caller]
    pub fn scatter_nd(&self, indices: &Var, updates: &Var, mode: ScatterMode) -> Result<Var> {
        let _call = self.graph.one_call();
        if mode == ScatterMode::Replace {
            return self.graph.apply(Scatter(mode), &[self, indices, updates]);
        }
        let dtypes = Scatter(mode).dtypes(&[self, indices, updates].map(Var::dtype));
        let dtype = dtypes.map_err(|error| error.within("ScatterND"))?[0];
        let wide = if dtype.is_float() { DType::F32 } else { DType::I64 };
        let (data, updates) = (self.cast(wide)?, updates.cast(wide)?);
        if mode != ScatterMode::Mean {
            return self
                .graph
                .apply(Scatter(mode), &[&data, indices, &updates])?
                .narrowed_to(dtype);
        }

        ensure!(dtype != DType::Bool, "ScatterND: there is no mean of bool");
        let one = self.float(1.0)?.cast(wide)?;
        let ones = (one.expand_to(&data.shape()?)?, one.expand_to(&updates.shape()?)?);
        let count = ones.0.scatter_nd(indices, &ones.1, ScatterMode::Add)?;
        let sum = data.scatter_nd(indices, &updates, ScatterMode::Add)?;
        let sum = if dtype.is_float() { sum } else { sum.sub(&sum.modulo(&count)?)? };
        sum.div(&count)?.narrowed_to(dtype)
    }
}
