//! Comparisons, logic and elementwise functions, as methods of [`Var`].

use super::Var;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ops::{Binary, Comparison, Logic, Unary, all_floats};

impl Var {
    /// The remainder with the sign of `x`, as `%` gives. An integer's by zero fails the run.
    #[track_caller]
    pub fn rem(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Binary::Rem, &[x, y])
    }

    /// The remainder with the divisor's sign. An integer's by zero fails the run.
    #[track_caller]
    pub fn modulo(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Binary::Mod, &[x, y])
    }

    /// The smaller at each place, or NaN if either is.
    #[track_caller]
    pub fn minimum(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Binary::Min, &[x, y])
    }

    /// The larger at each place, or NaN if either is.
    #[track_caller]
    pub fn maximum(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Binary::Max, &[x, y])
    }

    /// Where the two are equal, as `bool`. No comparison holds for a NaN.
    #[track_caller]
    pub fn equal(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Comparison::Equal, &[x, y])
    }

    /// Where `x` is less than `y`.
    #[track_caller]
    pub fn less(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Comparison::Less, &[x, y])
    }

    /// Where `x` is at most `y`.
    #[track_caller]
    pub fn less_or_equal(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Comparison::LessOrEqual, &[x, y])
    }

    /// Where `x` is greater than `y`.
    #[track_caller]
    pub fn greater(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Comparison::Greater, &[x, y])
    }

    /// Where `x` is at least `y`.
    #[track_caller]
    pub fn greater_or_equal(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Comparison::GreaterOrEqual, &[x, y])
    }

    /// Where both are true.
    #[track_caller]
    pub fn and(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Logic::And, &[x, y])
    }

    /// Where either is true.
    #[track_caller]
    pub fn or(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Logic::Or, &[x, y])
    }

    /// Where just one is true.
    #[track_caller]
    pub fn xor(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Logic::Xor, &[x, y])
    }

    /// Where this is false.
    #[track_caller]
    pub fn not(&self) -> Result<Var> {
        self.unary(Logic::Not)
    }

    /// The magnitude. Integers wrap.
    #[track_caller]
    pub fn abs(&self) -> Result<Var> {
        self.unary(Unary::Abs)
    }

    /// The negation. Integers wrap.
    #[track_caller]
    pub fn neg(&self) -> Result<Var> {
        self.unary(Unary::Neg)
    }

    /// -1, 0 or 1; or NaN for a NaN.
    #[track_caller]
    pub fn sign(&self) -> Result<Var> {
        self.unary(Unary::Sign)
    }

    /// Rounds down.
    #[track_caller]
    pub fn floor(&self) -> Result<Var> {
        self.unary(Unary::Floor)
    }

    /// Rounds up.
    #[track_caller]
    pub fn ceil(&self) -> Result<Var> {
        self.unary(Unary::Ceil)
    }

    /// Rounds to the nearest whole number, and ties to an even one.
    #[track_caller]
    pub fn round(&self) -> Result<Var> {
        self.unary(Unary::Round)
    }

    /// `1 / x`.
    #[track_caller]
    pub fn reciprocal(&self) -> Result<Var> {
        self.unary(Unary::Reciprocal)
    }

    /// The exponential.
    #[track_caller]
    pub fn exp(&self) -> Result<Var> {
        self.unary(Unary::Exp)
    }

    /// `exp(x) - 1`, accurate near zero.
    #[track_caller]
    pub fn expm1(&self) -> Result<Var> {
        self.unary(Unary::Expm1)
    }

    /// The natural logarithm.
    #[track_caller]
    pub fn log(&self) -> Result<Var> {
        self.unary(Unary::Log)
    }

    /// `log(1 + x)`, accurate near zero.
    #[track_caller]
    pub fn log1p(&self) -> Result<Var> {
        self.unary(Unary::Log1p)
    }

    /// `1 / (1 + exp(-x))`.
    #[track_caller]
    pub fn sigmoid(&self) -> Result<Var> {
        self.unary(Unary::Sigmoid)
    }

    /// `log(1 + exp(x))`, without overflow.
    #[track_caller]
    pub fn softplus(&self) -> Result<Var> {
        self.unary(Unary::Softplus)
    }

    /// `x` times the normal distribution's weight below `x`.
    #[track_caller]
    pub fn gelu(&self) -> Result<Var> {
        self.unary(Unary::Gelu)
    }

    /// The approximation of GELU that uses `tanh`.
    #[track_caller]
    pub fn gelu_tanh(&self) -> Result<Var> {
        self.unary(Unary::GeluTanh)
    }

    /// `x` times `x / 6 + 0.5` held between 0 and 1.
    #[track_caller]
    pub fn hard_swish(&self) -> Result<Var> {
        self.unary(Unary::HardSwish)
    }

    /// `x × slope + offset`, held between 0 and 1.
    #[track_caller]
    pub fn hard_sigmoid(&self, slope: f32, offset: f32) -> Result<Var> {
        let _call = self.graph.one_call();
        let line =
            self.in_f32("HardSigmoid")?.mul(&self.float(slope)?)?.add(&self.float(offset)?)?;
        line.clip(Some(&self.float(0.0)?), Some(&self.float(1.0)?))?.narrowed_to(self.dtype())
    }

    /// Multiplies the negative elements by `slope`.
    #[track_caller]
    pub fn leaky_relu(&self, slope: f32) -> Result<Var> {
        let _call = self.graph.one_call();
        self.in_f32("LeakyRelu")?.prelu(&self.float(slope)?)?.narrowed_to(self.dtype())
    }

    /// Multiplies the negative elements of `x` by `slopes`, which must broadcast to its shape.
    #[track_caller]
    pub fn prelu(x: &Var, slopes: &Var) -> Result<Var> {
        x.graph.apply(Binary::PRelu, &[x, slopes])
    }

    /// Puts `alpha × (exp(x) - 1)` in place of each negative `x`.
    #[track_caller]
    pub fn elu(&self, alpha: f32) -> Result<Var> {
        let _call = self.graph.one_call();
        let unscaled = self.in_f32("Elu")?.unary(Unary::Elu)?;
        let scaled = if alpha == 1.0 { unscaled } else { unscaled.leaky_relu(alpha)? };
        scaled.narrowed_to(self.dtype())
    }

    /// Raises the elements to `min`, and then lowers them to `max`. A NaN stays.
    #[track_caller]
    pub fn clip(&self, min: Option<&Var>, max: Option<&Var>) -> Result<Var> {
        let _call = self.graph.one_call();
        let raised = if let Some(min) = min { self.maximum(min)? } else { self.clone() };
        if let Some(max) = max { raised.minimum(max) } else { Ok(raised) }
    }

    /// Where this is NaN.
    #[track_caller]
    pub fn is_nan(&self) -> Result<Var> {
        let _call = self.graph.one_call();
        self.equal(self)?.not()
    }

    /// Where this is infinite, of either sign.
    #[track_caller]
    pub fn is_inf(&self) -> Result<Var> {
        let _call = self.graph.one_call();
        self.in_f32("IsInf")?.abs()?.equal(f32::INFINITY)
    }

    /// `if_true` where `condition` is true, and `if_false` elsewhere: ONNX's Where.
    #[track_caller]
    pub fn select(condition: &Var, if_true: &Var, if_false: &Var) -> Result<Var> {
        condition.graph.apply(Logic::Where, &[condition, if_true, if_false])
    }

    /// The operand of `name`, a function of floats that is built from others.
    #[track_caller]
    pub(crate) fn in_f32(&self, name: &str) -> Result<Var> {
        all_floats(&[self.dtype()]).map_err(|error| error.within(name))?;
        self.cast(DType::F32)
    }

    /// A constant scalar in the same graph.
    pub(crate) fn float(&self, value: f32) -> Result<Var> {
        self.graph.constant(Tensor::scalar(value))
    }
}
