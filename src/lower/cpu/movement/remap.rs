//! A [`Remap`], a row of the output at a time.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::remap::{OUTSIDE, Remap, RemappedAxis};
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::dtypes::with_bits;
use crate::lower::table::Lazy;

pub(crate) fn copy_remapped(
    cx: &mut Lowering<'_>,
    Remap(mut outer): Remap,
    from: Slot,
    filler: Slot,
) {
    let block = outer.pop_if(|axis| axis.sources.is_none()).map_or(1, |axis| axis.input);
    let inner = outer.pop().expect("some axis changes");
    let tables = Lazy::new(move || {
        let outer = outer.iter().map(Table::of).collect::<Result<Vec<_>>>()?;
        Ok((outer, Row::new(Table::of(&inner)?, block)))
    });
    let write: Write = with_bits!(cx.output().dtype(), T => Row::write::<T>);
    cx.host_on(vec![from, filler], Slot::Output(0), move |args| {
        let (outer, row) = tables.get()?;
        copy_rows(args, outer, row, write);
        Ok(())
    });
}

/// A [`RemappedAxis`] whose table has been filled.
struct Table {
    input: usize,
    output: usize,
    /// Empty for an axis that is left as it is.
    sources: Vec<u32>,
}

impl Table {
    fn of(&RemappedAxis { input, output, ref sources }: &RemappedAxis) -> Result<Self> {
        let sources = sources.as_ref().map_or(Ok(Vec::new()), |it| it.get().cloned())?;
        Ok(Self { input, output, sources })
    }

    fn source(&self, position: usize) -> Option<usize> {
        self.sources.get(position).map_or(Some(position), |&it| (it != OUTSIDE).then_some(it as _))
    }
}

fn copy_rows(args: &mut Args<'_>, outer: &[Table], row: &Row, write: Write) {
    let (from, filler) = (args.input::<u8>(0), args.input::<u8>(1));
    let [read, written] = [row.axis.input, row.axis.output].map(|it| it * row.block * filler.len());
    args.threads.split(args.output::<u8>(0), written, |start, out| {
        let mut previous = None;
        for (index, at) in (start / written..).zip((0..out.len()).step_by(written)) {
            let source = source_row(outer, index);
            if previous.replace(source) == Some(source) {
                out.copy_within(at - written..at, at);
            } else {
                let from = source.map_or(&[][..], |source| &from[source * read..][..read]);
                write(row, &mut out[at..][..written], from, filler);
            }
        }
    });
}

fn source_row(outer: &[Table], mut index: usize) -> Option<usize> {
    let (mut source, mut stride) = (0, 1);
    for axis in outer.iter().rev() {
        source += axis.source(index % axis.output)? * stride;
        (index, stride) = (index / axis.output, stride * axis.input);
    }
    Some(source)
}

/// The innermost axis that changes.
struct Row {
    axis: Table,
    /// The elements at each of its positions.
    block: usize,
    /// The longest stretch of positions with consecutive sources.
    straight: Range<usize>,
}

type Write = fn(&Row, &mut [u8], &[u8], &[u8]);

impl Row {
    fn new(axis: Table, block: usize) -> Self {
        let (mut straight, mut start) = (0..0, 0);
        for run in axis.sources.chunk_by(|&a, &b| b != OUTSIDE && a.checked_add(1) == Some(b)) {
            if run[0] != OUTSIDE && run.len() > straight.len() {
                straight = start..start + run.len();
            }
            start += run.len();
        }
        Self { axis, block, straight }
    }

    /// `from` is empty if the whole row is outside.
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    fn write<T: Pod>(&self, to: &mut [u8], from: &[u8], filler: &[u8]) {
        let (Self { axis: Table { sources, .. }, block, straight }, filler) =
            (self, cast_slice::<_, T>(filler)[0]);
        let to = cast_slice_mut::<_, T>(to);
        if from.is_empty() {
            return to.fill(filler);
        }
        let from = cast_slice::<_, T>(from);
        let mut copy = |positions: Range<usize>| {
            let (source, to) = (sources[positions.start], &mut to[positions.start * block..]);
            let to = &mut to[..positions.len() * block];
            match source {
                OUTSIDE => to.fill(filler),
                _ => to.copy_from_slice(&from[source as usize * block..][..to.len()]),
            }
        };
        if !straight.is_empty() {
            copy(straight.clone());
        }
        let rest = [0..straight.start, straight.end..sources.len()];
        if *block > 1 {
            return rest.into_iter().flatten().for_each(|at| copy(at..at + 1));
        }
        for part in rest {
            for (to, &source) in to[part.clone()].iter_mut().zip(&sources[part]) {
                *to = *from.get(source as usize).unwrap_or(&filler);
            }
        }
    }
}
