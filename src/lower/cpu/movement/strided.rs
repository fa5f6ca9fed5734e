//! Copying a strided view of a tensor.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::lower::common::movement::View;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::dtypes::with_bits;
use crate::lower::cpu::layout::transposition::transpose;
use crate::lower::walk::{Axis, Walk};

pub(crate) fn copy_view(cx: &mut Lowering<'_>, view: View, dtype: DType, from: Slot, to: Slot) {
    let (start, walk) = (view.start, Walk::new(view.axes));
    let (rows, Axis { len, strides: [stride] }) = walk.split_inner();
    if stride > 1 && rows.len() > 1 && rows.inner_strides() == [1] {
        let square: Square = with_bits!(dtype, T => square::<T>);
        let rows = Transposed { start, rows, len, stride: stride as usize, size: dtype.size() };
        return cx.host_on(vec![from], to, move |args| rows.copy(args, square));
    }
    let copy: fn(&mut Args<'_>, _, &_) = with_bits!(dtype, T => copy::<T>);
    cx.host_on(vec![from], to, move |args| {
        copy(args, start, &walk);
        Ok(())
    });
}

fn copy<T: Pod + Send + Sync>(args: &mut Args<'_>, start: isize, walk: &Walk<1>) {
    let from = args.input::<T>(0);
    let [stride] = walk.inner_strides();
    args.threads.split(args.output::<T>(0), 16, |first, to| {
        walk.for_each_run(first..first + to.len(), |run, [offset]| {
            let (to, at) = (&mut to[run], start + offset);
            match stride {
                0 => to.fill(from[at as usize]),
                1 => to.copy_from_slice(&from[at as usize..][..to.len()]),
                _ => (0..).zip(to).for_each(|(step, to)| *to = from[(at + step * stride) as usize]),
            }
        });
    });
}

/// A view whose rows are neighbouring columns of the input.
struct Transposed {
    start: isize,
    rows: Walk<1>,
    /// Of a row.
    len: usize,
    stride: usize,
    /// Of an element.
    size: usize,
}

impl Transposed {
    /// Goes by squares, so that both sides use whole cache lines.
    fn copy(&self, args: &mut Args<'_>, square: Square) -> Result<()> {
        const SIDE: usize = 64;
        let (&Self { start, len, stride, size, .. }, from) = (self, args.input::<u8>(0));
        let width = len * size;
        args.threads.split(args.output::<u8>(0), 16 * width, |first, to| {
            self.rows.for_each_run(first / width..(first + to.len()) / width, |run, [offset]| {
                for row in (0..run.len()).step_by(SIDE) {
                    for column in (0..len).step_by(SIDE) {
                        let from =
                            &from[((start + offset) as usize + column * stride + row) * size..];
                        let to = &mut to[(run.start + row) * width + column * size..];
                        let sides = [len - column, run.len() - row].map(|side| side.min(SIDE));
                        square(from, stride, to, len, sides);
                    }
                }
            });
        });
        Ok(())
    }
}

type Square = fn(&[u8], usize, &mut [u8], usize, [usize; 2]);

/// Transposes some rows and columns at the start of `from`.
fn square<T: Pod>(
    from: &[u8],
    from_stride: usize,
    to: &mut [u8],
    to_stride: usize,
    sides: [usize; 2],
) {
    let [rows, columns] = sides;
    let from = &cast_slice::<_, T>(from)[..(rows - 1) * from_stride + columns];
    let to = &mut cast_slice_mut::<_, T>(to)[..(columns - 1) * to_stride + rows];
    // SAFETY: the slices reach the last element on each side.
    unsafe { transpose(from.as_ptr(), from_stride, to.as_mut_ptr(), to_stride, sides) }
}
