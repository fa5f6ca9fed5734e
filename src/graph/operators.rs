//! The operators, as methods of [`Var`].

use super::Var;
use crate::base::dtype::DType;
use crate::base::error::{Result, invalid, unsupported};
use crate::base::tensor::Tensor;
use crate::ir::Operator;
use crate::ops;
use crate::ops::{Binary, Unary, Window};

/// Each has the meaning of its namesake in ONNX. A negative axis counts from the end, and
/// elementwise operators broadcast by NumPy's rule.
impl Var {
    /// The sum. Integers wrap.
    #[track_caller]
    pub fn add(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Binary::Add, &[x, y])
    }

    /// The difference. Integers wrap.
    #[track_caller]
    pub fn sub(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Binary::Sub, &[x, y])
    }

    /// The elementwise product. Integers wrap.
    #[track_caller]
    pub fn mul(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Binary::Mul, &[x, y])
    }

    /// The quotient. Integers round towards zero, and dividing one by zero fails the run.
    #[track_caller]
    pub fn div(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Binary::Div, &[x, y])
    }

    /// The power, in the base's dtype. The exponent may have another, but an integer's exponent
    /// must be an integer.
    #[track_caller]
    pub fn pow(base: &Var, exponent: &Var) -> Result<Var> {
        let _call = base.graph.one_call();
        let common = match (base.dtype(), exponent.dtype()) {
            (own, other) if own == other => own,
            (DType::Bool, _) | (_, DType::Bool) => {
                return Err(invalid!("Pow: there is no arithmetic on bool"));
            }
            (own, DType::I64 | DType::I32 | DType::U32) if own.is_float() => {
                return base.whole_power(exponent);
            }
            (own, _) if own.is_float() => DType::F32,
            (own, other) if other.is_float() => {
                return Err(unsupported!(
                    "Pow: a base of {own} cannot take an exponent of {other}"
                ));
            }
            _ => DType::I64,
        };
        base.graph
            .apply(Binary::Pow, &[&base.cast(common)?, &exponent.cast(common)?])?
            .narrowed_to(base.dtype())
    }

    /// An odd exponent can round to an even float, and lose the sign; so its odd part is taken apart.
    #[track_caller]
    fn whole_power(&self, exponent: &Var) -> Result<Var> {
        let (base, two) = (
            self.cast(DType::F32)?,
            self.graph.constant(Tensor::scalar(2))?.cast(exponent.dtype())?,
        );
        let even = exponent.div(&two)?.mul(&two)?;
        let (odd, even) = (exponent.sub(&even)?.cast(DType::F32)?, even.cast(DType::F32)?);
        base.pow(&even)?.mul(&base.pow(&odd)?)?.narrowed_to(self.dtype())
    }

    /// The larger of each element and zero.
    #[track_caller]
    pub fn relu(&self) -> Result<Var> {
        self.unary(Unary::Relu)
    }

    /// The square root.
    #[track_caller]
    pub fn sqrt(&self) -> Result<Var> {
        self.unary(Unary::Sqrt)
    }

    /// The error function.
    #[track_caller]
    pub fn erf(&self) -> Result<Var> {
        self.unary(Unary::Erf)
    }

    /// Converts the elements. A float becomes an integer by truncating and saturating, with NaN as
    /// 0; an integer that does not fit another keeps its low bits.
    #[track_caller]
    pub fn cast(&self, dtype: DType) -> Result<Var> {
        if dtype == self.dtype() { Ok(self.clone()) } else { self.unary(ops::Cast(dtype)) }
    }

    /// Gives a declared dtype to the result of an operator that is built from others in a wider one.
    /// A narrow float keeps its precision until it is stored, as that of any other operator does.
    #[track_caller]
    pub(crate) fn narrowed_to(&self, dtype: DType) -> Result<Var> {
        match (self.dtype(), dtype) {
            (DType::F32, dtype) if dtype.is_narrow_float() => self.unary(ops::Narrow(dtype)),
            _ => self.cast(dtype),
        }
    }

    /// Turns the cast that computes this value back into what [`narrowed_to`](Self::narrowed_to) made.
    #[cfg(feature = "onnx")]
    pub(crate) fn leave_unrounded(&self) -> Result<()> {
        let dtype = self.dtype();
        let program = &mut *self.graph.0.program.lock();
        let node = program.index_of_producer(self.id).map(|index| &mut program.nodes[index]);
        let cast = node.filter(|node| {
            node.operator.is::<ops::Cast>()
                && dtype.is_narrow_float()
                && program.values[node.inputs[0]].dtype == DType::F32
        });
        cast.ok_or_else(|| invalid!("the value is not a cast from f32 to f16 or bf16"))?.operator =
            std::sync::Arc::new(ops::Narrow(dtype));
        Ok(())
    }

    /// The matrix product, with NumPy's rules for vectors and for stacks of matrices.
    #[track_caller]
    pub fn matmul(&self, other: &Var) -> Result<Var> {
        self.graph.apply(ops::MatMul::Stacked, &[self, other])
    }

    /// Convolves `[batch, channels, ..]` with `filters` of `[outputs, channels / groups, ..]`.
    #[track_caller]
    pub fn conv(
        &self,
        filters: &Var,
        bias: Option<&Var>,
        window: &Window,
        groups: usize,
    ) -> Result<Var> {
        let inputs: Vec<_> = [self, filters].into_iter().chain(bias).collect();
        self.graph
            .apply(ops::Conv { window: window.clone(), groups, may_use_winograd: false }, &inputs)
    }

    /// `(self - mean) / sqrt(variance + epsilon) × scale + bias`, per channel.
    #[track_caller]
    pub fn batch_norm(
        &self,
        scale: &Var,
        bias: &Var,
        mean: &Var,
        variance: &Var,
        epsilon: f32,
    ) -> Result<Var> {
        self.graph.apply(ops::BatchNorm::new(epsilon), &[self, scale, bias, mean, variance])
    }

    /// The shape, as a vector of `i64`. Arithmetic on it costs nothing at run time.
    #[track_caller]
    pub fn shape(&self) -> Result<Var> {
        self.unary(ops::Shape { start: 0, end: i64::MAX })
    }

    /// The same elements under new sizes. One may be -1, for whatever is left, and 0 keeps the
    /// size that the axis has.
    #[track_caller]
    pub fn reshape(&self, sizes: impl Into<Vec<i64>>) -> Result<Var> {
        self.reshape_to(&self.integers(sizes.into())?)
    }

    /// As [`reshape`](Self::reshape), with sizes that are computed.
    #[track_caller]
    pub fn reshape_to(&self, sizes: &Var) -> Result<Var> {
        self.graph.apply(ops::Reshape { zero_copies: true }, &[self, sizes])
    }

    /// A matrix whose rows are the axes before `axis`, and whose columns are the rest.
    #[track_caller]
    pub fn flatten(&self, axis: i64) -> Result<Var> {
        self.unary(ops::Flatten { axis })
    }

    /// Inserts axes of size 1, at these places in the result.
    #[track_caller]
    pub fn unsqueeze(&self, axes: impl Into<Vec<i64>>) -> Result<Var> {
        self.graph.apply(ops::Unsqueeze, &[self, &self.integers(axes.into())?])
    }

    /// Reorders the axes: the result's axis `i` is this one's `permutation[i]`.
    #[track_caller]
    pub fn transpose(&self, permutation: impl Into<Vec<i64>>) -> Result<Var> {
        self.unary(ops::Transpose { permutation: Some(permutation.into()) })
    }

    /// Every `step`th element from `start` up to `end` along `axis`. Negative bounds count from
    /// the end, and all are clamped.
    #[track_caller]
    pub fn slice(&self, axis: i64, start: i64, end: i64, step: i64) -> Result<Var> {
        let [start, end, axis, step] = [start, end, axis, step].map(|it| self.integers(vec![it]));
        self.graph.apply(ops::Slice { has_axes: true }, &[self, &start?, &end?, &axis?, &step?])
    }

    /// Joins `parts` along `axis`.
    #[track_caller]
    pub fn concat<'a>(parts: impl IntoIterator<Item = &'a Var>, axis: i64) -> Result<Var> {
        let parts: Vec<_> = parts.into_iter().collect();
        let first = parts.first().ok_or_else(|| invalid!("Concat: there is nothing to join"))?;
        first.graph.apply(ops::Concat { axis }, &parts)
    }

    #[track_caller]
    pub(crate) fn unary(&self, operator: impl Operator + 'static) -> Result<Var> {
        self.graph.apply(operator, &[self])
    }

    /// A constant vector in the same graph.
    pub(crate) fn integers(&self, values: Vec<i64>) -> Result<Var> {
        self.graph.constant(Tensor::from_vec([values.len()], values)?)
    }
}
