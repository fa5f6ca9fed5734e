//! Operators, against naive references.

mod bfloat16;
mod bitwise;
mod convolutions;
mod einsum;
mod elementwise;
mod epilogues;
mod fourier;
mod functions;
mod fusion;
mod half_precision;
mod imported;
mod in_place;
mod indexing;
mod integer_convolutions;
mod layouts;
pub mod lone_node;
mod masks;
mod movement;
mod patterns;
mod products;
mod quantization;
pub mod random;
mod recurrent;
mod reductions;
mod rounding;
mod sampling;
mod scalars;
mod spatial;
mod transformers;
mod vocoders;
mod winograd;

use crate::harness::*;

const DTYPES: [DType; 10] = {
    use DType::*;
    [F32, F16, I64, I32, U32, I16, I8, U8, Bool, BF16]
};

/// The dtypes to try each operator with. A vendor's compiler is slow, so it gets one of each kind.
fn dtypes_on(node: &CompNode) -> impl Iterator<Item = DType> + use<> {
    let device_type = node.locator().device_type();
    let is_quick = device_type.is_cpu() || device_type == DeviceType::Wgpu || is_npu(node);
    DTYPES
        .into_iter()
        .filter(move |it| is_quick || matches!(it, DType::F32 | DType::I64 | DType::I8))
}

/// Any dtype's elements, integers exactly.
fn integers(tensor: &Tensor) -> Vec<i64> {
    let size = tensor.dtype().size();
    let is_signed = matches!(tensor.dtype(), DType::I64 | DType::I32 | DType::I16 | DType::I8);
    let widen = |bytes: &[u8]| {
        let mut wide = [if is_signed && bytes[size - 1] > 127 { 0xff } else { 0 }; 8];
        wide[..size].copy_from_slice(bytes);
        i64::from_le_bytes(wide)
    };
    tensor.as_bytes().chunks(size).map(widen).collect()
}

fn from_integers(dtype: DType, values: impl IntoIterator<Item = i64>) -> Tensor {
    let bytes = Vec::from_iter(
        values.into_iter().flat_map(|it| it.to_le_bytes().into_iter().take(dtype.size())),
    );
    Tensor::from_bytes(dtype, [bytes.len() / dtype.size()], &bytes).unwrap()
}

fn from_floats(dtype: DType, values: impl IntoIterator<Item = f32>) -> Tensor {
    match dtype {
        DType::F16 => vector(&Vec::from_iter(values.into_iter().map(f16::from_f32))),
        DType::BF16 => vector(&Vec::from_iter(values.into_iter().map(bf16::from_f32))),
        _ => vector(&Vec::from_iter(values)),
    }
}

/// Every position in `shape`, in row-major order.
fn positions(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![Vec::new()], |outer, &len| {
        outer
            .iter()
            .flat_map(|outer| (0..len).map(move |at| [&outer[..], &[at]].concat()))
            .collect()
    })
}

/// The offset in `shape` of a position, which may be in a shape that this one broadcasts to.
fn offset(shape: &[usize], position: &[usize]) -> usize {
    let position = &position[position.len() - shape.len()..];
    shape.iter().zip(position).fold(0, |offset, (&len, &at)| offset * len + at % len)
}

/// Arbitrary bits, which for floats include NaNs.
fn noise(dtype: DType, shape: &[usize], seed: u64) -> Tensor {
    let mut bytes = pattern(shape.iter().product::<usize>() * dtype.size(), seed);
    if dtype == DType::Bool {
        bytes.iter_mut().for_each(|byte| *byte &= 1);
    }
    Tensor::from_bytes(dtype, shape, &bytes).unwrap()
}
