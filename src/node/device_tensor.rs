//! Tensors in device memory.

use std::fmt;

use super::{Buffer, CompNode, Marker, Pending};
use crate::backend::Region;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};

/// A [`Buffer`] with a dtype and a shape. Clones share the buffer.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DeviceTensor, Tensor};
///
/// let node = CompNode::load_blocking("auto")?;
/// let tensor = DeviceTensor::from_host(&node, &Tensor::from_slice([2], &[1i32, 2])?)?;
/// tensor.buffer().fill(0, 4..)?;
/// assert_eq!(tensor.to_host_blocking()?.as_slice::<i32>()?, [1, 0]);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct DeviceTensor {
    ty: TensorType,
    buffer: Buffer,
}

impl DeviceTensor {
    /// Views `buffer`, whose size must match exactly, as a row-major tensor.
    pub fn new(buffer: Buffer, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let ty = TensorType::new(dtype, shape.as_ref())?;
        ty.check_bytes(buffer.len())?;
        Ok(Self { ty, buffer })
    }

    /// Queues a copy of `tensor` to `node`.
    pub fn from_host(node: &CompNode, tensor: &Tensor) -> Result<Self> {
        node.raise_unreported()?;
        Ok(Self { ty: tensor.ty().clone(), buffer: Buffer::holding(node, tensor.memory())? })
    }

    /// Queues a copy to the host.
    pub fn to_host(&self) -> Pending<Tensor> {
        let node = self.buffer.node();
        let queued = node.raise_unreported().and_then(|()| self.download());
        Pending::flatten(queued.map(|(marker, tensor)| node.pending(Ok(marker), tensor)))
    }

    /// Queues a copy to a host tensor, which must stay unread until the marker has fired.
    pub(crate) fn download(&self) -> Result<(Marker, Tensor)> {
        // SAFETY: it is zeroed.
        let tensor = unsafe { Tensor::for_result(&self.ty, true) }?;
        Ok((self.buffer.download(0, Region::host(tensor.memory()))?, tensor))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    /// The size of each dimension, outermost first.
    pub fn shape(&self) -> &[usize] {
        self.ty.shape()
    }

    /// The memory.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    pub(crate) fn ty(&self) -> &TensorType {
        &self.ty
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceTensor({} on {})", self.ty, self.buffer.node())
    }
}
