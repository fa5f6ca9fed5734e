//! Planning: from a program and its inputs' shapes to tasks over a fixed memory layout.
//!
//! Lowering puts all tasks, of all nodes, in one order. Memory is laid out as if they ran in that
//! order, and scheduling then finds the waits between nodes that make it so where it matters.

mod layout;
mod lower;
mod postpone;
mod recompute;
mod report;
mod schedule;
mod swap;
mod tighten;

use std::slice::from_ref;
use std::sync::Arc;

pub use report::{ArenaBlock, CommandKind, NodeMemory, PlanReport, PlanSummary, PlannedCommand};

use crate::backend::{Executes, Op};
use crate::base::error::{Error, Result};
use crate::base::free_list::Span;
use crate::base::host_memory::HostMemory;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Program, Site, SiteId, ValueId};
use crate::node::CompNode;

/// An index into [`Plan::storages`].
pub(crate) type StorageId = usize;

pub(crate) struct Plan {
    pub tasks: Vec<Task>,
    pub storages: Vec<Storage>,
    /// The type of each of the program's outputs.
    pub outputs: Vec<TensorType>,
    /// The size of each arena of each site.
    pub arenas: Vec<Vec<usize>>,
    /// Each after those that it follows.
    pub segments: Vec<Segment>,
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
}

#[allow(clippy::large_enum_variant, reason = "nearly all are commands")]
pub(crate) enum Work {
    /// Copies in the run's input of this number.
    Input(usize, StorageId),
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
    pub bytes: usize,
    pub place: Place,
}

pub(crate) enum Place {
    /// The span's chunk is the arena. It is empty until the memory is laid out.
    Arena(Span),
    /// The sequence's buffer for the state of this number, which is the storage's own.
    State(usize),
    /// Unchanging bytes. All plans share those of a program's constant.
    Constant { memory: Arc<HostMemory>, shared_as: Option<ValueId> },
}

/// Tasks that one site is given together.
pub(crate) struct Segment {
    pub site: SiteId,
    pub tasks: Vec<usize>,
    /// The segments that must have ended, the site's own last one among them.
    pub after: Vec<usize>,
}

impl Plan {
    pub fn new(program: &Program, key: &PlanKey) -> Result<Self> {
        let on_node = |error: Error| error.within(format_args!("on {}", program.sites[0].node));
        let plan = lower::lower(program, key).map_err(on_node)?;
        let plan = postpone::postpone(plan, program, key).map_err(on_node)?;
        let mut plan = recompute::recompute(plan, program, key).map_err(on_node)?;
        (plan.order, plan.values) = Default::default();
        swap::swap(&mut plan, program);
        layout::lay_out(&mut plan, program).map_err(on_node)?;
        plan.segments = schedule::segments(&plan, &program.sites);
        Ok(plan)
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

    /// The site that has each output, in order.
    pub fn output_sites(&self) -> impl Iterator<Item = SiteId> {
        self.tasks[self.tasks.len() - self.outputs.len()..].iter().map(|task| task.site)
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
            Self::Input(_, to) => (&[], from_ref(to)),
            Self::Command(command) => command.operands(),
            Self::Transfer { from, to } => (from_ref(from), from_ref(to)),
            Self::Output(_, from) => (from_ref(from), &[]),
        }
    }
}

impl Storage {
    /// Where it is in its site's arenas, unless it is a constant or a state.
    pub fn span(&self) -> Option<Span> {
        if let Place::Arena(span) = self.place { Some(span) } else { None }
    }
}

/// All that a plan depends on, for each of the program's inputs that it uses: the type, and the
/// elements too if they decide a shape.
pub(crate) type PlanKey = Vec<Option<(TensorType, Option<Tensor>)>>;
