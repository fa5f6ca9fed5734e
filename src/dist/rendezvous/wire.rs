//! What both ends agree on. A message is one frame of Protocol Buffers.

use std::io::ErrorKind;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;

use crate::base::error::{Error, Result, invalid};
use crate::platform;

/// Opens every request, and changes whenever their meaning does.
pub const PROTOCOL: &str = "compnode rendezvous 1";

pub const MAX_REQUEST: usize = 64 << 10;
/// The most that the members of one round bring between them.
pub const MAX_ROUND_BYTES: usize = 1 << 20;
pub const MAX_SIZE: u64 = 1 << 16;

/// What the server sends to a caller that is waiting, to learn whether it is still connected.
pub const PROBE: &[u8] = &[];

#[derive(Clone, PartialEq, prost::Message)]
pub struct Request {
    #[prost(string, tag = "1")]
    pub protocol: String,
    #[prost(string, tag = "2")]
    pub token: String,
    #[prost(enumeration = "Verb", tag = "3")]
    pub verb: i32,
    #[prost(string, tag = "4")]
    pub key: String,
    #[prost(uint64, tag = "5")]
    pub timeout_ms: u64,
    #[prost(uint64, tag = "6")]
    pub size: u64,
    #[prost(uint64, optional, tag = "7")]
    pub rank: Option<u64>,
    #[prost(bytes = "vec", tag = "8")]
    pub identifier: Vec<u8>,
    #[prost(uint64, repeated, tag = "9")]
    pub shape: Vec<u64>,
    #[prost(uint64, tag = "10")]
    pub node_hash: u64,
    #[prost(bool, tag = "11")]
    pub is_root: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, prost::Enumeration)]
pub(crate) enum Verb {
    Barrier = 0,
    Exchange = 1,
    Register = 2,
    PublishShape = 3,
    Shape = 4,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Reply {
    #[prost(enumeration = "Outcome", tag = "1")]
    pub outcome: i32,
    /// Why not, unless it is done.
    #[prost(string, tag = "2")]
    pub reason: String,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub identifiers: Vec<Vec<u8>>,
    #[prost(uint64, repeated, tag = "4")]
    pub shape: Vec<u64>,
    #[prost(uint64, tag = "5")]
    pub rank: u64,
    #[prost(uint64, tag = "6")]
    pub root: u64,
    #[prost(uint64, tag = "7")]
    pub hash: u64,
}

/// None is zero, so no reply is as empty as a [`PROBE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Outcome {
    Unknown = 0,
    Done = 1,
    Invalid = 2,
    WrongToken = 3,
    TimedOut = 4,
    Full = 5,
}

impl Reply {
    pub fn done() -> Self {
        Self { outcome: Outcome::Done.into(), ..Self::default() }
    }

    pub fn failed(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self { outcome: outcome.into(), reason: reason.into(), ..Self::default() }
    }

    pub fn into_result(self) -> Result<Self> {
        let kind = match self.outcome() {
            Outcome::Done => return Ok(self),
            Outcome::Invalid => return Err(Error::Invalid(self.reason)),
            Outcome::WrongToken => ErrorKind::PermissionDenied,
            Outcome::TimedOut => ErrorKind::TimedOut,
            Outcome::Full => ErrorKind::QuotaExceeded,
            Outcome::Unknown => return Err(garbled()),
        };
        Err(Error::Io { kind, message: self.reason })
    }
}

pub fn garbled() -> Error {
    Error::Io { kind: ErrorKind::InvalidData, message: "the reply makes no sense".into() }
}

pub fn io_error(error: zmq::Error) -> Error {
    Error::Io { kind: std::io::Error::from(error).kind(), message: error.message().into() }
}

/// Resolves `HOST:PORT`. IPv4 comes first, so that both ends take a name for the same address.
pub fn resolve(address: &str) -> Result<SocketAddr> {
    let unusable = |reason: String| invalid!("{address:?} is not a usable HOST:PORT: {reason}");
    let found = address.to_socket_addrs().map_err(|error| unusable(error.to_string()))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| unusable("it has no address".into()))
}

/// A socket for `address`, which drops whatever is unsent when it closes, and any peer that sends
/// a frame of more than `max_frame` bytes.
pub fn socket(kind: zmq::SocketType, address: SocketAddr, max_frame: usize) -> Result<zmq::Socket> {
    // Ending a context waits for its sockets, so this one never ends.
    static CONTEXT: LazyLock<zmq::Context> = LazyLock::new(zmq::Context::new);
    platform::check_not_forked()?;
    let socket = CONTEXT.socket(kind).map_err(io_error)?;
    socket.set_linger(0).map_err(io_error)?;
    socket.set_ipv6(address.is_ipv6()).map_err(io_error)?;
    socket.set_maxmsgsize(max_frame as i64).map_err(io_error)?;
    Ok(socket)
}

/// Whether `socket` became ready within `timeout`. A signal only cuts the wait short.
pub fn poll(
    socket: &zmq::Socket,
    events: zmq::PollEvents,
    timeout: std::time::Duration,
) -> Result<bool> {
    match socket.poll(events, timeout.as_micros().div_ceil(1000) as i64) {
        Err(zmq::Error::EINTR) => Ok(false),
        ready => Ok(ready.map_err(io_error)? > 0),
    }
}
