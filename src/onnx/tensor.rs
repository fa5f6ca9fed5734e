//! ONNX's tensors and element types.

use super::{external_data, proto};
use crate::dtype::DType;
use crate::error::{Result, invalid, unsupported};
use crate::tensor::{Tensor, TensorType};

const CODES: [(DType, i64); 9] = [
    (DType::F32, 1),
    (DType::U8, 2),
    (DType::I8, 3),
    (DType::I16, 5),
    (DType::I32, 6),
    (DType::I64, 7),
    (DType::Bool, 9),
    (DType::F16, 10),
    (DType::U32, 12),
];

pub(super) fn code(dtype: DType) -> i64 {
    CODES.iter().find(|it| it.0 == dtype).expect("every dtype has a code").1
}

pub(crate) fn dtype(code: i64) -> Result<DType> {
    if let Some(&(dtype, _)) = CODES.iter().find(|it| it.1 == code) {
        return Ok(dtype);
    }
    let name = match code {
        ..=0 => return Err(invalid!("the element type is missing")),
        4 => "uint16",
        8 => "string",
        11 => "float64",
        13 => "uint64",
        16 => "bfloat16",
        _ => &format!("number {code}"),
    };
    Err(unsupported!("the element type {name} is not supported"))
}

pub(super) fn type_of(tensor: &proto::Tensor) -> Result<TensorType> {
    let shape: Result<Vec<_>, _> = tensor.dims.iter().map(|&dim| usize::try_from(dim)).collect();
    let shape = shape.map_err(|_| invalid!("{:?} is not a shape", tensor.dims))?;
    TensorType::new(dtype(tensor.data_type.into())?, &shape)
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
        // Narrower elements, and the bits of an f16, take an i32 each.
        _ => {
            let low_bytes = |it: &i32| it.to_le_bytes().into_iter().take(dtype.size());
            let bytes = tensor.int32_data.iter().flat_map(low_bytes).collect();
            Tensor::from_byte_vec(ty, bytes)
        }
    }
}
