//! Collectives by NCCL, which is opened when the first group is made.

use std::ffi::{c_char, c_void};
use std::io::ErrorKind;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cudarc::nccl::sys::{
    self as nccl, cudaStream_t, ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId,
};
use parking_lot::Mutex;

use super::search;
use crate::backend::collective::{CollectiveLibrary, Message, Pattern, Reduction};
use crate::backend::vendor::context::Owned;
use crate::backend::vendor::library::{self, Library, Status, symbol, symbols};
use crate::backend::vendor::{self, memory};
use crate::backend::{CompNodeBackend, Region};
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, invalid, unsupported};

symbols! {
    /// `libnccl`, from 2.7 on.
    struct NcclApi;
    checked against nccl {
        fn ncclGetUniqueId(id: *mut ncclUniqueId);
        fn ncclCommInitRank(comm: *mut ncclComm_t, size: i32, id: ncclUniqueId, rank: i32);
        fn ncclCommAbort(comm: ncclComm_t);
        fn ncclGroupStart();
        fn ncclGroupEnd();
        fn ncclAllReduce(
            from: *const c_void, to: *mut c_void, count: usize, ty: ncclDataType_t,
            op: ncclRedOp_t, comm: ncclComm_t, on: cudaStream_t
        );
        fn ncclReduceScatter(
            from: *const c_void, to: *mut c_void, count_to: usize, ty: ncclDataType_t,
            op: ncclRedOp_t, comm: ncclComm_t, on: cudaStream_t
        );
        fn ncclAllGather(
            from: *const c_void, to: *mut c_void, count_from: usize, ty: ncclDataType_t,
            comm: ncclComm_t, on: cudaStream_t
        );
        fn ncclBroadcast(
            from: *const c_void, to: *mut c_void, count: usize, ty: ncclDataType_t, root: i32,
            comm: ncclComm_t, on: cudaStream_t
        );
        fn ncclSend(
            from: *const c_void, count: usize, ty: ncclDataType_t, peer: i32,
            comm: ncclComm_t, on: cudaStream_t
        );
        fn ncclRecv(
            to: *mut c_void, count: usize, ty: ncclDataType_t, peer: i32,
            comm: ncclComm_t, on: cudaStream_t
        );
    }
    plain {
        fn ncclCommGetAsyncError(ncclComm_t, *mut u32) -> u32;
        fn ncclGetErrorString(u32) -> *const c_char;
    }
}

/// One rank's communicator.
pub(crate) struct Nccl {
    api: &'static NcclApi,
    comm: Owned<ncclComm_t>,
    /// Why it was aborted. The lock also keeps calls apart, as NCCL asks.
    failure: Mutex<Option<Error>>,
    /// Aborting frees it, and so must happen once.
    is_aborted: Arc<AtomicBool>,
    timeout: Duration,
}

impl Nccl {
    fn api() -> Result<&'static NcclApi> {
        static API: OnceLock<Result<NcclApi, String>> = OnceLock::new();
        let open = || {
            let candidates = search::candidates(&["libnccl.so.2".into()]);
            // SAFETY: this is the name of NCCL.
            unsafe { library::open_first(&candidates, |it| NcclApi::resolve(it)) }
        };
        API.get_or_init(open).as_ref().map_err(|reason| unsupported!("there is no NCCL: {reason}"))
    }

    /// Makes a communicator on the backend's card. `share` is given the group's id on rank 0, and
    /// nothing on the others, and returns what rank 0 gave once all ranks have called it.
    pub fn join(
        backend: &dyn CompNodeBackend,
        [size, rank]: [i32; 2],
        timeout: Duration,
        share: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let api = Self::api()?;
        let cx = vendor::context_of(backend).expect("a CUDA node has a context").enter()?;
        let mut id = ncclUniqueId { internal: [0; _] };
        let shared = if rank == 0 {
            // SAFETY: the pointer is to a local.
            check(api, unsafe { api.ncclGetUniqueId(&mut id) })?;
            share(bytemuck::cast_slice(&id.internal))?
        } else {
            share(&[])?
        };
        let is_no_id = |_| invalid!("rank 0 gave {} bytes, which are not NCCL's id", shared.len());
        id.internal = bytemuck::cast_slice::<u8, c_char>(&shared).try_into().map_err(is_no_id)?;

        let (mut raw, is_aborted) = (null_mut(), Arc::new(AtomicBool::new(false)));
        // SAFETY: the card is current, and the pointer is to a local.
        check(api, unsafe { api.ncclCommInitRank(&mut raw, size, id, rank) })?;
        let was_aborted = is_aborted.clone();
        // Destroying it instead could wait for a rank that has died.
        let comm = cx.own(raw, move |_, raw| match was_aborted.swap(true, SeqCst) {
            true => Ok(()),
            // SAFETY: it is alive, and every batch that used it has ended.
            false => check(api, unsafe { api.ncclCommAbort(raw) }),
        });
        Ok(Self { api, comm, failure: Mutex::new(None), is_aborted, timeout })
    }

    /// # Safety
    /// As for [`CollectiveLibrary::issue`], and the communicator must be alive and locked.
    unsafe fn issue_one(&self, on: cudaStream_t, message: &Message) -> Result<()> {
        let Message { pattern, dtype, from: input, to: output } = message;
        let (api, comm) = (self.api, self.comm.raw());
        if input.len == 0 {
            return Ok(());
        }
        let pointer = |region: &Region| -> Result<*mut c_void> {
            memory::address(&self.comm.context, region)
                .map(|it| without_provenance_mut(it as usize))
        };
        let (from, to) = (pointer(input)?, pointer(output)?);
        let (count, bytes) = (output.len / dtype.size(), ncclDataType_t::ncclUint8);
        // SAFETY: the caller's contract is the same, and the counts are the regions'.
        let status = unsafe {
            match *pattern {
                Pattern::AllReduce(how) => {
                    api.ncclAllReduce(from, to, count, data_type(*dtype)?, op(how), comm, on)
                }
                Pattern::ReduceScatter(how) => {
                    api.ncclReduceScatter(from, to, count, data_type(*dtype)?, op(how), comm, on)
                }
                Pattern::AllGather => api.ncclAllGather(from, to, input.len, bytes, comm, on),
                Pattern::Broadcast { root } => {
                    api.ncclBroadcast(from, to, input.len, bytes, root as i32, comm, on)
                }
                Pattern::Send { to } => api.ncclSend(from, input.len, bytes, to as i32, comm, on),
                Pattern::Receive { from } => {
                    api.ncclRecv(to, output.len, bytes, from as i32, comm, on)
                }
            }
        };
        check(api, status)
    }

    /// Ends what is on the streams, and gives what to fail with from now on.
    fn end(&self, reason: Error) -> Error {
        if !self.is_aborted.swap(true, SeqCst) {
            // SAFETY: it was alive, and the caller has the lock.
            _ = unsafe { self.api.ncclCommAbort(self.comm.raw()) };
        }
        reason.within("the group has ended")
    }
}

