//! Plans as users see them.

use std::fmt;
use std::hash::Hash;

use super::layout::lifetimes;
use super::tighten::peak;
use super::{Place, Plan, Work};
use crate::backend::Op;
use crate::ir::{Cache, Program, Usage};
use crate::node::CompNode;

/// The size of a sequence's plan for one set of input shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanSummary {
    /// The commands that a replay executes. Views and shape arithmetic take none.
    pub commands: usize,
    /// The memory for inputs, outputs and all values between, apart from constants.
    pub arena_bytes: usize,
}

/// What a sequence does for one set of input shapes, and in which memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanReport {
    /// All that a run does, in an order that would give its results.
    pub commands: Vec<PlannedCommand>,
    /// The memory of each node that the sequence uses, its own first.
    pub memory: Vec<NodeMemory>,
    /// The inputs that [`execute`](crate::Sequence::execute) treats as caches. It copies none of them
    /// that is on the device and has no obstacle, whereas `commands` are those of a run that copies all.
    pub caches: Vec<PlannedCache>,
    /// For a graph that runs in stages, how many this leaves out. Only the first can be planned
    /// from the inputs' shapes; a [trace](crate::Sequence::trace) shows them all.
    pub later_stages: usize,
}

impl PlanReport {
    pub(crate) fn empty(node: CompNode, later_stages: usize) -> Self {
        let own = NodeMemory {
            node,
            arena_bytes: 0,
            peak_live_bytes: 0,
            constant_bytes: 0,
            state_bytes: 0,
            blocks: Vec::new(),
        };
        Self { commands: Vec::new(), memory: vec![own], caches: Vec::new(), later_stages }
    }
}

/// An input that an output extends or passes on, or that only a decoder's attention reads. It prints
/// as one line that says whether it is copied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedCache {
    /// The input's name.
    pub input: String,
    /// The output's name, if there is one.
    pub output: Option<String>,
    /// Why it is copied in each run, if it is.
    pub obstacle: Option<String>,
}

impl fmt::Display for PlannedCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.input)?;
        self.output.iter().try_for_each(|output| write!(f, " to {output}"))?;
        match &self.obstacle {
            Some(why) => write!(f, ": copied, because {why}"),
            None => f.write_str(": in place"),
        }
    }
}

/// One entry of a [`PlanReport`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedCommand {
    /// What it does.
    pub kind: CommandKind,
    /// The operator's label, or the name of the input, the output or the state, or a transfer's two nodes.
    pub label: String,
    /// The [`Step`](crate::Step) that it is part of.
    pub step: Option<usize>,
    /// On a GPU, which of several implementations of its operator has been chosen, such as `flash`.
    pub candidate: Option<&'static str>,
    /// The node that executes it.
    pub node: CompNode,
    /// Whether that is the host, in place of a device that has no code for the operator.
    pub is_fallback: bool,
    /// Commands with one number are given to their node together. Between two, it may wait for
    /// another node.
    pub segment: usize,
}

/// What a [`PlannedCommand`] does. It prints as its [name](Self::name).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CommandKind {
    /// Copies an input into the arena, or what the host has worked out from the inputs' sizes.
    Input,
    /// Copies an output out of it.
    Output,
    /// Copies from one node to another.
    Transfer,
    /// Copies within a node.
    Copy,
    /// Sets bytes to one value.
    Fill,
    /// Launches a kernel on a device.
    Kernel,
    /// Multiplies matrices with a vendor's BLAS.
    Gemm,
    /// Computes on the CPU.
    Host,
    /// Exchanges data with other processes.
    Collective,
}

impl CommandKind {
    /// The variant's name in lower case, as JSON and JavaScript have it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Output => "output",
            Self::Transfer => "transfer",
            Self::Copy => "copy",
            Self::Fill => "fill",
            Self::Kernel => "kernel",
            Self::Gemm => "gemm",
            Self::Host => "host",
            Self::Collective => "collective",
        }
    }

    fn of<R>(command: &Op<R>) -> Self {
        match command {
            Op::Copy { .. } => Self::Copy,
            Op::Fill { .. } => Self::Fill,
            Op::Dispatch(_) | Op::Replay(_) => Self::Kernel,
            Op::Gemm(_) => Self::Gemm,
            Op::Host(_) => Self::Host,
            #[cfg(all(feature = "dist", not(target_family = "wasm")))]
            Op::Collective(_) => Self::Collective,
        }
    }
}

impl fmt::Display for CommandKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What a plan keeps on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeMemory {
    /// Whose memory it is.
    pub node: CompNode,
    /// The memory for inputs, outputs and all values between.
    pub arena_bytes: usize,
    /// The most of it that is needed at one time: what a perfect layout would take.
    pub peak_live_bytes: usize,
    /// The weights, and the other constants.
    pub constant_bytes: usize,
    /// The state.
    pub state_bytes: usize,
    /// What is in the arena, and when.
    pub blocks: Vec<ArenaBlock>,
}

