//! Matrix products by rocBLAS, which is optional.

use std::path::{Path, PathBuf};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::OnceLock;

use super::runtime::{Gpu, Rocm};
use super::symbols::{BLAS_ATOMICS_NOT_ALLOWED, BLAS_MEMORY_ERROR, BlasApi, Operation};
use crate::backend::Region;
use crate::backend::vendor::blas::{Blas, Matrices, Product};
use crate::backend::vendor::context::{Current, Owned};
use crate::backend::vendor::driver::Raw;
use crate::backend::vendor::library::{self, Status};
use crate::backend::vendor::memory::{self, Allocator};
use crate::base::error::{Error, Result};

/// What rocBLAS gives a handle of its own accord, on most cards.
const WORKSPACE_LEN: usize = 32 << 20;

/// The library of the runtime's release, if there is one and it supports the card.
pub(super) fn library(rocm: &Rocm, gpu: &Gpu) -> Option<&'static BlasApi> {
    static API: OnceLock<Option<BlasApi>> = OnceLock::new();
    let open = || {
        // ROCm 6 has rocBLAS 4, and 7 has 5. Any other would bring a second runtime with it.
        let name = match cfg!(windows) {
            true => "rocblas.dll".into(),
            false => format!("librocblas.so.{}", rocm.version.major - 2),
        };
        // SAFETY: this is the name of rocBLAS.
        unsafe { library::open_first(&[name], |library| BlasApi::resolve(library)) }
            .inspect_err(|reason| log::info!("matrix products will not use rocBLAS: {reason}"))
            .ok()
    };
    let api = API.get_or_init(open).as_ref()?;
    if kernel_folder(api).is_some_and(|folder| lacks(&folder, &gpu.target)) {
        log::info!("matrix products will not use rocBLAS: it has no kernels for {}", gpu.target);
        return None;
    }
    Some(api)
}

fn kernel_folder(api: &BlasApi) -> Option<PathBuf> {
    std::env::var_os("ROCBLAS_TENSILE_LIBPATH").map(PathBuf::from).or_else(|| {
        let file = library::file_of(api.rocblas_status_to_string as *const _)?;
        Some(file.parent()?.join("rocblas/library"))
    })
}

/// Whether rocBLAS is known to have no kernels for `target`. It would then abort the process.
fn lacks(folder: &Path, target: &str) -> bool {
    let processor = target.split(':').next().unwrap_or(target);
    let is_for_it = |name: &str| name.split(['_', '-', '.']).any(|word| word == processor);
    folder.read_dir().is_ok_and(|files| {
        !files.flatten().any(|file| is_for_it(&file.file_name().to_string_lossy()))
    })
}

pub(super) fn create_handle(cx: &Current<'_>, api: &'static BlasApi) -> Result<Owned<Raw>> {
    let mut raw = null_mut();
    // SAFETY: the pointer is to a local, and the handle is destroyed once.
    unsafe {
        check(api, api.rocblas_create_handle(&mut raw))?;
        Ok(cx.own(raw, move |_, raw| check(api, api.rocblas_destroy_handle(raw))))
    }
}

/// A handle for one node. Its workspace is its own, so that rocBLAS allocates nothing in a capture.
pub(super) struct Rocblas {
    api: &'static BlasApi,
    handle: Owned<Raw>,
    _workspace: Region,
}

impl Rocblas {
    pub fn new(cx: &Current<'_>, api: &'static BlasApi, allocator: &Allocator) -> Result<Self> {
        let workspace = allocator.allocate(WORKSPACE_LEN)?;
        let start = without_provenance_mut(memory::address(cx.context, &workspace)? as usize);
        let handle = create_handle(cx, api)?;
        let raw = handle.raw();
        // SAFETY: the handle is alive, and is destroyed before its workspace.
        unsafe {
            check(api, api.rocblas_set_workspace(raw, start, WORKSPACE_LEN))?;
            // ROCm 6 allows them by default, and two runs could then differ.
            check(api, api.rocblas_set_atomics_mode(raw, BLAS_ATOMICS_NOT_ALLOWED))?;
            Ok(Self { api, handle, _workspace: workspace })
        }
    }
}

impl Blas for Rocblas {
    unsafe fn set_stream(&self, stream: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        check(self.api, unsafe { self.api.rocblas_set_stream(self.handle.raw(), stream) })
    }

    unsafe fn multiply(&self, _: &Current<'_>, _: Raw, product: &Product) -> Result<()> {
        let operation = |matrices: &Matrices| match matrices.is_transposed {
            true => Operation::Transpose,
            false => Operation::None,
        };
        let &Product { m, n, k, ref a, ref b, ref c, ref beta, batches, .. } = product;
        let (api, handle) = (self.api, self.handle.raw());
        // SAFETY: the caller's contract is the same, and the scalars are read before this returns.
        unsafe {
            let status = api.rocblas_sgemm_strided_batched(
                handle,
                operation(a),
                operation(b),
                m,
                n,
                k,
                &1.0,
                a.start,
                a.leading,
                a.stride,
                b.start,
                b.leading,
                b.stride,
                beta,
                c.start,
                c.leading,
                c.stride,
                batches,
            );
            check(api, status)
        }
    }
}

fn check(api: &BlasApi, Status { function, code }: Status) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: rocBLAS gives a static string for any code.
    let text = unsafe { library::text((api.rocblas_status_to_string)(code)) }.unwrap_or_default();
    let message = format!("{function} failed ({text}, {code})");
    Err(match code {
        BLAS_MEMORY_ERROR => Error::OutOfMemory { requested: 0, message },
        _ => Error::Execution(message),
    })
}
