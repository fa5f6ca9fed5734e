//! Loads, stores and atomics. Nothing else in the executor touches raw memory.
//!
//! Every access is checked here against the real length, whatever the program says. Memory that
//! other threads may be writing is reached only atomically, so a kernel's race is not Rust's.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU16, AtomicU32};

use rten_simd::Isa;

use super::registers::{Chunk, Registers, View, WIDTH};
use crate::kernel::cpu::bytecode::{Address, AtomicOp, Reg, TRUE};
use crate::platform::simd::prefetch;

/// The memory behind one binding.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    /// Aligned to four bytes.
    pub bytes: *mut [u8],
    /// The size that `arrayLength` goes by.
    pub bound_size: usize,
}

// SAFETY: the pointer is followed only within `Grid::run`, whose caller answers for the memory.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// The scalars that one instruction can reach: `limit` of them, `scale` bytes apart.
#[derive(Clone, Copy)]
pub(super) struct Window {
    start: *mut u8,
    scale: usize,
    limit: u32,
    half: bool,
    contended: bool,
    /// How many bytes further on a later batch will probably want.
    ahead: usize,
}

impl Window {
    /// # Safety
    /// `bytes` must be aligned to four, and valid while the window is used: for writing too, if it
    /// is written. Other threads may write to them only if `contended`, and only through windows.
    #[inline(always)]
    pub unsafe fn new(
        bytes: *mut [u8],
        at: &Address,
        mut limit: u32,
        contended: bool,
        ahead: usize,
    ) -> Self {
        let (offset, scale) = (u64::from(at.offset), u64::from(at.index.scale));
        let width = if at.half { 2 } else { 4 };
        assert!((offset | scale) & (width - 1) == 0, "WGSL aligns its scalars");
        match (bytes.len() as u64).checked_sub(offset + width) {
            Some(room) if u64::from(limit.saturating_sub(1)) * scale <= room => {}
            Some(room) => limit = (room / scale + 1) as u32,
            None => limit = 0,
        }
        let start = bytes.cast::<u8>().wrapping_add(offset as usize);
        Self { start, scale: scale as usize, limit, half: at.half, contended, ahead }
    }

    #[inline(always)]
    pub fn load(self, isa: impl Isa, registers: Registers<'_>, to: Reg, index: Reg, mask: Reg) {
        let (index, mask) = (registers.view(index), registers.view(mask));
        if !index.varies() {
            return registers.set_uniform(to, self.read(index.first()));
        }
        for (n, cell) in registers.output(to, true).iter().enumerate() {
            if let Some(run) = self.run(isa, index, n) {
                self.read_run(run, cell);
            } else if mask.is_all(isa, n, 0) {
                cell.set(Chunk::ZERO);
            } else if index.is_all(isa, n, index.first_of(n)) {
                cell.set(Chunk::splat(self.read(index.first_of(n))));
            } else {
                self.gather(index, n, cell);
            }
        }
    }

    #[inline(always)]
    pub fn store(self, isa: impl Isa, registers: Registers<'_>, from: Reg, index: Reg, mask: Reg) {
        let (from, index) = (registers.view(from), registers.view(index));
        let mask = registers.view(mask);
        for n in 0..registers.chunks {
            if mask.is_all(isa, n, TRUE)
                && let Some(run) = self.run(isa, index, n)
            {
                self.write_run(run, from, n);
            } else if !mask.is_all(isa, n, 0) {
                self.scatter(from, index, mask, n);
            }
        }
    }

    /// `operands` are the index, the value, the expected value and the mask.
    pub fn atomic(self, registers: Registers<'_>, op: AtomicOp, to: Reg, operands: [Reg; 4]) {
        let operands = operands.map(|register| registers.view(register));
        for (n, cell) in registers.output(to, true).iter().enumerate() {
            let [index, value, expected, mask] = operands.map(|view| view.chunk(n).0);
            cell.set(Chunk::from_fn(|lane| match mask[lane] {
                0 => 0,
                _ => self.update(index[lane], |old| apply(op, old, value[lane], expected[lane])),
            }));
        }
    }

    #[inline(always)]
    fn address(self, index: u32) -> Option<*mut u8> {
        (index < self.limit).then(|| self.start.wrapping_add(index as usize * self.scale))
    }

    /// Where the words start, if chunk `n` of `index` names neighbours that are all in range.
    #[inline(always)]
    fn run(self, isa: impl Isa, index: View<'_>, n: usize) -> Option<*mut [u32; WIDTH]> {
        let first = index.first_of(n);
        let fits = u64::from(first) + WIDTH as u64 <= u64::from(self.limit);
        if self.scale != 4 || self.half || !fits || !index.counts_from(isa, n, first) {
            return None;
        }
        let start = self.start.wrapping_add(first as usize * 4);
        prefetch(start.wrapping_add(self.ahead));
        Some(start.cast())
    }