impl CollectiveLibrary for Nccl {
    unsafe fn issue(&self, stream: *mut c_void, messages: &[Message]) -> Result<()> {
        let (api, mut failure) = (self.api, self.failure.lock());
        failure.clone().map_or(Ok(()), Err)?;
        // SAFETY: the caller's contract is the same. NCCL launches a group as one kernel.
        let issued = check(api, unsafe { api.ncclGroupStart() }).and_then(|()| unsafe {
            let issued = messages.iter().try_for_each(|it| self.issue_one(stream.cast(), it));
            issued.and(check(api, api.ncclGroupEnd()))
        });
        // This rank's next call would meet the one that the others are still making.
        issued.map_err(|error| failure.insert(self.end(error)).clone())
    }

    fn abort(&self, reason: &Error) {
        self.failure.lock().get_or_insert_with(|| self.end(reason.clone()));
    }

    fn check(&self, waited: Duration) -> Result<()> {
        let mut failure = self.failure.lock();
        failure.clone().map_or(Ok(()), Err)?;
        let (function, mut code) = ("a collective", 0);
        // SAFETY: it is alive and locked, and the pointer is to a local.
        let asked = unsafe { (self.api.ncclCommGetAsyncError)(self.comm.raw(), &mut code) };
        let mut outcome =
            check(self.api, Status { function, code: if asked == 0 { code } else { asked } });
        if outcome.is_ok() && waited > self.timeout {
            let message = format!("timed out after {:?} waiting for the other ranks", self.timeout);
            outcome = Err(Error::Io { kind: ErrorKind::TimedOut, message });
        }
        outcome.map_err(|error| failure.insert(self.end(error)).clone())
    }
}

fn data_type(dtype: DType) -> Result<ncclDataType_t> {
    Ok(match dtype {
        DType::F32 => ncclDataType_t::ncclFloat32,
        DType::I64 => ncclDataType_t::ncclInt64,
        DType::I32 => ncclDataType_t::ncclInt32,
        DType::U32 => ncclDataType_t::ncclUint32,
        DType::F16 | DType::BF16 | DType::I16 | DType::I8 | DType::U8 | DType::Bool => {
            return Err(unsupported!("{dtype} is not reduced as it is"));
        }
    })
}

fn op(reduction: Reduction) -> ncclRedOp_t {
    match reduction {
        Reduction::Sum => ncclRedOp_t::ncclSum,
        Reduction::Product => ncclRedOp_t::ncclProd,
        Reduction::Min => ncclRedOp_t::ncclMin,
        Reduction::Max => ncclRedOp_t::ncclMax,
    }
}

fn check(api: &NcclApi, Status { function, code }: Status) -> Result<()> {
    if code == ncclResult_t::ncclSuccess as u32 {
        return Ok(());
    }
    // SAFETY: NCCL gives a static string for any code.
    let text = unsafe { library::text((api.ncclGetErrorString)(code)) }.unwrap_or_default();
    Err(Error::Execution(format!("{function} failed ({text}, {code})")))
}
