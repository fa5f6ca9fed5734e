//! A run in which each command is timed, and the laying of several clocks on one axis.

use std::fmt;
use std::time::Duration;

use crate::backend::{Executes, TimeSpan};
use crate::base::error::{Result, unsupported};
use crate::ir::Site;
use crate::node::{Marker, Pending};
use crate::plan::{Plan, PlannedCommand, Segment};
use crate::sequence::instance::Fit;
use crate::sequence::run::caches::{Caches, Given};
use crate::sequence::run::queue::Run;
use crate::sequence::run::recorded::Recorded;
use crate::sequence::run::runner::Delivery;
use crate::sequence::{Input, Outputs, Sequence};

/// A run's outputs, and when each of its commands ran. See [`Sequence::trace`].
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DType, Graph, Tensor};
///
/// let graph = Graph::new(&CompNode::load_blocking("auto")?);
/// let x = graph.input("x", DType::F32, [8, 8])?;
/// let mut sequence = graph.compile([("y", x.matmul(&x)?)])?;
///
/// let trace = sequence.trace_blocking([("x", Tensor::zeros(DType::F32, [8, 8])?)])?;
/// assert!(trace.spans().iter().any(|span| span.command.label.starts_with("MatMul")));
/// # Ok::<(), compnode::Error>(())
/// ```
pub struct Trace {
    /// What [`Sequence::run`] would have given.
    pub outputs: Outputs,
    entries: Vec<Entry>,
}

/// The commands of a traced run so far.
#[derive(Default)]
pub(in crate::sequence) struct Entries(Vec<Entry>);

/// One command of a [`Trace`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TraceSpan {
    /// What ran, and on which node.
    pub command: PlannedCommand,
    /// When it started, since the first command did.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
}

struct Entry {
    command: PlannedCommand,
    marker: Marker,
    /// 0 for the host's, which CPU nodes share.
    clock: usize,
    /// The entries that it waited for.
    after: Vec<usize>,
}

impl Sequence {
    /// Like [`run`](Self::run), but each command is submitted alone and timed by its device's
    /// clock. That makes the run slower, and puts gaps between the commands that a replay lacks.
    pub fn trace(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Pending<Trace> {
        Pending::flatten(self.arrange(inputs).and_then(|inputs| {
            if self.staged.is_some() {
                return self.trace_in_stages(inputs);
            }
            let mut entries = Entries::default();
            let outputs = self.start_traced(&inputs, &mut entries)?;
            Ok(self.node().pending(Ok(self.runner.end().clone()), Trace::new(outputs, entries)))
        }))
    }

    /// Queues a run, and adds its commands after the `entries` of any earlier stages.
    pub(in crate::sequence) fn start_traced<T: Delivery>(
        &mut self,
        inputs: &[Option<Input>],
        Entries(entries): &mut Entries,
    ) -> Result<Outputs<T>> {
        if self.program.options.force_dynamic_alloc {
            return Err(unsupported!("a trace is of a fixed plan; turn force_dynamic_alloc off"));
        }
        self.runner.admit::<T>()?;
        self.prepare_run(self.signature.key(inputs)?, Fit::Exact)?;
        let (program, bound) = (&self.program, self.instance.current());
        let (plan, sites, memory) = (&*bound.plan, &program.sites, bound.recorded().memory.clone());
        let singles = one_task_each(plan);
        let leg = |single: &Segment| memory.leg(plan, single, Some(&sites[single.site].node));
        let recorded = Recorded { legs: singles.iter().map(leg).collect::<Result<_>>()?, memory };

        let mut markers = Vec::new();
        let (given, caches) = (Given { inputs, targets: &[] }, &Caches::default());
        let outputs = self.runner.start(given, caches, &bound.outputs, false, None, |request| {
            let (run, legs) = Run::queue_legs(&recorded, request)?;
            markers = legs;
            Ok((run, None))
        })?;
        self.runs += 1;

        let (commands, earlier) = (plan.report(program).commands, entries.len());
        let after = |single: &Segment| match &single.after[..] {
            [] => Vec::from_iter(earlier.checked_sub(1)),
            own => own.iter().map(|it| earlier + it).collect(),
        };
        entries.extend(singles.into_iter().zip(markers).map(|(single, marker)| Entry {
            command: commands[single.tasks[0]].clone(),
            marker,
            clock: clock_of(sites, single.site),
            after: after(&single),
        }));
        Ok(outputs)
    }
}

/// The plan's segments, cut into single tasks.
fn one_task_each(plan: &Plan) -> Vec<Segment> {
    let (mut singles, mut lasts) = (Vec::new(), Vec::new());
    for &Segment { site, ref tasks, ref after } in &plan.segments {
        let mut after = after.iter().map(|&earlier| lasts[earlier]).collect();
        for &task in tasks {
            singles.push(Segment { site, tasks: vec![task], after });
            after = vec![singles.len() - 1];
        }
        lasts.push(singles.len().saturating_sub(1));
    }
    singles
}

fn clock_of(sites: &[Site], site: usize) -> usize {
    if sites[site].executes() == Executes::HostTasks { 0 } else { site + 1 }
}

impl Trace {
    pub(in crate::sequence) fn new(outputs: Outputs, Entries(entries): Entries) -> Self {
        Self { outputs, entries }
    }

    /// Every command, copies in and out and between nodes included, each after those that it
    /// waited for.
    ///
    /// Devices' clocks have no common zero. Each is set as early as it can be without a command
    /// starting before one that it waited for has ended.
    pub fn spans(&self) -> Vec<TraceSpan> {
        let nanoseconds = |entry: &Entry| {
            let Some(Ok(TimeSpan { start, end })) = entry.marker.outcome() else {
                unreachable!("a trace is handed over only once its run has succeeded");
            };
            [*start, *end.max(start)].map(|time| time.as_nanos() as i64)
        };
        let times: Vec<_> = self.entries.iter().map(nanoseconds).collect();
        let shifts = self.shifts(&times);
        let span = |(entry, [start, end]): (&Entry, [i64; 2])| TraceSpan {
            command: entry.command.clone(),
            start: Duration::from_nanos((start + shifts[entry.clock]) as u64),
            duration: Duration::from_nanos((end - start) as u64),
        };
        self.entries.iter().zip(times).map(span).collect()
    }

    /// What to add to each clock: the longest paths through the waits, by Bellman and Ford.
    fn shifts(&self, times: &[[i64; 2]]) -> Vec<i64> {
        let clocks = self.entries.iter().map(|entry| entry.clock + 1).max().unwrap_or(0);
        let mut shifts = vec![i64::MIN; clocks];
        for _ in 0..clocks {
            for (entry, [start, _]) in self.entries.iter().zip(times) {
                let waits = entry.after.iter().map(|&it| (self.entries[it].clock, times[it][1]));
                let others = waits.filter(|&(clock, _)| clock != entry.clock);
                let ready = others.map(|(clock, end)| end + shifts[clock]).max().unwrap_or(0);
                shifts[entry.clock] = shifts[entry.clock].max(ready - start);
            }
        }
        shifts
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trace({} commands, giving {:?})", self.entries.len(), self.outputs)
    }
}