    #[inline(always)]
    fn read_run(self, run: *mut [u32; WIDTH], to: &Cell<Chunk>) {
        if self.contended {
            // SAFETY: a run is within the window, and all that write to it do so atomically.
            read_atomically(unsafe { &*run.cast() }, to);
        } else {
            // SAFETY: a run is within the window, and no other thread writes to it.
            to.set(Chunk(unsafe { run.read() }));
        }
    }

    #[inline(always)]
    fn write_run(self, run: *mut [u32; WIDTH], from: View<'_>, n: usize) {
        if self.contended {
            // SAFETY: a run is within the window, and all that use it do so atomically.
            write_atomically(unsafe { &*run.cast() }, from, n);
        } else {
            // SAFETY: a run is within the window, and no other thread uses it.
            unsafe { run.write(from.chunk(n).0) }
        }
    }

    // What goes lane by lane is kept out of line, so that the paths beside it stay in vectors.
    #[inline(never)]
    #[cfg_attr(for_size, optimize(speed))]
    fn gather(&self, index: View<'_>, n: usize, to: &Cell<Chunk>) {
        let (window, index) = (*self, index.chunk(n));
        to.set(Chunk::from_fn(|lane| window.read(index.0[lane])));
    }

    #[inline(never)]
    #[cfg_attr(for_size, optimize(speed))]
    fn scatter(&self, from: View<'_>, index: View<'_>, mask: View<'_>, n: usize) {
        let (window, from, index, mask) = (*self, from.chunk(n), index.chunk(n), mask.chunk(n));
        for lane in (0..WIDTH).filter(|&lane| mask.0[lane] != 0) {
            window.write(index.0[lane], from.0[lane]);
        }
    }

    #[inline(always)]
    fn read(self, index: u32) -> u32 {
        let Some(address) = self.address(index) else { return 0 };
        // SAFETY: the address is aligned and within the window. A binding has one type, so all
        // that race for a scalar agree on its width.
        unsafe {
            match self.half {
                true => AtomicU16::from_ptr(address.cast()).load(Relaxed).into(),
                false => AtomicU32::from_ptr(address.cast()).load(Relaxed),
            }
        }
    }

    #[inline(always)]
    fn write(self, index: u32, word: u32) {
        let Some(address) = self.address(index) else { return };
        // SAFETY: as for `read`.
        unsafe {
            match self.half {
                true => AtomicU16::from_ptr(address.cast()).store(word as u16, Relaxed),
                false => AtomicU32::from_ptr(address.cast()).store(word, Relaxed),
            }
        }
    }

    /// Returns the old word.
    #[inline(always)]
    fn update(self, index: u32, change: impl Fn(u32) -> u32) -> u32 {
        let Some(address) = self.address(index).filter(|_| !self.half) else { return 0 };
        // SAFETY: as for `read`.
        let word = unsafe { AtomicU32::from_ptr(address.cast()) };
        if self.contended {
            return word.update(SeqCst, SeqCst, change);
        }
        let old = word.load(Relaxed);
        word.store(change(old), Relaxed);
        old
    }
}

#[inline(never)]
#[cfg_attr(for_size, optimize(speed))]
fn read_atomically(words: &[AtomicU32; WIDTH], to: &Cell<Chunk>) {
    to.set(Chunk::from_fn(|lane| words[lane].load(Relaxed)));
}

#[inline(never)]
#[cfg_attr(for_size, optimize(speed))]
fn write_atomically(words: &[AtomicU32; WIDTH], from: View<'_>, n: usize) {
    words.iter().zip(from.chunk(n).0).for_each(|(word, value)| word.store(value, Relaxed));
}

#[inline(always)]
fn apply(op: AtomicOp, old: u32, value: u32, expected: u32) -> u32 {
    match op {
        AtomicOp::Add => old.wrapping_add(value),
        AtomicOp::Subtract => old.wrapping_sub(value),
        AtomicOp::And => old & value,
        AtomicOp::Or => old | value,
        AtomicOp::Xor => old ^ value,
        AtomicOp::UMin => old.min(value),
        AtomicOp::UMax => old.max(value),
        AtomicOp::SMin => (old as i32).min(value as i32) as u32,
        AtomicOp::SMax => (old as i32).max(value as i32) as u32,
        AtomicOp::CompareExchange if old != expected => old,
        AtomicOp::Exchange | AtomicOp::CompareExchange => value,
    }
}
