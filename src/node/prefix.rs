//! Memory that several tensors share, because each is a prefix of the next.
//!
//! A KV cache of `[batch, heads, length, size]` grows along an inner axis. It is stored as one run
//! of bytes for each head, with spare capacity after each run. A longer cache only adds to the end of
//! every run, so the shorter ones stay as they were, in the same memory.
//!
//! Users never see this layout. They get a [`Buffer`] that stands for a [`Prefix`], and that becomes
//! ordinary memory of its own as soon as anything needs it to be.

use std::sync::Arc;

use super::{Buffer, CompNode, Job};
use crate::backend::{Op, Region};
use crate::base::error::Result;
use crate::platform;
use crate::platform::sync::Mutex;

/// `count` runs of `len` bytes, whose starts are `pitch` bytes apart.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub count: usize,
    pub len: usize,
    pub pitch: usize,
}

/// The start of each run of a store. Once written, those bytes never change while it lives.
pub(crate) struct Prefix {
    store: Arc<Store>,
    runs: Runs,
}

struct Store {
    /// Jobs [extend](Job::extending) it, so it orders them but carries no failure. Each prefix's own
    /// buffer does that.
    buffer: Buffer,
    /// The length of the runs of each live prefix, in ascending order.
    lens: Mutex<Vec<usize>>,
}

impl Runs {
    pub fn dense(bytes: usize) -> Self {
        Self { count: 1, len: bytes, pitch: bytes }
    }

    /// Copies these runs of `from` to the starts of runs that are `pitch` apart in `to`.
    pub fn copies(self, from: &Region, to: &Region, pitch: usize) -> impl Iterator<Item = Op> {
        (0..self.count).map(move |run| Op::Copy {
            from: from.slice(run * self.pitch, self.len),
            to: to.slice(run * pitch, self.len),
        })
    }
}

impl Prefix {
    /// One in a new store, for a job to write.
    pub fn allocate(node: &CompNode, runs: Runs) -> Result<Self> {
        let allocate = if runs.len < runs.pitch || runs.count > 1 {
            Buffer::sparse
        } else {
            Buffer::uninitialised
        };
        let buffer = allocate(node, runs.count * runs.pitch)?;
        Ok(Self { store: Arc::new(Store { buffer, lens: Mutex::new(vec![runs.len]) }), runs })
    }

    /// A longer one in the same store, for a job to complete. There is none if the store has another
    /// layout, or if what follows this one belongs to a prefix that is still alive.
    pub fn extended(&self, runs: Runs) -> Option<Self> {
        let (own, mut lens) = (self.runs, self.store.lens.lock());
        let fits = (runs.count, runs.pitch) == (own.count, own.pitch) && runs.len > own.len;
        (fits && lens.last() == Some(&own.len)).then(|| {
            lens.push(runs.len);
            Self { store: self.store.clone(), runs }
        })
    }

    pub fn runs(&self) -> Runs {
        self.runs
    }

    /// Whether its bytes are side by side, from the start of the store.
    pub fn is_contiguous(&self) -> bool {
        self.runs.count == 1 || self.runs.len == self.runs.pitch
    }

    pub fn store(&self) -> &Buffer {
        &self.store.buffer
    }

    /// A dense copy. `owner` is the buffer that stands for it.
    pub(super) fn gather(&self, owner: &Buffer) -> Result<Buffer> {
        let dense = Buffer::uninitialised(owner.node(), owner.len())?;
        let job = Job::default().reading([owner, self.store()]).overwriting([&dense]);
        let copies = self.runs.copies(self.store().region()?, dense.region()?, self.runs.len);
        owner.node().submit(copies.fold(job, Job::then))?;
        Ok(dense)
    }

    /// Whether it is all of a store that nothing else uses.
    pub(super) fn is_whole_store(&self) -> bool {
        self.runs.len == self.runs.pitch && Arc::strong_count(&self.store) == 1
    }
}

impl Clone for Prefix {
    fn clone(&self) -> Self {
        let mut lens = self.store.lens.lock();
        let place = lens.partition_point(|&len| len <= self.runs.len);
        lens.insert(place, self.runs.len);
        Self { store: self.store.clone(), runs: self.runs }
    }
}

impl Drop for Prefix {
    fn drop(&mut self) {
        // In a forked child, the lock may be held by a thread that does not exist.
        if platform::check_not_forked().is_ok() {
            let mut lens = self.store.lens.lock();
            let place = lens.partition_point(|&len| len < self.runs.len);
            lens.remove(place);
        }
    }
}
