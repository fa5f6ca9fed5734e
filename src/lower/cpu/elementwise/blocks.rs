//! A chain on the CPU: each link's loop in turn, over a block that stays in the first-level cache.

use std::mem::MaybeUninit;
use std::sync::{Arc, OnceLock};

use bytemuck::Pod;

use super::loops::Loop;
use crate::backend::cpu::{Args, Inputs, Threads};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::lower::common::chain::Chain;
use crate::lower::common::elementwise::MAX_OPERANDS;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::dtypes::with_bits;
use crate::lower::walk::Walk;
use crate::platform::simd::{prefetch, vectorised, zeroed};

/// The most elements in a block: enough to make up for calling the loops.
const BLOCK: usize = 2048;

/// The bytes from which a tensor is unlikely to be in the second-level cache.
const LARGE: usize = 1 << 20;

/// Blocks are whole multiples of this, which keeps vectors aligned.
const UNIT: usize = 16;

/// The longest period of a broadcast input that is spread out only once.
const LONGEST_PERIOD: usize = 512;

/// One thread's room for the blocks of a chain's values, each in a register of its own.
#[repr(align(64))]
pub(crate) struct Buffers([MaybeUninit<u8>; Self::BYTES]);

impl Buffers {
    const BYTES: usize = 24 << 10;

    pub fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; _])
    }
}

/// A program that computes any range of one value of a chain.
pub(crate) struct Blocks {
    steps: Vec<Step>,
    /// What the task must be given.
    pub inputs: Vec<Slot>,
    /// The inputs that are read from end to end, with the sizes of their elements.
    streams: Vec<(usize, usize)>,
    /// Whether the data is too large for the caches, and there is work to hide fetching it behind.
    fetches_ahead: bool,
    result: DType,
    block: usize,
    registers: usize,
    register_bytes: usize,
    pub weight: usize,
}

struct Step {
    action: Action,
    /// A register, or else the result.
    to: Option<usize>,
    dtype: DType,
}

enum Action {
    /// Spreads out an input that broadcasts.
    Gather(usize, Walk<1>),
    /// The same for one that is alike in every block, as a bias is. It keeps its register.
    Repeat(usize, Walk<1>),
    /// Sets the result's old elements aside, for the loop that both reads and replaces them.
    Save,
    /// With each operand's place and the size of its elements.
    Apply(Loop, Vec<(Place, usize)>, Option<Arc<str>>),
}

