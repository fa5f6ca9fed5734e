//! Copying a tensor through a table for each axis, which says where each position comes from.

use std::ops::Range;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::lowering::{Launch, words};
use super::{Lowering, Slot, table, with_bits};
use crate::backend::cpu::Args;
use crate::base::error::{Result, unsupported};
use crate::base::tensor::Tensor;
use crate::kernel::{Template, wgsl};

/// In a table, a position that takes the filler.
const OUTSIDE: u32 = u32::MAX;

/// The axes so far, outermost first.
#[derive(Default)]
pub(super) struct Remap(Vec<Axis>);

struct Axis {
    input: usize,
    output: usize,
    /// Empty for an axis that is left as it is.
    sources: Vec<u32>,
}

impl Axis {
    fn source(&self, position: usize) -> Option<usize> {
        self.sources.get(position).map_or(Some(position), |&it| (it != OUTSIDE).then_some(it as _))
    }
}

impl Remap {
    /// Adds an axis whose `output` positions each have a source below `input`, or else the filler.
    pub fn push(
        &mut self,
        [input, output]: [usize; 2],
        source: &dyn Fn(usize) -> Option<usize>,
    ) -> Result<()> {
        if input == output && (0..output).all(|at| source(at) == Some(at)) {
            let len = input * self.0.pop_if(|it| it.sources.is_empty()).map_or(1, |it| it.input);
            self.0.push(Axis { input: len, output: len, sources: Vec::new() });
        } else if input.max(output) >= OUTSIDE as usize {
            return Err(unsupported!("an axis of {} is too long", input.max(output)));
        } else {
            let sources = table(output, |at| source(at).map_or(OUTSIDE, |it| it as u32))?;
            self.0.push(Axis { input, output, sources });
        }
        Ok(())
    }

    pub fn changes_nothing(&self) -> bool {
        self.0.iter().all(|axis| axis.sources.is_empty())
    }

    /// Emits the copy, unless it [changes nothing](Self::changes_nothing). `filler` is one element.
    pub fn lower(mut self, cx: &mut Lowering<'_>, from: Slot, filler: Slot) -> Result<()> {
        let (dtype, inputs) = (cx.output().dtype().bits(), vec![from, filler]);
        if cx.on_cpu() {
            let block = self.0.pop_if(|axis| axis.sources.is_empty()).map_or(1, |axis| axis.input);
            let row = Row::new(self.0.pop().expect("some axis changes"), block);
            let write: Write = with_bits!(dtype, T => Row::write::<T>);
            cx.host_on(inputs, Slot::Output(0), move |args| self.run(args, &row, write));
            return Ok(());
        }

        let (mut params, mut tables) = (words([cx.output().len(), self.0.len(), 0, 0]), Vec::new());
        for axis in self.0.iter().rev() {
            let table = if axis.sources.is_empty() { OUTSIDE as usize } else { tables.len() };
            params.extend(words([axis.input, axis.output, table, 0]));
            tables.extend_from_slice(&axis.sources);
        }
        let tables = Tensor::from_vec([tables.len()], tables)?;
        let template = Template::new("remap", dtype)
            .input("a", dtype)
            .input("filler", dtype)
            .input("tables", tables.dtype())
            .include(wgsl!("movement/remap"));
        let inputs = vec![from, filler, cx.constant(&tables)];
        cx.map(Launch { inputs, ..Launch::new(template, 0, params) });
        Ok(())
    }

    /// With only the axes outside `row` left.
    fn run(&self, args: &mut Args<'_>, row: &Row, write: Write) -> Result<()> {
        let (from, filler) = (args.input::<u8>(0), args.input::<u8>(1));
        let [read, written] =
            [row.axis.input, row.axis.output].map(|it| it * row.block * filler.len());
        args.threads.split(args.output::<u8>(0), written, |start, out| {
            let mut previous = None;
            for (index, at) in (start / written..).zip((0..out.len()).step_by(written)) {
                let source = self.source(index);
                if previous.replace(source) == Some(source) {
                    out.copy_within(at - written..at, at);
                } else {
                    let from = source.map_or(&[][..], |source| &from[source * read..][..read]);
                    write(row, &mut out[at..][..written], from, filler);
                }
            }
        });
        Ok(())
    }

    fn source(&self, mut index: usize) -> Option<usize> {
        let (mut source, mut stride) = (0, 1);
        for axis in self.0.iter().rev() {
            source += axis.source(index % axis.output)? * stride;
            (index, stride) = (index / axis.output, stride * axis.input);
        }
        Some(source)
    }
}

/// The innermost axis that changes.
struct Row {
    axis: Axis,
    /// The elements at each of its positions.
    block: usize,
    /// The longest stretch of positions with consecutive sources.
    straight: Range<usize>,
}

type Write = fn(&Row, &mut [u8], &[u8], &[u8]);

impl Row {
    fn new(axis: Axis, block: usize) -> Self {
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
        let (Self { axis: Axis { sources, .. }, block, straight }, filler) =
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
