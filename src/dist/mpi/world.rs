//! The process's one communicator: starting it, agreeing on each call, and leaving.
//!
//! MPI takes it on trust that all ranks make the same call, and waits for ever for one that does
//! not. So before each call the ranks compare a signature of it, without blocking. A difference is
//! then an error on all of them, and waiting has a deadline.

use std::ffi::c_int;
use std::io::ErrorKind;
use std::ptr::null_mut;
use std::sync::{OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::library::{self, Api, Handle};
use crate::base::error::{Error, Result, unsupported};
use crate::node;
use crate::platform;

const SIGNATURE_TAG: c_int = 0;
pub const DATA_TAG: c_int = 1;

/// For this long a request is polled without sleeping.
const EAGER: Duration = Duration::from_millis(20);
const NAP: Duration = Duration::from_micros(100);

/// MPI must be finalised by the thread that initialised it. That one waits for the sender's drop.
static KEEPER: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>> = Mutex::new(None);

pub struct World {
    pub api: Api,
    /// A duplicate, so that our messages never meet the application's.
    pub comm: Handle,
    pub size: usize,
    pub rank: usize,
    /// Held throughout each call.
    pub state: Mutex<State>,
}

pub enum State {
    InStep,
    /// A rank is exiting, and all know it.
    Deserted,
    /// The ranks may be at different calls.
    Broken(Error),
}

impl World {
    pub fn get() -> Result<&'static Self> {
        static WORLD: OnceLock<Result<&'static World>> = OnceLock::new();
        platform::check_not_forked()?;
        WORLD.get_or_init(start_keeper).clone()
    }

    /// Gives the world, and whether it is for us to finalise MPI.
    fn start() -> Result<(Self, bool)> {
        let api = Api::open()?;
        let ([mut was_started, mut has_ended, mut level, mut size, mut rank], mut comm) =
            ([0; 5], Handle::NULL);
        // SAFETY: the pointers are to locals, and nothing is called that the library's state forbids.
        unsafe {
            api.MPI_Initialized(&mut was_started)?;
            api.MPI_Finalized(&mut has_ended)?;
            if has_ended != 0 {
                return Err(unsupported!("MPI has been finalised, and cannot start again"));
            }
            // Our own calls take turns, but not with the application's.
            let needed = if was_started == 0 {
                api.MPI_Init_thread(
                    null_mut(),
                    null_mut(),
                    library::THREAD_SERIALIZED,
                    &mut level,
                )?;
                library::THREAD_SERIALIZED
            } else {
                api.MPI_Query_thread(&mut level)?;
                library::THREAD_MULTIPLE
            };
            if level < needed {
                return Err(unsupported!("MPI's thread level is {level}, and must be {needed}"));
            }
            api.MPI_Comm_dup(api.ompi_mpi_comm_world, &mut comm)?;
            api.MPI_Comm_set_errhandler(comm, api.ompi_mpi_errors_return)?;
            api.MPI_Comm_size(comm, &mut size)?;
            api.MPI_Comm_rank(comm, &mut rank)?;
        }
        let (size, rank, state) = (size as usize, rank as usize, Mutex::new(State::InStep));
        Ok((Self { api, comm, size, rank, state }, was_started == 0))
    }

    /// Whether every rank has come with this `signature`. One that is exiting comes with none.
    pub fn all_agree(
        &self,
        state: &mut State,
        signature: Option<i64>,
        timeout: Duration,
    ) -> Result<bool> {
        let own = signature.unwrap_or(0);
        // The greatest of each is the rank's own only if all are equal.
        let words = [own, !own, signature.is_none().into()];
        let [greatest, not_least, is_deserted] = self.complete(state, words, timeout, |words| {
            let (api, mut request) = (&self.api, Handle::NULL);
            let (ty, op) = (api.ompi_mpi_int64_t, api.ompi_mpi_op_max);
            // SAFETY: there are three words, which outlive the request.
            unsafe {
                api.MPI_Iallreduce(
                    library::IN_PLACE,
                    words.cast(),
                    3,
                    ty,
                    op,
                    self.comm,
                    &mut request,
                )
            }?;
            Ok([request])
        })?;
        if is_deserted != 0 {
            *state = State::Deserted;
        }
        state.check().map(|()| greatest == !not_least)
    }

    /// Gives `peer` a signature, and returns the one that it gave.
    pub fn swap(
        &self,
        state: &mut State,
        peer: c_int,
        signature: i64,
        timeout: Duration,
    ) -> Result<i64> {
        let [_, theirs] = self.complete(state, [signature, 0], timeout, |words| {
            let (api, [mut sent, mut received]) = (&self.api, [Handle::NULL; 2]);
            let (ty, comm) = (api.ompi_mpi_int64_t, self.comm);
            // SAFETY: there are two words, which outlive the requests.
            unsafe {
                api.MPI_Irecv(
                    words.add(1).cast(),
                    1,
                    ty,
                    peer,
                    SIGNATURE_TAG,
                    comm,
                    &mut received,
                )?;
                api.MPI_Isend(words.cast(), 1, ty, peer, SIGNATURE_TAG, comm, &mut sent)?;
            }
            Ok([sent, received])
        })?;
        Ok(theirs)
    }

    /// Has `start` make requests on `words`, and gives those once the requests are done.
    fn complete<const WORDS: usize, const REQUESTS: usize>(
        &self,
        state: &mut State,
        words: [i64; WORDS],
        timeout: Duration,
        start: impl FnOnce(*mut i64) -> Result<[Handle; REQUESTS]>,
    ) -> Result<[i64; WORDS]> {
        state.check().and_then(|()| self.check_running())?;
        // A collective cannot be cancelled, so after a failure the library keeps them.
        let words = Box::into_raw(Box::new(words));
        state.guard(|| self.wait(&mut start(words.cast())?, timeout))?;
        // SAFETY: the library has finished with them.
        Ok(*unsafe { Box::from_raw(words) })
    }

    fn wait(&self, requests: &mut [Handle], timeout: Duration) -> Result<()> {
        let (start, count, mut are_done) = (Instant::now(), requests.len() as c_int, 0);
        loop {
            // SAFETY: the requests are active, and the other pointer is to a local.
            unsafe {
                self.api.MPI_Testall(
                    count,
                    requests.as_mut_ptr(),
                    &mut are_done,
                    library::STATUS_IGNORE,
                )
            }?;
            match start.elapsed() {
                _ if are_done != 0 => return Ok(()),
                waited if waited > timeout => {
                    let message =
                        format!("timed out after {timeout:?} waiting for the other ranks");
                    return Err(Error::Io { kind: ErrorKind::TimedOut, message });
                }
                waited if waited > EAGER => thread::sleep(NAP),
                // Open MPI itself yields, if there are more ranks than cores.
                _ => std::hint::spin_loop(),
            }
        }
    }

    /// Tells the other ranks, whose next collective then fails, and waits for them to exit too. If
    /// the ranks are out of step that could never end; exiting without it has `mpirun` end them all.
    fn leave(&self) {
        let Some(mut state) = self.state.try_lock() else { return };
        _ = self.all_agree(&mut state, None, Duration::MAX);
        if matches!(*state, State::Deserted) {
            // SAFETY: this thread initialised it, and the state admits no further call.
            _ = unsafe { self.api.MPI_Finalize() };
        }
    }

    /// The application may have finalised MPI, after which any other call would abort.
    fn check_running(&self) -> Result<()> {
        let mut has_ended = 0;
        // SAFETY: this can be asked at any time, and the pointer is to a local.
        unsafe { self.api.MPI_Finalized(&mut has_ended) }?;
        if has_ended == 0 { Ok(()) } else { Err(Error::Finalized("MPI has been finalised".into())) }
    }
}

