//! A plan in its memory: all that a run needs, and nothing of the program.

use std::sync::Arc;

use super::caches::CacheMemory;
use crate::backend::{Command, Op, Region};
use crate::base::error::Result;
use crate::ir::{Site, SiteId};
use crate::node::{Buffer, CompNode};
use crate::plan::{Binding, Plan, Segment, StorageId, Task, Work};

#[derive(Clone)]
pub(in crate::sequence) struct Recorded {
    /// What each of the plan's segments comes to.
    pub legs: Vec<Leg>,
    pub memory: Arc<Memory>,
}

pub(in crate::sequence) struct Memory {
    /// All that is set aside for each storage, unless that is allocated as the run goes.
    pub regions: Vec<Option<Region>>,
    pub arenas: Vec<Buffer>,
    pub constants: Vec<Buffer>,
    /// Where the commands find each cache that is in place. Runs with others need another recording.
    pub caches: Vec<CacheMemory>,
}

/// What one site is given at once.
#[derive(Clone)]
pub(in crate::sequence) struct Leg {
    pub site: SiteId,
    /// The legs that must have ended.
    pub after: Vec<usize>,
    pub parts: Vec<Part>,
    /// The tasks that other sizes may change, in order.
    varying: Arc<[Varying]>,
}

struct Varying {
    task: usize,
    part: usize,
    /// Its place among that part's commands, if that is a recording.
    command: Option<usize>,
}

#[derive(Clone)]
pub(in crate::sequence) enum Part {
    /// Where the run's input of this number goes.
    Input(usize, Region),
    /// A command that is the same in every run of these sizes.
    Fixed(Op),
    /// Where the run's output of this number is.
    Output(usize, Region),
}

impl Memory {
    /// Where a storage of a static plan is.
    pub fn region(&self, id: StorageId) -> Region {
        self.regions[id].clone().expect("a static plan has all its memory")
    }

    /// Makes each stretch of a segment's commands one replay, if there is a `recorder`.
    pub fn leg(&self, plan: &Plan, segment: &Segment, recorder: Option<&CompNode>) -> Result<Leg> {
        let is_recorded = |&task: &usize| {
            recorder.is_some()
                && matches!(&plan.tasks[task].work, Work::Command(it) if it.is_recordable())
        };
        let (binding, mut parts, mut varying) = (plan.as_planned(), Vec::new(), Vec::new());
        for stretch in segment.tasks.chunk_by(|a, b| is_recorded(a) && is_recorded(b)) {
            let recorder = recorder.filter(|_| is_recorded(&stretch[0]));
            for (index, &task) in
                stretch.iter().enumerate().filter(|&(_, &task)| plan.may_change(task))
            {
                varying.push(Varying {
                    task,
                    part: parts.len(),
                    command: recorder.and(Some(index)),
                });
            }
            let mut each = stretch
                .iter()
                .map(|&task| Part::new(&binding, &plan.tasks[task], &|id| self.region(id)));
            parts.push(match recorder {
                Some(node) => {
                    let commands =
                        each.map(|part| part.map(Part::into_command)).collect::<Result<_>>()?;
                    Part::Fixed(Op::Replay(node.backend().record(commands)?))
                }
                None => each.next().expect("a stretch has a task")?,
            });
        }
        Ok(Leg { site: segment.site, after: segment.after.clone(), parts, varying: varying.into() })
    }
}

impl Recorded {
    /// The same recordings, for other sizes.
    pub fn rebound(&self, binding: &Binding<'_>, sites: &[Site]) -> Result<Self> {
        let (tasks, mut rebound) = (&binding.plan().tasks, self.clone());
        let part = |it: &Varying| Part::new(binding, &tasks[it.task], &|id| self.memory.region(id));
        for Leg { site, parts, varying, .. } in &mut rebound.legs {
            for group in varying.chunk_by(|a, b| a.part == b.part) {
                let mut changed =
                    group.iter().filter(|it| binding.has_changed(&tasks[it.task])).peekable();
                let Some(&first) = changed.peek() else { continue };
                parts[first.part] = match &parts[first.part] {
                    Part::Fixed(Op::Replay(recording)) => {
                        let mut changes = Vec::with_capacity(group.len());
                        for it in changed {
                            changes.extend(it.command.zip(Some(part(it)?.into_command())));
                        }
                        Part::Fixed(Op::Replay(
                            sites[*site].node.backend().rebind(recording, changes)?,
                        ))
                    }
                    _ => part(first)?,
                };
            }
        }
        Ok(rebound)
    }

    /// How many of its tasks a rebinding may replace.
    pub fn varying_tasks(&self) -> usize {
        self.legs.iter().map(|leg| leg.varying.len()).sum()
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
            Leg {
                site: segment.site,
                after: segment.after.clone(),
                parts: parts.collect(),
                varying: Arc::default(),
            }
        };
        Ok(Self { legs: plan.segments.iter().map(leg).collect(), memory: self.memory.clone() })
    }
}

impl Part {
    /// `region` gives all the memory that is set aside for a storage.
    pub fn new(
        binding: &Binding<'_>,
        task: &Task,
        region: &dyn Fn(StorageId) -> Region,
    ) -> Result<Self> {
        let region = |id| match region(id) {
            all if task.takes_capacity => all,
            all => Region { len: binding.bytes(id), ..all },
        };
        Ok(match task.work {
            Work::Input(index, to) => Self::Input(index, region(to)),
            Work::Upload(to) => {
                Self::Fixed(Op::Copy { from: Region::host(binding.contents(to)?), to: region(to) })
            }
            Work::Output(index, from) => Self::Output(index, region(from)),
            Work::Transfer { from, to } => {
                Self::Fixed(Op::Copy { from: region(from), to: region(to) })
            }
            Work::Command(ref planned) => Self::Fixed(binding.command(task, planned, region)),
        })
    }

    fn into_command(self) -> Command {
        let Self::Fixed(command) = self else { unreachable!("only commands are recorded") };
        Command(command)
    }
}
