//! The copies that the host makes between stages.

use crate::backend::{Op, Region};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::Dim;
use crate::node::{Buffer, CompNode, DeviceTensor, Job};
use crate::sequence::Input;

/// An input as it is now. A later stage may read it after the caller has written to its buffer.
pub(super) fn snapshot(input: Input) -> Result<Input> {
    let Input::Device(tensor) = input else { return Ok(input) };
    DeviceTensor::new(tensor.buffer().duplicate()?, tensor.dtype(), tensor.shape()).map(Input::from)
}

/// One slice along the first axis.
pub(super) fn take(node: &CompNode, whole: &Input, index: i64) -> Result<Input> {
    let ty = whole.ty();
    let index = usize::try_from(index).ok().filter(|index| Some(index) < ty.shape().first());
    let index = index.ok_or_else(|| invalid!("it goes past the end of {ty}"))?;
    let slice = TensorType::new(ty.dtype(), &ty.shape()[1..])?;
    let (offset, len) = (index * slice.bytes(), slice.bytes());
    match whole {
        Input::Host(tensor) => {
            Ok(Tensor::from_bytes(ty.dtype(), slice.shape(), &tensor.as_bytes()[offset..][..len])?
                .into())
        }
        Input::Device(_) => joined(node, &slice, &[(whole, offset)], len),
    }
}

/// The values along a new first axis. If there are none, their shape is as far as `dims` say.
pub(super) fn stack(
    node: &CompNode,
    values: &[Input],
    dtype: DType,
    dims: Option<&[Dim]>,
) -> Result<Input> {
    let Some(first) = values.first().map(Input::ty) else {
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 0 };
        let shape = [0].into_iter().chain(dims.unwrap_or_default().iter().map(size));
        return Ok(Tensor::zeros(dtype, Vec::from_iter(shape))?.into());
    };
    for ty in values.iter().map(Input::ty) {
        ensure!(ty == first, "a value that is stacked is first {first}, and later {ty}");
    }
    let ty = TensorType::new(dtype, &[&[values.len()], first.shape()].concat())?;
    joined(node, &ty, &Vec::from_iter(values.iter().map(|it| (it, 0))), first.bytes())
}

/// A tensor made of `len` bytes from each of the `parts`, at its offset.
fn joined(
    node: &CompNode,
    ty: &TensorType,
    parts: &[(&Input, usize)],
    len: usize,
) -> Result<Input> {
    let buffer = Buffer::uninitialised(node, ty.bytes())?;
    let mut job = Job::default().overwriting([&buffer]);
    for (index, &(part, offset)) in parts.iter().enumerate() {
        let to = buffer.region()?.slice(index * len, len);
        job = match part {
            Input::Host(it) => {
                job.then(Op::Copy { from: Region::host(it.memory()).slice(offset, len), to })
            }
            Input::Device(it) => {
                it.buffer().copied_in(job, node, &it.buffer().region()?.slice(offset, len), to)?
            }
        };
    }
    node.submit(job)?;
    DeviceTensor::new(buffer, ty.dtype(), ty.shape()).map(Input::from)
}
