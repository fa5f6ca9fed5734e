//! Runs a [`Bytecode`] over the workgroups of a dispatch.

mod arithmetic;
mod memory;
mod registers;

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

pub(crate) use memory::Buffer;
use memory::Window;
use registers::{Chunk, Registers, WIDTH};
use rten_simd::{Isa, SimdOp};

use super::bytecode::{Address, Bytecode, Input, Instruction, Reg, Source};
use crate::base::error::{Error, Result, unsupported};
use crate::kernel::Space;
use crate::platform::simd;

/// The lanes to aim for: enough to hide the cost of decoding, with registers still in cache.
const BATCH_LANES: usize = 512;
/// For each thread.
const MAX_REGISTER_BYTES: usize = 64 << 20;

pub(super) fn max_registers(lanes: usize) -> usize {
    MAX_REGISTER_BYTES / size_of::<Chunk>() / (lanes.div_ceil(WIDTH) + 1)
}

/// One thread's working memory. It serves any program, and only grows.
#[derive(Default)]
pub(crate) struct Scratch {
    cells: Vec<Chunk>,
    varying: Vec<bool>,
    workgroup: Vec<u32>,
}

/// A dispatch, divided into batches: workgroups that lie side by side along x, and run as one.
pub(crate) struct Grid {
    program: Arc<Bytecode>,
    buffers: Vec<Buffer>,
    workgroups: [u32; 3],
    groups_per_batch: u32,
    batches_per_row: u32,
    batches: u64,
    /// In a register.
    chunks: usize,
}

impl Grid {
    /// `buffers` are for [`Bytecode::bindings`].
    pub fn new(program: Arc<Bytecode>, buffers: Vec<Buffer>, workgroups: [u32; 3]) -> Result<Self> {
        let invocations = program.workgroup_size.iter().product::<u32>() as usize;
        // Workgroup memory is not shared out within a batch.
        let can_batch =
            program.workgroup_words == 0 && program.registers <= max_registers(BATCH_LANES);
        let most = if can_batch { BATCH_LANES / invocations } else { 1 };
        let groups_per_batch = workgroups[0].min(most as u32).max(1);
        let batches_per_row = workgroups[0].div_ceil(groups_per_batch);
        let batches = (u64::from(workgroups[1]) * u64::from(workgroups[2]))
            .checked_mul(batches_per_row.into())
            .ok_or_else(|| unsupported!("{workgroups:?} workgroups are too many"))?;
        let chunks = (invocations * groups_per_batch as usize).div_ceil(WIDTH);
        Ok(Self {
            program,
            buffers,
            workgroups,
            groups_per_batch,
            batches_per_row,
            batches,
            chunks,
        })
    }

    pub fn batches(&self) -> u64 {
        self.batches
    }

    /// Roughly the simple operations in a batch. There is no telling for one that loops.
    pub fn batch_cost(&self) -> Option<usize> {
        let body = &self.program.instructions[self.program.body..];
        let loops = body.iter().any(|it| matches!(it, Instruction::Repeat { .. }));
        (!loops).then_some(body.len() * self.chunks * WIDTH)
    }

    /// Makes `scratch` large enough for [`run`](Self::run).
    pub fn reserve(&self, scratch: &mut Scratch) -> Result<()> {
        fn grow<T: Copy>(items: &mut Vec<T>, len: usize, zero: T) -> Result<()> {
            let missing = len.saturating_sub(items.len());
            let refused = |_| Error::out_of_memory(len * size_of::<T>(), "the system refused");
            items.try_reserve_exact(missing).map_err(refused)?;
            items.resize(items.len() + missing, zero);
            Ok(())
        }
        grow(&mut scratch.cells, self.program.registers * (self.chunks + 1), Chunk::ZERO)?;
        grow(&mut scratch.varying, self.program.registers, false)?;
        grow(&mut scratch.workgroup, self.program.workgroup_words, 0)
    }

    /// Runs some of the batches.
    ///
    /// # Safety
    /// The buffers must be valid, and one that the kernel can write must overlap no other. Nothing
    /// else may write to them, or read those that are written, except for other calls of this
    /// function; and then all the calls must say that they are not `alone`.
    pub unsafe fn run(&self, batches: Range<u64>, scratch: &mut Scratch, alone: bool) {
        let program = &*self.program;
        let varying = &mut scratch.varying[..program.registers];
        let registers = Registers::new(&mut scratch.cells, varying, self.chunks);
        let mut first_group = [None; 3];
        for &(register, input) in &program.inputs {
            match input {
                Input::Constant(word) => registers.set_uniform(register, word),
                Input::GroupCount(axis) => registers.set_uniform(register, self.workgroups[axis]),
                Input::FirstGroup(axis) => first_group[axis] = Some(register),
                Input::LocalId(axis) => self.number_lanes(registers, register, axis),
                Input::GroupInBatch => self.number_lanes(registers, register, 3),
                Input::ArrayLength { buffer, offset, stride } => {
                    let size = self.buffers[buffer as usize].bound_size;
                    let len = size.saturating_sub(offset as usize) / stride as usize;
                    registers.set_uniform(register, len.try_into().unwrap_or(u32::MAX));
                }
            }
        }

        let workgroup = &mut scratch.workgroup[..program.workgroup_words];
        let mut machine = Machine { grid: self, registers, workgroup, alone };
        machine.execute(0..program.body);
        for batch in batches {
            let (columns, rows) = (u64::from(self.batches_per_row), u64::from(self.workgroups[1]));
            let (x, row) = (batch % columns * u64::from(self.groups_per_batch), batch / columns);
            for (register, id) in first_group.into_iter().zip([x, row % rows, row / rows]) {
                register.into_iter().for_each(|it| registers.set_uniform(it, id as u32));
            }
            machine.workgroup.fill(0);
            machine.execute(program.body..program.instructions.len());
        }
    }

