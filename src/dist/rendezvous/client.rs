//! Calling the server.

use std::fmt;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prost::Message;

use super::wire::{self, Reply, Request, Verb, io_error};
use crate::base::error::{Error, Result, ensure};
use crate::dist::{DEFAULT_TIMEOUT, deadline_after, later};
use crate::platform;

/// How often a caller that is waiting looks whether the server is still there.
const TICK: Duration = Duration::from_millis(100);

/// The server is asked to give up this much before the caller does. It is then nearly always the
/// one to decide, and so no rank fails a round that the others pass.
const MARGIN: Duration = Duration::from_millis(250);

/// A client of a [`Server`](super::Server). Clones share their connections.
///
/// A call that cannot be completed in time fails with an [`Error::Io`] of the kind `TimedOut`, and
/// its rank no longer counts as having arrived. A call whose future is dropped goes on until then.
///
/// ```
/// use compnode::dist::{Rendezvous, Server, ServerOptions};
///
/// let server = Server::start(ServerOptions::default())?;
/// let rendezvous = Rendezvous::new(server.address())?;
/// std::thread::scope(|scope| {
///     let other = scope.spawn(|| rendezvous.barrier_blocking(2, 1));
///     rendezvous.barrier_blocking(2, 0).and(other.join().unwrap())
/// })?;
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct Rendezvous {
    server: SocketAddr,
    token: String,
    pub(in crate::dist) timeout: Duration,
    /// Connections on which no reply is due.
    idle: Arc<Mutex<Vec<zmq::Socket>>>,
}

/// Who [registers](Rendezvous::register).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Any number that tells this member from the others, such as a hash of its host and locator.
    pub node_hash: u64,
    /// If any member has none, all are ranked by their `node_hash`, and then by arrival.
    pub rank: Option<usize>,
    /// At most one member is. If none is, the root is rank 0.
    pub is_root: bool,
}

impl Member {
    /// A member with no rank, which is not the root.
    pub fn new(node_hash: u64) -> Self {
        Self { node_hash, ..Self::default() }
    }
}

/// What a member is told once its group is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registration {
    /// Its own rank.
    pub rank: usize,
    /// The root's.
    pub root: usize,
    /// From one server, the same for all groups that have the same node hashes in the same order.
    pub hash: u64,
}

impl Rendezvous {
    /// A client of the server at `HOST:PORT`, which need not have started yet. Fails if the host
    /// cannot be resolved.
    pub fn new(server: impl ToString) -> Result<Self> {
        let server = wire::resolve(&server.to_string())?;
        ensure!(server.port() != 0, "{server} is not a server's address: its port is 0");
        Ok(Self { server, token: String::new(), timeout: DEFAULT_TIMEOUT, idle: Arc::default() })
    }

    /// The same, presenting the server's token.
    #[must_use]
    pub fn with_token(self, token: impl Into<String>) -> Self {
        Self { token: token.into(), ..self }
    }

    /// The same, with another limit than ten minutes on each call.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Resolves when `size` distinct ranks have arrived at the server's barrier, which can be used
    /// again at once. The first to arrive fixes the size.
    pub async fn barrier(&self, size: usize, rank: usize) -> Result<()> {
        let this = self.clone();
        later(move || this.barrier_blocking(size, rank)).await
    }

    /// Blocks on [`barrier`](Self::barrier).
    pub fn barrier_blocking(&self, size: usize, rank: usize) -> Result<()> {
        self.call(request(Verb::Barrier, "", size, Some(rank))?).map(drop)
    }

    /// Gives the identifier of each of `size` ranks, in their order, once all have brought theirs.
    pub async fn exchange(
        &self,
        key: &str,
        size: usize,
        rank: usize,
        identifier: &[u8],
    ) -> Result<Vec<Vec<u8>>> {
        let (this, key, identifier) = (self.clone(), key.to_owned(), identifier.to_vec());
        later(move || this.exchange_blocking(&key, size, rank, &identifier)).await
    }

    /// Blocks on [`exchange`](Self::exchange).
    pub fn exchange_blocking(
        &self,
        key: &str,
        size: usize,
        rank: usize,
        identifier: &[u8],
    ) -> Result<Vec<Vec<u8>>> {
        let request = request(Verb::Exchange, key, size, Some(rank))?;
        let all = self.call(Request { identifier: identifier.into(), ..request })?.identifiers;
        if all.len() == size { Ok(all) } else { Err(wire::garbled()) }
    }

    /// Joins the group called `key`, and resolves when it has `size` members.
    pub async fn register(&self, key: &str, size: usize, member: Member) -> Result<Registration> {
        let (this, key) = (self.clone(), key.to_owned());
        later(move || this.register_blocking(&key, size, member)).await
    }

