//! Importers of the activation functions that have attributes, or are built from other operators.

use crate::base::error::{Result, ensure, invalid};
use crate::graph::Var;
use crate::onnx::node::Node;

/// Applies a formula to the first input. It is computed in `f32`, whichever float that is.
fn of_floats(n: &mut Node<'_>, formula: &dyn Fn(&Var) -> Result<Var>) -> Result<Var> {
    let x = n.input(0)?;
    formula(&x.in_f32("the input")?)?.narrowed_to(x.dtype())
}

pub(super) fn celu(n: &mut Node<'_>) -> Result<Var> {
    let alpha = n.float("alpha")?.unwrap_or(1.0);
    ensure!(alpha != 0.0, "alpha cannot be 0");
    of_floats(n, &|x| {
        let scaled = x.div(alpha)?;
        // Either gives `exp(x / alpha) - 1` for a negative `x`. Expm1 would be saved at a late opset.
        let curve = match alpha > 0.0 {
            true => scaled.elu(1.0)?,
            false => scaled.neg()?.elu(1.0)?.neg()?.mul(&scaled.exp()?)?,
        };
        x.less(0.0)?.select(&curve.mul(alpha)?, x)
    })
}

pub(super) fn gelu(n: &mut Node<'_>) -> Result<Var> {
    match n.string("approximate")?.as_deref() {
        None | Some("none") => n.input(0)?.gelu(),
        Some("tanh") => n.input(0)?.gelu_tanh(),
        Some(kind) => Err(invalid!("{kind:?} is not an approximation of GELU")),
    }
}

pub(super) fn geglu(n: &mut Node<'_>) -> Result<Var> {
    gelu(n)?.mul(&n.input(1)?)
}

pub(super) fn swiglu(n: &mut Node<'_>) -> Result<Var> {
    swish(n)?.mul(&n.input(1)?)
}

pub(super) fn hard_sigmoid(n: &mut Node<'_>) -> Result<Var> {
    n.input(0)?.hard_sigmoid(n.float("alpha")?.unwrap_or(0.2), n.float("beta")?.unwrap_or(0.5))
}

pub(super) fn mish(n: &mut Node<'_>) -> Result<Var> {
    of_floats(n, &|x| x.mul(&x.softplus()?.tanh()?))
}

pub(super) fn selu(n: &mut Node<'_>) -> Result<Var> {
    let alpha = n.float("alpha")?.unwrap_or(1.673_263_2);
    let gamma = n.float("gamma")?.unwrap_or(1.050_701);
    of_floats(n, &|x| x.elu(alpha)?.mul(gamma))
}

pub(super) fn shrink(n: &mut Node<'_>) -> Result<Var> {
    let (bias, bound) = (n.float("bias")?.unwrap_or(0.0), n.float("lambd")?.unwrap_or(0.5));
    of_floats(n, &|x| {
        let otherwise = x.greater(bound)?.select(&x.sub(bias)?, 0.0)?;
        x.less(-bound)?.select(&x.add(bias)?, &otherwise)
    })
}

pub(super) fn softsign(n: &mut Node<'_>) -> Result<Var> {
    of_floats(n, &|x| x.div(&x.abs()?.add(1.0)?))
}

pub(super) fn swish(n: &mut Node<'_>) -> Result<Var> {
    let alpha = n.float("alpha")?.unwrap_or(1.0);
    of_floats(n, &|x| x.mul(&x.mul(alpha)?.sigmoid()?))
}

pub(super) fn thresholded_relu(n: &mut Node<'_>) -> Result<Var> {
    let alpha = n.float("alpha")?.unwrap_or(1.0);
    of_floats(n, &|x| x.greater(alpha)?.select(x, 0.0))
}