impl State {
    fn check(&self) -> Result<()> {
        match self {
            Self::InStep => Ok(()),
            Self::Deserted => {
                Err(Error::Execution("the group has ended: a rank has exited".into()))
            }
            Self::Broken(error) => Err(error.clone()),
        }
    }

    /// Makes a call whose failure the other ranks may not share.
    pub fn guard(&mut self, call: impl FnOnce() -> Result<()>) -> Result<()> {
        if let Err(error) = call() {
            self.end(&error);
        }
        self.check()
    }

    /// Fails every later call, for the first reason that was given.
    pub fn end(&mut self, reason: &Error) {
        if let Self::InStep = self {
            *self = Self::Broken(reason.clone().within("the group has ended"));
        }
    }
}

fn start_keeper() -> Result<&'static World> {
    let ((report, started), (exit, exiting)) = (mpsc::channel(), mpsc::channel());
    let keep = move || match World::start() {
        Err(error) => _ = report.send(Err(error)),
        Ok((world, is_ours)) => {
            let world = &*Box::leak(Box::new(world));
            _ = report.send(Ok(world));
            if is_ours {
                _ = exiting.recv();
                world.leave();
            }
        }
    };
    *KEEPER.lock() = Some((exit, thread::Builder::new().name("mpi".into()).spawn(keep)?));
    let world = started.recv().map_err(|_| Error::Execution("MPI did not start".into()))??;

    extern "C" fn leave() {
        if platform::check_not_forked().is_ok()
            && let Some((exit, keeper)) = KEEPER.lock().take()
        {
            drop(exit);
            _ = keeper.join();
        }
    }
    platform::at_exit(leave);
    node::finalize_before_loaded_libraries();
    Ok(world)
}
