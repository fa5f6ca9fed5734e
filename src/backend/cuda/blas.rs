//! Matrix products by cuBLAS, which is optional.

use std::collections::BTreeMap;
use std::ptr::{null_mut, without_provenance_mut};

use cudarc::cublas::sys::{cublasMath_t, cublasOperation_t, cublasStatus_t};
use parking_lot::Mutex;

use super::runtime::{Gpu, Version};
use super::search;
use super::symbols::BlasApi;
use crate::backend::Region;
use crate::backend::vendor::blas::{Blas, Matrices, Product};
use crate::backend::vendor::context::{Current, Owned};
use crate::backend::vendor::driver::Raw;
use crate::backend::vendor::library::{self, Status};
use crate::backend::vendor::memory::{self, Allocator};
use crate::base::error::{Error, Result};

/// The library for a card whose kernels are compiled by NVRTC of the version `toolkit`, if any.
pub(super) fn library(toolkit: Version) -> Option<&'static BlasApi> {
    static BY_TOOLKIT: Mutex<BTreeMap<u32, Option<&'static BlasApi>>> = Mutex::new(BTreeMap::new());
    *BY_TOOLKIT.lock().entry(toolkit.major).or_insert_with(|| {
        // A toolkit no newer than NVRTC's is known to suit. A name without a version could be any.
        let mut names = toolkit.library_names("cublas", |it| format!("cublas64_{it}.dll"));
        names.retain(|name| !name.ends_with(".so"));
        // SAFETY: these are the names of cuBLAS.
        unsafe { library::open_first(&search::candidates(&names), |it| BlasApi::resolve(it)) }
            .inspect_err(|reason| log::info!("matrix products will not use cuBLAS: {reason}"))
            .ok()
            .map(|api| &*Box::leak(Box::new(api)))
    })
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
    workspace: Region,
}

impl Cublas {
    pub fn new(
        cx: &Current<'_>,
        api: &'static BlasApi,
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
        Ok(Self { api, handle, workspace })
    }
}

impl Blas for Cublas {
    unsafe fn set_stream(&self, stream: Raw) -> Result<()> {
        let (api, handle) = (self.api, self.handle.raw().cast());
        // SAFETY: the caller's contract is the same.
        check(api, unsafe { api.cublasSetStream_v2(handle, stream.cast()) })
    }

    unsafe fn multiply(&self, cx: &Current<'_>, product: &Product) -> Result<()> {
        let operation = |matrices: &Matrices| match matrices.is_transposed {
            true => cublasOperation_t::CUBLAS_OP_T,
            false => cublasOperation_t::CUBLAS_OP_N,
        };
        let &Product { m, n, k, ref a, ref b, ref c, ref beta, batches } = product;
        let (api, handle) = (self.api, self.handle.raw().cast());
        let workspace = without_provenance_mut(memory::address(cx.context, &self.workspace)? as _);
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

fn check(api: &BlasApi, Status { function, code }: Status) -> Result<()> {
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
