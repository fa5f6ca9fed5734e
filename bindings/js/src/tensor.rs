//! Tensors and bytes, across the boundary. They are always copied, since a view of the module's
//! memory is emptied whenever that grows.

use bytemuck::Pod;
use compnode::{DType, Element, Tensor, bf16, f16};
use js_sys::{ArrayBuffer, Uint8Array};

use crate::error::{Result, invalid, out_of_memory};

/// In the order of `DTYPES` in `../lib/tensor.ts`.
pub const DTYPES: [DType; 10] = {
    use DType::*;
    [F32, F16, BF16, I64, I32, U32, I16, I8, U8, Bool]
};

pub fn tensor(dtype: &str, shape: &[usize], bytes: &Uint8Array) -> Result<Tensor> {
    fn of<T: Element + Pod>(shape: &[usize], bytes: &Uint8Array) -> Result<Tensor> {
        Ok(Tensor::from_vec(shape, copied::<T>(bytes)?)?)
    }
    match dtype.parse()? {
        DType::F32 => of::<f32>(shape, bytes),
        DType::F16 => of::<f16>(shape, bytes),
        DType::BF16 => of::<bf16>(shape, bytes),
        DType::I64 => of::<i64>(shape, bytes),
        DType::I32 => of::<i32>(shape, bytes),
        DType::U32 => of::<u32>(shape, bytes),
        DType::I16 => of::<i16>(shape, bytes),
        DType::Bool => {
            let truths = copied::<u8>(bytes)?.into_iter().map(|byte| byte != 0);
            Ok(Tensor::from_vec(shape, truths.collect())?)
        }
        other => Ok(Tensor::from_bytes(other, shape, &copied(bytes)?)?),
    }
}

/// Unlike a slice argument, this survives there being no room.
pub fn copied<T: Pod>(bytes: &Uint8Array) -> Result<Vec<T>> {
    let len = bytes.length() as usize;
    if !len.is_multiple_of(size_of::<T>()) {
        return Err(invalid(format!("{len} bytes are not whole elements")));
    }
    let mut values =
        bytemuck::try_zeroed_vec(len / size_of::<T>()).map_err(|()| out_of_memory(len))?;
    bytes.copy_to(bytemuck::cast_slice_mut(&mut values));
    Ok(values)
}

pub fn array_buffer(bytes: &[u8]) -> ArrayBuffer {
    Uint8Array::from(bytes).buffer()
}
