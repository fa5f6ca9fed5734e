//! At a kink, each takes the slope that PyTorch does.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::base::error::Result;
use crate::graph::Var;
use crate::ops::{Binary, Logic, Unary, Weighting};
use crate::training::step::{Shares, Step};

pub(super) fn unary(operator: &Unary, step: &Step<'_>) -> Shares {
    let (x, y, g) = step.parts();
    let one_less = |it: &Var| it.neg()?.add(1.0);
    // This keeps its digits near 1.
    let one_less_square = |it: &Var| one_less(it)?.mul(&it.add(1.0)?);
    let share = match operator {
        Unary::Sign | Unary::Ceil | Unary::Floor | Unary::Round => return Ok(Vec::new()),
        Unary::Abs => g.mul(&x.sign()?),
        Unary::Neg => g.neg(),
        Unary::Relu => y.greater(0.0)?.select(g, 0.0),
        Unary::Elu => x.greater(0.0)?.select(g, &g.mul(&y.add(1.0)?)?),
        Unary::HardSwish => {
            let slope = x.less(3.0)?.select(&x.div(3.0)?.add(0.5)?, 1.0)?;
            x.greater(-3.0)?.select(&g.mul(&slope)?, 0.0)
        }
        Unary::Gelu => {
            let z = x.mul(FRAC_1_SQRT_2)?;
            g.mul(&z.mul(&erf_slope(&z)?)?.add(&z.erf()?)?.add(1.0)?.mul(0.5)?)
        }
        Unary::GeluTanh => {
            const CUBIC: f32 = 0.044715;
            let (z, square) = (x.mul(FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?, x.mul(x)?);
            let tanh = z.mul(&square.mul(CUBIC)?.add(1.0)?)?.tanh()?;
            let inner = z.mul(&square.mul(3.0 * CUBIC)?.add(1.0)?)?;
            g.mul(&inner.mul(&one_less_square(&tanh)?)?.add(&tanh)?.add(1.0)?.mul(0.5)?)
        }
        Unary::Sigmoid => g.mul(&y.mul(&one_less(y)?)?),
        Unary::Softplus => g.mul(&x.sigmoid()?),
        Unary::Erf => g.mul(&erf_slope(x)?),
        Unary::Exp => g.mul(y),
        Unary::Expm1 => g.mul(&x.exp()?),
        Unary::Log => g.div(x),
        Unary::Log1p => g.div(&x.add(1.0)?),
        Unary::Reciprocal => g.mul(y)?.mul(y)?.neg(),
        Unary::Sqrt => g.div(y)?.mul(0.5),
        Unary::Sin => g.mul(&x.cos()?),
        Unary::Cos => g.mul(&x.sin()?)?.neg(),
        Unary::Tan => g.mul(&y.mul(y)?.add(1.0)?),
        Unary::Asin => g.div(&one_less_square(x)?.sqrt()?),
        Unary::Acos => g.div(&one_less_square(x)?.sqrt()?)?.neg(),
        Unary::Atan => g.div(&x.mul(x)?.add(1.0)?),
        Unary::Sinh => g.mul(&x.cosh()?),
        Unary::Cosh => g.mul(&x.sinh()?),
        Unary::Tanh => g.mul(&one_less_square(y)?),
        Unary::Asinh => g.div(&y.cosh()?),
        Unary::Acosh => g.div(&y.sinh()?),
        Unary::Atanh => g.div(&one_less_square(x)?),
    };
    Ok(vec![Some(share?)])
}

fn erf_slope(x: &Var) -> Result<Var> {
    x.mul(x)?.neg()?.exp()?.mul(FRAC_2_SQRT_PI)
}

pub(super) fn binary(operator: &Binary, step: &Step<'_>) -> Shares {
    let ((a, y, g), b) = (step.parts(), &step.inputs[1]);
    step.each(|input| {
        let (own, other) = (&step.inputs[input], &step.inputs[1 - input]);
        let share = match (operator, input) {
            (Binary::Add, _) | (Binary::Sub | Binary::Rem | Binary::Mod, 0) => g.clone(),
            (Binary::Sub, _) => g.neg()?,
            (Binary::Mul, _) => g.mul(other)?,
            (Binary::Div, 0) => g.div(b)?,
            (Binary::Div, _) => g.div(b)?.mul(y)?.neg()?,
            (Binary::Rem | Binary::Mod, _) => g.mul(&y.sub(a)?.div(b)?.round()?)?,
            (Binary::Pow, 0) => {
                g.mul(b)?.mul(&a.pow(&b.equal(0.0)?.select(1.0, &b.sub(1.0)?)?)?)?
            }
            (Binary::Pow, _) => g.mul(y)?.mul(&a.equal(0.0)?.select(1.0, a)?.log()?)?,
            (Binary::Min | Binary::Max, _) => {
                own.equal(y)?.select(&own.equal(other)?.select(&g.mul(0.5)?, g)?, 0.0)?
            }
            (Binary::PRelu, 0) => a.greater(0.0)?.select(g, &g.mul(b)?)?,
            (Binary::PRelu, _) => g.mul(&a.minimum(0.0)?)?,
        };
        step.unbroadcast(input, share)
    })
}

pub(super) fn weighting(operator: &Weighting, step: &Step<'_>) -> Shares {
    binary(&operator.0, step)
}

/// Of the logical operators, only Where gives floats.
pub(super) fn select(_: &Logic, step: &Step<'_>) -> Shares {
    let (condition, _, g) = step.parts();
    step.each(|input| {
        let share = if input == 1 { condition.select(g, 0.0) } else { condition.select(0.0, g) };
        step.unbroadcast(input, share?)
    })
}

pub(super) fn cast<T>(_: &T, step: &Step<'_>) -> Shares {
    let (x, _, g) = step.parts();
    step.each(|_| g.narrowed_to(x.dtype()))
}
