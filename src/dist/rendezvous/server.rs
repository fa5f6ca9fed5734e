//! The server's socket and its thread.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use prost::Message;

use super::descriptors::Descriptors;
use super::rounds::{Callers, Rounds, Waiter};
use super::wire::{self, Outcome, Reply, Request, Verb, io_error};
use crate::base::error::{Error, Result};
use crate::dist::{LONGEST_TIMEOUT, later};

/// How soon the thread notices that the server has been dropped.
const TICK: Duration = Duration::from_millis(100);

/// How a [`Server`] is started.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// `HOST:PORT`, where port 0 is any that is free. By default `127.0.0.1:0`, which only this
    /// machine can reach.
    pub listen: String,
    /// What every caller must present. It is not encrypted on its way. None by default.
    pub token: Option<String>,
    /// The longest that any caller is kept waiting, whatever it asks for. An hour by default.
    pub max_wait: Duration,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self { listen: "127.0.0.1:0".into(), token: None, max_wait: Duration::from_secs(3600) }
    }
}

impl ServerOptions {
    /// Lets a message's sender into its round, or sends it away.
    pub(crate) fn receive(
        &self,
        mut frames: Vec<Vec<u8>>,
        now: Instant,
        rounds: &mut Rounds,
        callers: &impl Callers,
    ) {
        // ZeroMQ puts the caller's identity first.
        let caller = frames.remove(0);
        match self.admit(&frames) {
            Ok(request) => {
                let wait = Duration::from_millis(request.timeout_ms).min(self.max_wait);
                let deadline = now + wait.min(LONGEST_TIMEOUT);
                rounds.arrive(Waiter { caller, request, deadline }, callers);
            }
            Err((outcome, reason)) => callers.reply(&caller, &Reply::failed(outcome, reason)),
        }
    }

    fn admit(&self, frames: &[Vec<u8>]) -> Result<Request, (Outcome, String)> {
        let request = if let [frame] = frames { Request::decode(&frame[..]).ok() } else { None };
        let request = request
            .filter(|it| it.protocol == wire::PROTOCOL && Verb::try_from(it.verb).is_ok())
            .ok_or_else(|| {
                (Outcome::Invalid, format!("this is no request of {:?}", wire::PROTOCOL))
            })?;
        if self.token.as_ref().is_some_and(|token| !are_equal(token, &request.token)) {
            return Err((Outcome::WrongToken, "the token is wrong".into()));
        }
        Ok(request)
    }
}

/// Serves [`Rendezvous`](super::Rendezvous) calls, on a thread of its own, until it is dropped.
/// Keep it until every rank's last call has returned.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    thread: Option<JoinHandle<Result<()>>>,
    is_dropped: Arc<AtomicBool>,
}

impl Server {
    /// Binds the address, and starts serving. Each rank takes a file descriptor, so this raises the
    /// process's soft limit on those to its hard one. Running out of them is logged as an error.
    pub fn start(options: ServerOptions) -> Result<Self> {
        let descriptors = Descriptors::claim_all();
        let refused = |error: Error| error.within(format!("cannot listen on {}", options.listen));
        let (socket, address) = bind(wire::resolve(&options.listen)?).map_err(refused)?;
        let is_dropped = Arc::new(AtomicBool::new(false));
        let router = Router { socket, options, is_dropped: is_dropped.clone() };
        let thread = thread::Builder::new().name("rendezvous".into());
        Ok(Self {
            address,
            thread: Some(thread.spawn(move || router.serve(descriptors))?),
            is_dropped,
        })
    }

    /// The address that was bound, with its port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves for as long as the future is kept. It resolves only if the socket fails.
    pub async fn serve(mut self) -> Result<()> {
        let thread = self.thread.take();
        later(move || join(thread)).await
    }

    /// Serves until the process ends. It returns only if the socket fails.
    pub fn serve_blocking(mut self) -> Result<()> {
        join(self.thread.take())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_dropped.store(true, Relaxed);
    }
}

fn join(thread: Option<JoinHandle<Result<()>>>) -> Result<()> {
    let panicked = |_| Error::Execution("the rendezvous server panicked".into());
    thread.map_or(Ok(()), |thread| thread.join().map_err(panicked)?)
}

fn bind(mut address: SocketAddr) -> Result<(zmq::Socket, SocketAddr)> {
    let socket = wire::socket(zmq::ROUTER, address, wire::MAX_REQUEST)?;
    // Sending to a caller that has gone then fails, which is how the server finds out.
    socket.set_router_mandatory(true).map_err(io_error)?;
    // The same for one whose machine has gone, and so never closes the connection.
    socket.set_heartbeat_ivl(5_000).map_err(io_error)?;
    socket.set_heartbeat_timeout(60_000).map_err(io_error)?;
    // The last replies still go out if the server is dropped.
    socket.set_linger(1_000).map_err(io_error)?;
    socket.set_backlog(1024).map_err(io_error)?;
    let port = if address.port() == 0 { "*".into() } else { address.port().to_string() };
    let host =
        if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() };
    socket.bind(&format!("tcp://{host}:{port}")).map_err(io_error)?;
    let bound = socket.get_last_endpoint().map_err(io_error)?.unwrap_or_default();
    let port = bound.rsplit(':').next().and_then(|port| port.parse().ok());
    address.set_port(port.ok_or_else(|| Error::Execution(format!("{bound:?} has no port")))?);
    Ok((socket, address))
}

struct Router {
    socket: zmq::Socket,
    options: ServerOptions,
    is_dropped: Arc<AtomicBool>,
}

impl Router {
    fn serve(self, mut descriptors: Descriptors) -> Result<()> {
        let mut rounds = Rounds::default();
        while !self.is_dropped.load(Relaxed) {
            let until_next =
                rounds.next_deadline().map(|it| it.saturating_duration_since(Instant::now()));
            let has_mail =
                wire::poll(&self.socket, zmq::POLLIN, until_next.unwrap_or(TICK).min(TICK))?;
            rounds.expire(Instant::now(), &self);
            descriptors.check(Instant::now());
            if !has_mail {
                continue;
            }
            match self.socket.recv_multipart(zmq::DONTWAIT) {
                Err(zmq::Error::EAGAIN | zmq::Error::EINTR) => {}
                frames => {
                    let frames = frames.map_err(io_error)?;
                    self.options.receive(frames, Instant::now(), &mut rounds, &self);
                }
            }
        }
        Ok(())
    }

    /// Never waits: a caller that has gone, or does not read, is nobody else's problem.
    fn send(&self, caller: &[u8], frame: &[u8]) -> bool {
        self.socket.send_multipart([caller, frame], zmq::DONTWAIT).is_ok()
    }
}

impl Callers for Router {
    fn reply(&self, caller: &[u8], reply: &Reply) {
        self.send(caller, &reply.encode_to_vec());
    }

    fn is_connected(&self, caller: &[u8]) -> bool {
        // This has ZeroMQ catch up with the connections that have closed.
        _ = self.socket.get_events();
        self.send(caller, wire::PROBE)
    }
}

/// Takes a time that does not tell how much of a guess was right.
fn are_equal(token: &str, guess: &str) -> bool {
    let differences = token.bytes().zip(guess.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
    std::hint::black_box(differences) == 0 && token.len() == guess.len()
}

impl fmt::Debug for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ServerOptions");
        fields
            .field("listen", &self.listen)
            .field("max_wait", &self.max_wait)
            .finish_non_exhaustive()
    }
}