/// A value's place in a node's arena.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArenaBlock {
    /// Where it starts. If the arena is several allocations, they count as lying end to end.
    pub offset: usize,
    /// Its size.
    pub bytes: usize,
    /// The index in [`PlanReport::commands`] of the one that writes it first.
    pub first: usize,
    /// The index of the one that uses it last.
    pub last: usize,
}

impl Plan {
    pub fn summary(&self) -> PlanSummary {
        let is_replayed = |work: &Work| matches!(work, Work::Command(_) | Work::Transfer { .. });
        PlanSummary {
            commands: self.tasks.iter().filter(|task| is_replayed(&task.work)).count(),
            arena_bytes: self.arenas.iter().flatten().sum(),
        }
    }

    pub fn report(&self, program: &Program) -> PlanReport {
        let mut segment_of = vec![0; self.tasks.len()];
        for (number, segment) in self.segments.iter().enumerate() {
            segment.tasks.iter().for_each(|&task| segment_of[task] = number);
        }
        let commands = self.tasks.iter().zip(segment_of).map(|(task, segment)| {
            let (site, step) = (&program.sites[task.site], task.step);
            let node_of = |storage: usize| &program.sites[self.storages[storage].site].node;
            let (kind, label) = match task.work {
                Work::Input(index, _) => (CommandKind::Input, program.inputs[index].0.name.clone()),
                Work::Upload(_) => (CommandKind::Input, "sizes".into()),
                Work::Output(index, _) => {
                    (CommandKind::Output, program.outputs[index].0.to_string())
                }
                Work::Transfer { from, to } => {
                    (CommandKind::Transfer, format!("{} to {}", node_of(from), node_of(to)))
                }
                Work::Command(Op::Host(ref it)) if step.is_none() => {
                    (CommandKind::Host, it.label.to_string())
                }
                Work::Command(ref command) => {
                    let label = step.map(|step| program.nodes[step].label.to_string());
                    let (reads, writes) = command.operands();
                    let state = writes.iter().chain(reads).find_map(|&id| program.states.get(id));
                    let label = label.or_else(|| Some(state?.name.clone()));
                    (CommandKind::of(command), label.unwrap_or_default())
                }
            };
            let (node, is_fallback) = (site.node.clone(), site.is_stand_in && step.is_some());
            PlannedCommand {
                kind,
                label,
                step,
                candidate: task.candidate,
                node,
                is_fallback,
                segment,
            }
        });
        let memory = program.sites.iter().enumerate().map(|(id, site)| self.memory(id, &site.node));
        let cache = |it: &Cache| PlannedCache {
            input: program.inputs[it.input].0.name.clone(),
            output: it.output().map(|index| program.outputs[index].0.to_string()),
            obstacle: self.sizes.runs_of(program, it).err().map(String::from),
        };
        let caches = program.caches.iter().filter(|it| !matches!(it.usage, Usage::Started(_)));
        let caches = caches.map(cache).collect();
        PlanReport {
            commands: commands.collect(),
            memory: memory.collect(),
            caches,
            later_stages: 0,
        }
    }

    fn memory(&self, site: usize, node: &CompNode) -> NodeMemory {
        let arenas = &self.arenas[site];
        let (mut blocks, mut constant_bytes, mut state_bytes) = (Vec::new(), 0, 0);
        let mut counted = std::collections::HashSet::new();
        for (storage, life) in self.storages.iter().zip(lifetimes(self)) {
            match (&storage.place, life) {
                _ if storage.site != site => {}
                // Several operators may each have their own view of one weight.
                (Place::Constant(memory), _) if !counted.insert(memory.as_ptr().addr()) => {}
                (Place::Constant(_) | Place::Table(_), _) => constant_bytes += storage.bytes,
                (Place::State(_), _) => state_bytes += storage.bytes,
                (Place::Arena(span), Some((first, last))) => {
                    let offset = arenas[..span.chunk].iter().sum::<usize>() + span.offset;
                    blocks.push(ArenaBlock { offset, bytes: storage.bytes, first, last });
                }
                (Place::Arena(_), None) | (Place::Cache(_), _) => {}
            }
        }
        let arena_bytes = arenas.iter().sum();
        let peak_live_bytes = peak(blocks.iter().map(|it| (it.first, it.last, it.bytes)));
        NodeMemory {
            node: node.clone(),
            arena_bytes,
            peak_live_bytes,
            constant_bytes,
            state_bytes,
            blocks,
        }
    }
}
