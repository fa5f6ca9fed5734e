//! Gathers and scatters.

mod indices;
pub(crate) mod packed;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use indices::Indices;

use super::dtypes::with_bits;
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::lower::common::index::{Gathering, RowBlocks, scatter_slots};
use crate::lower::context::{Lowering, Slot};
use crate::lower::walk::Walk;
use crate::ops::{Gather, ReplaceSlice, Scatter, ScatterMode};

pub(crate) fn gather(operator: &Gather, cx: &mut Lowering<'_>) -> Result<()> {
    let Gathering { walk, tuples, inner, .. } = Gathering::new(operator, cx)?;
    let pick: fn(&mut Args<'_>, &_, &Indices<'_>, _) =
        with_bits!(cx.output().dtype(), T => pick::<T>);
    cx.host(2, move |args| {
        pick(args, &walk, &tuples.checked(args.input(1))?, inner);
        Ok(())
    });
    Ok(())
}

fn pick<T: Pod + Send + Sync>(
    args: &mut Args<'_>,
    walk: &Walk<2>,
    indices: &Indices<'_>,
    inner: usize,
) {
    let (data, strides) = (args.input::<T>(0), walk.inner_strides().map(isize::unsigned_abs));
    args.threads.split(args.output::<T>(0), 16, |first, out| {
        walk.for_each_run(first..first + out.len(), |run, [offset, tuple]| {
            let source = |step: usize| {
                let position = indices.locate(tuple as usize + step * strides[1]);
                offset as usize + step * strides[0] + position * inner
            };
            let to = &mut out[run];
            match strides {
                [1, 0] => to.copy_from_slice(&data[source(0)..][..to.len()]),
                _ => (0..).zip(to).for_each(|(step, to)| *to = data[source(step)]),
            }
        });
    });
}

pub(crate) fn scatter(&Scatter(mode): &Scatter, cx: &mut Lowering<'_>) -> Result<()> {
    let (tuples, [_, inner]) = scatter_slots(cx)?;
    let bytes = inner * cx.output().dtype().size();
    cx.start_from_input();
    let update = updater(mode, cx.output().dtype());
    cx.host_on(vec![Slot::Input(1), Slot::Input(2)], Slot::Output(0), move |args| {
        let (indices, updates) = (tuples.checked(args.input(0))?, args.input::<u8>(1));
        let out = args.output::<u8>(0);
        for (tuple, slice) in updates.chunks_exact(bytes).enumerate() {
            update(&mut out[indices.locate(tuple) * bytes..][..bytes], slice);
        }
        Ok(())
    });
    Ok(())
}

fn updater(mode: ScatterMode, dtype: DType) -> fn(&mut [u8], &[u8]) {
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    fn each<T: Pod>(to: &mut [u8], from: &[u8], combine: impl Fn(T, T) -> T) {
        let pairs = cast_slice_mut(to).iter_mut().zip(cast_slice(from));
        pairs.for_each(|(x, &y)| *x = combine(*x, y));
    }
    match (mode, dtype.is_float()) {
        (ScatterMode::Add, true) => |to, from| each(to, from, |x: f32, y| x + y),
        (ScatterMode::Mul, true) => |to, from| each(to, from, |x: f32, y| x * y),
        (ScatterMode::Max, true) => {
            |to, from| each(to, from, |x: f32, y| if y > x || y.is_nan() { y } else { x })
        }
        (ScatterMode::Min, true) => {
            |to, from| each(to, from, |x: f32, y| if y < x || y.is_nan() { y } else { x })
        }
        (ScatterMode::Add, false) => |to, from| each(to, from, i64::wrapping_add),
        (ScatterMode::Mul, false) => |to, from| each(to, from, i64::wrapping_mul),
        (ScatterMode::Max, false) => |to, from| each(to, from, i64::max),
        (ScatterMode::Min, false) => |to, from| each(to, from, i64::min),
        _ => <[u8]>::copy_from_slice,
    }
}

pub(crate) fn replace_slice(operator: &ReplaceSlice, cx: &mut Lowering<'_>) -> Result<()> {
    let blocks = RowBlocks::new(operator, cx)?;
    cx.start_from_input();
    let RowBlocks { per_start, len, rows, row_bytes } = blocks;
    let is_wide = cx.inputs[2].ty.dtype() == DType::I64;
    cx.host_on(vec![Slot::Input(1), Slot::Input(2)], Slot::Output(0), move |args| {
        let (values, starts) = (args.input::<u8>(0), args.input::<u8>(1));
        let all = args.output::<u8>(0).chunks_exact_mut(len * row_bytes);
        for (index, (to, from)) in all.zip(values.chunks_exact(rows * row_bytes)).enumerate() {
            let start = match is_wide {
                true => bytemuck::cast_slice::<u8, i64>(starts)[index / per_start],
                false => bytemuck::cast_slice::<u8, i32>(starts)[index / per_start].into(),
            };
            if !(0..=(len - rows) as i64).contains(&start) {
                return Err(blocks.misfit(start));
            }
            to[start as usize * row_bytes..][..from.len()].copy_from_slice(from);
        }
        Ok(())
    });
    Ok(())
}
