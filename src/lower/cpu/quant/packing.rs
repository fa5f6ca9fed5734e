//! The layouts in which the integer product's kernels read their operands.
//!
//! The left is made unsigned, as a rule, and the right signed, which moves their zero points by 128 and changes
//! no difference. Depths go four to a word, filled up with zeros.

use std::sync::Arc;

use super::kernels::Microkernel;
use crate::backend::cpu::{self, Threads};
use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::base::host_memory::HostMemory;
use crate::base::tensor::Tensor;
use crate::lower::common::matmul::MatrixStack;
use crate::platform::simd::vectorised;

/// What turns an element of `dtype` into the same step of `wanted`'s range.
pub(crate) fn flip(dtype: DType, wanted: DType) -> u8 {
    if dtype == wanted { 0 } else { 0x80 }
}

/// Packs a right operand that is constant.
#[inline(never)]
pub(crate) fn pack_constant(shape: MatrixStack, tensor: &Tensor) -> Result<Arc<HostMemory>> {
    let kernel = Microkernel::best();
    let mut packed = cpu::allocate(kernel.right_bytes(shape)?)?;
    let bytes = Arc::get_mut(&mut packed).expect("the memory is new").bytes_mut();
    kernel.pack_right(
        shape,
        tensor.dtype(),
        tensor.as_bytes(),
        bytemuck::cast_slice_mut(bytes),
        &Threads::single(),
    );
    Ok(packed)
}

impl Microkernel {
    /// The words of a packed row: its elements, its zero point, and the sum of their differences.
    pub fn row_len(&self, depth: usize) -> usize {
        depth.div_ceil(4) * self.words + 2
    }

    /// The words of a panel: each column's sum, and then a row for every four depths.
    pub fn panel_len(&self, depth: usize) -> usize {
        (1 + depth.div_ceil(4)) * self.width
    }

    /// The words of room that a thread needs for [`widened`](Self::widened).
    pub fn room_len(&self, depth: usize) -> usize {
        if self.words == 1 { 0 } else { 2 * self.panel_len(depth) - self.width }
    }

    /// A panel as the kernel reads it. If that is by 16 bits, each row becomes one of its even depths
    /// and one of its odd; the weights themselves stay bytes, since memory bounds a few rows' speed.
    pub fn widened<'a>(&self, panel: &'a [i32], room: &'a mut [i32]) -> &'a [i32] {
        if self.words == 1 {
            return panel;
        }
        let ((sums, from), (own_sums, to)) =
            (panel.split_at(self.width), room.split_at_mut(self.width));
        own_sums.copy_from_slice(sums);
        // In pieces of a constant size, which become vectors.
        let pieces = self.width / 8;
        let (from, to): (&[[i16; 16]], &mut [[i16; 16]]) =
            (bytemuck::cast_slice(from), bytemuck::cast_slice_mut(to));
        vectorised(
            #[inline(always)]
            || {
                for (from, to) in from.chunks_exact(pieces).zip(to.chunks_exact_mut(2 * pieces)) {
                    for (index, pairs) in from.iter().enumerate() {
                        // Spelt out, since `array::map` is not inlined when compiled for size.
                        let (mut even, mut odd) = (*pairs, *pairs);
                        for at in 0..pairs.len() {
                            (even[at], odd[at]) = (even[at] << 8 >> 8, odd[at] >> 8);
                        }
                        (to[index], to[index + pieces]) = (even, odd);
                    }
                }
            },
        );
        room
    }

    pub fn right_bytes(
        &self,
        MatrixStack { matrices, depth, columns, .. }: MatrixStack,
    ) -> Result<usize> {
        let factors = [matrices, columns.div_ceil(self.width), self.panel_len(depth)];
        let bytes = factors.into_iter().try_fold(size_of::<i32>(), usize::checked_mul);
        bytes.ok_or_else(|| invalid!("{factors:?} is larger than the address space"))
    }

