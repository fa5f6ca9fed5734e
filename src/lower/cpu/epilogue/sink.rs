//! An epilogue on the CPU, applied to each block of a product as it is finished.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{from_ref, null, slice_from_raw_parts_mut};
use std::sync::OnceLock;

use super::registers::{Destination, is_masked};
use super::steps::{PIECE, Rest, Steps};
use crate::backend::cpu::{Args, Inputs, Threads};
use crate::base::error::{Error, Result};
use crate::lower::common::elementwise::MAX_OPERANDS;
use crate::lower::common::epilogue::{Epilogue, NO_EPILOGUE};
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::elementwise::blocks::Buffers;
use crate::lower::cpu::linalg::tile::MAX_PANEL_WIDTH;
use crate::lower::walk::Walk;
use crate::ops::Fused;
use crate::platform::simd::{lanes, vectorised, zeroed};

/// What computes a product, with the help of its workspace.
type Task = dyn Fn(&Sink<'_>, &mut [f32]) -> Result<()> + Send + Sync;

/// Some columns of some rows of the output.
pub(crate) struct Block<'a> {
    /// Where each row starts, and the furthest of those.
    rows: &'a [usize],
    furthest: usize,
    /// At most a panel's.
    columns: Range<usize>,
}

impl<'a> Block<'a> {
    pub fn new(rows: &'a [usize], columns: Range<usize>) -> Self {
        let furthest = vectorised(
            #[inline(always)]
            || rows.iter().fold(0, |furthest, &row| row.max(furthest)),
        );
        Self { rows, furthest, columns }
    }

    /// Other columns of the same rows.
    pub fn at(&self, columns: Range<usize>) -> Self {
        Self { columns, ..*self }
    }
}

/// The memory of a task that computes a product, less the epilogue's.
pub(crate) struct TaskMemory {
    pub inputs: Vec<Slot>,
    /// A term for each column, which is added before all else.
    pub bias: Option<Slot>,
    /// The length of the output's rows.
    pub columns: usize,
    /// Floats for the task's own use.
    pub workspace: usize,
}

impl Epilogue<'_> {
    /// Emits the task `run`, which must write all of the output.
    pub fn host(&self, cx: &mut Lowering<'_>, memory: TaskMemory, run: Box<Task>) {
        let TaskMemory { mut inputs, bias, columns, workspace } = memory;
        inputs.extend(bias);
        let bias = bias.map(|_| inputs.len() - 1);
        // A part that is broadcast into the rest would be computed many times over.
        let is_fused = self.types.iter().all(|ty| ty.len() == cx.output().len());
        let epilogue = if is_fused { self } else { &NO_EPILOGUE };
        let steps = epilogue.compile(cx, bias, inputs.len(), columns);
        inputs.extend(epilogue.slots.iter().skip(1));

        let mut outputs = vec![Slot::Output(0)];
        outputs.extend((workspace > 0).then(|| cx.scratch(workspace * size_of::<f32>())));
        let run = std::sync::Arc::new(move |args: &mut Args<'_>| {
            let (inputs, threads, failure) = (args.inputs(), args.threads, OnceLock::new());
            let mut outputs = args.all().1.map(bytemuck::cast_slice_mut);
            let out = std::ptr::from_mut(outputs.next().expect("there is an output"));
            let sink = Sink { steps: &steps, inputs, threads, out, failure };
            run(&sink, outputs.next().unwrap_or_default())?;
            sink.failure.into_inner().map_or(Ok(()), Err)
        });
        cx.host_task(inputs, outputs, run);
        if !is_fused {
            self.apply(cx);
        }
    }
}

/// A running task's memory, for its threads to share.
pub(crate) struct Sink<'a> {
    pub threads: &'a Threads,
    steps: &'a Steps,
    inputs: Inputs<'a>,
    out: *mut [f32],
    failure: OnceLock<Error>,
}

// SAFETY: only `write` uses the pointer, and its callers keep their blocks apart.
unsafe impl Sync for Sink<'_> {}

