//! ONNX's tensors and element types.

use super::{external_data, proto};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, invalid, unsupported};
use crate::base::tensor::{Tensor, TensorType};

pub(super) const FLOAT64: i32 = 11;
const UINT4: i64 = 21;
const INT4: i64 = 22;

/// ONNX's names for the element types from code 13 on.
const LATER_TYPES: &str = "uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz \
    float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2";

pub(super) fn code(dtype: DType) -> i64 {
    match dtype {
        DType::F32 => 1,
        DType::U8 => 2,
        DType::I8 => 3,
        DType::I16 => 5,
        DType::I32 => 6,
        DType::I64 => 7,
        DType::Bool => 9,
        DType::F16 => 10,
        DType::U32 => 12,
        DType::BF16 => 16,
    }
}

pub(crate) fn dtype(code: i64) -> Result<DType> {
    if let Some(dtype) = DType::ALL.into_iter().find(|&it| self::code(it) == code) {
        return Ok(dtype);
    }
    let name = match code {
        ..=0 => return Err(invalid!("the element type is missing")),
        4 => "uint16",
        8 => "string",
        11 => "float64",
        _ => {
            let mut later = LATER_TYPES.split(' ').zip(13..);
            let unknown = || unsupported!("the element type has the unknown code {code}");
            later.find(|it| it.1 == code).ok_or_else(unknown)?.0
        }
    };
    Err(unsupported!("the element type {name} is not supported"))
}

/// The dtype that stands in for an element type of four bits, if the code is of one.
pub(crate) fn unpacked_dtype(code: i64) -> Option<DType> {
    match code {
        UINT4 => Some(DType::U8),
        INT4 => Some(DType::I8),
        _ => None,
    }
}

/// The code of the element type of four bits that `dtype` stands in for.
pub(super) fn four_bit_code(dtype: DType) -> i64 {
    if dtype == DType::I8 { INT4 } else { UINT4 }
}

pub(crate) fn has_four_bits(tensor: &proto::Tensor) -> bool {
    unpacked_dtype(tensor.data_type.into()).is_some()
}

/// Says which tensor an error is about.
pub(super) fn within(error: Error, name: &str) -> Error {
    error.within(format_args!("the tensor {name:?}"))
}

/// A type whose elements take the same bytes as the tensor's, which may be float64 or 4-bit too.
pub(super) fn layout(tensor: &proto::Tensor) -> Result<TensorType> {
    match tensor.data_type {
        FLOAT64 => TensorType::new(DType::I64, &shape(tensor)?),
        _ if has_four_bits(tensor) => {
            TensorType::new(DType::U8, &[unpacked_type(tensor)?.len().div_ceil(2)])
        }
        _ => type_of(tensor),
    }
}

fn type_of(tensor: &proto::Tensor) -> Result<TensorType> {
    let shape = shape(tensor)?;
    TensorType::new(dtype(tensor.data_type.into())?, &shape)
}

fn unpacked_type(tensor: &proto::Tensor) -> Result<TensorType> {
    let dtype = unpacked_dtype(tensor.data_type.into()).expect("it has four bits");
    TensorType::new(dtype, &shape(tensor)?)
}

fn shape(tensor: &proto::Tensor) -> Result<Vec<usize>> {
    let shape: Result<Vec<_>, _> = tensor.dims.iter().map(|&dim| usize::try_from(dim)).collect();
    shape.map_err(|_| invalid!("{:?} is not a shape", tensor.dims))
}

/// The bytes of a 4-bit tensor, and what they unpack to.
pub(super) fn decode_four_bits(mut tensor: proto::Tensor) -> Result<(Tensor, TensorType)> {
    let (unpacked, bytes) = (unpacked_type(&tensor)?, layout(&tensor)?.len());
    (tensor.data_type, tensor.dims) = (code(DType::U8) as i32, vec![bytes as i64]);
    Ok((decode(tensor)?, unpacked))
}

pub(super) fn decode(tensor: proto::Tensor) -> Result<Tensor> {
    if tensor.data_location == proto::EXTERNAL {
        let location = external_data::location(&tensor)?;
        return Err(invalid!("its data is in the separate file {location:?}, which was not given"));
    }
    let ty = type_of(&tensor)?;
    if let Some(raw) = tensor.raw_data {
        return Tensor::from_byte_vec(ty, raw.into());
    }
    let (dtype, shape) = (ty.dtype(), ty.shape());
    match dtype {
        DType::F32 => Tensor::from_vec(shape, tensor.float_data),
        DType::I64 => Tensor::from_vec(shape, tensor.int64_data),
        DType::U32 => {
            Tensor::from_vec(shape, tensor.uint64_data.iter().map(|&it| it as u32).collect())
        }
        // Narrower elements, and the bits of an f16 or a bf16, take an i32 each.
        DType::F16
        | DType::BF16
        | DType::I32
        | DType::I16
        | DType::I8
        | DType::U8
        | DType::Bool => {
            let low_bytes = |it: &i32| it.to_le_bytes().into_iter().take(dtype.size());
            let bytes = tensor.int32_data.iter().flat_map(low_bytes).collect();
            Tensor::from_byte_vec(ty, bytes)
        }
    }
}