    /// Blocks on [`register`](Self::register).
    pub fn register_blocking(
        &self,
        key: &str,
        size: usize,
        member: Member,
    ) -> Result<Registration> {
        let Member { node_hash, rank, is_root } = member;
        let request = Request { node_hash, is_root, ..request(Verb::Register, key, size, rank)? };
        let Reply { rank, root, hash, .. } = self.call(request)?;
        Ok(Registration { rank: rank as usize, root: root as usize, hash })
    }

    /// Leaves a shape under `key`, for as long as this client's timeout. Until then the key cannot
    /// be given another.
    pub async fn publish_shape(&self, key: &str, shape: &[usize]) -> Result<()> {
        let (this, key, shape) = (self.clone(), key.to_owned(), shape.to_vec());
        later(move || this.publish_shape_blocking(&key, &shape)).await
    }

    /// Blocks on [`publish_shape`](Self::publish_shape).
    pub fn publish_shape_blocking(&self, key: &str, shape: &[usize]) -> Result<()> {
        let shape = shape.iter().map(|&size| size as u64).collect();
        self.call(Request { shape, ..request(Verb::PublishShape, key, 0, None)? }).map(drop)
    }

    /// The shape under `key`, once it has been published.
    pub async fn shape(&self, key: &str) -> Result<Vec<usize>> {
        let (this, key) = (self.clone(), key.to_owned());
        later(move || this.shape_blocking(&key)).await
    }

    /// Blocks on [`shape`](Self::shape).
    pub fn shape_blocking(&self, key: &str) -> Result<Vec<usize>> {
        let shape = self.call(request(Verb::Shape, key, 0, None)?)?.shape;
        shape.into_iter().map(|size| size.try_into().map_err(|_| wire::garbled())).collect()
    }

    fn call(&self, mut request: Request) -> Result<Reply> {
        platform::check_not_forked()?;
        let deadline = deadline_after(self.timeout);
        request.token.clone_from(&self.token);
        let idle = self.idle.lock().pop();
        let reply = idle.map_or_else(|| self.connect(), Ok).and_then(|socket| {
            // After a failure it is closed, so that a late reply is never taken for the next one.
            let reply = converse(&socket, &mut request, deadline)?;
            self.idle.lock().push(socket);
            reply.into_result()
        });
        reply.map_err(|error| {
            let (key, server) = (&request.key, self.server);
            error.within(match request.verb() {
                Verb::Barrier => format!("the barrier at {server}"),
                Verb::Exchange => format!("the exchange {key:?} at {server}"),
                Verb::Register => format!("the group {key:?} at {server}"),
                Verb::PublishShape | Verb::Shape => format!("the shape {key:?} at {server}"),
            })
        })
    }

    fn connect(&self) -> Result<zmq::Socket> {
        let socket = wire::socket(zmq::DEALER, self.server, 2 * wire::MAX_ROUND_BYTES)?;
        // It is then writable only while it is connected.
        socket.set_immediate(true).map_err(io_error)?;
        socket.connect(&format!("tcp://{}", self.server)).map_err(io_error)?;
        Ok(socket)
    }
}

fn request(verb: Verb, key: &str, size: usize, rank: Option<usize>) -> Result<Request> {
    if let Some(rank) = rank {
        ensure!(rank < size, "there is no rank {rank} among {size}");
    }
    Ok(Request {
        protocol: wire::PROTOCOL.into(),
        verb: verb.into(),
        key: key.into(),
        size: size as u64,
        rank: rank.map(|rank| rank as u64),
        // The longest that it can be, until it is known.
        timeout_ms: u64::MAX,
        ..Request::default()
    })
}

fn converse(socket: &zmq::Socket, request: &mut Request, deadline: Instant) -> Result<Reply> {
    let (len, most) = (request.encoded_len(), wire::MAX_REQUEST);
    ensure!(len <= most, "the request has {len} bytes, and may have {most}");
    let time_left = |otherwise: &str| {
        let left = deadline.checked_duration_since(Instant::now());
        let message = || format!("timed out: {otherwise}");
        left.ok_or_else(|| Error::Io { kind: ErrorKind::TimedOut, message: message() })
    };

    let unreached = "the server cannot be reached";
    while !wire::poll(socket, zmq::POLLOUT, time_left(unreached)?.min(TICK))? {}
    let left = time_left(unreached)?;
    request.timeout_ms = (left - MARGIN.min(left / 10)).as_millis() as u64;
    socket.send(request.encode_to_vec(), zmq::DONTWAIT).map_err(io_error)?;
    loop {
        if wire::poll(socket, zmq::POLLIN, time_left("the server does not answer")?.min(TICK))? {
            let frame = socket.recv_bytes(zmq::DONTWAIT).map_err(io_error)?;
            if frame != wire::PROBE {
                return Reply::decode(&frame[..]).map_err(|_| wire::garbled());
            }
        } else if socket.get_events().is_ok_and(|events| events.is_empty()) {
            let message = "the server has gone".into();
            return Err(Error::Io { kind: ErrorKind::ConnectionAborted, message });
        }
    }
}

impl fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rendezvous({})", self.server)
    }
}
