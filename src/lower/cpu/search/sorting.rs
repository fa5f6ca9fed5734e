//! TopK and Unique, which sort positions by integer keys.

use std::sync::Arc;

use super::rank;
use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::reduce::along;
use crate::lower::common::search::widest_input;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{TopK, Unique};
use crate::platform::sort_by_key;

/// The elements of a task's first input, as integers in the same order.
#[derive(Clone, Copy)]
enum Keys<'a> {
    Floats(&'a [f32]),
    Integers(&'a [i64]),
}

impl<'a> Keys<'a> {
    fn of(args: &Args<'a>, is_float: bool) -> Self {
        if is_float { Self::Floats(args.input(0)) } else { Self::Integers(args.input(0)) }
    }

    fn at(self, offset: usize) -> i64 {
        match self {
            Self::Floats(all) => rank(all[offset]),
            Self::Integers(all) => all[offset],
        }
    }
}

pub(crate) fn top_k(&TopK { axis, largest }: &TopK, cx: &mut Lowering<'_>) -> Result<()> {
    let [outer, len, inner] = along(&cx.inputs[0], axis)?;
    let (k, (from, dtype)) = (cx.output().len() / (outer * inner), widest_input(cx)?);
    let flip = -i64::from(largest);
    let pairs = cx.scratch(len * size_of::<[i64; 2]>());
    emit(cx, from, vec![Slot::Output(0), pairs], move |args| {
        let keys = Keys::of(args, dtype.is_float());
        let [to, pairs] = integer_outputs(args);
        let (pairs, _) = pairs.as_chunks_mut();
        for line in 0..outer * inner {
            let (block, column) = (line / inner, line % inner);
            for (at, pair) in pairs.iter_mut().enumerate() {
                *pair = [keys.at((block * len + at) * inner + column) ^ flip, at as i64];
            }
            pairs.select_nth_unstable(k - 1);
            pairs[..k].sort_unstable();
            for (at, [_, index]) in pairs[..k].iter().enumerate() {
                to[(block * k + at) * inner + column] = *index;
            }
        }
        Ok(())
    });
    Ok(())
}

pub(crate) fn unique(&Unique { axis, sorted }: &Unique, cx: &mut Lowering<'_>) -> Result<()> {
    let ([outer, len, inner], (from, dtype)) = (along(&cx.inputs[0], axis)?, widest_input(cx)?);
    emit(cx, from, (0..3).map(Slot::Output).collect(), move |args| {
        let keys = Keys::of(args, dtype.is_float());
        let slice = |&at: &usize| {
            (0..outer * inner).map(move |it| keys.at((it / inner * len + at) * inner + it % inner))
        };
        let mut order = Vec::from_iter(0..len);
        order.sort_unstable_by(|a, b| slice(a).cmp(slice(b)).then(a.cmp(b)));
        let mut groups = Vec::from_iter(order.chunk_by(|a, b| slice(a).eq(slice(b))));
        if !sorted {
            sort_by_key(&mut groups, |group| group[0]);
        }

        let [firsts, inverse, counts] = integer_outputs(args);
        firsts.fill(0);
        counts.fill(0);
        for (number, group) in groups.into_iter().enumerate() {
            (firsts[number], counts[number]) = (group[0] as i64, group.len() as i64);
            group.iter().for_each(|&at| inverse[at] = number as i64);
        }
        Ok(())
    });
    Ok(())
}

fn integer_outputs<'a, const N: usize>(args: &'a mut Args<'_>) -> [&'a mut [i64]; N] {
    let (_, mut outputs) = args.all();
    std::array::from_fn(|_| bytemuck::cast_slice_mut(outputs.next().expect("the task has them")))
}

fn emit(
    cx: &mut Lowering<'_>,
    input: Slot,
    outputs: Vec<Slot>,
    run: impl Fn(&mut Args<'_>) -> Result<()> + Send + Sync + 'static,
) {
    cx.host_task(vec![input], outputs, Arc::new(run));
}
