//! An epilogue on the CPU, applied to each block of a product as it is finished.
//!
//! A bias, a residual and a clamp are applied in the registers. Any other chain is run by
//! [`Blocks`] while the sums are in the cache, with its other sources gathered into their order.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{from_ref, null, slice_from_raw_parts_mut};

use parking_lot::Mutex;

use super::{Epilogue, Target};
use crate::backend::cpu::{Args, Inputs, Threads};
use crate::backend::{HostTask, Op};
use crate::error::Result;
use crate::ops::elementwise::{Blocks, Buffers, Chain, MAX_OPERANDS};
use crate::ops::gemm::MAX_PANEL_WIDTH;
use crate::ops::walk::Walk;
use crate::ops::{Fused, Lowering, Member, Operand, Slot};
use crate::simd::lanes;
use crate::tensor::TensorType;

/// The most elements that go through a chain at a time.
const PIECE: usize = 1024;

/// What computes a product, with the help of its workspace.
type Task = dyn Fn(&Sink<'_>, &mut [f32]) + Send + Sync;

/// Some columns of some rows of the output.
pub(in crate::ops) struct Block<'a> {
    /// Where each row starts.
    pub rows: &'a [usize],
    /// At most a panel's.
    pub columns: Range<usize>,
}

/// The memory of a task that computes a product, less the epilogue's.
pub(in crate::ops) struct Finish {
    pub inputs: Vec<Slot>,
    /// A term for each column, which is added before all else.
    pub bias: Option<Slot>,
    /// The length of the output's rows.
    pub columns: usize,
    /// Floats for the task's own use.
    pub workspace: usize,
}

/// An epilogue, ready to run. Numbers are those of the task's inputs.
#[derive(Default)]
struct Program {
    bias: Option<usize>,
    /// The residual and the bounds, if there is nothing else after the bias.
    in_registers: Option<(Option<usize>, Option<[f32; 2]>)>,
    /// All that comes after the bias.
    rest: Option<Rest>,
}

struct Rest {
    blocks: Blocks,
    /// The task's input that is the second source.
    first_input: usize,
    /// For each source but the product: the size of its elements, and how the output's indices
    /// lead to them unless there is only one.
    sources: Vec<(usize, Option<Walk<1>>)>,
}

