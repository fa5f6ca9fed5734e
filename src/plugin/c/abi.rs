//! The interface's structures. Compiled plug-ins fix every offset for good.
//!
//! A plug-in's functions are declared as unwinding, so that a C++ exception that escapes one ends
//! the process, where it would otherwise be undefined.

use std::ffi::{c_char, c_int, c_void};

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid, listed, unsupported};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Version {
    V23 = 0x23,
    V24 = 0x24,
}

impl Version {
    /// In the order of their codes.
    fn dtypes(self) -> &'static [DType] {
        const ALL: &[DType] = &[DType::F32, DType::I32, DType::U8, DType::F16, DType::I16];
        if self == Self::V23 { &ALL[..2] } else { ALL }
    }

    pub fn code_of(self, dtype: DType) -> Result<u32> {
        let code = self.dtypes().iter().position(|&it| it == dtype);
        code.map(|code| code as u32).ok_or_else(|| {
            let (version, known) = (self as u32, listed(self.dtypes()));
            unsupported!("version {version:#x} of the C interface has {known}, but not {dtype}")
        })
    }

    pub fn dtype_of(self, code: u32) -> Result<DType> {
        let dtype = self.dtypes().get(code as usize).copied();
        dtype.ok_or_else(|| invalid!("it gave {code}, which is not the code of a dtype"))
    }
}

const MAX_DIMS: usize = 8;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    ndim: u32,
    dims: [u32; MAX_DIMS],
}

impl Shape {
    pub fn new(sizes: &[usize]) -> Result<Self> {
        if sizes.len() > MAX_DIMS {
            let rank = sizes.len();
            return Err(unsupported!("{sizes:?} has {rank} dimensions; the limit is {MAX_DIMS}"));
        }
        let mut shape = Self { ndim: sizes.len() as u32, ..Self::default() };
        for (dim, &size) in shape.dims.iter_mut().zip(sizes) {
            let too_large = |_| unsupported!("a dimension of {sizes:?} does not fit in 32 bits");
            *dim = size.try_into().map_err(too_large)?;
        }
        Ok(shape)
    }

    pub fn sizes(&self) -> Result<Vec<usize>> {
        let rank = self.ndim as usize;
        ensure!(rank <= MAX_DIMS, "it gave a shape of {rank} dimensions; the limit is {MAX_DIMS}");
        Ok(self.dims[..rank].iter().map(|&dim| dim as usize).collect())
    }
}

#[repr(C)]
struct Layout {
    dtype: u32,
    shape: Shape,
}

/// Also a parameter's device tensor, whose pointer is opaque.
#[repr(C)]
pub(super) struct Tensor {
    layout: Layout,
    pub data: *mut c_void,
}

impl Tensor {
    pub fn new(version: Version, dtype: DType, shape: &[usize], data: *mut c_void) -> Result<Self> {
        let layout = Layout { dtype: version.code_of(dtype)?, shape: Shape::new(shape)? };
        Ok(Self { layout, data })
    }
}

#[repr(C)]
pub(super) struct Param {
    pub dump_name: *const c_char,
    pub nr_input: usize,
    pub nr_output: usize,
    pub input: *mut Tensor,
    pub output: *mut Tensor,
    pub device_id: usize,
    pub extra_info: *mut u8,
    pub extra_info_size: usize,
}

/// A descriptor of any of the three layouts.
pub(super) type Desc = c_void;

pub(super) type Release = unsafe extern "C-unwind" fn(*mut Desc);
pub(super) type Hash = unsafe extern "C-unwind" fn(*const Desc) -> usize;
pub(super) type IsSame = unsafe extern "C-unwind" fn(*const Desc, *const Desc) -> c_int;
pub(super) type Execute = unsafe extern "C-unwind" fn(*const Desc, *const Tensor, *const Tensor);
pub(super) type InferShape = unsafe extern "C-unwind" fn(*const Desc, *const Shape, *mut Shape);
pub(super) type InferDtype = unsafe extern "C-unwind" fn(*const Desc, *const u32, *mut u32);
pub(super) type CreateDesc = unsafe extern "C-unwind" fn(usize, *const c_void, usize) -> *mut Desc;
pub(super) type Init = unsafe extern "C-unwind" fn(extern "C" fn(c_int) -> *const Api);

/// The mandatory functions, which every layout has in this order.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Functions {
    pub release: Option<Release>,
    pub hash: Option<Hash>,
    pub is_same: Option<IsSame>,
    pub execute: Option<Execute>,
    pub infer_shape: Option<InferShape>,
}

#[repr(C)]
pub(super) struct DescV23 {
    pub nr_input: usize,
    pub nr_output: usize,
    type_name: *const c_char,
    pub functions: Functions,
    user_data: *mut c_void,
}

#[repr(C)]
pub(super) struct ShortDesc {
    size: u32,
    pub nr_output: u32,
    type_name: *const c_char,
    pub functions: Functions,
    pub infer_dtype: Option<InferDtype>,
    user_data: *mut c_void,
}

#[repr(C)]
pub(super) struct LongDesc {
    short: ShortDesc,
    pub dynamic_param: *mut Param,
}

#[repr(C)]
pub(super) struct Loader {
    pub name: *const c_char,
    pub create_desc: Option<CreateDesc>,
}

#[repr(C)]
pub(super) struct Api {
    pub register_loader: unsafe extern "C" fn(*const Loader) -> c_int,
    pub unregister_loader: unsafe extern "C" fn(*const c_char) -> c_int,
}

/// Fails the build unless each structure has its size, and each field its offset.
macro_rules! assert_layouts {
    ($($type:ident $size:literal { $($($field:ident).+ $offset:literal),* })*) => {$(
        #[cfg(target_pointer_width = "64")]
        const _: () = {
            assert!(size_of::<$type>() == $size);
            $(assert!(std::mem::offset_of!($type, $($field).+) == $offset);)*
        };
    )*};
}

assert_layouts! {
    Shape 36 { ndim 0, dims 4 }
    Layout 40 { dtype 0, shape 4 }
    Tensor 48 { layout 0, data 40 }
    Param 64 {
        dump_name 0, nr_input 8, nr_output 16, input 24, output 32, device_id 40, extra_info 48,
        extra_info_size 56
    }
    Loader 16 { name 0, create_desc 8 }
    Api 16 { register_loader 0, unregister_loader 8 }
    DescV23 72 {
        nr_input 0, nr_output 8, type_name 16, functions.release 24, functions.hash 32,
        functions.is_same 40, functions.execute 48, functions.infer_shape 56, user_data 64
    }
    ShortDesc 72 {
        size 0, nr_output 4, type_name 8, functions.release 16, functions.hash 24,
        functions.is_same 32, functions.execute 40, functions.infer_shape 48, infer_dtype 56,
        user_data 64
    }
    LongDesc 80 { short 0, dynamic_param 72 }
}