impl Action {
    fn stop_repeating(&mut self) {
        if let Self::Repeat(input, walk) = self {
            *self = Self::Gather(*input, walk.clone());
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Input(usize),
    Scalar(usize),
    Register(usize),
    /// In the memory that the result overwrites.
    Result,
}

impl Chain<'_> {
    /// The program for the result, which will go to `to` if to any slot. Values with fewer
    /// elements would be computed many times over, so they get tasks of their own, emitted here.
    pub fn blocks(&self, cx: &mut Lowering<'_>, to: Option<Slot>) -> Blocks {
        let len = |value: usize| self.values[value].ty.len();
        // For each value, the one whose program computes it.
        let mut owners = vec![None; self.values.len()];
        for (value, link) in self.numbered().rev() {
            let owner = *owners[value].get_or_insert(value);
            for &operand in &link.operands {
                let joins =
                    len(operand) == len(value) && owners[operand].is_none_or(|it| it == owner);
                owners[operand] = Some(if joins { owner } else { operand });
            }
        }
        let mut slots: Vec<_> = self.sources.iter().copied().map(Some).collect();
        slots.resize(self.values.len(), None);
        let last = self.values.len() - 1;
        for value in (self.sources.len()..last).filter(|&value| owners[value] == Some(value)) {
            let scratch = cx.scratch(self.values[value].ty.bytes());
            self.compile(value, &owners, &slots, None).emit(cx, len(value), scratch);
            slots[value] = Some(scratch);
        }
        self.compile(last, &owners, &slots, to)
    }

    /// The program for the links that `result` owns. Whatever else they read is in `slots`.
    fn compile(
        &self,
        result: usize,
        owners: &[Option<usize>],
        slots: &[Option<Slot>],
        to: Option<Slot>,
    ) -> Blocks {
        let ty = |value: usize| &self.values[value].ty;
        let links = || self.numbered().filter(|&(value, _)| owners[value] == Some(result));
        let mut last_reader = vec![0; self.values.len()];
        for (value, link) in links() {
            link.operands.iter().for_each(|&operand| last_reader[operand] = value);
        }

        let (mut steps, mut inputs, mut streams) = (Vec::new(), Vec::<Slot>::new(), Vec::new());
        // The value in each register.
        let mut tenants: Vec<Option<usize>> = Vec::new();
        let register_for = |tenants: &mut Vec<Option<usize>>, value| {
            let free = tenants.iter().position(Option::is_none).unwrap_or(tenants.len());
            tenants.resize(tenants.len().max(free + 1), None);
            tenants[free] = Some(value);
            free
        };
        // Blocks are multiples of `unit`, and so of the period of each input that is repeated.
        let (mut weight, mut unit, mut repeated) = (0, UNIT, Vec::new());
        for (value, link) in links() {
            let work = link.operator.on_cpu(&self.operands(link));
            let mut places = Vec::new();
            for &operand in &link.operands[..work.arity] {
                let (dtype, len) = (ty(operand).dtype(), ty(operand).len());
                let mut load = |action, tenants: &mut Vec<_>| {
                    let register = match action {
                        // No earlier step may use it, or that would spoil it in the next block.
                        Action::Repeat(..) => {
                            tenants.push(Some(operand));
                            tenants.len() - 1
                        }
                        _ => register_for(tenants, operand),
                    };
                    steps.push(Step { action, to: Some(register), dtype });
                    Place::Register(register)
                };
                let place = match tenants.iter().position(|&it| it == Some(operand)) {
                    Some(register) => Place::Register(register),
                    None if slots[operand] == to && value != result => Place::Result,
                    None if slots[operand] == to => load(Action::Save, &mut tenants),
                    None => {
                        let input = inputs.len();
                        inputs.push(slots[operand].expect("a value is in a register or in memory"));
                        if len == ty(result).len() {
                            if !inputs[..input].contains(&inputs[input]) {
                                streams.push((input, dtype.size()));
                            }
                            Place::Input(input)
                        } else if len == 1 && work.takes_scalars {
                            Place::Scalar(input)
                        } else {
                            let walk =
                                Walk::broadcasting(ty(result).shape(), [ty(operand).shape()]);
                            let is_periodic = ty(result).len() > 2 * BLOCK
                                && walk.inner_strides() == [1]
                                && walk.split_inner().1.len == len
                                && repeated.len() < 2;
                            let mut multiples = (unit..=LONGEST_PERIOD).step_by(unit);
                            match multiples.find(|it| is_periodic && it % len == 0) {
                                Some(multiple) => {
                                    unit = multiple;
                                    repeated.push(operand);
                                    load(Action::Repeat(input, walk), &mut tenants)
                                }
                                None => load(Action::Gather(input, walk), &mut tenants),
                            }
                        }
                    }
                };
                places.push((place, dtype.size()));
            }
            weight += work.weight;
            let to = (value != result).then(|| register_for(&mut tenants, value));
            let action = Action::Apply(work, places, link.label.clone());
            steps.push(Step { action, to, dtype: ty(value).dtype() });
            for tenant in &mut tenants {
                tenant.take_if(|it| last_reader[*it] <= value && !repeated.contains(it));
            }
        }

        let sizes = steps.iter().filter(|step| step.to.is_some()).map(|step| step.dtype.size());
        let (registers, size) = (tenants.len(), sizes.max().unwrap_or(0));
        let block = match Buffers::BYTES.checked_div(registers * size) {
            Some(room) => {
                if room < unit {
                    steps.iter_mut().for_each(|step| step.action.stop_repeating());
                    unit = UNIT;
                }
                (room.min(BLOCK) / unit * unit).min(ty(result).len().next_multiple_of(unit))
            }
            None => ty(result).len(),
        };
        let fetches_ahead = registers > 0 && ty(result).bytes() >= LARGE;
        let (result, register_bytes) = (ty(result).dtype(), block * size);
        Blocks {
            steps,
            inputs,
            streams,
            fetches_ahead,
            result,
            block,
            registers,
            register_bytes,
            weight,
        }
    }
}

impl Blocks {
    /// Emits the task that writes all `len` elements to `to`.
    pub fn emit(mut self, cx: &mut Lowering<'_>, len: usize, to: Slot) {
        let inputs = std::mem::take(&mut self.inputs);
        if let [Step { action: Action::Apply(work, _, None), .. }] = &self.steps[..]
            && len <= BLOCK
        {
            // One loop over one block is a task as it stands.
            return cx.host_shared(inputs, to, work.run.clone());
        }
        cx.host_on(inputs, to, move |args| {
            let (inputs, threads, failure) = (args.inputs(), args.threads, OnceLock::new());
            let work = |start: usize, part: &mut [u8]| {
                let mut buffers = Buffers::new();
                let registers = self.registers(&mut buffers);
                if let Err(error) = self.compute(inputs, threads, registers, start, part) {
                    _ = failure.set(error);
                }
            };
            with_bits!(self.result, T => split::<T>(args, self.weight, &work));
            failure.into_inner().map_or(Ok(()), Err)
        });
    }

