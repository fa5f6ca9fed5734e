//! Making a tensor of whichever dtype a model asks for.

use anyhow::{Context, Result, bail};
use compnode::{DType, Element, Tensor, bf16, f16};

/// A tensor whose elements, in row-major order, are `value(index)` as `dtype`.
pub fn filled(dtype: DType, shape: &[usize], value: impl Fn(usize) -> f64) -> Result<Tensor> {
    match dtype {
        DType::F32 => collect(shape, |it| value(it) as f32),
        DType::F16 => collect(shape, |it| f16::from_f64(value(it))),
        DType::BF16 => collect(shape, |it| bf16::from_f64(value(it))),
        DType::I64 => collect(shape, |it| value(it) as i64),
        DType::I32 => collect(shape, |it| value(it) as i32),
        DType::U32 => collect(shape, |it| value(it) as u32),
        DType::I16 => collect(shape, |it| value(it) as i16),
        DType::I8 => collect(shape, |it| value(it) as i8),
        DType::U8 => collect(shape, |it| value(it) as u8),
        DType::Bool => collect(shape, |it| value(it) != 0.0),
        other => bail!("cannot make up values of {other}"),
    }
}

fn collect<T: Element>(shape: &[usize], element: impl Fn(usize) -> T) -> Result<Tensor> {
    // This applies the limits on a tensor's size, and touches no memory.
    let len = Tensor::zeros(T::DTYPE, shape)?.len();
    let mut elements = Vec::new();
    elements
        .try_reserve_exact(len)
        .with_context(|| format!("cannot make up {}{shape:?}", T::DTYPE))?;
    elements.extend((0..len).map(element));
    Ok(Tensor::from_vec(shape, elements)?)
}
