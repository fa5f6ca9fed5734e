//! Decoding a protobuf message as it is read, so that a file is never in memory beside its tensors.

use std::io::{self, Read};

use prost::Message;
use prost::bytes::{Buf, Bytes};

use super::census::{Census, Holder};
use super::foreign;
use crate::base::error::{Error, Result, invalid, unsupported};
use crate::base::host_memory::HostMemory;
use crate::platform::prefer_huge_pages;

/// Decodes the `len` bytes of `source`, which should be `what`.
pub(super) fn decode<M: Message + Default>(
    what: &str,
    message: Holder,
    source: impl Read,
    len: u64,
) -> Result<M> {
    let unread =
        usize::try_from(len).map_err(|_| unsupported!("{len} bytes cannot be addressed"))?;
    let mut stream = Stream {
        source,
        unread,
        buffer: Vec::new(),
        position: 0,
        census: Census::of(message),
        failure: None,
    };
    stream.read_next();
    let foreign = foreign::refusal(&stream.buffer[..stream.buffer.len().min(foreign::START)], what);
    stream.check();
    let decoded = M::decode(&mut stream as &mut dyn Buf);
    match (stream.failure, foreign) {
        (Some(Error::Invalid(why)), foreign) => {
            Err(foreign.unwrap_or_else(|| invalid!("this is not {what}, or it is damaged ({why})")))
        }
        (Some(error), _) => Err(error),
        (None, Some(error)) if decoded.is_err() || len == 0 => Err(error),
        _ => decoded.map_err(|error| invalid!("this is not {what}, or it is cut short ({error})")),
    }
}

/// A reader as a [`Buf`]. That trait cannot fail, so after a failure it yields zeros, which no
/// message can start a field with, and keeps the cause.
struct Stream<R> {
    source: R,
    /// The bytes after those in `buffer`.
    unread: usize,
    buffer: Vec<u8>,
    position: usize,
    census: Census,
    failure: Option<Error>,
}

impl<R: Read> Stream<R> {
    const BUFFER: usize = 64 << 10;

    fn refill(&mut self) {
        self.read_next();
        self.check();
    }

    fn read_next(&mut self) {
        self.position = 0;
        self.buffer.resize(self.unread.min(Self::BUFFER), 0);
        self.unread -= self.buffer.len();
        if self.failure.is_none() {
            self.failure = self.source.read_exact(&mut self.buffer).err().map(Error::from);
        }
    }

    fn check(&mut self) {
        if self.failure.is_none() {
            self.failure = self.census.count(&self.buffer).err();
        }
        if self.failure.is_some() {
            self.buffer.fill(0);
        }
    }
}

/// `start`, and then `rest` more bytes that are read straight into their final place.
pub(super) fn read_onto(start: &[u8], source: &mut dyn Read, rest: usize) -> Result<Vec<u8>> {
    let len = start.len() + rest;
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(HostMemory::with_room_to_grow(len))
        .map_err(|_| Error::out_of_memory(len, "the system refused"))?;
    prefer_huge_pages(bytes.as_mut_ptr(), len);
    bytes.extend_from_slice(start);
    if source.take(rest as u64).read_to_end(&mut bytes)? < rest {
        return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
    }
    Ok(bytes)
}

impl<R: Read> Buf for Stream<R> {
    fn remaining(&self) -> usize {
        self.chunk().len() + self.unread
    }

    fn chunk(&self) -> &[u8] {
        &self.buffer[self.position..]
    }

    fn advance(&mut self, mut count: usize) {
        while count >= self.chunk().len() && self.unread > 0 {
            count -= self.chunk().len();
            self.refill();
        }
        self.position += count;
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        let Some(rest) = len.checked_sub(self.chunk().len()) else {
            let bytes = self.chunk()[..len].to_vec();
            self.advance(len);
            return bytes.into();
        };
        let read = read_onto(&self.buffer[self.position..], &mut self.source, rest);
        let bytes = read.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            Vec::new()
        });
        self.unread -= rest;
        self.census.pass_over(rest);
        self.refill();
        bytes.into()
    }
}
