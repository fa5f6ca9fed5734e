//! The engine's calls, as Cambricon's. A stream is a queue, an event a notifier, and a graph a
//! TaskTopo's entity.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use super::runtime::{ALIGNMENT, Cambricon};
use super::symbols::*;
use crate::backend::vendor::context::{Context, Current, Handle, Owned};
use crate::backend::vendor::driver::{
    Abilities, Address, Driver, Failure, Function, KernelLaunch, Raw, from_milliseconds,
};
use crate::backend::vendor::library::Status;
use crate::backend::vendor::pinned;
use crate::base::error::{Result, unsupported};
use crate::base::host_memory::HostMemory;
use crate::base::locator::DeviceType::Cambricon as MLU;
use crate::kernel::{Module, Shader};

/// A card's shared context. It is CNRT's, and other code's too, so it is never reset.
pub(super) struct CambriconDriver {
    runtime: &'static Cambricon,
    api: &'static RuntimeApi,
    index: i32,
}

impl CambriconDriver {
    pub fn open(runtime: &'static Cambricon, index: usize) -> Result<Self, Failure> {
        let driver = Self { runtime, api: &runtime.api, index: index as i32 };
        // SAFETY: it is what `enter` has just given.
        unsafe { driver.leave(driver.enter()?) }?;
        Ok(driver)
    }

    fn capture(&self) -> Result<&'static CaptureApi> {
        self.runtime.capture.as_ref().ok_or_else(|| unsupported!("this CNRT cannot capture"))
    }
}

/// Whether what was asked about has finished.
fn is_ready(cx: &Current<'_>, status: Status) -> Result<bool> {
    match status.code {
        NOT_READY | BUSY => Ok(false),
        _ => cx.check(status).map(|()| true),
    }
}

impl Driver for CambriconDriver {
    fn abilities(&self) -> Abilities {
        Abilities::of_binaries(MLU)
    }

    fn explain(&self, status: Status) -> Result<(), Failure> {
        self.runtime.check(status)
    }

    fn enter(&self) -> Result<Option<usize>, Failure> {
        // CNRT would name device 0 for a thread that has none, and restoring that would open it.
        let mut former = null_mut();
        // SAFETY: the pointer is to a local.
        self.explain(unsafe { self.runtime.driver.cnCtxGetCurrent(&mut former) })?;
        self.activate()?;
        Ok((!former.is_null()).then_some(former as usize))
    }

    unsafe fn leave(&self, former: Option<usize>) -> Result<(), Failure> {
        let Some(context) = former else { return Ok(()) };
        // SAFETY: the context was this thread's a moment ago.
        self.explain(unsafe { self.runtime.driver.cnCtxSetCurrent(context as Raw) })
    }

    fn activate(&self) -> Result<(), Failure> {
        // SAFETY: it takes any number.
        self.explain(unsafe { self.api.cnrtSetDevice(self.index) })
    }

    fn memory_status(&self, cx: &Current<'_>) -> Result<(usize, usize)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        cx.check(unsafe { self.api.cnrtMemGetInfo(&mut free, &mut total) })?;
        Ok((total, free))
    }

    fn allocate(&self, cx: &Current<'_>, len: usize) -> Result<Owned<Address>> {
        let (api, mut start) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the memory is freed once.
        let memory = unsafe {
            cx.check(api.cnrtMalloc(&mut start, len))?;
            cx.own(start as Address, |cx, start| cx.check(api.cnrtFree(start as *mut c_void)))
        };
        if !start.addr().is_multiple_of(ALIGNMENT) {
            return Err(unsupported!("cnrtMalloc gave {start:p}, not a multiple of {ALIGNMENT}"));
        }
        Ok(memory)
    }

