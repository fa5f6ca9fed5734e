//! The engine's calls, as CUDA's.

use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys::{
    CU_MEMHOSTREGISTER_PORTABLE, CUcontext, CUevent_flags, CUfunction_attribute, CUresult,
    CUstream_flags, CUstreamCaptureMode,
};

use super::blas::{self, Cublas, Libraries};
use super::compiler::{DIALECT, Nvrtc};
use super::runtime::{Cuda, Gpu};
use super::symbols::DriverApi;
use crate::backend::vendor::blas::Blas;
use crate::backend::vendor::context::{Context, Current, Handle, Owned};
use crate::backend::vendor::driver::{
    Abilities, Address, Driver, Failure, Function, GraphEditor, KernelLaunch, Raw,
    from_milliseconds,
};
use crate::backend::vendor::library::Status;
use crate::backend::vendor::memory::Allocator;
use crate::backend::vendor::pinned;
use crate::backend::{Executes, Features};
use crate::base::error::{Result, unsupported};
use crate::base::host_memory::HostMemory;
use crate::base::locator::DeviceType;
use crate::kernel::{Module, Shader, cpp};

/// A card's primary context, so that other CUDA code in the process shares our memory and we theirs.
pub(super) struct CudaDriver {
    cuda: &'static Cuda,
    pub api: &'static DriverApi,
    gpu: &'static Gpu,
    nvrtc: &'static Nvrtc,
    blas: Option<&'static Libraries>,
    pub context: Handle<CUcontext>,
}

impl CudaDriver {
    pub fn open(index: usize) -> Result<Self, Failure> {
        let cuda = Cuda::get().map_err(Failure::Other)?;
        let gpu = &cuda.gpus().map_err(Failure::Other)?[index];
        let nvrtc = Nvrtc::for_card(cuda, gpu).map_err(Failure::Other)?;
        let (api, mut context) = (&cuda.api, null_mut());
        // SAFETY: the pointer is to a local.
        cuda.check(unsafe { api.cuDevicePrimaryCtxRetain(&mut context, gpu.raw) })?;
        let blas = blas::libraries(nvrtc.version);
        Ok(Self { cuda, api, gpu, nvrtc, blas, context: Handle::new(context) })
    }
}

impl Driver for CudaDriver {
    fn abilities(&self) -> Abilities {
        let has_lt = self.blas.is_some_and(|it| it.lt.is_some());
        Abilities {
            executes: Executes::Kernels,
            architecture: self.gpu.capability.to_string(),
            features: Features::SUBGROUPS
                .with(Features::BLAS, self.blas.is_some())
                .with(Features::BLAS_LT, has_lt && self.gpu.capability >= 70)
                .with(Features::BLAS_BF16, has_lt && self.gpu.capability >= 80)
                .with(Features::DOT_PRODUCTS, self.gpu.capability >= 61)
                .with(Features::MATRICES, self.gpu.capability >= 70),
            captured_copy_alignment: 1,
            can_follow_events: true,
        }
    }

    fn explain(&self, status: Status) -> Result<(), Failure> {
        self.cuda.check(status)
    }

    fn enter(&self) -> Result<Option<usize>, Failure> {
        // SAFETY: the context is retained.
        self.explain(unsafe { self.api.cuCtxPushCurrent_v2(self.context.raw()) }).map(|()| None)
    }

    unsafe fn leave(&self, _: Option<usize>) -> Result<(), Failure> {
        // SAFETY: this balances the push, and the pointer is to a temporary.
        self.explain(unsafe { self.api.cuCtxPopCurrent_v2(&mut null_mut()) })
    }

    fn activate(&self) -> Result<(), Failure> {
        // SAFETY: the context is retained.
        self.explain(unsafe { self.api.cuCtxSetCurrent(self.context.raw()) })
    }

    fn release(&self) -> Result<(), Failure> {
        // SAFETY: this balances the retain, and nothing of ours is left to use the context.
        self.explain(unsafe { self.api.cuDevicePrimaryCtxRelease_v2(self.gpu.raw) })
    }

    fn memory_status(&self, cx: &Current<'_>) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        cx.check(unsafe { self.api.cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok((total, free))
    }

