//! Pooling, resizing and transposed convolution, as methods of [`Var`].

use super::Var;
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::ops;
use crate::ops::{Interpolation, Pooling, Resize, Window};

impl Var {
    /// The transpose of [`conv`](Self::conv), with `filters` of `[channels, outputs / groups, ..]`.
    /// The window's padding is taken off the result, and any `output_padding` is added after it.
    #[track_caller]
    pub fn conv_transpose(
        &self,
        filters: &Var,
        bias: Option<&Var>,
        window: &Window,
        groups: usize,
        output_padding: impl Into<Vec<usize>>,
    ) -> Result<Var> {
        let (window, output_padding) = (window.clone(), output_padding.into());
        let operator =
            ops::ConvTranspose { window, groups, output_padding, output_shape: Vec::new() };
        let inputs: Vec<_> = [self, filters].into_iter().chain(bias).collect();
        self.graph.apply(operator, &inputs)
    }

    /// The largest element under a window of `size`, for `[batch, channels, ..]`.
    #[track_caller]
    pub fn max_pool(&self, size: impl Into<Vec<usize>>, window: &Window) -> Result<Var> {
        Ok(self.pool(Pooling::Max, size.into(), window)?.remove(0))
    }

    /// As [`max_pool`](Self::max_pool), and the `i64` offset in this tensor of each window's first
    /// maximum. That is -1 where there is only padding or NaN.
    #[track_caller]
    pub fn max_pool_with_indices(
        &self,
        size: impl Into<Vec<usize>>,
        window: &Window,
    ) -> Result<(Var, Var)> {
        let kind = Pooling::MaxWithIndices { column_major: false };
        let mut both = self.pool(kind, size.into(), window)?;
        Ok((both.remove(0), both.remove(0)))
    }

    /// The mean under a window of `size`, for `[batch, channels, ..]`. Padding counts as zeros if
    /// `counts_padding`, and is otherwise left out.
    #[track_caller]
    pub fn average_pool(
        &self,
        size: impl Into<Vec<usize>>,
        window: &Window,
        counts_padding: bool,
    ) -> Result<Var> {
        Ok(self.pool(Pooling::Average { counts_padding }, size.into(), window)?.remove(0))
    }

    #[track_caller]
    pub(crate) fn pool(
        &self,
        kind: Pooling,
        kernel: Vec<usize>,
        window: &Window,
    ) -> Result<Vec<Var>> {
        let _call = self.graph.one_call();
        // An `f32` holds any byte exactly.
        let widens = matches!(self.dtype(), DType::I8 | DType::U8)
            && !matches!(kind, Pooling::Average { .. });
        let input = if widens { &self.cast(DType::F32)? } else { self };
        let operator = ops::Pool { kind, kernel, window: window.clone() };
        let mut outputs = self.graph.apply_all(operator, &[input])?;
        outputs[0] = outputs[0].cast(self.dtype())?;
        Ok(outputs)
    }

    /// Resamples the last axes to `sizes`, taking elements for the centres of pixels. Integers of
    /// up to 16 bits are rounded and saturated; wider ones take only [`Interpolation::Nearest`].
    #[track_caller]
    pub fn resize(&self, sizes: impl Into<Vec<i64>>, interpolation: Interpolation) -> Result<Var> {
        let sizes = sizes.into();
        let axes = Some((-(sizes.len() as i64)..0).collect());
        self.resample(Resize { axes, ..Resize::new(interpolation) }, &self.integers(sizes)?, None)
    }

    /// As [`resize`](Self::resize), with sizes that are computed, one for every axis.
    #[track_caller]
    pub fn resize_to(&self, sizes: &Var, interpolation: Interpolation) -> Result<Var> {
        self.resample(Resize::new(interpolation), sizes, None)
    }

    #[track_caller]
    pub(crate) fn resample(
        &self,
        resize: Resize,
        target: &Var,
        region: Option<&Var>,
    ) -> Result<Var> {
        let _call = self.graph.one_call();
        let widens = match self.dtype() {
            dtype if dtype.is_float() || !resize.sampling.blends() => false,
            DType::I16 | DType::I8 | DType::U8 => true,
            dtype => return Err(unsupported!("Resize: only the nearest of {dtype} can be taken")),
        };
        let input = if widens { &self.cast(DType::F32)? } else { self };
        let inputs: Vec<_> = [input, target].into_iter().chain(region).collect();
        let result = self.graph.apply(resize, &inputs)?;
        if widens { result.round()?.cast(self.dtype()) } else { Ok(result) }
    }
}
