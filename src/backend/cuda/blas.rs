//! Matrix products by cuBLAS, which is optional.

use std::collections::BTreeMap;
use std::ptr::{null_mut, without_provenance_mut};

use cudarc::cublas::sys::{cublasMath_t, cublasOperation_t, cublasStatus_t};
use parking_lot::Mutex;

use super::blas_lt::Lt;
use super::runtime::{Gpu, Version};
use super::search;
use super::symbols::{BlasApi, LtApi};
use crate::backend::Region;
use crate::backend::vendor::blas::{Blas, Matrices, Product};
use crate::backend::vendor::context::{Current, Owned};
use crate::backend::vendor::driver::Raw;
use crate::backend::vendor::library::{self, Library, Status};
use crate::backend::vendor::memory::{self, Allocator};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, unsupported};

/// cuBLAS, and the cuBLASLt that comes with it.
pub(super) struct Libraries {
    pub blas: BlasApi,
    pub lt: Option<LtApi>,
}

/// Those for a card whose kernels are compiled by NVRTC of the version `toolkit`, if any.
pub(super) fn libraries(toolkit: Version) -> Option<&'static Libraries> {
    static BY_TOOLKIT: Mutex<BTreeMap<u32, Option<&'static Libraries>>> =
        Mutex::new(BTreeMap::new());
    *BY_TOOLKIT.lock().entry(toolkit.major).or_insert_with(|| {
        // SAFETY: each name is that of the table's library.
        unsafe {
            let blas = open(toolkit, "cublas", BlasApi::resolve)?;
            Some(&*Box::leak(Box::new(Libraries {
                blas,
                lt: open(toolkit, "cublasLt", LtApi::resolve),
            })))
        }
    })
}

/// # Safety
/// `resolve` must be for the library `stem`.
unsafe fn open<T>(
    toolkit: Version,
    stem: &str,
    resolve: unsafe fn(&'static Library) -> Result<T, String>,
) -> Option<T> {
    // A toolkit no newer than NVRTC's is known to suit. A name without a version could be any.
    let mut names = toolkit.library_names(stem, |it| format!("{stem}64_{it}.dll"));
    names.retain(|name| !name.ends_with(".so"));
    // SAFETY: the caller's contract is the same.
    unsafe { library::open_first(&search::candidates(&names), |it| resolve(it)) }
        .inspect_err(|reason| log::info!("matrix products will not use {stem}: {reason}"))
        .ok()
}

pub(super) fn create_handle(cx: &Current<'_>, api: &'static BlasApi) -> Result<Owned<Raw>> {
    let mut raw = null_mut();
    // SAFETY: the pointer is to a local, and the handle is destroyed once.
    unsafe {
        check(api, api.cublasCreate_v2(&mut raw))?;
        Ok(cx.own(raw as Raw, move |_, raw| check(api, api.cublasDestroy_v2(raw.cast()))))
    }
}

/// A handle for one node. Its workspace is its own, so that cuBLAS allocates nothing in a capture,
/// and graphs on different nodes can overlap.
pub(super) struct Cublas {
    api: &'static BlasApi,
    handle: Owned<Raw>,
    lt: Option<Lt>,
    workspace: Region,
}

impl Cublas {
    pub fn new(
        cx: &Current<'_>,
        Libraries { blas: api, lt }: &'static Libraries,
        gpu: &Gpu,
        allocator: &Allocator,
        allow_tf32: bool,
    ) -> Result<Self> {
        // The sizes that NVIDIA recommends.
        let workspace =
            allocator.allocate(if gpu.capability >= 90 { 32 << 20 } else { 4 << 20 })?;
        let mode = match allow_tf32 {
            true => cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH,
            false => cublasMath_t::CUBLAS_DEFAULT_MATH,
        };
        let handle = create_handle(cx, api)?;
        // SAFETY: the handle is alive.
        check(api, unsafe { api.cublasSetMathMode(handle.raw().cast(), mode) })?;
        let lt = lt.as_ref().map(|lt| Lt::new(cx, api, lt, allow_tf32)).transpose()?;
        Ok(Self { api, handle, lt, workspace })
    }
}

impl Blas for Cublas {
    unsafe fn set_stream(&self, stream: Raw) -> Result<()> {
        let (api, handle) = (self.api, self.handle.raw().cast());
        // SAFETY: the caller's contract is the same.
        check(api, unsafe { api.cublasSetStream_v2(handle, stream.cast()) })
    }

    unsafe fn multiply(&self, cx: &Current<'_>, stream: Raw, product: &Product) -> Result<()> {
        let &Product { m, n, k, ref a, ref b, ref c, ref beta, batches, dtype, bias } = product;
        let (api, handle) = (self.api, self.handle.raw().cast());
        let workspace = without_provenance_mut(memory::address(cx.context, &self.workspace)? as _);
        if dtype != DType::F32 || bias.is_some() {
            let lt = self.lt.as_ref().ok_or_else(|| unsupported!("there is no cuBLASLt"))?;
            // SAFETY: the caller's contract is the same, and the workspace is kept with the handle.
            return unsafe { lt.multiply(stream, product, workspace, self.workspace.len) };
        }
        // SAFETY: the caller's contract is the same, and the scalars are read before this returns.
        unsafe {
            // Setting the stream forgets the workspace.
            check(api, api.cublasSetWorkspace_v2(handle, workspace, self.workspace.len))?;
            let status = api.cublasSgemmStridedBatched(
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

pub(super) fn operation(matrices: &Matrices) -> cublasOperation_t {
    match matrices.is_transposed {
        true => cublasOperation_t::CUBLAS_OP_T,
        false => cublasOperation_t::CUBLAS_OP_N,
    }
}

pub(super) fn check(api: &BlasApi, Status { function, code }: Status) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    // SAFETY: cuBLAS gives a static string for any code.
    let text = unsafe { library::text((api.cublasGetStatusString)(code)) }.unwrap_or_default();
    let message = format!("{function} failed ({text}, {code})");
    Err(match code == cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED as u32 {
        true => Error::OutOfMemory { requested: 0, message },
        false => Error::Execution(message),
    })
}
