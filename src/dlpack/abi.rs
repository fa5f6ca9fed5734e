//! The structures of DLPack 1.0, under the names that its header gives them.

use std::ffi::c_void;

/// The version of the structures that follow it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLPackVersion {
    /// Changes with the layout.
    pub major: u32,
    /// Changes when codes are added.
    pub minor: u32,
}

/// Where the elements are.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDevice {
    /// 1 for the CPU, 2 for CUDA, 10 for ROCm.
    pub device_type: i32,
    /// The driver's number for the device; 0 for the CPU.
    pub device_id: i32,
}

/// What an element is.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDataType {
    /// 0 for a signed integer, 1 for an unsigned one, 2 for a float, 4 for `bf16`, 6 for a truth value.
    pub code: u8,
    /// The size of one lane.
    pub bits: u8,
    /// 1, unless elements are vectors.
    pub lanes: u16,
}

/// A view of a tensor, which owns nothing.
#[repr(C)]
#[derive(Debug)]
pub struct DLTensor {
    /// An address on the device, or null if there are no elements.
    pub data: *mut c_void,
    /// Whose address it is.
    pub device: DLDevice,
    /// The length of `shape` and of `strides`.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: DLDataType,
    /// The size of each dimension.
    pub shape: *mut i64,
    /// The step along each dimension, in elements.
    pub strides: *mut i64,
    /// From `data` to the first element.
    pub byte_offset: u64,
}

/// A tensor on loan, as it has been since DLPack 1.0.
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensorVersioned {
    /// To be checked before any later field is read.
    pub version: DLPackVersion,
    /// The lender's own.
    pub manager_ctx: *mut c_void,
    /// Ends the loan and frees this structure. The borrower calls it once.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    /// Bit 0 is set if the elements must not be written.
    pub flags: u64,
    /// What is lent.
    pub dl_tensor: DLTensor,
}

/// A tensor on loan, as it was before DLPack 1.0.
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensor {
    /// What is lent.
    pub dl_tensor: DLTensor,
    /// The lender's own.
    pub manager_ctx: *mut c_void,
    /// Ends the loan and frees this structure. The borrower calls it once.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

pub(super) const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 0 };
pub(super) const READ_ONLY: u64 = 1;

pub(super) const CPU: i32 = 1;
pub(super) const CUDA: i32 = 2;
pub(super) const ROCM: i32 = 10;

pub(super) const INT: u8 = 0;
pub(super) const UINT: u8 = 1;
pub(super) const FLOAT: u8 = 2;
pub(super) const BFLOAT: u8 = 4;
pub(super) const BOOL: u8 = 6;