impl<'a> Sink<'a> {
    pub fn input(&self, index: usize) -> &'a [f32] {
        bytemuck::cast_slice(self.bytes(index))
    }

    pub fn bytes(&self, index: usize) -> &'a [u8] {
        self.inputs.get(index)
    }

    /// Writes a block whose sums `compute` puts.
    ///
    /// # Safety
    /// Nothing else may be using this block of the output, and `compute` must put all of it.
    /// `spare` must be a plain target with dense rows of whole vectors, at least as many.
    pub unsafe fn write(
        &self,
        block: &Block<'_>,
        spare: Destination<'_>,
        compute: &dyn Fn(&Destination<'_>),
    ) {
        let Block { rows, furthest, columns: Range { start, end } } = *block;
        assert!(furthest + end <= self.out.len());
        let (out, columns) = (self.out.cast::<f32>().wrapping_add(start), end - start);
        let width = columns.next_multiple_of(lanes());
        let (bias, mut padded) = (self.steps.bias.map(|it| &self.input(it)[start..end]), None);
        let bias = bias.map_or(null(), |bias| {
            if columns == width {
                return bias.as_ptr();
            }
            let padded = padded.insert([0.0; MAX_PANEL_WIDTH]);
            padded[..columns].copy_from_slice(bias);
            padded.as_ptr()
        });
        let is_storable = columns == width || is_masked(lanes());
        if let Some((residual, bounds)) = self.steps.in_registers.filter(|_| is_storable) {
            let residual = residual.map_or(null(), |it| self.input(it)[start..].as_ptr());
            let upcoming = Some((if residual.is_null() { out } else { residual }, rows));
            return compute(&Destination {
                to: out,
                rows,
                columns,
                bias,
                residual,
                bounds,
                upcoming,
            });
        }

        compute(&Destination { bias, upcoming: Some((out.cast_const(), rows)), ..spare });
        // SAFETY: `compute` has written these rows of the spare room, and the block is ours.
        unsafe {
            let Some(rest) = &self.steps.rest else {
                return scatter(spare.to, width, out, rows, columns);
            };
            for row in (1..rows.len()).filter(|_| columns < width) {
                spare.to.add(row * columns).copy_from(spare.to.add(row * width), columns);
            }
            let sums = std::slice::from_raw_parts(spare.to, rows.len() * columns);
            if let Err(error) = self.run(rest, block, sums) {
                _ = self.failure.set(error);
            }
        }
    }

    /// # Safety
    /// As for `write`, which has checked the block's bounds.
    // Inlined, its large frame would slow the quick way too.
    #[inline(never)]
    #[cfg_attr(for_size, optimize(speed))]
    unsafe fn run(&self, rest: &Rest, block: &Block<'_>, sums: &[f32]) -> Result<()> {
        #[repr(align(64))]
        struct Rooms([[MaybeUninit<u8>; PIECE * size_of::<i64>()]; Fused::MAX_BUFFERS]);
        let (mut rooms, mut buffers) = (Rooms([[MaybeUninit::uninit(); _]; _]), Buffers::new());
        let registers = rest.blocks.registers(&mut buffers);
        let Range { start, end } = block.columns;
        let (columns, height) = (end - start, PIECE / (end - start));

        let (result, rooms) = rooms.0.split_first_mut().expect("there are several");
        let is_dense = block.rows.windows(2).all(|pair| pair[1] == pair[0] + columns);
        if !is_dense {
            zeroed(&mut result[..size_of::<f32>() * sums.len().min(PIECE)]);
        }
        for (rows, sums) in block.rows.chunks(height).zip(sums.chunks(height * columns)) {
            let mut rooms = rooms.iter_mut();
            let mut sources = [bytemuck::cast_slice(sums); Fused::MAX_BUFFERS + Fused::MAX_SCALARS];
            for (index, (size, walk)) in rest.sources.iter().enumerate() {
                let from = self.inputs.get(rest.first_input + index);
                sources[index + 1] = match walk {
                    Some(walk) => {
                        let room = rooms.next().expect("fusion limits the sources");
                        let block = Block { rows, ..block.at(start..end) };
                        gather(from, *size, walk, &block, &mut room[..sums.len() * size])
                    }
                    None => from,
                };
            }
            let mut inputs = [MaybeUninit::uninit(); Fused::MAX_MEMBERS * MAX_OPERANDS];
            for (input, slot) in inputs.iter_mut().zip(&rest.blocks.inputs) {
                let Slot::Input(source) = *slot else { unreachable!("there is one program") };
                input.write(from_ref(sources[source]).cast_mut());
            }
            // SAFETY: the inputs have just been written, and point to `sources`. The result goes
            // to our block of the output, or to a room that has been zeroed.
            unsafe {
                let inputs = Inputs::new(inputs[..rest.blocks.inputs.len()].assume_init_ref());
                let (out, bytes) = (self.out.cast::<f32>().add(start), size_of_val(sums));
                let to = if is_dense { out.add(rows[0]) } else { result.as_mut_ptr().cast() };
                let piece = &mut *slice_from_raw_parts_mut(to.cast(), bytes);
                rest.blocks.compute(inputs, self.threads, registers, 0, piece)?;
                if !is_dense {
                    scatter(to, columns, out, rows, columns);
                }
            }
        }
        Ok(())
    }
}

/// Fills `to` with a source's elements for a block.
fn gather<'a>(
    from: &[u8],
    size: usize,
    walk: &Walk<1>,
    block: &Block<'_>,
    to: &'a mut [MaybeUninit<u8>],
) -> &'a [u8] {
    let (Range { start, end }, repeats) = (&block.columns, walk.inner_strides() == [0]);
    for (row, to) in block.rows.iter().zip(to.chunks_exact_mut((end - start) * size)) {
        walk.for_each_run(row + start..row + end, |run, [offset]| {
            let (from, to) = (&from[offset as usize * size..], &mut to[run.start * size..]);
            let (len, mut done) = (run.len() * size, if repeats { size } else { run.len() * size });
            to[..done].write_copy_of_slice(&from[..done]);
            while done < len {
                to.copy_within(..done.min(len - done), done);
                done *= 2;
            }
        });
    }
    // SAFETY: there is a row of `to` for each of the block's, and the runs cover it.
    unsafe { to.assume_init_ref() }
}

/// Copies rows that are `stride` apart to the offsets `rows`.
///
/// # Safety
/// Each must be `columns` long, on both sides.
unsafe fn scatter(from: *const f32, stride: usize, to: *mut f32, rows: &[usize], columns: usize) {
    for (index, &row) in rows.iter().enumerate() {
        // SAFETY: the caller vouches for both rows.
        unsafe { to.add(row).copy_from_nonoverlapping(from.add(index * stride), columns) };
    }
}
