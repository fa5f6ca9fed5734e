//! The register file.
//!
//! A register is *uniform* while all its lanes are known to be equal. It then keeps one chunk in
//! place of them all, and arithmetic on it takes one step. A mask that is empty or full is always
//! uniform.
//!
//! Everything here is inlined, to be compiled for the instruction set of the machine's loop.

use std::cell::Cell;
use std::sync::atomic::{Ordering, compiler_fence};

use rten_simd::Isa;
use rten_simd::ops::{BitOps, MaskOps, NumOps};

use crate::kernel::cpu::bytecode::{Index, Reg};

/// The lanes in a chunk.
pub(super) const WIDTH: usize = 16;

/// A cache line of lanes: one vector, or a few.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Chunk(pub [u32; WIDTH]);

impl Chunk {
    pub const ZERO: Self = Self::splat(0);

    #[inline(always)]
    pub const fn splat(word: u32) -> Self {
        Self([word; WIDTH])
    }

    #[inline(always)]
    pub fn from_fn(mut lane: impl FnMut(usize) -> u32) -> Self {
        let mut chunk = Self::ZERO;
        for n in 0..WIDTH {
            chunk.0[n] = lane(n);
        }
        chunk
    }

    #[inline(always)]
    pub fn zip(self, other: Self, f: impl Fn(u32, u32) -> u32) -> Self {
        Self::from_fn(
            #[inline(always)]
            |n| f(self.0[n], other.0[n]),
        )
    }

    #[inline(always)]
    pub fn is_zero(self) -> bool {
        self.0.iter().fold(0, |any, word| any | word) == 0
    }

    /// `accept` where this mask is true, and `reject` elsewhere.
    #[inline(always)]
    fn select(self, accept: Self, reject: Self) -> Self {
        Self::from_fn(|n| accept.0[n] & self.0[n] | reject.0[n] & !self.0[n])
    }
}

#[derive(Clone, Copy)]
pub(super) struct Registers<'a> {
    /// For each register, its uniform chunk and then its lanes.
    cells: &'a [Cell<Chunk>],
    varying: &'a [Cell<bool>],
    pub chunks: usize,
}

/// A register's contents, uniform or not.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    cells: &'a [Cell<Chunk>],
    /// Zero if uniform, which sends every index to the one chunk; otherwise all ones.
    spread: usize,
}

impl View<'_> {
    #[inline(always)]
    pub fn varies(self) -> bool {
        self.spread != 0
    }

    #[inline(always)]
    pub fn chunk(self, n: usize) -> Chunk {
        self.cells[n & self.spread].get()
    }

    #[inline(always)]
    pub fn first(self) -> u32 {
        self.first_of(0)
    }

    #[inline(always)]
    pub fn first_of(self, n: usize) -> u32 {
        self.chunk(n).0[0]
    }

    /// Whether the lanes of chunk `n` are all `word`.
    #[inline(always)]
    pub fn is_all(self, isa: impl Isa, n: usize, word: u32) -> bool {
        self.matches(isa, n, word, &[0; WIDTH])
    }

    /// Whether the lanes of chunk `n` count up from `first`.
    #[inline(always)]
    pub fn counts_from(self, isa: impl Isa, n: usize, first: u32) -> bool {
        self.matches(isa, n, first, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15])
    }

    /// Spelled out in vectors: left to itself, the compiler takes this comparison apart.
    #[inline(always)]
    fn matches(self, isa: impl Isa, n: usize, base: u32, offsets: &[i32; WIDTH]) -> bool {
        let (ops, chunk) = (isa.i32(), self.chunk(n));
        let (words, base) =
            (bytemuck::cast_ref::<_, [i32; WIDTH]>(&chunk.0), ops.splat(base as i32));
        let mut differences = ops.zero();
        for part in 0..WIDTH / ops.len() {
            let start = part * ops.len();
            let rest = ops.sub(ops.load(&words[start..]), ops.load(&offsets[start..]));
            differences = ops.or(differences, ops.xor(rest, base));
        }
        isa.m32().all(ops.eq(differences, ops.zero()))
    }
}

/// Sets each chunk of `output` to `f` of the same chunks of `a` and `b`.
#[inline(always)]
pub(super) fn combine(
    output: &[Cell<Chunk>],
    a: View<'_>,
    b: View<'_>,
    mut f: impl FnMut(Chunk, Chunk) -> Chunk,
) {
    assert!(output.len() <= a.cells.len().min(b.cells.len()));
    let (a_step, b_step) = (a.spread & 1, b.spread & 1);
    for (n, cell) in output.iter().enumerate() {
        // SAFETY: each index is zero or `n`, which is within both views.
        let (a, b) =
            unsafe { (a.cells.get_unchecked(n * a_step), b.cells.get_unchecked(n * b_step)) };
        cell.set(f(a.get(), b.get()));
        // Keeps the compiler vectorising within a chunk, and not across chunks with gathers.
        compiler_fence(Ordering::SeqCst);
    }
}

