//! Importers of the Fourier transforms, their windows and the mel filters.

use std::f32::consts::PI;

use super::present;
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::onnx::tensor;
use crate::ops;

pub(super) fn dft(n: &mut Node<'_>) -> Result<Var> {
    let axis = match n.opset {
        20.. => n.optional_input(2).map_or_else(|| n.graph.scalar(DType::I64, -2), Ok),
        _ => n.graph.scalar(DType::I64, n.int("axis")?.unwrap_or(1)),
    };
    let operator =
        ops::Dft { is_inverse: n.flag("inverse", false)?, is_onesided: n.flag("onesided", false)? };
    n.graph.apply(operator, &present(&[Some(n.input(0)?), Some(axis?), n.optional_input(1)]))
}

pub(super) fn stft(n: &mut Node<'_>) -> Result<Var> {
    let inputs = [Some(n.input(0)?), Some(n.input(1)?), n.optional_input(2), n.optional_input(3)];
    let operator =
        ops::Stft { has_window: inputs[2].is_some(), is_onesided: n.flag("onesided", true)? };
    n.graph.apply(operator, &present(&inputs))
}

pub(super) fn mel_weight_matrix(n: &mut Node<'_>) -> Result<Var> {
    let inputs = (0..5).map(|index| n.input(index)).collect::<Result<Vec<_>>>()?;
    n.graph.apply(ops::MelWeights, &Vec::from_iter(&inputs))?.narrowed_to(output_dtype(n)?)
}

pub(super) fn hann_window(n: &mut Node<'_>) -> Result<Var> {
    hann(n)?.narrowed_to(output_dtype(n)?)
}

/// `alpha - beta × cos(θ)`
pub(super) fn hamming_window(n: &mut Node<'_>) -> Result<Var> {
    let [alpha, beta] = match n.opset {
        29.. => [n.float("alpha")?.unwrap_or(0.54), n.float("beta")?.unwrap_or(0.46)],
        _ => [25.0 / 46.0, 21.0 / 46.0],
    };
    hann(n)?.mul(2.0 * beta)?.add(alpha - beta)?.narrowed_to(output_dtype(n)?)
}

/// `0.42 - 0.5 × cos(θ) + 0.08 × cos(2θ)`
pub(super) fn blackman_window(n: &mut Node<'_>) -> Result<Var> {
    let hann = hann(n)?;
    hann.mul(0.64)?.add(0.36)?.mul(&hann)?.narrowed_to(output_dtype(n)?)
}

/// `(1 - cos(θ)) / 2` over one turn, as `sin²(θ / 2)`, which stays accurate near the ends.
fn hann(n: &mut Node<'_>) -> Result<Var> {
    let (size, is_periodic) = (n.input(0)?, n.flag("periodic", true)?);
    let [zero, one] = [0, 1].map(|it| n.graph.scalar(size.dtype(), it));
    // Expanding to the size refuses one that is negative, or no integer.
    let period =
        size.sub(i64::from(!is_periodic))?.cast(DType::F32)?.expand_to(&size.reshape([1])?)?;
    let sine = Var::range(&zero?, &size, &one?)?.cast(DType::F32)?.div(&period)?.mul(PI)?.sin()?;
    sine.mul(&sine)
}

fn output_dtype(n: &mut Node<'_>) -> Result<DType> {
    match n.int("output_datatype")?.map_or(Ok(DType::F32), tensor::dtype)? {
        dtype if dtype.is_float() => Ok(dtype),
        dtype => Err(unsupported!("the output_datatype must be a float, not {dtype}")),
    }
}
