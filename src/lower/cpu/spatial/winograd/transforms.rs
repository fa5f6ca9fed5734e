//! Evaluation at the points 0, ±[`A`], ±[`B`] and infinity, and interpolation from them.
//!
//! Each transform is applied down the columns and then along the rows, to a vector of channels or
//! of filters at a time. The operations here are made only where their pointers are in bounds.

#![expect(clippy::needless_range_loop, reason = "indexed loops of constant length unroll fully")]

use rten_simd::ops::{BitOps, FloatOps, MaskOps, NumOps};
use rten_simd::{Isa, SimdOp};

use crate::lower::cpu::epilogue::registers::Destination;

// Nearer to each other's reciprocals than 1 and 2 are, these lose fewer bits.
const A: f32 = 0.625;
const B: f32 = 1.5;
const AA: f32 = A * A;
const BB: f32 = B * B;

/// A bound on an output's rounding error, as a fraction of the 1-norm of its tile's 36 sums. An output
/// below it may be a zero, or have the wrong sign, and is computed again directly. So are those of
/// a tile with an infinity or a NaN, which would reach pixels whose windows it is not in.
const NOISE: f32 = 5e-7;

/// Where the channels of each of a tile's pixels start.
pub(crate) type Tile = [[*const f32; 6]; 6];

/// `factor × x + y`
#[inline(always)]
fn scale_add<I: Isa>(isa: I, factor: f32, x: I::F32, y: I::F32) -> I::F32 {
    isa.f32().mul_add(isa.f32().splat(factor), x, y)
}

#[inline(always)]
fn of_inputs<I: Isa>(isa: I, d: [I::F32; 6]) -> [I::F32; 6] {
    let (even_a, odd_a) = (scale_add(isa, -BB, d[2], d[4]), scale_add(isa, -BB, d[1], d[3]));
    let (even_b, odd_b) = (scale_add(isa, -AA, d[2], d[4]), scale_add(isa, -AA, d[1], d[3]));
    [
        scale_add(isa, -AA, scale_add(isa, -BB, d[0], d[2]), even_a),
        scale_add(isa, A, odd_a, even_a),
        scale_add(isa, -A, odd_a, even_a),
        scale_add(isa, B, odd_b, even_b),
        scale_add(isa, -B, odd_b, even_b),
        scale_add(isa, -AA, odd_a, scale_add(isa, -BB, d[3], d[5])),
    ]
}

#[inline(always)]
fn of_filter<I: Isa>(isa: I, g: [I::F32; 3]) -> [I::F32; 6] {
    let (even_a, even_b) = (scale_add(isa, AA, g[2], g[0]), scale_add(isa, BB, g[2], g[0]));
    [
        g[0],
        scale_add(isa, A, g[1], even_a),
        scale_add(isa, -A, g[1], even_a),
        scale_add(isa, B, g[1], even_b),
        scale_add(isa, -B, g[1], even_b),
        g[2],
    ]
}

/// Lagrange's denominators are applied here, since the filters are transformed more often.
#[inline(always)]
fn of_sums<I: Isa>(isa: I, m: [I::F32; 6]) -> [I::F32; 4] {
    const AT_A: f32 = 1.0 / (2.0 * AA * (AA - BB));
    const AT_B: f32 = 1.0 / (2.0 * BB * (BB - AA));
    let ops = isa.f32();
    let (even_a, odd_a) = (ops.add(m[1], m[2]), ops.sub(m[1], m[2]));
    let (even_b, odd_b) = (ops.add(m[3], m[4]), ops.sub(m[3], m[4]));
    let at_zero = ops.mul(ops.splat(1.0 / (AA * BB)), m[0]);
    [
        scale_add(isa, AT_A, even_a, scale_add(isa, AT_B, even_b, at_zero)),
        scale_add(isa, A * AT_A, odd_a, ops.mul(ops.splat(B * AT_B), odd_b)),
        scale_add(isa, AA * AT_A, even_a, ops.mul(ops.splat(BB * AT_B), even_b)),
        scale_add(isa, A * AA * AT_A, odd_a, scale_add(isa, B * BB * AT_B, odd_b, m[5])),
    ]
}

/// Transforms at least a vector's channels of a tile. The points go `step` apart.
pub(crate) struct Inputs<'a> {
    pub tile: &'a Tile,
    pub channels: usize,
    pub to: *mut f32,
    pub step: usize,
}

impl SimdOp for Inputs<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let ops = isa.f32();
        let mut halfway = [[ops.zero(); 6]; 6];
        for first in (0..self.channels).step_by(ops.len()) {
            // A last, partial vector overlaps the one before.
            let first = first.min(self.channels - ops.len());
            for i in 0..6 {
                let mut row = [ops.zero(); 6];
                for j in 0..6 {
                    // SAFETY: each pixel has `channels` floats.
                    row[j] = unsafe { ops.load_ptr(self.tile[i][j].add(first)) };
                }
                halfway[i] = of_inputs(isa, row);
            }
            for j in 0..6 {
                let [a, b, c, d, e, f] = &halfway;
                let column = of_inputs(isa, [a[j], b[j], c[j], d[j], e[j], f[j]]);
                for i in 0..6 {
                    // SAFETY: each point has room for `channels` floats.
                    unsafe {
                        ops.store_ptr(column[i], self.to.add((6 * i + j) * self.step + first))
                    };
                }
            }
        }
    }
}

