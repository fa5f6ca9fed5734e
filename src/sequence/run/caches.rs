//! The memory of one run's [caches](Cache).
//!
//! Each cache is used in place if the program allows that and the run's tensor suits. Any other is
//! copied into the arena and out of it, like every input and output.

use std::collections::HashMap;

use super::queue::Destination;
use super::targets::Target;
use crate::backend::{Executes, Op, Region};
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Cache, Growth, Operand, Program, Role, Usage, ValueId};
use crate::lower::evaluate;
use crate::node::{Buffer, CompNode, Job, Prefix, Runs, WeakBuffer};
use crate::plan::{InPlace, Sizes};
use crate::sequence::Input;
use crate::sequence::state::States;

#[derive(Default)]
pub(in crate::sequence) struct Caches {
    pub in_place: Vec<InPlace>,
    /// Where each of those is, if the plan needs to know.
    pub memory: Vec<CacheMemory>,
    /// The outputs that are prefixes, by their numbers.
    outputs: HashMap<usize, (Region, Buffer)>,
    /// The inputs that are not copied into the arena.
    inputs: Vec<Buffer>,
    read: Vec<Prefix>,
    extended: Vec<Prefix>,
    /// They bring each input that cannot be extended where it is into a new store.
    moves: Vec<Op>,
}

#[derive(Clone)]
pub(in crate::sequence) struct CacheMemory {
    pub region: Region,
    pub owner: WeakBuffer,
}

/// What a run is given.
#[derive(Clone, Copy)]
pub(in crate::sequence) struct Given<'a> {
    pub inputs: &'a [Option<Input>],
    pub targets: &'a [Target],
}

impl Caches {
    /// Whether a run whose outputs go to the host has any use for [`claim`](Self::claim).
    pub fn any_is_lent(program: &Program, inputs: &[Option<Input>]) -> bool {
        program.caches.iter().any(|cache| lent(program, cache, inputs).is_some())
    }

    /// Finds memory for them, and queues nothing. Unless the outputs `stay` on the device, that is
    /// only for those that the host lends.
    pub fn claim(
        program: &Program,
        sizes: &Sizes,
        states: &States,
        Given { inputs, targets }: Given<'_>,
        stay: bool,
    ) -> Result<Self> {
        let (mut caches, node) = (Self::default(), &program.sites[0].node);
        let starts = if stay { starts_on_host(program, sizes, inputs) } else { HashMap::new() };
        let written = targets.iter().flatten().chain(states.iter().map(|(_, it)| it));
        let written = Vec::from_iter(written.map(|it| it.buffer()));
        for (index, cache) in program.caches.iter().enumerate() {
            let has_target =
                cache.output().is_some_and(|it| matches!(targets.get(it), Some(Some(_))));
            let (Ok(runs), false) = (sizes.runs_of(program, cache), has_target) else { continue };
            if let Some(tensor) = lent(program, cache, inputs) {
                caches.read_in_place(index, &Buffer::over(node, Region::host(tensor.memory())))?;
                continue;
            }
            if !stay {
                continue;
            }
            let near = match &inputs[cache.input] {
                Some(Input::Device(it)) if node.shares_memory_with(it.buffer().node()) => {
                    it.buffer().node().check_usable()?;
                    Some(it.buffer())
                }
                _ => None,
            };
            let (info, id) = &program.inputs[cache.input];
            let past = || &sizes.of(program, *id).ty;
            let copied =
                |why| program.options.log(1, format_args!("{:?} is copied: {why}", info.name));
            match (&cache.usage, near) {
                (Usage::Appended(..), None) if past().len() > 0 => {
                    copied("it is not on the sequence's device");
                }
                (Usage::Appended(_, growth), _) if !is_at_end(growth, past().shape(), &starts) => {
                    copied("the attention mask has padding, or is not on the host");
                }
                (&Usage::Appended(output, _), _) => {
                    let present = caches.extend(node, near, runs).map_err(|error| {
                        error.within(format_args!("the output {:?}", program.outputs[output].0))
                    })?;
                    caches.place(index, present.store(), None)?;
                    caches.give(node, output, present)?;
                }
                // Only a prefix can be shared, since the user may write to any other buffer.
                (&Usage::PassedOn { output, is_read }, Some(buffer))
                    if let Some(prefix) = buffer.prefix() =>
                {
                    if is_read && prefix.is_contiguous() {
                        caches.read_in_place(index, buffer)?;
                    } else {
                        caches.in_place.push(InPlace { cache: index, bytes: None });
                        caches.inputs.push(buffer.clone());
                    }
                    caches.give(node, output, prefix)?;
                }
                (&Usage::PassedOn { output, .. } | &Usage::Started(output), _) => {
                    caches.start(node, output, runs)?
                }
                (Usage::Attended, Some(buffer)) if !written.iter().any(|it| it.is(buffer)) => {
                    caches.read_in_place(index, buffer)?;
                }
                (Usage::Attended, _) => {}
            }
        }
        Ok(caches)
    }

    /// Memory that will start with `past`, and have room for these `runs`.
    fn extend(&mut self, node: &CompNode, past: Option<&Buffer>, runs: Runs) -> Result<Prefix> {
        self.inputs.extend(past.cloned());
        let prefix = past.and_then(Buffer::prefix).filter(|it| it.runs().count == runs.count);
        if let Some(present) = prefix.as_ref().and_then(|it| it.extended(runs)) {
            return Ok(self.extended.push_mut(present).clone());
        }
        let present = Prefix::allocate(node, runs)?;
        if let Some(past) = past.filter(|it| !it.is_empty()) {
            let len = past.len() / runs.count;
            let (source, from) = match prefix {
                Some(it) => (it.runs(), self.read.push_mut(it).store().region()?),
                None => (Runs { count: runs.count, len, pitch: len }, past.region()?),
            };
            self.moves.extend(source.copies(from, present.store().region()?, runs.pitch));
        }
        Ok(self.extended.push_mut(present).clone())
    }

