//! Importers of the operators of quantized models.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::graph::Var;
use crate::onnx::node::Node;
use crate::onnx::tensor;
use crate::ops::Granularity;

pub(super) fn quantize(n: &mut Node<'_>) -> Result<Var> {
    // It concerns only 8-bit floats.
    n.ignore(&["saturate"]);
    let (stated, zero) = (dtype(n, "output_dtype")?, n.optional_input(2));
    if let Some((stated, zero)) = stated.zip(zero.as_ref().map(Var::dtype)) {
        ensure!(stated == zero, "the output is {stated}, but its zero point is {zero}");
    }
    let (x, scale) = (n.input(0)?, scale(n, "precision")?);
    x.convert(true, &scale, zero.as_ref().ok_or(stated.unwrap_or(DType::U8)), granularity(n)?)
}

pub(super) fn dequantize(n: &mut Node<'_>) -> Result<Var> {
    let (x, scale, zero) = (n.input(0)?, scale(n, "output_dtype")?, n.optional_input(2));
    x.convert(false, &scale, zero.as_ref().ok_or(x.dtype()), granularity(n)?)
}

pub(super) fn quantize_dynamically(n: &mut Node<'_>) -> Result<Var> {
    let (elements, scale, zero) = n.input(0)?.quantize_dynamically()?;
    n.further_outputs = vec![scale, zero];
    Ok(elements)
}

pub(super) fn matmul_integer(n: &mut Node<'_>) -> Result<Var> {
    let (first, second) = (n.optional_input(2), n.optional_input(3));
    n.input(0)?.matmul_integer(&n.input(1)?, first.as_ref(), second.as_ref())
}

/// The scale, in the precision that an attribute may name.
fn scale(n: &mut Node<'_>, precision: &str) -> Result<Var> {
    let scale = n.input(1)?;
    scale.cast(dtype(n, precision)?.unwrap_or(scale.dtype()))
}

fn dtype(n: &mut Node<'_>, name: &str) -> Result<Option<DType>> {
    n.int(name)?.filter(|&code| code != 0).map(tensor::dtype).transpose()
}

fn granularity(n: &mut Node<'_>) -> Result<Granularity> {
    let (axis, size) = (n.int("axis")?.unwrap_or(1), n.int("block_size")?.unwrap_or(0));
    match usize::try_from(size) {
        Ok(0) => Ok(Granularity::Axis(axis)),
        Ok(size) => Ok(Granularity::Block(axis, size)),
        Err(_) => Err(invalid!("a block cannot have {size} elements")),
    }
}