    /// The part of a packed row where its elements are put, for [`pack_row`](Self::pack_row) to find.
    pub fn room_for_row<'a>(&self, depth: usize, row: &'a mut [i32]) -> &'a mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut row[depth.div_ceil(4) * (self.words - 1)..])[..depth]
    }

    /// Packs a row in place.
    #[inline(always)]
    pub fn pack_row(&self, dtype: DType, depth: usize, zero: u8, row: &mut [i32]) {
        const EVEN: u32 = 0x00ff_00ff;
        let (flip, unsigned) = (flip(dtype, self.left), flip(dtype, DType::U8));
        let (words, last) = row.split_last_chunk_mut::<2>().expect("a row has its sums");
        let (words, start): (&mut [u32], _) =
            (bytemuck::cast_slice_mut(words), depth.div_ceil(4) * (self.words - 1));
        // The filler adds nothing to the sum, and meets only zeros in a panel.
        bytemuck::cast_slice_mut(&mut words[start..])[depth..]
            .iter_mut()
            .for_each(|it: &mut u8| *it = unsigned);
        let sum = vectorised(
            #[inline(always)]
            || {
                let [flip, unsigned] =
                    [u32::from(flip) * 0x0101_0101, u32::from(unsigned) * 0x0101_0101];
                let sum = words[start..].iter_mut().fold(0u32, |sum, quad| {
                    let pairs = ((*quad ^ unsigned) & EVEN) + ((*quad ^ unsigned) >> 8 & EVEN);
                    *quad ^= flip;
                    sum.wrapping_add((pairs & 0xffff) + (pairs >> 16))
                });
                // What is read is always ahead of what has been written.
                let mut done = 0;
                while done + 8 <= start {
                    let quads: [u32; 8] =
                        *words[start + done..].first_chunk().expect("there are so many");
                    let to: &mut [u32; 16] =
                        words[2 * done..].first_chunk_mut().expect("there are so many");
                    for (at, quad) in quads.into_iter().enumerate() {
                        (to[2 * at], to[2 * at + 1]) = (quad & EVEN, quad >> 8 & EVEN);
                    }
                    done += 8;
                }
                for at in done..start {
                    let quad = words[start + at];
                    (words[2 * at], words[2 * at + 1]) = (quad & EVEN, quad >> 8 & EVEN);
                }
                sum.cast_signed()
            },
        );
        let (zero, shift) = (i32::from(zero ^ unsigned), i32::from(flip ^ unsigned));
        *last = [zero - shift, sum.wrapping_sub(zero.wrapping_mul(depth as i32))];
    }

    pub fn pack_right(
        &self,
        shape: MatrixStack,
        dtype: DType,
        from: &[u8],
        to: &mut [i32],
        threads: &Threads,
    ) {
        let MatrixStack { depth, columns, .. } = shape;
        let (flip, panels, len) =
            (flip(dtype, DType::I8), columns.div_ceil(self.width), self.panel_len(depth));
        threads.split(to, len, |start, to| {
            for (index, panel) in (start / len..).zip(to.chunks_exact_mut(len)) {
                let (matrix, first) = (index / panels, index % panels * self.width);
                let matrix = &from[matrix * depth * columns..][..depth * columns];
                self.pack_panel(matrix, columns, first, flip, panel);
            }
        });
    }

    /// An operand that is not constant is packed in each run, so this goes by pieces that become vectors.
    fn pack_panel(&self, matrix: &[u8], columns: usize, first: usize, flip: u8, panel: &mut [i32]) {
        const PIECE: usize = 8;
        let (sums, rows) = panel.split_at_mut(self.width);
        sums.fill(0);
        vectorised(
            #[inline(always)]
            || {
                for (row, quad) in rows.chunks_exact_mut(self.width).zip(matrix.chunks(4 * columns))
                {
                    let pieces = row
                        .as_chunks_mut::<PIECE>()
                        .0
                        .iter_mut()
                        .zip(sums.as_chunks_mut::<PIECE>().0);
                    for (column, (to, sums)) in (first..).step_by(PIECE).zip(pieces) {
                        let (mut words, mut totals) = ([0; PIECE], *sums);
                        for (shift, start) in
                            [0, 8, 16, 24].into_iter().zip((0..4).map(|k| k * columns))
                        {
                            let Some(line) = quad.get(start..start + columns) else { break };
                            let bytes = piece::<PIECE>(line, column, flip);
                            for at in 0..PIECE {
                                words[at] |= i32::from(bytes[at] ^ flip) << shift;
                                totals[at] = totals[at]
                                    .wrapping_add((bytes[at] ^ flip).cast_signed().into());
                            }
                        }
                        (*to, *sums) = (words, totals);
                    }
                }
            },
        );
    }
}

/// The bytes from `first` on, filled up with `filler`.
#[inline(always)]
fn piece<const N: usize>(line: &[u8], first: usize, filler: u8) -> [u8; N] {
    let rest = line.get(first..).unwrap_or_default();
    rest.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [filler; N];
        padded[..rest.len()].copy_from_slice(rest);
        padded
    })
}