    fn allocate_pinned(&self, cx: &Current<'_>, len: usize) -> Result<HostMemory> {
        let (api, mut start) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the memory stays until it is freed, once.
        unsafe {
            cx.check(api.cnrtHostMalloc(&mut start, len))?;
            pinned::adopt(cx.own(start, |cx, start| cx.check(api.cnrtFreeHost(start))), len)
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
        let ends = [from as _, to as _];
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.runtime.copy.queue(ends, len, stream, Direction::HostToDevice) })
    }

    unsafe fn download(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        from: Address,
        to: *mut u8,
        len: usize,
    ) -> Result<()> {
        let ends = [from as _, to as _];
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.runtime.copy.queue(ends, len, stream, Direction::DeviceToHost) })
    }

    unsafe fn copy(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        from: Address,
        to: Address,
        len: usize,
    ) -> Result<()> {
        let ends = [from as _, to as _];
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.runtime.copy.queue(ends, len, stream, Direction::DeviceToDevice) })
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
        cx.check(unsafe { self.api.cnrtMemsetAsync(to as _, byte.into(), len, stream) })
    }

    unsafe fn copy_from_peer(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        (peer, from): (&Context, Address),
        to: Address,
        len: usize,
    ) -> Result<()> {
        let (own, peer) = (self.index, peer.index as i32);
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe {
            self.api.cnrtMemcpyPeerAsync(to as _, own, from as _, peer, len, stream)
        })
    }

    fn create_stream(&self, cx: &Current<'_>) -> Result<Owned<Raw>> {
        let (api, mut queue) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the queue is destroyed once.
        unsafe {
            cx.check(api.cnrtQueueCreate(&mut queue))?;
            Ok(cx.own(queue, |cx, queue| cx.check(api.cnrtQueueDestroy(queue))))
        }
    }

    unsafe fn wait_for_stream(&self, cx: &Current<'_>, stream: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cnrtQueueSync(stream) })
    }

    /// A notifier is reached as usual after a kernel has failed. Only its queue knows.
    unsafe fn check_stream(&self, cx: &Current<'_>, stream: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        is_ready(cx, unsafe { self.api.cnrtQueueQuery(stream) }).map(drop)
    }

    fn create_event(&self, cx: &Current<'_>, timed: bool) -> Result<Owned<Raw>> {
        let flags = if timed { 0 } else { NOTIFIER_WITHOUT_TIMING };
        let (api, mut notifier) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the notifier is destroyed once.
        unsafe {
            cx.check(api.cnrtNotifierCreateWithFlags(&mut notifier, flags))?;
            Ok(cx.own(notifier, |cx, notifier| cx.check(api.cnrtNotifierDestroy(notifier))))
        }
    }

    unsafe fn record_event(&self, cx: &Current<'_>, stream: Raw, event: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cnrtPlaceNotifier(event, stream) })
    }

    unsafe fn is_reached(&self, cx: &Current<'_>, event: Raw) -> Result<bool> {
        // SAFETY: the caller's contract is the same.
        is_ready(cx, unsafe { self.api.cnrtQueryNotifier(event) })
    }

    unsafe fn wait_for_event(&self, cx: &Current<'_>, event: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.cnrtWaitNotifier(event) })
    }

    unsafe fn time_between(&self, cx: &Current<'_>, start: Raw, end: Raw) -> Result<Duration> {
        let mut microseconds = 0.0;
        // SAFETY: the caller's contract is the same, and the pointer is to a local.
        cx.check(unsafe { self.api.cnrtNotifierDuration(start, end, &mut microseconds) })?;
        Ok(from_milliseconds(microseconds / 1e3))
    }

    unsafe fn begin_capture(&self, cx: &Current<'_>, stream: Raw) -> Result<bool> {
        let Some(api) = &self.runtime.capture else { return Ok(false) };
        // SAFETY: the caller's contract is the same.
        match unsafe { api.cnrtQueueBeginCapture(stream, CAPTURE_RELAXED) } {
            Status { code: NOT_SUPPORTED, .. } => Ok(false),
            status => cx.check(status).map(|()| true),
        }
    }

    unsafe fn end_capture(&self, cx: &Current<'_>, stream: Raw) -> Result<Option<Owned<Raw>>> {
        let (api, mut topology, mut entity) = (self.capture()?, null_mut(), null_mut());
        // SAFETY: the pointers are to locals, and each of the two is destroyed once.
        unsafe {
            match api.cnrtQueueEndCapture(stream, &mut topology) {
                Status { code: CAPTURE_INVALIDATED, .. } => return Ok(None),
                status => cx.check(status)?,
            }
            let _topology = cx.own(topology, |cx, raw| cx.check(api.cnrtTaskTopoDestroy(raw)));
            cx.check(api.cnrtTaskTopoInstantiate(
                &mut entity,
                topology,
                null_mut(),
                null_mut(),
                0,
            ))?;
            Ok(Some(cx.own(entity, |cx, raw| cx.check(api.cnrtTaskTopoEntityDestroy(raw)))))
        }
    }

    unsafe fn launch_graph(&self, cx: &Current<'_>, stream: Raw, graph: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.capture()?.cnrtTaskTopoEntityInvoke(graph, stream) })
    }

    fn image(&self, shader: &Shader, _: &Module) -> Result<Vec<u8>> {
        Ok(shader.native.binary(MLU)?.image.to_vec())
    }

    unsafe fn load(&self, cx: &Current<'_>, shader: &Shader, image: &[u8]) -> Result<Function> {
        let (api, name) = (&self.runtime.driver, shader.native.binary(MLU)?.symbol());
        let (mut module, mut kernel) = (null_mut(), null_mut());
        // SAFETY: the kernel's author vouches for the image, the pointers are to locals, and the
        // module is unloaded once.
        unsafe {
            cx.check(api.cnModuleLoadFatBinary(image.as_ptr().cast(), &mut module))?;
            let owned = cx.own(module, |cx, module| cx.check(api.cnModuleUnload(module)));
            cx.check(api.cnModuleGetKernel(module, name.as_ptr(), &mut kernel))?;
            Ok(Function { raw: Handle::new(kernel), _module: owned })
        }
    }

    unsafe fn launch(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        launch: &KernelLaunch<'_>,
    ) -> Result<()> {
        // A function type's number is that of its cores, and each core is a task along x.
        let cores = launch.shader.native.binary(MLU)?.cores;
        let &KernelLaunch { function, grid: [x, y, z], .. } = launch;
        let mut pointers = launch.argument_pointers();
        let (api, arguments) = (&self.runtime.driver, pointers.as_mut_ptr());
        // SAFETY: the driver copies the arguments, and the caller vouches for what they name.
        cx.check(unsafe {
            api.cnInvokeKernel(function, x * cores, y, z, cores, 0, stream, arguments, null_mut())
        })
    }
}
