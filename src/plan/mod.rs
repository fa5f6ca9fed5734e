//! Planning: from a program and a run's sizes to tasks over a fixed layout of memory.
//!
//! All tasks, of all nodes, are put in one order. Memory is laid out as if they ran in that order,
//! and scheduling then finds the waits between nodes that make it so where it matters. The layout
//! may leave room for larger sizes, to which the plan can then be [bound](Plan::bind).

mod binding;
mod caches;
mod capacity;
mod layout;
mod postpone;
mod recompute;
mod report;
mod schedule;
mod sizes;
mod stages;
mod swap;
mod tasks;
mod tighten;
mod trial;
mod twins;

use std::slice::from_ref;
use std::sync::{Arc, OnceLock};

use binding::VaryingStep;
pub(crate) use binding::{Binding, OutputPlace};
pub(crate) use caches::InPlace;
pub(crate) use capacity::Capacity;
pub use report::{
    ArenaBlock, CommandKind, NodeMemory, PlanReport, PlanSummary, PlannedCache, PlannedCommand,
};
pub(crate) use sizes::{Effort, Sizes, Solution};
pub(crate) use stages::{Block, Branch, Loop, Piece, Stage, Stages};
pub(crate) use trial::Trial;

use crate::backend::{Executes, Op};
use crate::base::error::Result;
use crate::base::free_list::Span;
use crate::base::host_memory::HostMemory;
use crate::base::tensor::Tensor;
use crate::ir::{EntryId, Typed};
use crate::ir::{Program, Site, SiteId, ValueId};
use crate::lower::Lazy;
use crate::node::CompNode;

/// An index into [`Plan::storages`].
pub(crate) type StorageId = usize;

pub(crate) struct Plan {
    pub tasks: Vec<Task>,
    pub storages: Vec<Storage>,
    outputs: Vec<Typed>,
    /// The caches that are outside the arenas. No task copies them in or out.
    pub in_place: Vec<InPlace>,
    /// The size of each arena of each site.
    pub arenas: Vec<Vec<usize>>,
    /// Each after those that it follows.
    pub segments: Vec<Segment>,
    /// One for each problem that the autotuner has yet to decide.
    pub trials: Vec<Trial>,
    /// Those that it was made for.
    sizes: Arc<Sizes>,
    capacity: Capacity,
    /// The bytes that are set aside for a value of each entry.
    capacities: Vec<usize>,
    varying: Vec<VaryingStep>,
    /// For each of those, the first that has the same commands. They are found when first needed.
    twins: OnceLock<Vec<usize>>,
    /// Until it is laid out: the program's steps, in the order in which they were lowered.
    order: Vec<usize>,
    /// Until then: for each value, the one whose memory it is, and its bytes in an arena.
    values: Vec<(ValueId, usize)>,
}

pub(crate) struct Task {
    pub site: SiteId,
    /// The program's operator that it is for.
    pub step: Option<usize>,
    pub work: Work,
    /// The number of the varying step that it is a command of, and its number there.
    varying: Option<[usize; 2]>,
    /// Whether it is given all the memory that is set aside for its operands, and not just what is
    /// in use. Our own kernels take their sizes as parameters, so their bindings never change.
    pub takes_capacity: bool,
    /// The name of its operator's candidate, if that has rivals.
    pub candidate: Option<&'static str>,
}

impl Task {
    fn new(site: SiteId, work: Work) -> Self {
        Self { site, step: None, work, varying: None, takes_capacity: false, candidate: None }
    }
}

#[allow(clippy::large_enum_variant, reason = "nearly all are commands")]
pub(crate) enum Work {
    /// Copies in the run's input of this number.
    Input(usize, StorageId),
    /// Copies in what the host has worked out from the run's sizes: shape arithmetic, or a table.
    Upload(StorageId),
    /// What can be recorded, since it touches only the site's own memory domain.
    Command(Op<StorageId>),
    /// A copy between memory domains.
    Transfer { from: StorageId, to: StorageId },
    /// Copies out the run's output of this number.
    Output(usize, StorageId),
}

pub(crate) struct Storage {
    /// Whose arena it is in, or whose device has the constant.
    pub site: SiteId,
    /// In use, for the sizes that the plan was made for.
    pub bytes: usize,
    /// Set aside.
    pub capacity: usize,
    holds: Holds,
    pub place: Place,
}

