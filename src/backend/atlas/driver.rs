//! The engine's calls, as AscendCL's. A graph is what it calls a model's runtime instance.

use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::io::Write;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::cards::ALIGNMENT;
use super::context::AclContext;
use super::runtime::{Atlas, Session};
use super::symbols::*;
use crate::backend::vendor::context::{Current, Handle, Owned};
use crate::backend::vendor::driver::{
    Abilities, Address, Driver, Failure, Function, KernelLaunch, Raw, from_milliseconds,
};
use crate::backend::vendor::library::Status;
use crate::backend::vendor::pinned;
use crate::base::error::{Error, Result, unsupported};
use crate::base::host_memory::HostMemory;
use crate::base::locator::DeviceType::Atlas as NPU;
use crate::kernel::{Module, Shader};

pub(super) struct AtlasDriver {
    runtime: &'static Atlas,
    api: &'static AclApi,
    raw: Handle<Raw>,
    /// Until it is released.
    held: Mutex<Option<(AclContext, Session)>>,
    /// The start and the end of each block of pinned memory.
    pinned: Arc<Mutex<BTreeMap<usize, usize>>>,
}

impl AtlasDriver {
    pub fn open(runtime: &'static Atlas, index: usize) -> Result<Self, Failure> {
        let session = Session::begin(runtime)?;
        let context = runtime.aside(|| AclContext::create(runtime, index))?;
        let (api, raw, pinned) = (&runtime.api, context.raw, Arc::default());
        Ok(Self { runtime, api, raw, held: Mutex::new(Some((context, session))), pinned })
    }

    fn capture(&self) -> Result<&'static CaptureApi> {
        self.runtime.capture.as_ref().ok_or_else(|| unsupported!("this AscendCL cannot capture"))
    }

    fn is_pinned(&self, address: usize) -> bool {
        self.pinned.lock().range(..=address).next_back().is_some_and(|(_, &end)| address < end)
    }

    /// Only a copy between aligned addresses, of which none is pageable, may be queued. Any other
    /// is made once the stream has caught up.
    ///
    /// # Safety
    /// As for [`Driver`].
    unsafe fn transfer(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        [from, to]: [*mut c_void; 2],
        len: usize,
        direction: Direction,
    ) -> Result<()> {
        let can_queue = (from.addr() | to.addr()).is_multiple_of(ALIGNMENT)
            && match direction {
                Direction::HostToDevice => self.is_pinned(from.addr()),
                Direction::DeviceToHost => self.is_pinned(to.addr()),
                Direction::DeviceToDevice => true,
            };
        // SAFETY: the caller's contract is the same.
        unsafe {
            if can_queue {
                return cx.check(self.api.aclrtMemcpyAsync(to, len, from, len, direction, stream));
            }
            self.wait_for_stream(cx, stream)?;
            cx.check(self.api.aclrtMemcpy(to, len, from, len, direction))
        }
    }
}

impl Driver for AtlasDriver {
    fn abilities(&self) -> Abilities {
        Abilities { captured_copy_alignment: ALIGNMENT, ..Abilities::of_binaries(NPU) }
    }

    fn explain(&self, status: Status) -> Result<(), Failure> {
        self.runtime.check(status)
    }

    fn enter(&self) -> Result<Option<usize>, Failure> {
        let former = self.runtime.current()?;
        self.activate()?;
        Ok(former.filter(|&it| it != self.raw.raw()).map(|it| it as usize))
    }

    unsafe fn leave(&self, former: Option<usize>) -> Result<(), Failure> {
        // SAFETY: the caller's contract is the same.
        unsafe { self.runtime.restore(former.map(|it| it as Raw)) }
    }

    fn activate(&self) -> Result<(), Failure> {
        // SAFETY: the context lives as long as the driver.
        unsafe { self.runtime.make_current(self.raw.raw()) }
    }

    /// A failure stops the whole context, which can only be destroyed once it is empty.
    fn is_emptied_when_lost(&self) -> bool {
        true
    }

