//! Prefetching by ordinary loads, for WebAssembly, which has no instruction for it.
//!
//! A load that misses the cache holds up the arithmetic behind it. So the loads are spread evenly over
//! the tiles, and follow a few sequential streams, on which the hardware's prefetcher keeps ahead.

const CACHE_LINE: usize = 64;
const STREAMS: usize = 3;

/// The hardware's prefetcher stops at the end of a page. Streams that are whole pages apart wait for
/// it at the same time.
const PAGE: usize = 4096;

/// With fewer tiles, memory is too busy for the prefetcher to get ahead.
const FEWEST_TILES: usize = 4;

/// Reads one byte of each cache line of some memory, a few at a time.
pub(super) struct ReadAhead<'a> {
    memory: &'a [u8],
    /// The bytes of each stream, and how many of those have been covered.
    len: usize,
    done: usize,
    /// How many depths a tile computes for each [`read`](Self::read).
    pub interval: usize,
}

impl<'a> ReadAhead<'a> {
    /// For reading `memory` in the time that so many `tiles` of this `depth` take.
    #[inline(always)]
    pub fn new(memory: &'a [u8], tiles: usize, depth: usize) -> Self {
        if tiles < FEWEST_TILES || memory.len() < 2 * PAGE {
            return Self { memory, len: 0, done: 0, interval: usize::MAX };
        }
        let len = memory.len().div_ceil(STREAMS).next_multiple_of(PAGE);
        let interval = depth.div_ceil((len / CACHE_LINE).div_ceil(tiles)).max(1);
        Self { memory, len, done: 0, interval }
    }

    #[inline(always)]
    pub fn read(&mut self) {
        if self.done == self.len {
            return;
        }
        for stream in 0..STREAMS {
            if let Some(byte) = self.memory.get(stream * self.len + self.done) {
                // SAFETY: it is a reference. The read is volatile so that it is not optimised away.
                unsafe { std::ptr::read_volatile(byte) };
            }
        }
        self.done += CACHE_LINE;
    }
}
