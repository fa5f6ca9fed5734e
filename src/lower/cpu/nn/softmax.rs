//! Softmax, and its logarithm.

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::reduce::sums::{BLOCK, extreme, sum};
use crate::ops::Softmax;
use crate::platform::simd;

pub(crate) fn softmax(operator: &Softmax, cx: &mut Lowering<'_>) -> Result<()> {
    let [_, len, inner] = operator.sizes(cx.output().shape())?;
    let normalise = if operator.log { log_softmax_rows } else { softmax_rows };
    if inner == 1 {
        cx.host(1, move |args| normalise(args, len));
    } else {
        // The vector code wants rows, so the axis is moved last and back again.
        let [rows, normalised] = [(); 2].map(|()| cx.scratch(cx.output().bytes()));
        cx.host_on(vec![Slot::Input(0)], rows, move |args| transpose(args, len, inner));
        cx.host_on(vec![rows], normalised, move |args| normalise(args, len));
        cx.host_on(vec![normalised], Slot::Output(0), move |args| transpose(args, inner, len));
    }
    Ok(())
}

fn softmax_rows(args: &mut Args<'_>, len: usize) -> Result<()> {
    let from = args.input::<f32>(0);
    args.threads.split_weighted(args.output::<f32>(0), len, 8, |start, to| {
        for (to, from) in to.chunks_exact_mut(len).zip(from[start..].chunks_exact(len)) {
            to.copy_from_slice(from);
            simd::run(rten_vecmath::Softmax::new_mut(to));
            if len > BLOCK {
                // The library's sum has no blocks.
                let correction = sum(to).recip() as f32;
                to.iter_mut().for_each(|x| *x *= correction);
            }
        }
    });
    Ok(())
}

fn log_softmax_rows(args: &mut Args<'_>, len: usize) -> Result<()> {
    let from = args.input::<f32>(0);
    args.threads.split_weighted(args.output::<f32>(0), len, 8, |start, to| {
        for (to, from) in to.chunks_exact_mut(len).zip(from[start..].chunks_exact(len)) {
            let largest = extreme(from, true);
            to.iter_mut().zip(from).for_each(|(to, x)| *to = x - largest);
            simd::map_in_place(&rten_vecmath::Exp {}, to);
            // The largest term is 1. Without it, the sum keeps the digits of a small loss.
            to.iter_mut().filter(|term| **term == 1.0).take(1).for_each(|term| *term = 0.0);
            let log = (sum(to) as f32).ln_1p();
            to.iter_mut().zip(from).for_each(|(to, x)| *to = x - largest - log);
        }
    });
    Ok(())
}

/// Transposes each of a stack of matrices.
fn transpose(args: &mut Args<'_>, rows: usize, columns: usize) -> Result<()> {
    let from = args.input::<f32>(0);
    args.threads.split(args.output::<f32>(0), rows, |start, to| {
        for (index, to) in (start / rows..).zip(to.chunks_exact_mut(rows)) {
            let column = from[index / columns * rows * columns + index % columns..].iter();
            to.iter_mut().zip(column.step_by(columns)).for_each(|(to, &from)| *to = from);
        }
    });
    Ok(())
}
