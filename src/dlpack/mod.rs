//! Lending tensors to NumPy, PyTorch and other libraries through DLPack, with no copy.
//!
//! ```
//! use compnode::{CompNode, DeviceTensor, Tensor};
//!
//! let node = CompNode::load_blocking("cpu0")?;
//! let tensor = DeviceTensor::from_host(&node, &Tensor::from_slice([2], &[3, 4])?)?;
//! let lent = tensor.to_dlpack_blocking()?.into_raw().as_ptr();
//! drop(tensor);
//! // SAFETY: as a consumer does, this reads the tensor that it owns, and then deletes it once.
//! unsafe {
//!     assert_eq!(*(*lent).dl_tensor.data.cast::<[i32; 2]>(), [3, 4]);
//!     (*lent).deleter.unwrap()(lent);
//! }
//! # Ok::<(), compnode::Error>(())
//! ```

mod abi;

use std::ffi::c_void;
use std::ptr::{self, NonNull};

pub use abi::{
    DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor,
};

use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::base::locator::DeviceType;
use crate::base::tensor::{Tensor, TensorType};
use crate::node::{DeviceTensor, Job, Pending};

const HOST: DLDevice = DLDevice { device_type: abi::CPU, device_id: 0 };

/// A tensor that is ready to be lent. Its memory is neither freed nor reused until this is dropped,
/// or until the deleter of the structure that it became is called, from any thread.
#[derive(Debug)]
pub struct Export {
    source: Source,
    device: DLDevice,
}

#[derive(Debug)]
enum Source {
    Host(Tensor),
    Device(DeviceTensor),
}

impl Tensor {
    /// Lends the elements, for reading only.
    pub fn to_dlpack(&self) -> Export {
        Export { source: Source::Host(self.clone()), device: HOST }
    }
}

impl DeviceTensor {
    /// Lends the memory of a CPU, CUDA or ROCm node, once every use of it that is queued so far has
    /// finished. Fails if the work that wrote it did.
    ///
    /// The consumer may read and write on any stream. Its uses are not ordered with later ones of
    /// the buffer, and must have finished when it calls the deleter.
    pub fn to_dlpack(&self) -> Pending<Export> {
        let (buffer, node) = (self.buffer(), self.buffer().node());
        let card = |device_type| DLDevice { device_type, device_id: node.locator().device() };
        let device = match node.locator().device_type() {
            cpu if cpu.is_cpu() => HOST,
            DeviceType::Cuda => card(abi::CUDA),
            DeviceType::Rocm => card(abi::ROCM),
            _ => return Pending::flatten(Err(unsupported!("DLPack cannot lend memory of {node}"))),
        };
        // As a writer, since the consumer may be one, it follows the readers too.
        let job = Job::default().reading([buffer]).overwriting([buffer]);
        let idle = buffer.region().and_then(|_| node.submit(job));
        node.pending(idle, Export { source: Source::Device(self.clone()), device })
    }
}

impl Export {
    /// Where the elements are: what Python's `__dlpack_device__` gives.
    pub fn device(&self) -> DLDevice {
        self.device
    }

    /// The structure for a consumer, which must call its deleter once. Python's capsule for it is
    /// named `dltensor_versioned`.
    pub fn into_raw(self) -> NonNull<DLManagedTensorVersioned> {
        /// # Safety
        /// It must be given the structure that has it, once.
        unsafe extern "C" fn deleter(managed: *mut DLManagedTensorVersioned) {
            // SAFETY: the consumer gives back, once, the two boxes that were leaked for it.
            drop(unsafe { Box::<Loan>::from_raw(Box::from_raw(managed).manager_ctx.cast()) });
        }
        let flags = if matches!(self.source, Source::Host(_)) { abi::READ_ONLY } else { 0 };
        let (dl_tensor, manager_ctx) = self.lend();
        let (version, deleter) = (abi::VERSION, Some(deleter as _));
        leak(DLManagedTensorVersioned { version, manager_ctx, deleter, flags, dl_tensor })
    }

    /// The same for a consumer from before DLPack 1.0, whose capsule is named `dltensor`. That form
    /// cannot forbid writing, so it is refused for a host [`Tensor`].
    pub fn into_raw_legacy(self) -> Result<NonNull<DLManagedTensor>> {
        /// # Safety
        /// It must be given the structure that has it, once.
        unsafe extern "C" fn deleter(managed: *mut DLManagedTensor) {
            // SAFETY: the consumer gives back, once, the two boxes that were leaked for it.
            drop(unsafe { Box::<Loan>::from_raw(Box::from_raw(managed).manager_ctx.cast()) });
        }
        if let Source::Host(_) = self.source {
            return Err(unsupported!(
                "a host tensor is read-only, which DLPack before 1.0 cannot say; \
                 lend a DeviceTensor of a CPU node"
            ));
        }
        let (dl_tensor, manager_ctx) = self.lend();
        Ok(leak(DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(deleter) }))
    }

    /// A view, and the leaked [`Loan`] that keeps it valid.
    fn lend(self) -> (DLTensor, *mut c_void) {
        let (ty, data) = self.source.view();
        let data = if ty.len() == 0 { ptr::null_mut() } else { data.cast() };
        let (dtype, ndim) = (data_type(ty.dtype()), ty.rank() as i32);
        let mut shape: Vec<_> = ty.shape().iter().map(|&size| size as i64).collect();
        let stride = |axis: usize| shape[axis + 1..].iter().map(|&size| size.max(1)).product();
        let mut strides: Vec<i64> = (0..ty.rank()).map(stride).collect();
        let view = DLTensor {
            data,
            device: self.device,
            ndim,
            dtype,
            shape: shape.as_mut_ptr(),
            strides: strides.as_mut_ptr(),
            // Some consumers take no other.
            byte_offset: 0,
        };
        let loan = Loan { _source: self.source, _sizes: [shape, strides] };
        (view, leak(loan).as_ptr().cast())
    }
}

impl Source {
    fn view(&self) -> (&TensorType, *mut u8) {
        match self {
            Self::Host(tensor) => (tensor.ty(), tensor.memory().as_ptr()),
            Self::Device(tensor) => {
                let region = tensor.buffer().region().expect("an export has memory of its own");
                let address = region.memory.address() as usize + region.offset;
                let data = region.as_host().map(<*mut [u8]>::cast);
                (tensor.ty(), data.unwrap_or(ptr::without_provenance_mut(address)))
            }
        }
    }
}

/// All that a lent view points into.
struct Loan {
    _source: Source,
    _sizes: [Vec<i64>; 2],
}

fn leak<T>(value: T) -> NonNull<T> {
    Box::leak(Box::new(value)).into()
}

fn data_type(dtype: DType) -> DLDataType {
    let code = match dtype {
        DType::F32 | DType::F16 => abi::FLOAT,
        DType::BF16 => abi::BFLOAT,
        DType::I64 | DType::I32 | DType::I16 | DType::I8 => abi::INT,
        DType::U32 | DType::U8 => abi::UINT,
        DType::Bool => abi::BOOL,
    };
    DLDataType { code, bits: 8 * dtype.size() as u8, lanes: 1 }
}
