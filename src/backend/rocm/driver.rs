//! The engine's calls, as HIP's.

use std::ffi::c_void;
use std::ptr::{null_mut, without_provenance_mut};
use std::time::Duration;

use super::blas::{self, Rocblas};
use super::compiler::{DIALECT, Hiprtc};
use super::runtime::{Gpu, Rocm};
use super::symbols::{self, BlasApi, HipApi, Way, code};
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

/// HIP has no context to retain: a card is set up at its first use, and stays so.
pub(super) struct RocmDriver {
    rocm: &'static Rocm,
    api: &'static HipApi,
    gpu: &'static Gpu,
    hiprtc: &'static Hiprtc,
    blas: Option<&'static BlasApi>,
}

impl RocmDriver {
    pub fn open(index: usize) -> Result<Self, String> {
        let rocm = Rocm::get()?;
        let (gpu, hiprtc) = (&rocm.gpus()?[index], Hiprtc::get(rocm)?);
        Ok(Self { rocm, api: &rocm.api, gpu, hiprtc, blas: blas::library(rocm, gpu) })
    }
}

fn pointer(address: Address) -> *mut c_void {
    without_provenance_mut(address as usize)
}

impl Driver for RocmDriver {
    fn abilities(&self) -> Abilities {
        Abilities {
            executes: Executes::Kernels,
            architecture: self.gpu.target.clone(),
            features: Features::NONE.with(Features::BLAS, self.blas.is_some()),
            captured_copy_alignment: 1,
            can_follow_events: false,
        }
    }

    fn explain(&self, status: Status) -> Result<(), Failure> {
        self.rocm.check(status)
    }

    fn enter(&self) -> Result<Option<usize>, Failure> {
        let former = self.rocm.current_gpu()?;
        if former == self.gpu.ordinal {
            return Ok(None);
        }
        self.activate().map(|()| Some(former as usize))
    }

    unsafe fn leave(&self, former: Option<usize>) -> Result<(), Failure> {
        // SAFETY: it takes any number.
        former.map_or(Ok(()), |it| self.explain(unsafe { self.api.hipSetDevice(it as i32) }))
    }

    fn activate(&self) -> Result<(), Failure> {
        // SAFETY: it takes any number.
        self.explain(unsafe { self.api.hipSetDevice(self.gpu.ordinal) })
    }

    fn memory_status(&self, cx: &Current<'_>) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        cx.check(unsafe { self.api.hipMemGetInfo(&mut free, &mut total) })?;
        Ok((total, free))
    }

    fn allocate(&self, cx: &Current<'_>, len: usize) -> Result<Owned<Address>> {
        let (api, mut start) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the memory is freed once.
        unsafe {
            cx.check(api.hipMalloc(&mut start, len))?;
            Ok(cx.own(start.addr() as Address, |cx, start| cx.check(api.hipFree(pointer(start)))))
        }
    }

    fn allocate_pinned(&self, cx: &Current<'_>, len: usize) -> Result<HostMemory> {
        let api = self.api;
        // SAFETY: the pages are `len` bytes long, and are kept until they have been unlocked.
        unsafe {
            let lock = |start| api.hipHostRegister(start, len, symbols::HOST_REGISTER_PORTABLE);
            pinned::lock(cx, len, lock, |start| api.hipHostUnregister(start))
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
        cx.check(unsafe {
            self.api.hipMemcpyAsync(pointer(to), from.cast(), len, Way::HostToDevice, stream)
        })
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
        cx.check(unsafe {
            self.api.hipMemcpyAsync(to.cast(), pointer(from), len, Way::DeviceToHost, stream)
        })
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
        cx.check(unsafe {
            self.api.hipMemcpyAsync(pointer(to), pointer(from), len, Way::DeviceToDevice, stream)
        })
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
        cx.check(unsafe { self.api.hipMemsetAsync(pointer(to), byte.into(), len, stream) })
    }

    fn enable_peer(&self, cx: &Current<'_>, peer: &Context) -> Result<()> {
        // SAFETY: it takes any number.
        match unsafe { self.api.hipDeviceEnablePeerAccess(peer.index as i32, 0) } {
            Status { code: code::PEER_ACCESS_ALREADY_ENABLED, .. } => self.rocm.forget_failure(),
            status => cx.check(status)?,
        }
        Ok(())
    }

    unsafe fn copy_from_peer(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        (peer, from): (&Context, Address),
        to: Address,
        len: usize,
    ) -> Result<()> {
        let (own, peer) = (self.gpu.ordinal, peer.index as i32);
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe {
            self.api.hipMemcpyPeerAsync(pointer(to), own, pointer(from), peer, len, stream)
        })
    }

    fn create_stream(&self, cx: &Current<'_>) -> Result<Owned<Raw>> {
        let (api, mut raw) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the stream is destroyed once.
        unsafe {
            cx.check(api.hipStreamCreateWithFlags(&mut raw, symbols::STREAM_NON_BLOCKING))?;
            Ok(cx.own(raw, |cx, raw| cx.check(api.hipStreamDestroy(raw))))
        }
    }

    unsafe fn wait_for_stream(&self, cx: &Current<'_>, stream: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.hipStreamSynchronize(stream) })
    }

