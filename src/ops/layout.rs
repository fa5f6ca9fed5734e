//! Tensors whose channels are last in memory.
//!
//! The CPU's convolutions run their vectors along the channels, so they want a pixel's channels
//! side by side. A tensor's shape never says so: it is for its writer and readers to agree.

use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use super::{Lowering, Operand, Slot, with_bits};
use crate::backend::cpu::Args;
use crate::error::Result;
use crate::simd::transpose_quads;
use crate::tensor::TensorType;

/// An operator that, on the CPU, can read either layout and write channels last.
pub(crate) trait ChannelsLast {
    /// As [`Operator::lower`](super::Operator::lower). [`Lowering::is_last`] tells of the inputs.
    fn lower_last(&self, cx: &mut Lowering<'_>) -> Result<()>;
}

/// Lowers an operator for inputs and an output whose channels are last or not, as stated.
pub(super) fn lower(
    operator: &dyn ChannelsLast,
    cx: &mut Lowering<'_>,
    inputs: &[bool],
    output: bool,
) -> Result<()> {
    let ty = cx.output();
    let transposition = Transposition::to_last(ty).filter(|_| !output);
    let to = transposition.map_or(Slot::Output(0), |_| cx.scratch(ty.bytes()));
    cx.redirected(cx.inputs, &[], (to, ty), &|cx| {
        cx.channels_last = inputs.to_vec();
        operator.lower_last(cx)
    })?;
    if let Some(transposition) = transposition {
        transposition.reversed().emit(cx, to, Slot::Output(0));
    }
    Ok(())
}

/// A tensor as one of `rank` axes with its channels last, and with the shape that it has in memory.
pub(super) fn bring(
    cx: &mut Lowering<'_>,
    mut slot: Slot,
    operand: &Operand,
    is_last: bool,
    rank: usize,
) -> Result<(Slot, Operand)> {
    let shape = [&vec![1; rank - operand.ty.rank()], operand.shape()].concat();
    let ty = TensorType::new(operand.ty.dtype(), &shape)?;
    if !is_last || operand.ty.rank() < rank {
        let back = Transposition::to_last(&operand.ty).filter(|_| is_last);
        let steps = [back.map(Transposition::reversed), Transposition::to_last(&ty)];
        for step in steps.into_iter().flatten() {
            let from = std::mem::replace(&mut slot, cx.scratch(ty.bytes()));
            step.emit(cx, from, slot);
        }
    }
    let value = operand.value.clone().filter(|_| ty.len() == 1);
    Ok((slot, Operand { value, ..Operand::unknown(in_memory(&ty)?) }))
}

/// The type with its second axis moved to the end.
pub(super) fn in_memory(ty: &TensorType) -> Result<TensorType> {
    let mut shape = ty.shape().to_vec();
    if let [_, rest @ .., _] = &mut shape[..]
        && !rest.is_empty()
    {
        shape[1..].rotate_left(1);
    }
    TensorType::new(ty.dtype(), &shape)
}

/// Of each of a stack of matrices.
#[derive(Clone, Copy)]
struct Transposition {
    rows: usize,
    columns: usize,
    dtype: crate::dtype::DType,
}

impl Transposition {
    /// What puts the channels last, unless that would move nothing.
    fn to_last(ty: &TensorType) -> Option<Self> {
        let [_, rows, ref spatial @ ..] = *ty.shape() else { return None };
        let columns = spatial.iter().product();
        (ty.len() > 0 && rows > 1 && columns > 1).then(|| Self { rows, columns, dtype: ty.dtype() })
    }

    fn reversed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    fn emit(self, cx: &mut Lowering<'_>, from: Slot, to: Slot) {
        cx.host_on(vec![from], to, move |args| {
            self.run(args);
            Ok(())
        });
    }

    /// Goes by squares, so that both sides use whole cache lines.
    fn run(&self, args: &mut Args<'_>) {
        const SIDE: usize = 64;
        let Self { rows, columns, dtype } = *self;
        let (from, threads, to) = (args.input::<u8>(0), args.threads, args.output::<u8>(0));
        assert_eq!(from.len(), to.len());
        let (down, across, size) = (rows.div_ceil(SIDE), columns.div_ceil(SIDE), dtype.size());
        let (count, to) = (to.len() / (rows * columns * size), AtomicPtr::new(to.as_mut_ptr()));
        threads.run(count * across * down, &|index, _| {
            let (row, column) = (index % down * SIDE, index / down % across * SIDE);
            let matrix = index / (down * across) * rows * columns;
            let sides = [SIDE.min(rows - row), SIDE.min(columns - column)];
            // SAFETY: the square is within its matrix, and no two indices give the same one.
            unsafe {
                let from = from.as_ptr().add((matrix + row * columns + column) * size);
                let to = to.load(Relaxed).add((matrix + column * rows + row) * size);
                with_bits!(dtype, T => transpose::<T>(from.cast(), columns, to.cast(), rows, sides));
            }
        });
    }
}

/// Sets `to[c * to_stride + r]` to `from[r * from_stride + c]`.
///
/// # Safety
/// All of those must be in bounds.
pub(super) unsafe fn transpose<T: Copy>(
    from: *const T,
    from_stride: usize,
    to: *mut T,
    to_stride: usize,
    [rows, columns]: [usize; 2],
) {
    let in_quads = |len: usize| if size_of::<T>() == 4 { len / 4 * 4 } else { 0 };
    // SAFETY: the loops keep within `rows` and `columns`.
    unsafe {
        for column in (0..in_quads(columns)).step_by(4) {
            for row in (0..in_quads(rows)).step_by(4) {
                let (from, to) =
                    (from.add(row * from_stride + column), to.add(column * to_stride + row));
                transpose_quads(from.cast(), from_stride, to.cast(), to_stride);
            }
        }
        for row in 0..rows {
            let done = if row < in_quads(rows) { in_quads(columns) } else { 0 };
            for column in done..columns {
                *to.add(column * to_stride + row) = *from.add(row * from_stride + column);
            }
        }
    }
}
