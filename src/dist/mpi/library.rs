//! Open MPI's library, opened at run time.
//!
//! MPI has no common binary interface. In that of Open MPI 3 to 5, `libmpi.so.40`, a handle is a
//! pointer, and each predefined one is the address of a symbol.

use std::ffi::{CStr, c_char, c_int, c_void};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::base::error::{Error, Result, unsupported};

const NAME: &str = if cfg!(target_os = "macos") { "libmpi.40.dylib" } else { "libmpi.so.40" };

pub const THREAD_SERIALIZED: c_int = 2;
pub const THREAD_MULTIPLE: c_int = 3;
pub const IN_PLACE: *const u8 = std::ptr::without_provenance(1);
pub const STATUS_IGNORE: *mut c_void = std::ptr::null_mut();
const MAX_ERROR_STRING: usize = 256;

/// A communicator, a datatype, an operation, an error handler or a request.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

// SAFETY: only the library looks behind a handle, and it takes one from any thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

macro_rules! api {
    ($(fn $name:ident($($arg:ident: $ty:ty),*);)* $(const $handle:ident;)*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $($name: unsafe extern "C" fn($($ty),*) -> c_int,)*
            $(pub $handle: Handle,)*
            MPI_Error_string: unsafe extern "C" fn(c_int, *mut c_char, *mut c_int) -> c_int,
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Api {
            /// # Safety
            /// The library must be Open MPI's.
            unsafe fn resolve(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are its signatures, and it stays open.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name))?,)*
                        $($handle: Handle(*library.get(stringify!($handle))?),)*
                        MPI_Error_string: *library.get("MPI_Error_string")?,
                    })
                }
            }

            $(
                /// # Safety
                /// As the standard says.
                pub unsafe fn $name(&self, $($arg: $ty),*) -> Result<()> {
                    // SAFETY: the caller's contract is the same.
                    self.check(stringify!($name), unsafe { (self.$name)($($arg),*) })
                }
            )*
        }
    };
}

api! {
    fn MPI_Initialized(is_initialised: *mut c_int);
    fn MPI_Finalized(is_finalised: *mut c_int);
    fn MPI_Init_thread(argc: *mut c_int, argv: *mut c_void, wanted: c_int, given: *mut c_int);
    fn MPI_Query_thread(level: *mut c_int);
    fn MPI_Finalize();
    fn MPI_Comm_dup(comm: Handle, copy: *mut Handle);
    fn MPI_Comm_set_errhandler(comm: Handle, handler: Handle);
    fn MPI_Comm_size(comm: Handle, size: *mut c_int);
    fn MPI_Comm_rank(comm: Handle, rank: *mut c_int);

    fn MPI_Allreduce(from: *const u8, to: *mut u8, count: c_int, ty: Handle, op: Handle, comm: Handle);
    fn MPI_Reduce_scatter_block(
        from: *const u8, to: *mut u8, count_to: c_int, ty: Handle, op: Handle, comm: Handle
    );
    fn MPI_Allgather(
        from: *const u8, count: c_int, ty: Handle, to: *mut u8, count_to: c_int, ty_to: Handle,
        comm: Handle
    );
    fn MPI_Bcast(data: *mut u8, count: c_int, ty: Handle, root: c_int, comm: Handle);
    fn MPI_Send(from: *const u8, count: c_int, ty: Handle, peer: c_int, tag: c_int, comm: Handle);
    fn MPI_Recv(
        to: *mut u8, count: c_int, ty: Handle, peer: c_int, tag: c_int, comm: Handle,
        status: *mut c_void
    );

    fn MPI_Iallreduce(
        from: *const u8, to: *mut u8, count: c_int, ty: Handle, op: Handle, comm: Handle,
        request: *mut Handle
    );
    fn MPI_Isend(
        from: *const u8, count: c_int, ty: Handle, peer: c_int, tag: c_int, comm: Handle,
        request: *mut Handle
    );
    fn MPI_Irecv(
        to: *mut u8, count: c_int, ty: Handle, peer: c_int, tag: c_int, comm: Handle,
        request: *mut Handle
    );
    fn MPI_Testall(count: c_int, requests: *mut Handle, are_done: *mut c_int, statuses: *mut c_void);

    const ompi_mpi_comm_world;
    const ompi_mpi_errors_return;
    const ompi_mpi_byte;
    const ompi_mpi_float;
    const ompi_mpi_int64_t;
    const ompi_mpi_int32_t;
    const ompi_mpi_uint32_t;
    const ompi_mpi_op_sum;
    const ompi_mpi_op_prod;
    const ompi_mpi_op_min;
    const ompi_mpi_op_max;
}

impl Api {
    pub fn open() -> Result<Self> {
        // SAFETY: this is the name of Open MPI. Its components, which it opens, need its symbols.
        let api = unsafe {
            Library::open(Some(NAME), RTLD_NOW | RTLD_GLOBAL)
                .and_then(|library| Self::resolve(Box::leak(Box::new(library))))
        };
        api.map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            unsupported!("there is no Open MPI: cannot use {NAME} ({cause})")
        })
    }

    fn check(&self, function: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut text = [0u8; MAX_ERROR_STRING + 1];
        // SAFETY: there is room for any message.
        unsafe { (self.MPI_Error_string)(code, text.as_mut_ptr().cast(), &mut 0) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        Err(Error::Execution(format!("{function} failed ({text}, {code})")))
    }
}
