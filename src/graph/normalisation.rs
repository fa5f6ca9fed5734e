//! Normalisations by a value's own statistics, as methods of [`Var`].
//!
//! They are built of simpler operators, as most exporters write them, and compiling recognises both.

use super::Var;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::base::limits::MAX_RANK;
use crate::base::tensor::Tensor;
use crate::ops;
use crate::ops::{Binary, all_floats};

/// In `f32`. The statistics keep the axes that they are over, at size 1.
pub(crate) struct Standardised {
    pub values: Var,
    pub mean: Var,
    pub deviation: Var,
}

impl Var {
    /// `(self - mean) / sqrt(variance + epsilon) × scale + bias`, with the statistics taken over the
    /// axes from `axis` on. The weights broadcast to this shape.
    #[track_caller]
    pub fn layer_norm(
        &self,
        scale: &Var,
        bias: Option<&Var>,
        axis: i64,
        epsilon: f32,
    ) -> Result<Var> {
        let _call = self.graph.one_call();
        self.weighted(&self.standardised(axis, epsilon)?.values, scale, bias)
    }

    /// As [`layer_norm`](Self::layer_norm) over each channel of `[batch, channels, ..]`, with a
    /// weight for each channel.
    #[track_caller]
    pub fn instance_norm(&self, scale: &Var, bias: &Var, epsilon: f32) -> Result<Var> {
        let _call = self.graph.one_call();
        self.weighted_by_channel(&self.standardised(2, epsilon)?.values, scale, bias)
    }

    #[track_caller]
    pub(crate) fn standardised(&self, axis: i64, epsilon: f32) -> Result<Standardised> {
        self.normalised(axis, epsilon, true)
    }

    /// Unless it `is_centred`, the mean is taken as zero, so the deviation is the root mean square.
    #[track_caller]
    pub(crate) fn normalised(
        &self,
        axis: i64,
        epsilon: f32,
        is_centred: bool,
    ) -> Result<Standardised> {
        all_floats(&[self.dtype()])?;
        ensure!(axis.unsigned_abs() <= MAX_RANK as u64, "there is no axis {axis}");
        // The rank may not be known yet, so only axes that count from the end can be listed.
        let (x, axes) = match axis {
            ..0 => (self.cast(DType::F32)?, Vec::from_iter(axis..0)),
            // The slice is all of it, and refuses an axis past the last, which flattening takes.
            _ => (self.slice(axis, 0, i64::MAX, 1)?.cast(DType::F32)?.flatten(axis)?, vec![-1]),
        };
        let mean = if is_centred { Some(x.mean(axes.clone(), true)?) } else { None };
        let centred = if let Some(mean) = &mean { x.sub(mean)? } else { x };
        let variance = centred.mul(&centred)?.mean(axes, true)?;
        let deviation = variance.add(&self.graph.constant(Tensor::scalar(epsilon))?)?.sqrt()?;
        let values = centred.div(&deviation)?;
        let mean = mean.map_or_else(|| self.float(0.0)?.expand_to(&deviation.shape()?), Ok)?;
        if axis < 0 {
            return Ok(Standardised { values, mean, deviation });
        }
        let reduced = Var::concat([&self.sizes(0, axis)?, &self.ones_from(axis)?], 0)?;
        let (mean, deviation) = (mean.resized(&reduced)?, deviation.resized(&reduced)?);
        Ok(Standardised { values: values.resized(&self.shape()?)?, mean, deviation })
    }

    /// `values × scale + bias`, in this value's dtype.
    #[track_caller]
    pub(crate) fn weighted(&self, values: &Var, scale: &Var, bias: Option<&Var>) -> Result<Var> {
        let mut result = values.clone();
        for (operator, weight) in [(Binary::Mul, Some(scale)), (Binary::Add, bias)] {
            if let Some(weight) = weight {
                all_floats(&[self.dtype(), weight.dtype()])?;
                let weight = weight.cast(DType::F32)?;
                result = self.graph.apply(ops::Weighting(operator), &[&result, &weight])?;
            }
        }
        result.narrowed_to(self.dtype())
    }

    /// As [`weighted`](Self::weighted), with weights for each channel of `[batch, channels, ..]`.
    #[track_caller]
    pub(crate) fn weighted_by_channel(&self, values: &Var, scale: &Var, bias: &Var) -> Result<Var> {
        let sizes = Var::concat([&self.sizes(1, 2)?, &self.ones_from(2)?], 0)?;
        self.weighted(values, &scale.resized(&sizes)?, Some(&bias.resized(&sizes)?))
    }

    /// Those of a range of axes, as a list.
    #[track_caller]
    pub(crate) fn sizes(&self, start: i64, end: i64) -> Result<Var> {
        self.unary(ops::Shape { start, end })
    }

    /// A 1 for each axis from `axis` on.
    #[track_caller]
    pub(crate) fn ones_from(&self, axis: i64) -> Result<Var> {
        self.sizes(axis, i64::MAX)?.pow(&self.graph.constant(Tensor::scalar(0i64))?)
    }
}
