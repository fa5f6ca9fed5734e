//! The operators of quantized models, as methods of [`Var`].

use std::panic::Location;
use std::sync::Arc;

use super::Var;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::Operator;
use crate::ops::{DynamicQuantize, Granularity, Linear, MatMulInteger};

/// A quantized element stands for `(element - zero_point) × scale`. A scale and its zero point are
/// single, or are vectors with one for each index of `axis`.
impl Var {
    /// The nearest elements of the zero point's dtype: `u8`, `i8` or `i16`. Ties go to even, what
    /// is out of range saturates, and a NaN becomes the zero point.
    #[track_caller]
    pub fn quantize(&self, scale: &Var, zero_point: &Var, axis: i64) -> Result<Var> {
        self.convert(true, scale, Ok(zero_point), Granularity::Axis(axis))
    }

    /// What quantized elements stand for, in the scale's dtype.
    #[track_caller]
    pub fn dequantize(&self, scale: &Var, zero_point: &Var, axis: i64) -> Result<Var> {
        self.convert(false, scale, Ok(zero_point), Granularity::Axis(axis))
    }

    /// Quantizes `f32` to `u8` by its own range. Gives the elements, the scale and the zero point.
    #[track_caller]
    pub fn quantize_dynamically(&self) -> Result<(Var, Var, Var)> {
        let all =
            self.graph.apply_shared(Arc::new(DynamicQuantize), &[self], Location::caller())?;
        Ok([0, 1, 2].map(|output| all[output].clone()).into())
    }

    /// The exact matrix product of `u8` or `i8` less their zero points, as `i32`. There may be one
    /// for each row of this, and for each column of `other`.
    #[track_caller]
    pub fn matmul_integer(
        &self,
        other: &Var,
        zero_point: Option<&Var>,
        other_zero_point: Option<&Var>,
    ) -> Result<Var> {
        let or_zero = |given: Option<&Var>, of: &Var| match given {
            Some(given) => Ok(given.clone()),
            None => self.zero(of.dtype()),
        };
        let (first, second) = (or_zero(zero_point, self)?, or_zero(other_zero_point, other)?);
        self.graph.apply(MatMulInteger, &[self, other, &first, &second])
    }

    /// Quantizes or dequantizes, in the scale's precision. Without a zero point, it takes a dtype.
    #[track_caller]
    pub(crate) fn convert(
        &self,
        quantizes: bool,
        scale: &Var,
        zero_point: Result<&Var, DType>,
        mut granularity: Granularity,
    ) -> Result<Var> {
        let _call = self.graph.one_call();
        let zero = zero_point.cloned().or_else(|dtype| self.zero(dtype))?;
        if [scale, &zero].iter().all(|it| matches!(it.static_shape().as_deref(), Some([] | [1]))) {
            granularity = Granularity::Tensor;
        }
        let (precision, implied_zero) = (scale.dtype(), zero_point.err());
        let divides_in = if quantizes { precision } else { DType::F32 };
        let operator = Linear { quantizes, granularity, divides_in, implied_zero };
        let scale = scale.in_f32(operator.name())?;
        if quantizes {
            self.graph.apply(operator, &[&self.cast(precision)?.cast(DType::F32)?, &scale, &zero])
        } else {
            self.graph.apply(operator, &[self, &scale, &zero])?.narrowed_to(precision)
        }
    }

    fn zero(&self, dtype: DType) -> Result<Var> {
        self.graph.constant(Tensor::from_bytes(dtype, [], &[0; 8][..dtype.size()])?)
    }
}