    /// Gives each lane its place along one axis of its workgroup or, for axis 3, of the batch.
    /// Rows run across the whole batch, so that neighbouring lanes tend to want neighbouring data.
    fn number_lanes(&self, registers: Registers<'_>, register: Reg, axis: usize) {
        let [x, y, z] = self.program.workgroup_size;
        let groups = self.groups_per_batch;
        let (count, repeats) = [(x, 1), (y, x * groups), (z, x * groups * y), (groups, x)][axis];
        let lanes = (x * y * z * groups) as usize;
        let left_over = if axis == 3 { u32::MAX } else { 0 };
        if count == 1 && (left_over == 0 || lanes.is_multiple_of(WIDTH)) {
            return registers.set_uniform(register, 0);
        }
        let ids = (0..count).cycle().flat_map(|id| std::iter::repeat_n(id, repeats as usize));
        let mut ids = ids.take(lanes);
        for cell in registers.output(register, true) {
            cell.set(Chunk::from_fn(|_| ids.next().unwrap_or(left_over)));
        }
    }
}

/// Exists only within [`Grid::run`], and relies on what its caller promises.
struct Machine<'a> {
    grid: &'a Grid,
    registers: Registers<'a>,
    workgroup: &'a mut [u32],
    alone: bool,
}

impl Machine<'_> {
    #[inline(never)]
    fn execute(&mut self, range: Range<usize>) {
        struct Execute<'m, 'a>(&'m mut Machine<'a>, Range<usize>);
        impl SimdOp for Execute<'_, '_> {
            type Output = ();

            #[inline(always)]
            fn eval<I: Isa>(self, isa: I) {
                self.0.execute_with(isa, self.1);
            }
        }
        simd::run(Execute(self, range));
    }

    /// No instruction that has a mask is reached with an empty one: a `Skip` comes first.
    #[inline(always)]
    fn execute_with(&mut self, isa: impl Isa, range: Range<usize>) {
        let instructions = &self.grid.program.instructions[..range.end];
        let registers = self.registers;
        let mut next = range.start;
        while let Some(instruction) = instructions.get(next) {
            next += 1;
            match *instruction {
                Instruction::Compute { op, to, a, b } => {
                    arithmetic::compute(registers, op, to, a, b)
                }
                Instruction::Select { to, condition, accept, reject } => {
                    registers.select(to, condition, accept, reject);
                }
                Instruction::Copy { to, from } => registers.copy(to, from),
                Instruction::Assign { to, from, mask, scope } => {
                    registers.assign(to, from, mask, scope);
                }
                Instruction::Pick { to, first, index } => registers.pick(to, first, index),
                Instruction::Put { from, first, index, mask } => {
                    registers.put(from, first, index, mask);
                }
                Instruction::Load { to, ref at, mask } => {
                    self.window(at).load(isa, registers, to, at.index.value, mask);
                }
                Instruction::Store { from, ref at, mask } => {
                    self.window(at).store(isa, registers, from, at.index.value, mask);
                }
                Instruction::Atomic { op, to, ref at, value, expected, mask } => {
                    self.window(at).atomic(
                        registers,
                        op,
                        to,
                        [at.index.value, value, expected, mask],
                    );
                }
                Instruction::Skip { mask, target } if registers.is_empty(mask) => {
                    next = target as usize;
                }
                Instruction::Repeat { mask, target } if !registers.is_empty(mask) => {
                    next = target as usize;
                }
                Instruction::Skip { .. } | Instruction::Repeat { .. } => {}
            }
        }
    }

    #[inline(always)]
    fn window(&mut self, at: &Address) -> Window {
        let Grid { program, buffers, groups_per_batch, .. } = self.grid;
        let (bytes, contended, ahead) = match at.source {
            Source::Workgroup => {
                (ptr::from_mut(bytemuck::cast_slice_mut::<_, u8>(self.workgroup)), false, 0)
            }
            Source::Buffer(n) => {
                let written = program.bindings[n as usize].space == Space::ReadWrite;
                let row_bytes = (program.workgroup_size[0] * groups_per_batch) as usize * 4;
                (buffers[n as usize].bytes, written && !self.alone, 2 * row_bytes)
            }
        };
        let limit = self.registers.view(at.index.limit).first();
        // SAFETY: the workgroup's memory is ours, and `Grid::run` is promised the rest. The window
        // lasts for one instruction, and naga has checked that only writable bindings are written.
        unsafe { Window::new(bytes, at, limit, contended, ahead) }
    }
}
