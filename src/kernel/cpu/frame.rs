//! What running code is given: where it is in the dispatch, and the memory that it may use.
//!
//! Memory that other threads may be writing is reached from Rust only atomically, so a kernel's race
//! is not Rust's.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU32};

use super::program::{Address, Program, Row, Source};

/// More than [`Limits::WIDEST`](crate::kernel::Limits::WIDEST) has buffers, with the other three.
pub(super) const MAX_SOURCES: usize = 48;

/// Roughly how many statements a kernel's loops run between asking whether it should stop.
pub(super) const FUEL: u32 = 1 << 17;

/// Generated code reads and writes the fields, by their offsets.
#[repr(C, align(64))]
pub(super) struct Frame<'a> {
    /// Where generated code puts vectors in order to take them lane by lane, or to ask for help.
    pub rows: [Row; 4],
    /// What a load that is out of range reads.
    pub zero: u32,
    pub origin: [u32; 3],
    /// The invocations to run, from the origin on.
    pub count: u32,
    /// The value that generated code wants computed from `rows`, for the lanes in `active`.
    pub request: u32,
    pub active: u32,
    pub is_stopped: u32,
    pub inputs: *const u32,
    pub starts: [*mut u8; MAX_SOURCES],
    pub lens: [usize; MAX_SOURCES],
    pub program: &'a Program,
    /// Whether no other thread is running this dispatch.
    pub is_alone: bool,
    pub should_stop: &'a dyn Fn() -> bool,
}

impl Source {
    /// Its place in [`Frame::starts`].
    pub fn index(self) -> usize {
        match self {
            Self::Workgroup => 0,
            Self::Private => 1,
            Self::Constants => 2,
            Self::Buffer(n) => 3 + n as usize,
        }
    }
}

/// A frame exists only within [`Grid::run`](super::Grid::run), whose caller answers for the buffers.
impl Frame<'_> {
    pub fn set_source(&mut self, source: Source, bytes: *mut [u8]) {
        (self.starts[source.index()], self.lens[source.index()]) = (bytes.cast(), bytes.len());
    }

    /// The scalars that `at` can reach, given its limit.
    #[inline(always)]
    pub fn window(&self, at: &Address, limit: u32) -> Window {
        let source = at.source.index();
        let (offset, scale) = (u64::from(at.offset), u64::from(at.scale));
        let size = if at.is_half { 2 } else { 4 };
        let end = offset + u64::from(limit.saturating_sub(1)) * scale + size;
        assert!(limit == 0 || end <= self.lens[source] as u64, "an address is within its source");
        assert!((offset | scale) % size == 0, "WGSL aligns its scalars");
        let start = self.starts[source].wrapping_add(offset as usize);
        let is_contended = !self.is_alone && matches!(at.source, Source::Buffer(_));
        Window { start, scale: scale as usize, limit, is_half: at.is_half, is_contended }
    }
}

/// `limit` scalars, `scale` bytes apart, all of them aligned and within one source.
#[derive(Clone, Copy)]
pub(super) struct Window {
    start: *mut u8,
    scale: usize,
    limit: u32,
    is_half: bool,
    is_contended: bool,
}

impl Window {
    #[inline(always)]
    fn address(self, index: u32) -> Option<*mut u8> {
        (index < self.limit).then(|| self.start.wrapping_add(index as usize * self.scale))
    }

    #[inline(always)]
    pub fn read(self, index: u32) -> u32 {
        let Some(address) = self.address(index) else { return 0 };
        // SAFETY: the address is aligned and within the window. A binding has one type, so all
        // that race for a scalar agree on its width.
        unsafe {
            match self.is_half {
                true => AtomicU16::from_ptr(address.cast()).load(Relaxed).into(),
                false => AtomicU32::from_ptr(address.cast()).load(Relaxed),
            }
        }
    }

    #[inline(always)]
    pub fn write(self, index: u32, word: u32) {
        let Some(address) = self.address(index) else { return };
        // SAFETY: as for `read`, and naga has checked that only writable bindings are written.
        unsafe {
            match self.is_half {
                true => AtomicU16::from_ptr(address.cast()).store(word as u16, Relaxed),
                false => AtomicU32::from_ptr(address.cast()).store(word, Relaxed),
            }
        }
    }

    /// Returns the old word.
    #[inline(always)]
    pub fn update(self, index: u32, change: impl Fn(u32) -> u32) -> u32 {
        let Some(address) = self.address(index).filter(|_| !self.is_half) else { return 0 };
        // SAFETY: as for `write`.
        let word = unsafe { AtomicU32::from_ptr(address.cast()) };
        if self.is_contended {
            return word.update(SeqCst, SeqCst, change);
        }
        let old = word.load(Relaxed);
        word.store(change(old), Relaxed);
        old
    }
}
