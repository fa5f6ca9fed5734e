//! Moving the channels of a tensor to the end, and back.

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::tensor::TensorType;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::dtypes::with_bits;
use crate::platform::simd::transpose_quads;

/// Of each of a stack of matrices.
#[derive(Clone, Copy)]
pub(crate) struct Transposition {
    rows: usize,
    columns: usize,
    dtype: DType,
}

impl Transposition {
    /// What puts the channels last, unless that would move nothing.
    pub fn to_last(ty: &TensorType) -> Option<Self> {
        let [_, rows, ref spatial @ ..] = *ty.shape() else { return None };
        let columns = spatial.iter().product();
        (ty.len() > 0 && rows > 1 && columns > 1).then(|| Self { rows, columns, dtype: ty.dtype() })
    }

    pub fn reversed(self) -> Self {
        Self { rows: self.columns, columns: self.rows, ..self }
    }

    pub fn emit(self, cx: &mut Lowering<'_>, from: Slot, to: Slot) {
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
#[cfg_attr(for_size, optimize(speed), inline(never))]
pub(crate) unsafe fn transpose<T: Copy>(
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