    /// Has the plan copy an output into a prefix, which is free to pass on from then on.
    fn start(&mut self, node: &CompNode, output: usize, runs: Runs) -> Result<()> {
        let prefix = self.extended.push_mut(Prefix::allocate(node, runs)?).clone();
        self.give(node, output, prefix)
    }

    fn read_in_place(&mut self, cache: usize, input: &Buffer) -> Result<()> {
        let prefix = input.prefix().filter(Prefix::is_contiguous);
        self.place(cache, prefix.as_ref().map_or(input, Prefix::store), Some(input.len()))?;
        self.inputs.push(input.clone());
        self.read.extend(prefix);
        Ok(())
    }

    /// Has the plan find a cache in the first `bytes` of a buffer, or else in all of it.
    fn place(&mut self, cache: usize, buffer: &Buffer, bytes: Option<usize>) -> Result<()> {
        let region = buffer.region()?.slice(0, bytes.unwrap_or(buffer.len()));
        self.in_place.push(InPlace { cache, bytes: Some(region.len) });
        self.memory.push(CacheMemory { region, owner: buffer.downgrade() });
        Ok(())
    }

    fn give(&mut self, node: &CompNode, output: usize, prefix: Prefix) -> Result<()> {
        let region = prefix.store().region()?.clone();
        self.outputs.insert(output, (region, Buffer::standing_for(node, prefix)));
        Ok(())
    }

    /// The output of this number, if it is one of theirs.
    pub fn output(&self, index: usize) -> Option<(Destination, &Buffer)> {
        let (region, buffer) = self.outputs.get(&index)?;
        Some(((region.clone(), Some(buffer.clone())), buffer))
    }

    /// Adds to the first job of a run what must precede its commands.
    pub fn opened_by<'a>(&'a self, job: Job<'a>) -> Job<'a> {
        self.moves.iter().cloned().fold(self.used_by(job), Job::then)
    }

    /// Has the last job of a run declare them.
    pub fn closed_by<'a>(&'a self, job: Job<'a>) -> Job<'a> {
        self.used_by(job).overwriting(self.outputs.values().map(|(_, buffer)| buffer))
    }

    fn used_by<'a>(&'a self, job: Job<'a>) -> Job<'a> {
        let job = job.reading(&self.inputs).reading(self.read.iter().map(Prefix::store));
        job.extending(self.extended.iter().map(Prefix::store))
    }
}

impl CacheMemory {
    /// Whether commands that were recorded for one serve the other.
    pub fn is_same(&self, other: &Self) -> bool {
        let place = |it: &Region| (it.memory.address(), it.offset, it.len);
        place(&self.region) == place(&other.region)
    }
}

/// A host tensor that attention on the CPU may read where it is. Other memory means another
/// recording, which only a large copy would cost more than.
fn lent<'a>(program: &Program, cache: &Cache, inputs: &'a [Option<Input>]) -> Option<&'a Tensor> {
    const SMALLEST: usize = 1 << 20;
    let (Usage::Attended, Some(Input::Host(tensor))) = (&cache.usage, &inputs[cache.input]) else {
        return None;
    };
    let is_on_host = program.sites[0].node.properties().executes == Executes::HostTasks;
    (is_on_host && tensor.ty().bytes() >= SMALLEST).then_some(tensor)
}

/// Whether every sequence of the batch goes on from the end of the `past`.
fn is_at_end(growth: &Growth, past: &[usize], computed: &HashMap<ValueId, Operand>) -> bool {
    let end = past.get(growth.axis).map_or(0, |&len| len as i64);
    growth.starts.is_none_or(|id| {
        let starts = computed.get(&id).and_then(|it| it.value.as_ref());
        starts.is_some_and(|it| (0..it.len()).all(|index| it.integer(index) == end))
    })
}

/// Computes each cache's [`starts`](Growth::starts), as far as the inputs on the host allow.
fn starts_on_host(
    program: &Program,
    sizes: &Sizes,
    inputs: &[Option<Input>],
) -> HashMap<ValueId, Operand> {
    let starts = |cache: &Cache| match &cache.usage {
        Usage::Appended(_, growth) if cache.obstacle.is_none() => growth.starts,
        _ => None,
    };
    let operand = |id| match program.index_of_input(id).and_then(|it| inputs[it].as_ref()) {
        Some(Input::Host(tensor)) => (id, Operand::known(tensor.clone())),
        _ => (id, sizes.of(program, id).clone()),
    };
    let mut values = HashMap::from_iter(program.caches.iter().filter_map(starts).map(operand));
    let mut nodes = Vec::new();
    for node in program.nodes.iter().rev() {
        if node.outputs.iter().any(|id| values.contains_key(id)) {
            values.extend(node.inputs_as(Role::Data).map(operand));
            nodes.push(node);
        }
    }
    for node in nodes.into_iter().rev() {
        let latest = |id: &ValueId| values.get(id).cloned().unwrap_or_else(|| operand(*id).1);
        let operands = Vec::from_iter(node.inputs.iter().map(latest));
        let types = Vec::from_iter(node.outputs.iter().map(|&id| operand(id).1.ty));
        // A failure is left for the run to report.
        if node.can_evaluate(&operands)
            && let Ok(results) = evaluate(&*node.operator, &node.label, &operands, &types)
        {
            values
                .extend(node.outputs.iter().copied().zip(results.into_iter().map(Operand::known)));
        }
    }
    values
}