/// Transforms some channels of a panel of filters, into a panel for each point, `step` apart.
pub(crate) struct Filters<'a> {
    pub from: &'a [f32],
    pub width: usize,
    pub to: *mut f32,
    pub step: usize,
}

impl SimdOp for Filters<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, width) = (isa.f32(), self.width);
        let mut halfway = [[ops.zero(); 6]; 3];
        for (channel, taps) in self.from.chunks_exact(9 * width).enumerate() {
            for first in (0..width).step_by(ops.len()) {
                // SAFETY: a row is whole vectors, and each point has a row for each channel.
                unsafe {
                    for i in 0..3 {
                        let row = taps.as_ptr().add(3 * i * width + first);
                        let (a, b, c) = (row, row.add(width), row.add(2 * width));
                        halfway[i] =
                            of_filter(isa, [ops.load_ptr(a), ops.load_ptr(b), ops.load_ptr(c)]);
                    }
                    for j in 0..6 {
                        let column = of_filter(isa, [halfway[0][j], halfway[1][j], halfway[2][j]]);
                        let to = self.to.add(j * self.step + channel * width + first);
                        for i in 0..6 {
                            ops.store_ptr(column[i], to.add(6 * i * self.step));
                        }
                    }
                }
            }
        }
    }
}

/// Puts a tile's outputs, from its sums at each point, which are `step` apart.
pub(crate) struct Outputs<'a> {
    pub sums: *const f32,
    pub step: usize,
    pub width: usize,
    /// The rows and columns of the tile that are within the output.
    pub size: [usize; 2],
    pub target: &'a Destination<'a>,
    /// The target's row for the first of them.
    pub first: usize,
    /// The operands as they were.
    pub tile: &'a Tile,
    pub panel: &'a [f32],
    /// A bit for each output whose window holds only zeros. Where filters cancel across channels,
    /// the sums are themselves rounding errors, and [`NOISE`] cannot tell.
    pub blank: u16,
}

impl SimdOp for Outputs<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, [rows, columns]) = (isa.f32(), self.size);
        let (mut halfway, mut outputs) = ([[ops.zero(); 4]; 6], [[[ops.zero()]; 4]; 4]);
        for column in (0..self.width).step_by(ops.len()) {
            let mut norm = ops.zero();
            for j in 0..6 {
                let mut sums = [ops.zero(); 6];
                for i in 0..6 {
                    // SAFETY: each point has `width` sums.
                    sums[i] =
                        unsafe { ops.load_ptr(self.sums.add((6 * i + j) * self.step + column)) };
                }
                halfway[j] = of_sums(isa, sums);
                let mut sizes = ops.abs(sums[0]);
                for i in 1..6 {
                    sizes = ops.add(sizes, ops.abs(sums[i]));
                }
                norm = ops.add(norm, sizes);
            }
            let mut least = norm;
            for i in 0..4 {
                let [a, b, c, d, e, f] = &halfway;
                let [a, b, c, d] = of_sums(isa, [a[i], b[i], c[i], d[i], e[i], f[i]]);
                outputs[i] = [[a], [b], [c], [d]];
                let left = ops.min(ops.abs(a), ops.abs(b));
                least = ops.min(least, ops.min(left, ops.min(ops.abs(c), ops.abs(d))));
            }
            // Adding `norm - norm` makes it NaN, which nothing clears, unless all is finite.
            let noise = scale_add(isa, NOISE, norm, ops.sub(norm, norm));
            if self.blank != 0 || !isa.m32().all(ops.ge(least, noise)) {
                self.repair(isa, column, noise, &mut outputs);
            }
            for (i, row) in outputs.iter().enumerate().take(rows) {
                let first = self.first + i * columns;
                // SAFETY: the target has a row for each pixel within the output.
                unsafe {
                    if columns == 4 {
                        self.target.put(isa, [first, column], *row);
                        continue;
                    }
                    for (j, &output) in row.iter().enumerate().take(columns) {
                        self.target.put(isa, [first + j, column], [output]);
                    }
                }
            }
        }
    }
}

impl Outputs<'_> {
    /// Sums directly each output that cannot be told from `noise`.
    #[inline(always)]
    fn repair<I: Isa>(
        &self,
        isa: I,
        column: usize,
        noise: I::F32,
        outputs: &mut [[[I::F32; 1]; 4]; 4],
    ) {
        let (ops, tile) = (isa.f32(), self.tile);
        for (i, row) in outputs.iter_mut().enumerate().take(self.size[0]) {
            for (j, [output]) in row.iter_mut().enumerate().take(self.size[1]) {
                // A blank window's output is exact only if it is zero.
                let is_blank = self.blank >> (4 * i + j) & 1 == 1;
                let size = ops.abs(*output);
                if isa.m32().all(if is_blank {
                    ops.eq(size, ops.zero())
                } else {
                    ops.ge(size, noise)
                }) {
                    continue;
                }
                // One for each row of the window, so that they do not wait for each other.
                let mut sums = [ops.zero(); 3];
                for (channel, taps) in self.panel.chunks_exact(9 * self.width).enumerate() {
                    for tap in 0..9 {
                        let weights = ops.load(&taps[tap * self.width + column..]);
                        // SAFETY: the panel has nine rows for each of a pixel's channels.
                        let input = unsafe { *tile[i + tap / 3][j + tap % 3].add(channel) };
                        sums[tap / 3] = scale_add(isa, input, weights, sums[tap / 3]);
                    }
                }
                *output = ops.add(ops.add(sums[0], sums[1]), sums[2]);
            }
        }
    }
}
