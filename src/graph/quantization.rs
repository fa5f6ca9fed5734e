//! The operators of quantized models, as methods of [`Var`].

use std::panic::Location;
use std::sync::Arc;

use super::Var;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::Operator;
#[cfg(feature = "onnx")]
use crate::ops::{Conv, ConvInteger, Window};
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

    /// The exact convolution of `u8` or `i8` less their zero points, as `i32`. There may be one for
    /// each filter.
    #[cfg(feature = "onnx")]
    pub(crate) fn conv_integer(
        &self,
        filters: &Var,
        [zero_point, filter_zero_points]: [Option<Var>; 2],
        window: Window,
        groups: usize,
    ) -> Result<Var> {
        /// So many products of two bytes' differences sum to less than 2^24.
        const EXACT_IN_F32: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);
        let first = zero_point.map_or_else(|| self.zero(self.dtype()), Ok)?;
        let second = filter_zero_points
            .map_or_else(|| self.zero(filters.dtype()), Var::single_if_uniform)?;
        let conv = ConvInteger(Conv { window: window.clone(), groups, may_use_winograd: false });
        let sums = self.graph.apply(conv, &[self, filters, &first, &second])?;
        let depth = filters.static_shape().map(|it| it.iter().skip(1).product::<usize>());
        if groups == 1 || depth.is_none_or(|depth| depth > EXACT_IN_F32) {
            return Ok(sums);
        }
        // Small groups would leave an integer matmul's tiles idle, and floats have kernels for them.
        let one = self.float(1.0)?;
        let data = self.dequantize(&one, &first.reshape([])?, 0)?;
        let filters = filters.dequantize(&one.expand_to(&second.shape()?)?, &second, 0)?;
        data.conv(&filters, None, &window, groups)?.cast(DType::I32)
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

    /// One of a constant's bytes, if they are all the same. ONNX Runtime's ConvInteger takes no list
    /// of zero points, so it could not otherwise run a QLinearConv that has been saved as one.
    #[cfg(feature = "onnx")]
    fn single_if_uniform(self) -> Result<Var> {
        let program = self.graph.0.program.lock();
        let is_fixed = program.overridable.iter().all(|&(_, id)| id != self.id);
        let list =
            program.constant(self.id).filter(|it| is_fixed && it.dtype().size() == 1).cloned();
        drop(program);
        match list.as_ref().map(Tensor::as_bytes) {
            Some([first, rest @ ..]) if rest.iter().all(|it| it == first) => {
                self.graph.constant(Tensor::from_bytes(self.dtype(), [], &[*first])?)
            }
            _ => Ok(self),
        }
    }

    fn zero(&self, dtype: DType) -> Result<Var> {
        self.graph.constant(Tensor::from_bytes(dtype, [], &[0; 8][..dtype.size()])?)
    }
}
