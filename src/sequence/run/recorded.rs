//! A plan bound to memory: all that a run needs, and nothing of the program.

use crate::backend::{Command, Op, Region};
use crate::base::error::Result;
use crate::ir::SiteId;
use crate::node::{Buffer, CompNode};
use crate::plan::{Plan, Segment, StorageId, Task, Work};

pub(in crate::sequence) struct Recorded {
    /// What each of the plan's segments comes to.
    pub legs: Vec<Leg>,
    /// Where each storage is, unless it is allocated as the run goes.
    pub regions: Vec<Option<Region>>,
    pub arenas: Vec<Buffer>,
    pub constants: Vec<Buffer>,
}

/// What one site is given at once.
pub(in crate::sequence) struct Leg {
    pub site: SiteId,
    /// The legs that must have ended.
    pub after: Vec<usize>,
    pub parts: Vec<Part>,
}

pub(in crate::sequence) enum Part {
    /// Where the run's input of this number goes.
    Input(usize, Region),
    /// A command that is the same in every run.
    Fixed(Op),
    /// Where the run's output of this number is.
    Output(usize, Region),
}

impl Recorded {
    /// Where a storage of a static plan is.
    pub fn region(&self, id: StorageId) -> Region {
        self.regions[id].clone().expect("a static plan has all its memory")
    }

    /// The same memory, with each task turned into `parts` and nothing recorded.
    pub fn rewritten(
        &self,
        plan: &Plan,
        mut parts: impl FnMut(&Task) -> Result<Vec<Part>>,
    ) -> Result<Self> {
        let mut of_task: Vec<_> = plan.tasks.iter().map(&mut parts).collect::<Result<_>>()?;
        let leg = |segment: &Segment| {
            let parts = segment.tasks.iter().flat_map(|&task| std::mem::take(&mut of_task[task]));
            Leg { site: segment.site, after: segment.after.clone(), parts: parts.collect() }
        };
        Ok(Self {
            legs: plan.segments.iter().map(leg).collect(),
            regions: self.regions.clone(),
            arenas: self.arenas.clone(),
            constants: self.constants.clone(),
        })
    }

    /// Makes each stretch of a segment's commands one replay, if there is a `recorder`.
    pub fn leg(&self, plan: &Plan, segment: &Segment, recorder: Option<&CompNode>) -> Result<Leg> {
        let work = |task: &usize| &plan.tasks[*task].work;
        let is_command =
            |task: &usize| matches!(work(task), Work::Command(it) if it.is_recordable());
        let mut parts = Vec::new();
        for stretch in segment.tasks.chunk_by(|a, b| is_command(a) && is_command(b)) {
            let each = stretch.iter().map(|task| Part::new(work(task), |id| self.region(id)));
            match recorder.filter(|_| is_command(&stretch[0])) {
                Some(node) => {
                    let commands = each.filter_map(Part::into_command).collect();
                    parts.push(Part::Fixed(Op::Replay(node.backend().record(commands)?)));
                }
                None => parts.extend(each),
            }
        }
        Ok(Leg { site: segment.site, after: segment.after.clone(), parts })
    }
}

impl Part {
    pub fn new(work: &Work, region: impl Fn(StorageId) -> Region) -> Self {
        match *work {
            Work::Input(index, to) => Self::Input(index, region(to)),
            Work::Output(index, from) => Self::Output(index, region(from)),
            Work::Transfer { from, to } => {
                Self::Fixed(Op::Copy { from: region(from), to: region(to) })
            }
            Work::Command(ref command) => Self::Fixed(command.map(|&id| region(id))),
        }
    }

    fn into_command(self) -> Option<Command> {
        if let Self::Fixed(command) = self { Some(Command(command)) } else { None }
    }
}