    fn release(&self) -> Result<(), Failure> {
        let Some((context, _session)) = self.held.lock().take() else { return Ok(()) };
        // Resetting a card can leave the thread without a context, even if its own was another's.
        let former = self.runtime.current();
        drop(context);
        // SAFETY: it is what `current` gave.
        unsafe { self.runtime.restore(former?) }
    }

    fn memory_status(&self, cx: &Current<'_>) -> Result<(usize, usize)> {
        self.runtime.memory_status().map_err(|failure| cx.context.suffer(failure))
    }

    fn allocate(&self, cx: &Current<'_>, len: usize) -> Result<Owned<Address>> {
        let (api, mut start) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the memory is freed once.
        unsafe {
            cx.check(api.aclrtMalloc(&mut start, len, HUGE_PAGES_FIRST))?;
            Ok(cx.own(start as Address, |cx, start| cx.check(api.aclrtFree(start as *mut c_void))))
        }
    }

    fn allocate_pinned(&self, cx: &Current<'_>, len: usize) -> Result<HostMemory> {
        let (api, blocks, mut start) = (self.api, self.pinned.clone(), null_mut());
        // SAFETY: the pointer is to a local, and the memory stays until it is freed, once.
        unsafe {
            cx.check(api.aclrtMallocHost(&mut start, len))?;
            blocks.lock().insert(start.addr(), start.addr() + len);
            let memory = cx.own(start, move |cx, start| {
                blocks.lock().remove(&start.addr());
                cx.check(api.aclrtFreeHost(start))
            });
            pinned::adopt(memory, len)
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
        unsafe { self.transfer(cx, stream, [from as _, to as _], len, Direction::HostToDevice) }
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
        unsafe { self.transfer(cx, stream, [from as _, to as _], len, Direction::DeviceToHost) }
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
        unsafe { self.transfer(cx, stream, [from as _, to as _], len, Direction::DeviceToDevice) }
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
        cx.check(unsafe { self.api.aclrtMemsetAsync(to as _, len, byte.into(), len, stream) })
    }

    fn create_stream(&self, cx: &Current<'_>) -> Result<Owned<Raw>> {
        let (api, mut raw) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the stream is destroyed once.
        unsafe {
            cx.check(api.aclrtCreateStream(&mut raw))?;
            let stream = cx.own(raw, |cx, raw| {
                // The manual asks for this even of a stream whose events have all been reached.
                let waited = cx.check(api.aclrtSynchronizeStream(raw));
                waited.and(cx.check(api.aclrtDestroyStream(raw)))
            });
            // By default it would go on past a failed kernel, to the event that says all is done.
            cx.check(api.aclrtSetStreamFailureMode(raw, STOP_ON_FAILURE))?;
            Ok(stream)
        }
    }

    unsafe fn wait_for_stream(&self, cx: &Current<'_>, stream: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.aclrtSynchronizeStream(stream) })
    }

    fn create_event(&self, cx: &Current<'_>, timed: bool) -> Result<Owned<Raw>> {
        let flags = EVENT_TRACKS_PROGRESS | if timed { EVENT_HAS_TIME } else { 0 };
        let (api, mut event) = (self.api, null_mut());
        // SAFETY: the pointer is to a local, and the event is destroyed once.
        unsafe {
            cx.check(api.aclrtCreateEventExWithFlag(&mut event, flags))?;
            Ok(cx.own(event, |cx, event| cx.check(api.aclrtDestroyEvent(event))))
        }
    }

    unsafe fn record_event(&self, cx: &Current<'_>, stream: Raw, event: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.aclrtRecordEvent(event, stream) })
    }

    unsafe fn is_reached(&self, cx: &Current<'_>, event: Raw) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the caller's contract is the same, and the pointer is to a local.
        unsafe {
            cx.check(self.api.aclrtQueryEventStatus(event, &mut status))?;
            if status != EVENT_COMPLETE {
                return Ok(false);
            }
            // Only a wait is promised to report a task's failure, and this one returns at once.
            self.wait_for_event(cx, event).map(|()| true)
        }
    }

    unsafe fn wait_for_event(&self, cx: &Current<'_>, event: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.api.aclrtSynchronizeEvent(event) })
    }

    unsafe fn time_between(&self, cx: &Current<'_>, start: Raw, end: Raw) -> Result<Duration> {
        let mut elapsed = 0.0;
        // SAFETY: the caller's contract is the same, and the pointer is to a local.
        cx.check(unsafe { self.api.aclrtEventElapsedTime(&mut elapsed, start, end) })?;
        Ok(from_milliseconds(elapsed))
    }

    unsafe fn begin_capture(&self, cx: &Current<'_>, stream: Raw) -> Result<bool> {
        let Some(api) = &self.runtime.capture else { return Ok(false) };
        // SAFETY: the caller's contract is the same.
        match unsafe { api.aclmdlRICaptureBegin(stream, CAPTURE_RELAXED) } {
            status if self.runtime.answers(status, NOT_SUPPORTED) => Ok(false),
            status => cx.check(status).map(|()| true),
        }
    }

    unsafe fn end_capture(&self, cx: &Current<'_>, stream: Raw) -> Result<Option<Owned<Raw>>> {
        let (api, mut model) = (self.capture()?, null_mut());
        // SAFETY: the pointer is to a local, and the model is destroyed once.
        unsafe {
            match api.aclmdlRICaptureEnd(stream, &mut model) {
                status if self.runtime.answers(status, CAPTURE_INVALIDATED) => return Ok(None),
                status => cx.check(status)?,
            }
            Ok(Some(cx.own(model, |cx, model| cx.check(api.aclmdlRIDestroy(model)))))
        }
    }

    unsafe fn launch_graph(&self, cx: &Current<'_>, stream: Raw, graph: Raw) -> Result<()> {
        // SAFETY: the caller's contract is the same.
        cx.check(unsafe { self.capture()?.aclmdlRIExecuteAsync(graph, stream) })
    }

    fn image(&self, shader: &Shader, _: &Module) -> Result<Vec<u8>> {
        Ok(shader.native.binary(NPU)?.image.to_vec())
    }

    unsafe fn load(&self, cx: &Current<'_>, shader: &Shader, image: &[u8]) -> Result<Function> {
        let name = shader.native.binary(NPU)?.symbol();
        // Loading from memory is documented only for kernels of the card's CPU.
        let (_file, path) = temporary_file(image)
            .map_err(|error| Error::from(error).within("a temporary file for its binary"))?;
        let (api, mut binary, mut function) = (self.api, null_mut(), null_mut());
        // SAFETY: the pointers are to locals, and the binary is unloaded once.
        unsafe {
            cx.check(api.aclrtBinaryLoadFromFile(path.as_ptr(), null_mut(), &mut binary))?;
            let owned = cx.own(binary, |cx, binary| cx.check(api.aclrtBinaryUnLoad(binary)));
            cx.check(api.aclrtBinaryGetFunction(binary, name.as_ptr(), &mut function))?;
            Ok(Function { raw: Handle::new(function), _module: owned })
        }
    }

    unsafe fn launch(
        &self,
        cx: &Current<'_>,
        stream: Raw,
        launch: &KernelLaunch<'_>,
    ) -> Result<()> {
        // Blocks have one axis, so the kernel is told the three.
        let mut words = [&launch.arguments.buffers[..], &launch.grid.map(u64::from)].concat();
        let (blocks, none) = (launch.grid.iter().product(), null_mut());
        let (len, arguments) = (size_of_val(&*words), words.as_mut_ptr().cast());
        // SAFETY: the library copies the arguments, and the caller vouches for what they name.
        cx.check(unsafe {
            let (api, function) = (self.api, launch.function);
            api.aclrtLaunchKernelWithHostArgs(
                function, blocks, stream, none, arguments, len, none, 0,
            )
        })
    }
}

/// A file of `bytes` that goes when it is dropped, and its absolute path.
fn temporary_file(bytes: &[u8]) -> std::io::Result<(tempfile::NamedTempFile, CString)> {
    let mut file = tempfile::Builder::new().suffix(".o").tempfile()?;
    file.write_all(bytes)?;
    let path = std::path::absolute(file.path())?.into_os_string();
    Ok((file, CString::new(path.into_encoded_bytes())?))
}
