//! Gathering from a table that is quantized, or that a matmul has packed for itself.

use std::ops::Range;

use half::{bf16, f16};

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Encoding, Format};
use crate::lower::common::index::Gathering;
use crate::lower::common::matmul::MatrixStack;
use crate::lower::context::Lowering;
use crate::lower::cpu::linalg::nibbles::PER_WORD;
use crate::lower::cpu::linalg::tile::panel_width;
use crate::ops::{Gather, Unpack};
use crate::platform::widening::rounded;

pub(crate) fn is_packed(_: &Gather, cx: &Lowering<'_>) -> bool {
    cx.inputs[0].format().is_some()
}

#[inline(never)]
pub(crate) fn gather_packed(operator: &Gather, cx: &mut Lowering<'_>) -> Result<()> {
    let Gathering { walk, tuples, inner, .. } = Gathering::new(operator, cx)?;
    let (format, dtype) = (cx.inputs[0].format().expect("it is packed"), cx.output().dtype());
    let (size, strides) = (dtype.size(), walk.inner_strides().map(isize::unsigned_abs));
    cx.host(2, move |args| {
        let table = Table { format, memory: args.input(0), dtype };
        let indices = tuples.checked(args.input(1))?;
        args.threads.split(args.output::<u8>(0), 16 * size, |start, out| {
            walk.for_each_run(start / size..(start + out.len()) / size, |run, [offset, tuple]| {
                // The elements of one slice are neighbours in the table, and any others are not.
                let together = if strides == [1, 0] { run.len() } else { 1 };
                let pieces = out[run.start * size..run.end * size].chunks_mut(together * size);
                for (step, to) in pieces.enumerate() {
                    let position = indices.locate(tuple as usize + step * strides[1]);
                    table.read(offset as usize + step * strides[0] + position * inner, to);
                }
            });
        });
        Ok(())
    });
    Ok(())
}

struct Table<'a> {
    format: Format,
    memory: &'a [u8],
    /// Of the values that are wanted.
    dtype: DType,
}

impl Table<'_> {
    /// Fills `to` with the values from the row-major index `first` on.
    fn read(&self, mut first: usize, mut to: &mut [u8]) {
        let (columns, size) = (self.format.sides[1], self.dtype.size());
        let block = self.format.scaling.map_or(columns, |it| it.block[1]);
        while !to.is_empty() {
            let (row, column) = (first / columns, first % columns);
            let len = (to.len() / size).min(columns - column).min(block - column % block);
            let piece = to.split_off_mut(..len * size).expect("it is no longer than the rest");
            self.read_in_block(row, column..column + len, piece);
            first += len;
        }
    }

    #[cfg_attr(for_size, optimize(speed), inline(never))]
    fn read_in_block(&self, row: usize, columns: Range<usize>, to: &mut [u8]) {
        let Format { encoding, sides, is_in_panels, scaling, .. } = self.format;
        // In panels, each of the table's rows is a column.
        let is_in_words = is_in_panels && encoding.has_four_bits();
        let (start, step) = if is_in_panels {
            let stack =
                MatrixStack { matrices: 1, depth: sides[1], columns: sides[0], transposed: true };
            let stack = if is_in_words { stack.in_words() } else { stack };
            let within = row % panel_width();
            (stack.panel(0, row - within).start + within, stack.width_from(row - within))
        } else {
            (row * sides[1], 1)
        };
        let (stored, size) = (encoding.dtype(), self.dtype.size());
        let positions = columns.clone().map(|column| match is_in_words {
            true => (start + column / PER_WORD * step) * PER_WORD + column % PER_WORD,
            false => start + column * step,
        });
        let pairs = positions.zip(to.chunks_exact_mut(size));
        if scaling.is_none() && stored == self.dtype {
            return pairs
                .for_each(|(at, to)| to.copy_from_slice(&self.memory[at * size..][..size]));
        }

        let (scale, zero, rounding) = scaling.map_or((1.0, 0.0, DType::F32), |it| {
            let block =
                row / it.block[0] * it.strides[0] + columns.start / it.block[1] * it.strides[1];
            let [scale, zero] = it.factors(encoding, self.memory, block);
            (scale, zero, it.rounding)
        });
        let wanted = Encoding::of(self.dtype).expect("it is a float");
        for (at, to) in pairs {
            let value = (self.element(at) - zero) * scale;
            let value = rounded(value, rounding);
            match wanted {
                Encoding::F32 => to.copy_from_slice(&value.to_le_bytes()),
                Encoding::F16 => to.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
                Encoding::BF16 => to.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
                Encoding::I8 | Encoding::U8 | Encoding::I4 | Encoding::U4 => {
                    unreachable!("integers are only copied")
                }
            }
        }
    }

    #[inline(always)]
    fn element(&self, at: usize) -> f32 {
        match self.format.encoding {
            Encoding::F32 => f32::from_le_bytes(self.bytes(at)),
            Encoding::F16 => f16::from_le_bytes(self.bytes(at)).into(),
            Encoding::BF16 => bf16::from_le_bytes(self.bytes(at)).into(),
            Encoding::I8 => self.memory[at].cast_signed().into(),
            Encoding::U8 => self.memory[at].into(),
            Encoding::I4 => Unpack::sign_extended(Unpack::nibble(self.memory, at)).into(),
            Encoding::U4 => Unpack::nibble(self.memory, at).into(),
        }
    }

    #[inline(always)]
    fn bytes<const N: usize>(&self, at: usize) -> [u8; N] {
        self.memory.as_chunks().0[at]
    }
}
