//! Importers of the elementwise operators that take more than a line.

use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::onnx::tensor;
use crate::ops::BitCast;

pub(super) fn bit_cast(n: &mut Node<'_>) -> Result<Var> {
    let (x, to) = (n.input(0)?, tensor::dtype(required(n.int("to")?, "to")?)?);
    // A bool holds only 0 or 1, so any other byte becomes true.
    x.unary(BitCast(if to == DType::Bool { DType::U8 } else { to }))?.cast(to)
}

pub(super) fn bit_shift(n: &mut Node<'_>) -> Result<Var> {
    let (x, bits) = (n.input(0)?, n.input(1)?);
    match &*required(n.string("direction")?, "direction")? {
        "LEFT" => x.shift_left(&bits),
        "RIGHT" => x.shift_right(&bits),
        other => Err(invalid!("the direction {other:?} is neither LEFT nor RIGHT")),
    }
}

pub(super) fn cast_like(n: &mut Node<'_>) -> Result<Var> {
    // Both concern only 8-bit floats.
    n.ignore(&["saturate", "round_mode"]);
    n.input(0)?.cast(n.input(1)?.dtype())
}

pub(super) fn clip(n: &mut Node<'_>) -> Result<Var> {
    let x = n.input(0)?;
    let mut bound = |name, input| match n.opset {
        11.. => n.optional_input(input).map(|bound| scalar(bound, name)).transpose(),
        _ => n.float(name)?.map(|bound| x.float(bound)?.cast(x.dtype())).transpose(),
    };
    x.clip(bound("min", 1)?.as_ref(), bound("max", 2)?.as_ref())
}

/// One number, which exporters also write as a list of one.
pub(super) fn scalar(value: Var, name: &str) -> Result<Var> {
    match value.static_shape().as_deref() {
        Some([]) => Ok(value),
        Some(shape) if shape.iter().any(|&size| size != 1) => {
            Err(invalid!("{name:?} must be one number, not of the shape {shape:?}"))
        }
        _ => value.reshape([]),
    }
}

/// Combines any number of inputs, two at a time.
pub(super) fn fold(n: &mut Node<'_>, combine: fn(&Var, &Var) -> Result<Var>) -> Result<Var> {
    (1..n.inputs.len()).try_fold(n.input(0)?, |so_far, index| combine(&so_far, &n.input(index)?))
}

pub(super) fn is_inf(n: &mut Node<'_>) -> Result<Var> {
    let x = n.input(0)?.in_f32("IsInf")?;
    match (n.flag("detect_negative", true)?, n.flag("detect_positive", true)?) {
        (true, true) => x.is_inf(),
        (true, false) => x.equal(f32::NEG_INFINITY),
        (false, true) => x.equal(f32::INFINITY),
        (false, false) => x.greater(f32::INFINITY),
    }
}

pub(super) fn mean(n: &mut Node<'_>) -> Result<Var> {
    let first = n.input(0)?;
    let mut sum = first.in_f32("Mean")?;
    for index in 1..n.inputs.len() {
        sum = sum.add(&n.input(index)?.in_f32("Mean")?)?;
    }
    sum.div(&sum.float(n.inputs.len() as f32)?)?.narrowed_to(first.dtype())
}

pub(super) fn modulo(n: &mut Node<'_>) -> Result<Var> {
    let (x, y) = (n.input(0)?, n.input(1)?);
    if n.flag("fmod", false)? { x.rem(&y) } else { x.modulo(&y) }
}