impl Epilogue<'_> {
    /// Emits the task `run`, which must write all of the output.
    pub(in crate::ops) fn host(&self, cx: &mut Lowering<'_>, finish: Finish, run: Box<Task>) {
        let Finish { mut inputs, bias, columns, workspace } = finish;
        inputs.extend(bias);
        let bias = bias.map(|_| inputs.len() - 1);
        // A part that is broadcast into the rest would be computed many times over.
        let is_fused = self.types.iter().all(|ty| ty.len() == cx.output().len());
        let epilogue = if is_fused { self } else { &Epilogue::NONE };
        let program = epilogue.compile(cx, bias, inputs.len(), columns);
        inputs.extend(epilogue.slots.iter().skip(1));

        let mut outputs = vec![Slot::Output(0)];
        outputs.extend((workspace > 0).then(|| cx.scratch(workspace * size_of::<f32>())));
        let run = std::sync::Arc::new(move |args: &mut Args<'_>| {
            let (inputs, threads, outcome) = (args.inputs(), args.threads, Mutex::new(Ok(())));
            let mut outputs = args.all().1.map(bytemuck::cast_slice_mut);
            let out = std::ptr::from_mut(outputs.next().expect("there is an output"));
            let sink = Sink { program: &program, inputs, threads, out, outcome };
            run(&sink, outputs.next().unwrap_or_default());
            sink.outcome.into_inner()
        });
        cx.push(Op::Host(HostTask { label: cx.label.clone(), run, inputs, outputs }));
        if !is_fused {
            self.apply(cx);
        }
    }

    fn compile(
        &self,
        cx: &mut Lowering<'_>,
        mut bias: Option<usize>,
        first_input: usize,
        columns: usize,
    ) -> Program {
        let input = |source: usize| first_input + source - 1;
        let is_row = |ty: &TensorType| ty.len() == columns && ty.shape().last() == Some(&columns);
        // The members before `skipped` are the bias, and nothing else reads the bare product.
        let mut skipped = 0;
        if let Some(source) = self.other_operand(0, "Add")
            && bias.is_none()
            && is_row(&self.sources[source].ty)
            && self.members[1..].iter().all(|member| !member.operands.contains(&0))
        {
            (bias, skipped) = (Some(input(source)), 1);
        }

        let is_whole = |&source: &usize| self.sources[source].ty.len() == cx.output().len();
        let residual = self.other_operand(skipped, "Add").filter(is_whole);
        let start = skipped + usize::from(residual.is_some());
        let (mut bounds, mut next) = ([f32::NEG_INFINITY, f32::INFINITY], start);
        let is_relu = |member: &Member| member.operator.name() == "Relu";
        if self
            .members
            .get(next)
            .is_some_and(|it| is_relu(it) && it.operands == [self.before(next)])
        {
            (bounds[0], next) = (0.0, next + 1);
        } else if let Some(low) = self.bound(next, "Max") {
            (bounds[0], next) = (low, next + 1);
        }
        if let Some(high) = self.bound(next, "Min") {
            (bounds[1], next) = (high, next + 1);
        }
        let steps = (residual.map(input), (next > start).then_some(bounds));
        Program {
            bias,
            in_registers: (next == self.members.len()).then_some(steps),
            rest: (skipped < self.members.len()).then(|| self.rest(cx, skipped, first_input)),
        }
    }

    /// The number of the value that is computed just before a member's.
    fn before(&self, member: usize) -> usize {
        member.checked_sub(1).map_or(0, |it| self.sources.len() + it)
    }

    /// The source that a member combines with the value before it, if it is the operator `name`.
    fn other_operand(&self, member: usize, name: &str) -> Option<usize> {
        let Member { operator, operands, .. } = self.members.get(member)?;
        let other = match operands[..] {
            [x, y] if x == self.before(member) => y,
            [x, y] if y == self.before(member) && name == "Add" => x,
            _ => return None,
        };
        (operator.name() == name && (1..self.sources.len()).contains(&other)).then_some(other)
    }

    fn bound(&self, member: usize, name: &str) -> Option<f32> {
        match self.sources[self.other_operand(member, name)?].value.as_ref()?.as_slice::<f32>() {
            Ok(&[bound]) if !bound.is_nan() => Some(bound),
            _ => None,
        }
    }

    /// The members from `skipped` on, over sources that are each one piece or one element.
    fn rest(&self, cx: &mut Lowering<'_>, skipped: usize, first_input: usize) -> Rest {
        let shape = self.types[self.types.len() - 1].shape();
        let piece = |ty: &TensorType| {
            let shape = [&vec![1; shape.len().saturating_sub(1)][..], &[PIECE]].concat();
            TensorType::new(ty.dtype(), &shape).expect("it is small")
        };
        let (mut operands, mut sources) = (self.sources.clone(), Vec::new());
        for (index, operand) in operands.iter_mut().enumerate() {
            let is_scalar = index > 0 && operand.ty.len() == 1;
            let walk = (!is_scalar).then(|| Walk::broadcasting(shape, [operand.shape()]));
            sources.extend((index > 0).then_some((operand.ty.dtype().size(), walk)));
            if !is_scalar {
                *operand = Operand::unknown(piece(&operand.ty));
            }
        }
        let mut chain = Chain::over(&operands);
        let renumber = |&value: &usize| match value {
            _ if value == self.before(skipped) => 0,
            _ if value < operands.len() => value,
            _ => value - skipped,
        };
        for (member, ty) in self.members.iter().zip(&self.types).skip(skipped) {
            member.push_onto(&mut chain, member.operands.iter().map(renumber).collect(), piece(ty));
        }
        Rest { blocks: chain.blocks(cx, None), first_input, sources }
    }
}

/// A running task's memory, for its threads to share.
pub(in crate::ops) struct Sink<'a> {
    pub threads: &'a Threads,
    program: &'a Program,
    inputs: Inputs<'a>,
    out: *mut [f32],
    outcome: Mutex<Result<()>>,
}

