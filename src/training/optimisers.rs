//! Steps of gradient descent, as assignments to state.

use crate::base::dtype::DType::F32;
use crate::base::error::{Result, ensure};
use crate::base::tensor::Tensor;
use crate::graph::{Var, VarOrScalar};

/// Each has every run update a [state](crate::Graph::state) by its [gradient](crate::Graph::gradients),
/// as PyTorch's optimiser of that name does. The learning `rate` is a number, or an `f32` value such as
/// an input. What they remember between runs is further states, whose names start with this one's.
impl Var {
    /// Stochastic gradient descent. A `momentum` of 0 is none, and 0.9 is usual.
    pub fn sgd(&self, gradient: &Var, rate: impl VarOrScalar, momentum: f32) -> Result<()> {
        ensure!(
            (0.0..1.0).contains(&momentum),
            "the momentum must be from 0 up to 1, not {momentum}"
        );
        self.descend(gradient, rate, |gradient| {
            if momentum == 0.0 {
                return Ok(gradient.clone());
            }
            let velocity = self.companion("velocity", self.static_shape())?;
            let next = velocity.mul(momentum)?.add(gradient)?;
            velocity.assign(&next).map(|()| next)
        })
    }

    /// Adam. The usual `betas` are 0.9 and 0.999, and the usual `epsilon` is 1e-8.
    pub fn adam(
        &self,
        gradient: &Var,
        rate: impl VarOrScalar,
        betas: [f32; 2],
        epsilon: f32,
    ) -> Result<()> {
        let are_valid = betas.iter().all(|it| (0.0..1.0).contains(it));
        ensure!(are_valid, "the betas must be from 0 up to 1, not {betas:?}");
        let is_positive = epsilon > 0.0;
        ensure!(is_positive, "epsilon must be positive, not {epsilon}");
        self.descend(gradient, rate, |gradient| {
            let steps = self.companion("steps", None)?;
            let count = steps.add(1.0)?;
            steps.assign(&count)?;

            // A moving average starts at zero, and is scaled up to make up for that.
            let average = |name, term: &Var, beta: f32| {
                let state = self.companion(name, self.static_shape())?;
                let next = state.mul(beta)?.add(&term.mul(1.0 - beta)?)?;
                state.assign(&next)?;
                let weight = count.mul(beta.max(f32::MIN_POSITIVE).ln())?.expm1()?.neg()?;
                next.mul(&weight.reciprocal()?)
            };
            let mean = average("mean", gradient, betas[0])?;
            let square = average("square", &gradient.mul(gradient)?, betas[1])?;
            mean.div(&square.sqrt()?.add(epsilon)?)
        })
    }

    /// Takes away the rate times what `step` makes of the gradient, in `f32`.
    fn descend(
        &self,
        gradient: &Var,
        rate: impl VarOrScalar,
        step: impl FnOnce(&Var) -> Result<Var>,
    ) -> Result<()> {
        let name = self.as_state()?.1.name;
        let fits = gradient.static_shape().is_none_or(|it| Some(it) == self.static_shape());
        let fits = fits && self.dtype().is_float() && gradient.dtype().is_float();
        ensure!(fits, "the state {name:?} is {self:?}, so cannot descend by {gradient:?}");
        // This checks the rate before any state is added.
        let rate = self.graph().scalar(F32, 1.0)?.mul(rate)?;
        let step = step(&gradient.shaped_like(self)?.cast(F32)?)?.mul(&rate)?;
        self.assign(&self.cast(F32)?.sub(&step)?.cast(self.dtype())?)
    }

    /// A new state of zeros.
    fn companion(&self, suffix: &str, shape: Option<Vec<usize>>) -> Result<Var> {
        let name = format!("{}.{suffix}", self.as_state()?.1.name);
        self.graph().state(&name, Tensor::zeros(F32, shape.unwrap_or_default())?)
    }
}