    pub fn registers<'a>(&self, buffers: &'a mut Buffers) -> &'a mut [u8] {
        zeroed(&mut buffers.0[..self.registers * self.register_bytes])
    }

    /// Fills `out` with the elements from `start` on.
    #[cfg_attr(for_size, optimize(speed), inline(never))]
    pub fn compute(
        &self,
        inputs: Inputs<'_>,
        threads: &Threads,
        registers: &mut [u8],
        mut start: usize,
        out: &mut [u8],
    ) -> Result<()> {
        let (stride, first) = (self.register_bytes, start);
        for out in out.chunks_mut(self.block * self.result.size()) {
            let len = out.len() / self.result.size();
            for (index, step) in self.steps.iter().enumerate() {
                if self.fetches_ahead {
                    self.fetch_ahead(index, inputs, start, out);
                }
                // All but the step's own register can be read.
                let at = step.to.map_or(registers.len(), |register| register * stride);
                let (below, rest) = registers.split_at_mut(at);
                let (to, above, old) = match step.to {
                    Some(_) => {
                        let (own, above) = rest.split_at_mut(stride);
                        (&mut own[..len * step.dtype.size()], &*above, &*out)
                    }
                    None => (&mut *out, &[][..], &[][..]),
                };
                match &step.action {
                    Action::Repeat(..) if start > first => {}
                    Action::Gather(input, walk) | Action::Repeat(input, walk) => {
                        with_bits!(step.dtype, T => gather::<T>(inputs.get(*input), walk, start, to));
                    }
                    Action::Save => to.copy_from_slice(old),
                    Action::Apply(work, places, label) => {
                        let mut operands: [&[u8]; MAX_OPERANDS] = [&[]; _];
                        for (operand, &(place, size)) in operands.iter_mut().zip(places) {
                            let bytes = len * size;
                            *operand = match place {
                                Place::Input(it) => &inputs.get(it)[start * size..][..bytes],
                                Place::Scalar(it) => inputs.get(it),
                                Place::Register(it) if it * stride < at => {
                                    &below[it * stride..][..bytes]
                                }
                                Place::Register(it) => &above[(it - 1) * stride - at..][..bytes],
                                Place::Result => old,
                            };
                        }
                        if let Err(error) = Args::call(&*work.run, operands, to, threads) {
                            return Err(label.iter().fold(error, |error, it| error.within(it)));
                        }
                    }
                }
            }
            start += len;
        }
        Ok(())
    }

    /// Asks for one step's share of the block after `out`, so that memory works while we compute.
    fn fetch_ahead(&self, step: usize, inputs: Inputs<'_>, start: usize, out: &[u8]) {
        const CACHE_LINE: usize = 64;
        let share = self.block.div_ceil(self.steps.len());
        let fetch = |block: *const u8, size: usize| {
            let first = block.wrapping_add((self.block + step * share) * size);
            (0..share * size).step_by(CACHE_LINE).for_each(|at| prefetch(first.wrapping_add(at)));
        };
        fetch(out.as_ptr(), self.result.size());
        for &(input, size) in &self.streams {
            fetch(inputs.get(input).as_ptr().wrapping_add(start * size), size);
        }
    }
}

fn split<T: Pod + Send>(
    args: &mut Args<'_>,
    weight: usize,
    work: &(dyn Fn(usize, &mut [u8]) + Sync),
) {
    args.threads.split_weighted(args.output::<T>(0), UNIT, weight, |start, part| {
        work(start, bytemuck::cast_slice_mut(part));
    });
}

fn gather<T: Pod>(from: &[u8], walk: &Walk<1>, start: usize, to: &mut [u8]) {
    let (from, to) = (bytemuck::cast_slice::<_, T>(from), bytemuck::cast_slice_mut::<_, T>(to));
    let repeats = walk.inner_strides() == [0];
    vectorised(
        #[inline(always)]
        || {
            walk.for_each_run(
                start..start + to.len(),
                #[inline(always)]
                |run, [offset]| match &from[offset as usize..] {
                    from if repeats => to[run].fill(from[0]),
                    from => to[run.clone()].copy_from_slice(&from[..run.len()]),
                },
            );
        },
    );
}