impl<'a> Registers<'a> {
    /// One register for each of `varying`, all zero.
    pub fn new(cells: &'a mut [Chunk], varying: &'a mut [bool], chunks: usize) -> Self {
        let cells = &mut cells[..varying.len() * (chunks + 1)];
        cells.iter_mut().step_by(chunks + 1).for_each(|uniform| *uniform = Chunk::ZERO);
        varying.fill(false);
        let cells = Cell::from_mut(cells).as_slice_of_cells();
        Self { cells, varying: Cell::from_mut(varying).as_slice_of_cells(), chunks }
    }

    #[inline(always)]
    fn cells(self, register: Reg, varying: bool) -> &'a [Cell<Chunk>] {
        let start = register.index() * (self.chunks + 1) + usize::from(varying);
        &self.cells[start..start + self.chunks]
    }

    #[inline(always)]
    pub fn view(self, register: Reg) -> View<'a> {
        let varying = self.varying[register.index()].get();
        View { cells: self.cells(register, varying), spread: usize::from(varying).wrapping_neg() }
    }

    /// The chunks to write for a new value. A view that was taken before stays good, chunk by
    /// chunk, until that chunk is written.
    #[inline(always)]
    pub fn output(self, register: Reg, varying: bool) -> &'a [Cell<Chunk>] {
        self.varying[register.index()].set(varying);
        &self.cells(register, varying)[..if varying { self.chunks } else { 1 }]
    }

    #[inline(always)]
    pub fn set_uniform(self, register: Reg, word: u32) {
        self.output(register, false)[0].set(Chunk::splat(word));
    }

    #[inline(always)]
    pub fn is_empty(self, mask: Reg) -> bool {
        let mask = self.view(mask);
        !mask.varies() && mask.first() == 0
    }

    #[inline(always)]
    pub fn copy(self, to: Reg, from: Reg) {
        let from = self.view(from);
        for (n, cell) in self.output(to, from.varies()).iter().enumerate() {
            cell.set(from.chunk(n));
        }
    }

    #[inline(always)]
    pub fn select(self, to: Reg, condition: Reg, accept: Reg, reject: Reg) {
        let condition = self.view(condition);
        if !condition.varies() {
            return self.copy(to, if condition.first() != 0 { accept } else { reject });
        }
        let (accept, reject) = (self.view(accept), self.view(reject));
        for (n, cell) in self.output(to, true).iter().enumerate() {
            cell.set(condition.chunk(n).select(accept.chunk(n), reject.chunk(n)));
        }
    }

    #[inline(always)]
    pub fn assign(self, to: Reg, from: Reg, mask: Reg, scope: Reg) {
        // Keeping a variable uniform, a loop's counter say, is worth comparing two masks.
        if self.view(mask).varies() && !self.view(from).varies() && self.equal(mask, scope) {
            return self.copy(to, from);
        }
        self.select(to, mask, from, to);
    }

    #[inline(always)]
    fn equal(self, a: Reg, b: Reg) -> bool {
        let (a, b) = (self.view(a), self.view(b));
        let mut differences = Chunk::ZERO;
        for n in 0..self.chunks {
            differences = differences.zip(a.chunk(n).zip(b.chunk(n), |a, b| a ^ b), |a, b| a | b);
        }
        differences.is_zero()
    }

    /// The register that `value` picks, for an index whose limit is `limit`.
    #[inline(always)]
    fn element(first: Reg, value: u32, scale: u32, limit: u32) -> Option<Reg> {
        (value < limit).then(|| first.plus(value * scale))
    }

    #[inline(always)]
    pub fn pick(self, to: Reg, first: Reg, index: Index) {
        let (values, limit) = (self.view(index.value), self.view(index.limit).first());
        let element = |value| Self::element(first, value, index.scale, limit);
        if !values.varies() {
            return match element(values.first()) {
                Some(from) => self.copy(to, from),
                None => self.set_uniform(to, 0),
            };
        }
        for (n, cell) in self.output(to, true).iter().enumerate() {
            let values = values.chunk(n);
            cell.set(Chunk::from_fn(|lane| {
                element(values.0[lane]).map_or(0, |from| self.view(from).chunk(n).0[lane])
            }));
        }
    }

    #[inline(always)]
    pub fn put(self, from: Reg, first: Reg, index: Index, mask: Reg) {
        let (values, limit) = (self.view(index.value), self.view(index.limit).first());
        let element = |value| Self::element(first, value, index.scale, limit);
        if !values.varies() {
            if let Some(to) = element(values.first()) {
                self.select(to, mask, from, to);
            }
            return;
        }
        let (from, mask) = (self.view(from), self.view(mask));
        for n in 0..self.chunks {
            let (values, from, mask) = (values.chunk(n), from.chunk(n), mask.chunk(n));
            for lane in (0..WIDTH).filter(|&lane| mask.0[lane] != 0) {
                if let Some(to) = element(values.0[lane]) {
                    let cell = &self.spread_out(to)[n];
                    let mut chunk = cell.get();
                    chunk.0[lane] = from.0[lane];
                    cell.set(chunk);
                }
            }
        }
    }

    /// Gives each lane of a register its own copy of its value.
    #[inline(always)]
    fn spread_out(self, register: Reg) -> &'a [Cell<Chunk>] {
        let old = self.view(register);
        let cells = self.output(register, true);
        if !old.varies() {
            cells.iter().for_each(|cell| cell.set(old.chunk(0)));
        }
        cells
    }
}