    fn create_event(&self, cx: &Current<'_>, timed: bool) -> Result<Owned<Raw>> {
        let untimed = if timed { 0 } else { symbols::EVENT_DISABLE_TIMING };
        let flags = symbols::EVENT_BLOCKING_SYNC | untimed;
        let (api, mut raw) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the event is destroyed once.
        unsafe {
            cx.check(api.hipEventCreateWithFlags(&mut raw, flags))?;
            Ok(cx.own(raw, |cx, raw| cx.check(api.hipEventDestroy(raw))))
        }
    }

    unsafe fn record_event(&self, cx: &Current<'_>, stream: Raw, event: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.hipEventRecord(event, stream) })
    }

    unsafe fn is_reached(&self, cx: &Current<'_>, event: Raw) -> Result<bool> {
        // SAFETY: the caller's contract is the same.
        match unsafe { self.api.hipEventQuery(event) } {
            Status { code: code::NOT_READY, .. } => Ok(false),
            status => cx.check(status).map(|()| true),
        }
    }

    unsafe fn wait_for_event(&self, cx: &Current<'_>, event: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.hipEventSynchronize(event) })
    }

    unsafe fn time_between(&self, cx: &Current<'_>, start: Raw, end: Raw) -> Result<Duration> {
        let mut elapsed = 0.0;
        // SAFETY: the caller's contract is the same, and the pointer is to a local.
        cx.check(unsafe { self.api.hipEventElapsedTime(&mut elapsed, start, end) })?;
        Ok(from_milliseconds(elapsed))
    }

    unsafe fn begin_capture(&self, cx: &Current<'_>, stream: Raw) -> Result<bool> {
        let mode = symbols::CAPTURE_RELAXED;
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.hipStreamBeginCapture(stream, mode) }).map(|()| true)
    }

    unsafe fn end_capture(&self, cx: &Current<'_>, stream: Raw) -> Result<Option<Owned<Raw>>> {
        let (api, mut graph, mut ready) = (self.api, null_mut(), null_mut());
        // SAFETY: the pointers are to locals, and each graph is destroyed once.
        unsafe {
            let ended = api.hipStreamEndCapture(stream, &mut graph);
            if ended.code == code::CAPTURE_INVALIDATED {
                self.rocm.forget_failure();
                return Ok(None);
            }
            cx.check(ended)?;
            let graph = cx.own(graph, |cx, raw| cx.check(api.hipGraphDestroy(raw)));
            cx.check(api.hipGraphInstantiateWithFlags(&mut ready, graph.raw(), 0))?;
            Ok(Some(cx.own(ready, |cx, raw| cx.check(api.hipGraphExecDestroy(raw)))))
        }
    }

    unsafe fn launch_graph(&self, cx: &Current<'_>, stream: Raw, graph: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.hipGraphLaunch(graph, stream) })
    }

    /// `hipGraphExecKernelNodeSetParams` is not used. Each call takes new device memory for the
    /// arguments and keeps it until the graph is destroyed, so a decoder would run out. Nor does HIP
    /// promise to leave launches in flight alone.
    fn graph_editor(&self) -> Option<&dyn GraphEditor> {
        None
    }

    fn image(&self, shader: &Shader, module: &Module) -> Result<Vec<u8>> {
        match shader.native.source(DeviceType::Rocm) {
            Some(source) => self.hiprtc.image(source, &[], &self.gpu.target),
            None => {
                let source = cpp::write(module, &DIALECT)?;
                self.hiprtc.image(&source, &[DIALECT.without_contraction], &self.gpu.target)
            }
        }
    }

    unsafe fn load(&self, cx: &Current<'_>, _: &Shader, image: &[u8]) -> Result<Function> {
        let (api, mut module, mut function) = (self.api, null_mut(), null_mut());
        // SAFETY: the image is hipRTC's, the pointers are to locals, and the module is unloaded once.
        unsafe {
            cx.check(api.hipModuleLoadData(&mut module, image.as_ptr().cast()))?;
            let owned = cx.own(module, |cx, raw| cx.check(api.hipModuleUnload(raw)));
            cx.check(api.hipModuleGetFunction(&mut function, module, cpp::ENTRY.as_ptr()))?;
            Ok(Function { raw: Handle::new(function), _module: owned })
        }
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
            self.api.hipModuleLaunchKernel(
                function,
                x,
                y,
                z,
                width,
                height,
                depth,
                0,
                stream,
                arguments.as_mut_ptr(),
                null_mut(),
            )
        })
    }

    fn open_blas(
        &self,
        cx: &Current<'_>,
        allocator: &Allocator,
        _allow_tf32: bool,
    ) -> Result<Box<dyn Blas>> {
        let api = self.blas.ok_or_else(|| unsupported!("there is no rocBLAS"))?;
        Ok(Box::new(Rocblas::new(cx, api, allocator)?))
    }

    fn create_blas_handle(&self, cx: &Current<'_>) -> Result<Owned<Raw>> {
        blas::create_handle(cx, self.blas.ok_or_else(|| unsupported!("there is no rocBLAS"))?)
    }
}