    fn allocate(&self, cx: &Current<'_>, len: usize) -> Result<Owned<Address>> {
        let (api, mut address) = (self.api, 0);
        // SAFETY: the pointer is to a local, and the memory is freed once.
        unsafe {
            cx.check(api.cuMemAlloc_v2(&mut address, len))?;
            Ok(cx.own(address, |cx, address| cx.check(api.cuMemFree_v2(address))))
        }
    }

    fn allocate_pinned(&self, cx: &Current<'_>, len: usize) -> Result<HostMemory> {
        let api = self.api;
        // SAFETY: the pages are `len` bytes long, and are kept until they have been unlocked.
        unsafe {
            let lock = |start| api.cuMemHostRegister_v2(start, len, CU_MEMHOSTREGISTER_PORTABLE);
            pinned::lock(cx, len, lock, |start| api.cuMemHostUnregister(start))
        }
    }

    unsafe fn upload(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        from: *const u8,
        to: Address,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuMemcpyHtoDAsync_v2(to, from.cast(), len, stream.cast()) })
    }

    unsafe fn download(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        from: Address,
        to: *mut u8,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuMemcpyDtoHAsync_v2(to.cast(), from, len, stream.cast()) })
    }

    unsafe fn copy(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        from: Address,
        to: Address,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuMemcpyDtoDAsync_v2(to, from, len, stream.cast()) })
    }

    unsafe fn fill(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        to: Address,
        byte: u8,
        len: usize,
    ) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuMemsetD8Async(to, byte, len, stream.cast()) })
    }

    fn enable_peer(&self, cx: &Current<'_>, peer: &Context) -> Result<()> {
        const ENABLED: u32 = CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED as u32;
        // SAFETY: both contexts are retained.
        match unsafe { self.api.cuCtxEnablePeerAccess(peer.driver_as::<Self>().context.raw(), 0) } {
            Status { code: ENABLED, .. } => Ok(()),
            status => cx.check(status),
        }
    }

    unsafe fn copy_from_peer(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        (peer, from): (&Context, Address),
        to: Address,
        len: usize,
    ) -> Result<()> {
        let (own, peer) = (self.context.raw(), peer.driver_as::<Self>().context.raw());
        // SAFETY: both contexts are retained, and the caller keeps the memory.
        cx.check(unsafe { self.api.cuMemcpyPeerAsync(to, own, from, peer, len, stream.cast()) })
    }

    fn create_stream(&self, cx: &Current<'_>) -> Result<Owned<Raw>> {
        let (api, mut raw) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the stream is destroyed once.
        unsafe {
            cx.check(api.cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            Ok(cx.own(raw as Raw, |cx, raw| cx.check(api.cuStreamDestroy_v2(raw.cast()))))
        }
    }

    unsafe fn wait_for_stream(&self, cx: &Current<'_>, stream: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuStreamSynchronize(stream.cast()) })
    }

    fn create_event(&self, cx: &Current<'_>, timed: bool) -> Result<Owned<Raw>> {
        let untimed = if timed { 0 } else { CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        let flags = CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 | untimed;
        let (api, mut raw) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the event is destroyed once.
        unsafe {
            cx.check(api.cuEventCreate(&mut raw, flags))?;
            Ok(cx.own(raw as Raw, |cx, raw| cx.check(api.cuEventDestroy_v2(raw.cast()))))
        }
    }

    unsafe fn record_event(&self, cx: &Current<'_>, stream: Raw, event: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuEventRecord(event.cast(), stream.cast()) })
    }

    unsafe fn follow_event(&self, cx: &Current<'_>, stream: Raw, event: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuStreamWaitEvent(stream.cast(), event.cast(), 0) })
    }

    unsafe fn is_reached(&self, cx: &Current<'_>, event: Raw) -> Result<bool> {
        const NOT_READY: u32 = CUresult::CUDA_ERROR_NOT_READY as u32;
        // SAFETY: the caller's contract is the same.
        match unsafe { self.api.cuEventQuery(event.cast()) } {
            Status { code: NOT_READY, .. } => Ok(false),
            status => cx.check(status).map(|()| true),
        }
    }

    unsafe fn wait_for_event(&self, cx: &Current<'_>, event: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuEventSynchronize(event.cast()) })
    }

    unsafe fn time_between(&self, cx: &Current<'_>, start: Raw, end: Raw) -> Result<Duration> {
        let mut elapsed = 0.0;
        // SAFETY: the caller's contract is the same, and the pointer is to a local.
        cx.check(unsafe { self.api.cuEventElapsedTime(&mut elapsed, start.cast(), end.cast()) })?;
        Ok(from_milliseconds(elapsed))
    }

    unsafe fn begin_capture(&self, cx: &Current<'_>, stream: Raw) -> Result<bool> {
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuStreamBeginCapture_v2(stream.cast(), mode) }).map(|()| true)
    }

    unsafe fn end_capture(&self, cx: &Current<'_>, stream: Raw) -> Result<Option<Owned<Raw>>> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.captured(cx, stream)?.map(|it| self.instantiate(cx, it.raw())).transpose() }
    }

    unsafe fn launch_graph(&self, cx: &Current<'_>, stream: Raw, graph: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuGraphLaunch(graph.cast(), stream.cast()) })
    }

    fn graph_editor(&self) -> Option<&dyn GraphEditor> {
        Some(self)
    }

    fn image(&self, shader: &Shader, module: &Module) -> Result<Vec<u8>> {
        match shader.native.source(DeviceType::Cuda) {
            Some(source) => self.nvrtc.image(source, &[], self.gpu),
            None => {
                let source = cpp::write(module, &DIALECT)?;
                self.nvrtc.image(&source, &[DIALECT.without_contraction], self.gpu)
            }
        }
    }

    unsafe fn load(&self, cx: &Current<'_>, _: &Shader, image: &[u8]) -> Result<Function> {
        let (api, mut module, mut function) = (self.api, null_mut(), null_mut());
        // SAFETY: the image is NVRTC's, the pointers are to locals, and the module is unloaded once.
        unsafe {
            cx.check(api.cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
            let owned = cx.own(module as Raw, |cx, raw| cx.check(api.cuModuleUnload(raw.cast())));
            cx.check(api.cuModuleGetFunction(&mut function, module, cpp::ENTRY.as_ptr()))?;
            Ok(Function { raw: Handle::new(function.cast()), _module: owned })
        }
    }

    fn dynamic_shared_bytes(&self, shader: &Shader, module: &Module) -> u32 {
        shader
            .native
            .source(DeviceType::Cuda)
            .map_or_else(|| cpp::dynamic_shared_bytes(module, &DIALECT), |_| 0)
    }

    unsafe fn allow_shared_bytes(&self, cx: &Current<'_>, function: Raw, bytes: u32) -> Result<()> {
        let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cuFuncSetAttribute(function.cast(), limit, bytes as i32) })
    }

    unsafe fn launch(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        launch: &KernelLaunch<'_>,
    ) -> Result<()> {
        let &KernelLaunch { function, grid: [x, y, z], block: [width, height, depth], .. } = launch;
        let mut arguments = launch.argument_pointers();
        // SAFETY: the driver copies the arguments, and the caller vouches for what they name.
        cx.check(unsafe {
            self.api.cuLaunchKernel(
                function.cast(),
                x,
                y,
                z,
                width,
                height,
                depth,
                launch.shared_bytes,
                stream.cast(),
                arguments.as_mut_ptr(),
                null_mut(),
            )
        })
    }

    fn open_blas(
        &self,
        cx: &Current<'_>,
        allocator: &Allocator,
        allow_tf32: bool,
    ) -> Result<Box<dyn Blas>> {
        let api = self.blas.ok_or_else(|| unsupported!("there is no cuBLAS"))?;
        Ok(Box::new(Cublas::new(cx, api, self.gpu, allocator, allow_tf32)?))
    }

    fn create_blas_handle(&self, cx: &Current<'_>) -> Result<Owned<Raw>> {
        blas::create_handle(cx, &self.blas.ok_or_else(|| unsupported!("there is no cuBLAS"))?.blas)
    }
}
