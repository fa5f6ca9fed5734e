//! Running an [`Executable`] over the workgroups of a dispatch.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use super::frame::{Frame, MAX_SOURCES};
use super::program::{Input, LANES, Row, Source};
use super::{Executable, interpret};
use crate::base::error::{Error, Result, unsupported};

/// The most invocations of a row that run without asking whether to stop, unless they loop.
const SPAN: u64 = 1 << 13;

/// The memory behind one binding.
#[derive(Clone, Copy)]
pub(crate) struct Buffer {
    /// Aligned to four bytes.
    pub bytes: *mut [u8],
    /// The size that `arrayLength` goes by.
    pub bound_size: usize,
}

// SAFETY: the pointer is followed only within `Grid::run`, whose caller answers for the memory.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// One thread's working memory. It serves any program, and only grows.
#[derive(Default)]
pub(crate) struct Scratch {
    workgroup: Vec<Line>,
    private: Vec<Line>,
    /// The interpreter's.
    registers: Vec<Row>,
}

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line(Row);

/// A dispatch, divided into batches that threads can share out: its workgroups if the program is
/// grouped, and otherwise its strips.
pub(crate) struct Grid {
    executable: Arc<Executable>,
    buffers: Vec<Buffer>,
    inputs: Vec<u32>,
    /// In workgroups if the program is grouped, and otherwise in invocations.
    extent: [u64; 3],
    batches_per_row: u64,
    batches: u64,
}

/// A run was told to stop before it had ended.
pub(crate) struct Stopped;

impl Grid {
    /// `buffers` are for [`Executable::bindings`].
    pub fn new(
        executable: Arc<Executable>,
        buffers: Vec<Buffer>,
        workgroups: [u32; 3],
    ) -> Result<Self> {
        let program = &executable.program;
        let (size, step) =
            if program.is_grouped { ([1; 3], 1) } else { (program.workgroup_size, program.width) };
        let extent = [0, 1, 2].map(|axis| u64::from(workgroups[axis]) * u64::from(size[axis]));
        let batches_per_row = extent[0].div_ceil(step.into());
        let batches = (batches_per_row.checked_mul(extent[1]))
            .and_then(|it| it.checked_mul(extent[2]))
            .ok_or_else(|| unsupported!("{workgroups:?} workgroups are too many"))?;
        let word = |count: usize| count.try_into().unwrap_or(u32::MAX);
        let inputs = program.inputs.iter().map(|&input| match input {
            Input::GroupCount(axis) => workgroups[axis],
            Input::ArrayLength { buffer, offset, stride } => {
                let size = buffers[buffer as usize].bound_size;
                word(size.saturating_sub(offset as usize) / stride as usize)
            }
            Input::Capacity { buffer, end, stride } => {
                let room = buffers[buffer as usize].bytes.len().checked_sub(end as usize);
                room.map_or(0, |room| word(room / stride as usize + 1))
            }
        });
        let inputs = inputs.collect();
        Ok(Self { executable, buffers, inputs, extent, batches_per_row, batches })
    }

    pub fn batches(&self) -> u64 {
        self.batches
    }

    /// Roughly the simple operations in a batch. There is no telling for one that loops.
    pub fn batch_cost(&self) -> Option<usize> {
        let Executable { program, cost, .. } = &*self.executable;
        let lanes = if program.is_grouped { program.invocations() } else { program.width };
        (!program.has_loop).then_some(cost.saturating_mul(lanes as usize))
    }

    /// Makes `scratch` large enough for [`run`](Self::run).
    pub fn reserve(&self, scratch: &mut Scratch) -> Result<()> {
        fn grow<T: Copy + Default>(items: &mut Vec<T>, len: usize) -> Result<()> {
            let missing = len.saturating_sub(items.len());
            let refused = |_| Error::out_of_memory(len * size_of::<T>(), "the system refused");
            items.try_reserve_exact(missing).map_err(refused)?;
            items.resize(items.len() + missing, T::default());
            Ok(())
        }
        let Executable { program, compiled, .. } = &*self.executable;
        grow(&mut scratch.workgroup, (program.workgroup_words as usize).div_ceil(LANES))?;
        grow(&mut scratch.private, (program.all_private_words() as usize).div_ceil(LANES))?;
        grow(&mut scratch.registers, compiled.as_ref().map_or(interpret::registers(program), |_| 0))
    }

    /// Runs some of the batches, and asks `should_stop` every millisecond or so.
    ///
    /// # Safety
    /// The buffers must be valid, and one that the kernel can write must overlap no other. Nothing
    /// else may write to them, or read those that are written, except for other calls of this
    /// function; and then no call may say that it `is_alone`.
    pub unsafe fn run(
        &self,
        mut batches: Range<u64>,
        scratch: &mut Scratch,
        is_alone: bool,
        should_stop: &dyn Fn() -> bool,
    ) -> Result<(), Stopped> {
        let Executable { program, compiled, .. } = &*self.executable;
        let mut frame = Frame {
            rows: Default::default(),
            zero: 0,
            origin: [0; 3],
            count: program.invocations(),
            request: 0,
            active: 0,
            is_stopped: 0,
            inputs: self.inputs.as_ptr(),
            starts: [ptr::null_mut(); MAX_SOURCES],
            lens: [0; MAX_SOURCES],
            program,
            is_alone,
            should_stop,
        };
        let words = |lines: &mut [Line], count: usize| {
            ptr::from_mut(&mut bytemuck::cast_slice_mut::<_, u8>(lines)[..count * 4])
        };
        let workgroup = words(&mut scratch.workgroup, program.workgroup_words as usize);
        let private = words(&mut scratch.private, program.all_private_words() as usize);
        let constants = ptr::from_ref(bytemuck::cast_slice(&program.constants)).cast_mut();
        frame.set_source(Source::Workgroup, workgroup);
        frame.set_source(Source::Private, private);
        frame.set_source(Source::Constants, constants);
        for (n, _) in (0..).zip(&program.bindings) {
            frame.set_source(Source::Buffer(n), self.buffers[n as usize].bytes);
        }

        while !batches.is_empty() {
            if should_stop() {
                return Err(Stopped);
            }
            batches.start += self.aim(&mut frame, &batches);
            // SAFETY: it is borrowed from `scratch`, and no code is running.
            unsafe { (*workgroup).fill(0) };
            match compiled {
                // SAFETY: the frame has this program's inputs, and sources of the sizes that they give.
                Some(function) => unsafe { function.call(&mut frame) },
                None => interpret::run(&mut frame, &self.inputs, &mut scratch.registers),
            }
            if frame.is_stopped != 0 {
                return Err(Stopped);
            }
        }
        Ok(())
    }

    /// Points `frame` at the first of `batches`, and says how many of them it then covers.
    fn aim(&self, frame: &mut Frame<'_>, batches: &Range<u64>) -> u64 {
        let (column, row) =
            (batches.start % self.batches_per_row, batches.start / self.batches_per_row);
        let (y, z) = ((row % self.extent[1]) as u32, (row / self.extent[1]) as u32);
        if frame.program.is_grouped {
            frame.origin = [column as u32, y, z];
            return 1;
        }
        let width = u64::from(frame.program.width);
        let strips =
            (batches.end - batches.start).min(self.batches_per_row - column).min(SPAN / width);
        frame.origin = [(column * width) as u32, y, z];
        frame.count = (strips * width).min(self.extent[0] - column * width) as u32;
        strips
    }
}