/// What a storage's size follows.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Fixed,
    Entry(EntryId),
    /// Of the varying step of this number.
    Scratch(usize, usize),
}

pub(crate) enum Place {
    /// The span's chunk is the arena. It is empty until the memory is laid out.
    Arena(Span),
    /// The sequence's buffer for the state of this number, which is the storage's own.
    State(usize),
    /// The memory of the cache that has this place among those of [`Plan::in_place`] that have any.
    Cache(usize),
    /// A constant of the program, which all its plans share.
    Constant(Arc<HostMemory>),
    /// A table that is the same in every run. It is filled when the plan is recorded.
    Table(Lazy<Tensor>),
}

impl Place {
    const UNPLACED: Self = Self::Arena(Span { chunk: 0, offset: 0, len: 0 });
}

/// Tasks that one site is given together.
pub(crate) struct Segment {
    pub site: SiteId,
    pub tasks: Vec<usize>,
    /// The segments that must have ended, the site's own last one among them.
    pub after: Vec<usize>,
}

/// Lists the tasks of a program that has been reordered, for the sizes that are being planned.
type Relist<'a> = &'a dyn Fn(&Program) -> Result<Plan>;

impl Plan {
    pub fn new(
        program: &Program,
        sizes: &Arc<Sizes>,
        capacity: &Capacity,
        in_place: &[InPlace],
    ) -> Result<Self> {
        let on_node = |error| sizes::on_node(error, program);
        let list = |program: &Program| tasks::list(program, sizes, capacity, in_place);
        let plan = list(program).map_err(on_node)?;
        let mut plan = postpone::postpone(plan, program, &list).map_err(on_node)?;
        if program.options.enable_sublinear_memory_opt {
            plan = recompute::recompute(plan, program, &list).map_err(on_node)?;
        }
        (plan.order, plan.values) = Default::default();
        if program.options.enable_memory_swap {
            swap::swap(&mut plan, program);
        }
        layout::lay_out(&mut plan, program).map_err(on_node)?;
        plan.segments = schedule::segments(&plan, &program.sites);
        Ok(plan)
    }

    /// A plan with no room for larger sizes, and no cache in place.
    pub fn exact(program: &Program, sizes: &Arc<Sizes>) -> Result<Self> {
        Self::new(program, sizes, &Capacity::exact(sizes), &[])
    }

    /// Each copy that goes straight from one device to another.
    pub fn peers(&self, sites: &[Site]) -> impl Iterator<Item = Peers> {
        self.tasks.iter().filter_map(|task| {
            let Work::Transfer { from, to } = task.work else { return None };
            let ends = [from, to].map(|id| &sites[self.storages[id].site]);
            let are_devices = ends.iter().all(|site| site.executes() != Executes::HostTasks);
            are_devices.then(|| Peers { from: ends[0].node.clone(), to: ends[1].node.clone() })
        })
    }

    /// Whether its copies between devices can all still be made.
    pub fn is_current(&self, sites: &[Site]) -> bool {
        self.peers(sites).all(|it| it.are_still_peers())
    }
}

pub(crate) struct Peers {
    pub from: CompNode,
    pub to: CompNode,
}

impl Peers {
    /// They stop being so if a test copy between them arrives damaged.
    pub fn are_still_peers(&self) -> bool {
        self.to.backend().can_copy_from(self.from.backend())
    }
}

impl Work {
    /// The memory that is read, and the memory that is written.
    pub fn operands(&self) -> (&[StorageId], &[StorageId]) {
        match self {
            Self::Input(_, to) | Self::Upload(to) => (&[], from_ref(to)),
            Self::Command(command) => command.operands(),
            Self::Transfer { from, to } => (from_ref(from), from_ref(to)),
            Self::Output(_, from) => (from_ref(from), &[]),
        }
    }
}

impl Storage {
    /// Room for the same contents, in the arena of `site`.
    fn twin(&self, site: SiteId) -> Self {
        Self { site, place: Place::UNPLACED, ..*self }
    }

    /// Where it is in its site's arenas, unless it is a constant, a state or a cache.
    pub fn span(&self) -> Option<Span> {
        if let Place::Arena(span) = self.place { Some(span) } else { None }
    }
}