// SAFETY: only `write` uses the pointer, and its callers keep their blocks apart.
unsafe impl Sync for Sink<'_> {}

impl<'a> Sink<'a> {
    pub fn input(&self, index: usize) -> &'a [f32] {
        bytemuck::cast_slice(self.inputs.get(index))
    }

    /// Writes a block whose sums `compute` puts.
    ///
    /// # Safety
    /// Nothing else may be using this block of the output, and `compute` must put all of it.
    /// `spare` must be a plain target with dense rows of whole vectors, at least as many.
    pub unsafe fn write(
        &self,
        block: &Block<'_>,
        spare: Target<'_>,
        compute: &dyn Fn(&Target<'_>),
    ) {
        let Block { rows, columns: Range { start, end } } = *block;
        assert!(rows.iter().all(|row| row + end <= self.out.len()));
        let (out, columns) = (self.out.cast::<f32>().wrapping_add(start), end - start);
        let width = columns.next_multiple_of(lanes());
        let (bias, mut padded) = (self.program.bias.map(|it| &self.input(it)[start..end]), None);
        let bias = bias.map_or(null(), |bias| {
            if columns == width {
                return bias.as_ptr();
            }
            let padded = padded.insert([0.0; MAX_PANEL_WIDTH]);
            padded[..columns].copy_from_slice(bias);
            padded.as_ptr()
        });
        if let Some((residual, bounds)) = self.program.in_registers.filter(|_| columns == width) {
            let residual = residual.map_or(null(), |it| self.input(it)[start..].as_ptr());
            return compute(&Target { to: out, rows, bias, residual, bounds });
        }

        compute(&Target { bias, ..spare });
        // SAFETY: `compute` has written these rows of the spare room, and the block is ours.
        unsafe {
            let Some(rest) = &self.program.rest else {
                return scatter(spare.to, width, out, rows, columns);
            };
            for row in (1..rows.len()).filter(|_| columns < width) {
                spare.to.add(row * columns).copy_from(spare.to.add(row * width), columns);
            }
            let sums = std::slice::from_raw_parts(spare.to, rows.len() * columns);
            if let Err(error) = self.run(rest, block, sums) {
                *self.outcome.lock() = Err(error);
            }
        }
    }

    /// # Safety
    /// As for `write`, which has checked the block's bounds.
    unsafe fn run(&self, rest: &Rest, block: &Block<'_>, sums: &[f32]) -> Result<()> {
        #[repr(align(64))]
        struct Rooms([[MaybeUninit<u8>; PIECE * size_of::<i64>()]; Fused::MAX_BUFFERS]);
        let (mut rooms, mut buffers) = (Rooms([[MaybeUninit::uninit(); _]; _]), Buffers::new());
        let registers = rest.blocks.registers(&mut buffers);
        let Range { start, end } = block.columns;
        let (columns, height) = (end - start, PIECE / (end - start));

        for (rows, sums) in block.rows.chunks(height).zip(sums.chunks(height * columns)) {
            let (result, rooms) = rooms.0.split_first_mut().expect("there are several");
            let mut rooms = rooms.iter_mut();
            let mut sources = [bytemuck::cast_slice(sums); Fused::MAX_BUFFERS + Fused::MAX_SCALARS];
            for (index, (size, walk)) in rest.sources.iter().enumerate() {
                let from = self.inputs.get(rest.first_input + index);
                sources[index + 1] = match walk {
                    Some(walk) => {
                        let room = rooms.next().expect("fusion limits the sources");
                        let block = Block { rows, columns: start..end };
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
            let is_dense = rows.windows(2).all(|pair| pair[1] == pair[0] + columns);
            // SAFETY: the inputs have just been written, and point to `sources`. The result goes
            // to our block of the output, or to a room that is zeroed for it.
            unsafe {
                let inputs = Inputs::new(inputs[..rest.blocks.inputs.len()].assume_init_ref());
                let (out, bytes) = (self.out.cast::<f32>().add(start), size_of_val(sums));
                let to = if is_dense { out.add(rows[0]) } else { result.as_mut_ptr().cast() };
                if !is_dense {
                    to.write_bytes(0, sums.len());
                }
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
