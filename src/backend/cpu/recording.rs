//! A CPU recording: a flat list of functions, with every address worked out beforehand.
//!
//! A rebinding lists only the tasks that changed, and replays the others from the original list.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use super::dispatch::BoundKernel;
use super::{Args, Threads};
use crate::backend::{AbortSignal, Command, HostFn, HostTask, Op, Region};
use crate::base::error::{Error, Result, catch_panic};
use crate::base::host_memory::HOST_ALIGNMENT;
use crate::kernel::cpu::Executable;

/// The bytes from which a copy is worth sharing between threads.
const SHARED_COPY: usize = 256 << 10;

/// Who executes a batch, and what stops it.
#[derive(Clone, Copy)]
pub(super) struct Runner<'a> {
    pub threads: &'a Threads,
    pub abort: Option<&'a AbortSignal>,
}

impl<'a> Runner<'a> {
    fn of(args: &Args<'a>) -> Self {
        Self { threads: args.threads, abort: args.abort }
    }
}

#[derive(Default)]
pub(super) struct TaskList {
    tasks: Vec<Task>,
    /// Each task's inputs, then its outputs.
    operands: Vec<*mut [u8]>,
    /// One per task, and apart from them to keep a replay's working set small.
    labels: Vec<Arc<str>>,
    /// The compiled kernels, by ascending index of their tasks, so that a rebinding compiles none.
    programs: Vec<(usize, Arc<Executable>)>,
    /// For a rebinding, the original list, and the index there of the task that each of ours replaces.
    original: Option<(Arc<TaskList>, Vec<usize>)>,
    _memory: Vec<Region>,
}

// SAFETY: the pointers lead into `_memory`, which is `Send`.
unsafe impl Send for TaskList {}
// SAFETY: only `replay` uses the pointers, and the jobs that replay a list are ordered by the
// memory that it writes.
unsafe impl Sync for TaskList {}

#[cfg_attr(not(target_family = "wasm"), allow(dead_code, reason = "only a page asks about it"))]
struct Task {
    run: Arc<HostFn>,
    is_pure: bool,
    /// Whether it is known to take no more than a few milliseconds.
    is_brief: bool,
    inputs: Range<usize>,
    outputs_end: usize,
}

impl TaskList {
    pub fn new(commands: impl IntoIterator<Item = Op>) -> Result<Self> {
        let mut list = Self::default();
        commands.into_iter().try_for_each(|command| list.add(command, None))?;
        Ok(list)
    }

    pub fn rebind(original: Arc<Self>, changes: Vec<(usize, Command)>) -> Result<Self> {
        let count = changes.len();
        let operands = changes.iter().map(|(_, command)| command.0.operands());
        let operands = operands.map(|(inputs, outputs)| inputs.len() + outputs.len()).sum();
        let mut list = Self {
            tasks: Vec::with_capacity(count),
            operands: Vec::with_capacity(operands),
            labels: Vec::with_capacity(count),
            _memory: Vec::with_capacity(operands),
            ..Self::default()
        };
        let mut replaced = Vec::with_capacity(count);
        for (index, Command(command)) in changes {
            let program = original.programs.binary_search_by_key(&index, |it| it.0);
            list.add(command, program.ok().map(|at| original.programs[at].1.clone()))?;
            replaced.push(index);
        }
        list.original = Some((original, replaced));
        Ok(list)
    }

    /// Appends one task. A dispatch's shader is compiled unless its `program` is given.
    fn add(&mut self, command: Op, program: Option<Arc<Executable>>) -> Result<()> {
        let mut is_brief = false;
        let task = match command {
            Op::Host(task) => task,
            Op::Dispatch(dispatch) => {
                let name = &dispatch.shader.name;
                let program = program.map_or_else(|| Executable::of(&dispatch.shader), Ok);
                let program = program.map_err(|error| error.within(name))?;
                self.programs.push((self.tasks.len(), program.clone()));
                let launch =
                    BoundKernel::new(&dispatch, program).map_err(|error| error.within(name))?;
                is_brief = launch.is_brief;
                let run = Arc::new(move |args: &mut Args<'_>| launch.run(Runner::of(args)));
                HostTask { is_pure: true, ..HostTask::without_operands(name.clone(), run) }
            }
            other => {
                let is_pure = !matches!(other, Op::Replay(_));
                let run = move |args: &mut Args<'_>| Self::execute_one(&other, Runner::of(args));
                HostTask {
                    is_pure,
                    ..HostTask::without_operands("a transfer".into(), Arc::new(run))
                }
            }
        };
        self.push(task, is_brief)
    }

    /// Executes commands that are not worth recording, stopping at the first failure. Each lets go
    /// of its memory at once, so a KV cache that moves to more room is never there twice as a whole.
    pub fn execute(commands: Vec<Op>, by: Runner<'_>) -> Result<()> {
        commands.into_iter().try_for_each(|command| Self::execute_one(&command, by))
    }

    fn execute_one(command: &Op, by: Runner<'_>) -> Result<()> {
        match command {
            Op::Copy { from, to } => {
                let (from, to) = (host_bytes(from)?, host_bytes(to)?);
                assert_eq!(from.len(), to.len());
                if to.len() < SHARED_COPY || overlap(from, to) {
                    // SAFETY: both regions are alive and ordered with this batch.
                    unsafe { std::ptr::copy(from.cast::<u8>(), to.cast(), to.len()) };
                    return Ok(());
                }
                // SAFETY: the same, and they are apart. An output's memory may not be initialised.
                let (from, to) =
                    unsafe { (&*(from as *const [MaybeUninit<u8>]), &mut *(to as *mut [_])) };
                by.threads.split(to, HOST_ALIGNMENT, |start, to| {
                    to.copy_from_slice(&from[start..][..to.len()]);
                });
                Ok(())
            }
            Op::Fill { to, byte } => {
                // SAFETY: the region is alive and ordered with this batch.
                unsafe { &mut *host_bytes(to)? }.fill(*byte);
                Ok(())
            }
            Op::Host(_) => Self::new([command.clone()])?.replay(by),
            Op::Gemm(gemm) => Err(Error::Execution(format!("{}: the CPU has no BLAS", gemm.label))),
            #[cfg(all(feature = "dist", not(target_family = "wasm")))]
            Op::Collective(it) => Err(Error::Execution(format!("{}: it needs a card", it.label))),
            Op::Replay(recording) => recording.downcast::<Self>()?.replay(by),
            Op::Dispatch(dispatch) => Executable::of(&dispatch.shader)
                .and_then(|program| BoundKernel::new(dispatch, program))
                .and_then(|launch| launch.run(by))
                .map_err(|error| error.within(&dispatch.shader.name)),
        }
    }

    fn push(&mut self, task: HostTask, is_brief: bool) -> Result<()> {
        let HostTask { label, run, is_pure, inputs, outputs } = task;
        let start = self.operands.len();
        let split = start + inputs.len();
        for region in inputs.into_iter().chain(outputs) {
            self.operands.push(host_bytes(&region)?);
            self._memory.push(region);
        }
        // `Args` relies on this, so a planning fault must not get past here.
        let end = self.operands.len();
        for output in split..end {
            let written = self.operands[output];
            if self.operands[start..output].iter().any(|&other| overlap(written, other)) {
                return Err(Error::Execution(format!("{label} would overwrite its own operand")));
            }
        }
        self.tasks.push(Task { run, is_pure, is_brief, inputs: start..split, outputs_end: end });
        self.labels.push(label);
        Ok(())
    }

    fn replay(&self, by: Runner<'_>) -> Result<()> {
        let Some((original, replaced)) = &self.original else {
            return self.run(0..self.tasks.len(), by);
        };
        let mut next = 0;
        for (own, &index) in replaced.iter().enumerate() {
            original.run(next..index, by)?;
            self.run(own..own + 1, by)?;
            next = index + 1;
        }
        original.run(next..original.tasks.len(), by)
    }

    #[inline]
    fn run(&self, tasks: Range<usize>, by: Runner<'_>) -> Result<()> {
        let mut done = tasks.start;
        let tasks = &self.tasks[tasks];
        let outcome = catch_panic(|| {
            for task in tasks {
                AbortSignal::check(by.abort)?;
                let inputs = &self.operands[task.inputs.clone()];
                let outputs = &self.operands[task.inputs.end..task.outputs_end];
                // SAFETY: the list keeps the memory alive, `push` found no overlap, and other streams
                // that use it are ordered before or after the batch.
                (task.run)(&mut unsafe { Args::new(inputs, outputs, by.threads, by.abort) })?;
                done += 1;
            }
            Ok(())
        });
        outcome.flatten().map_err(|error| error.within(&self.labels[done]))
    }
}

/// A page replays a list a few tasks at a time.
#[cfg(target_family = "wasm")]
impl TaskList {
    pub fn len(&self) -> usize {
        self.original.as_ref().map_or(self, |(original, _)| original).tasks.len()
    }

    pub fn is_pure(&self, index: usize) -> bool {
        let (list, index) = self.locate(index);
        list.tasks[index].is_pure
    }

    pub fn is_brief(&self, index: usize) -> bool {
        let (list, index) = self.locate(index);
        list.tasks[index].is_brief
    }

    pub fn replay_some(&self, tasks: Range<usize>, by: Runner<'_>) -> Result<()> {
        let mut places = tasks.map(|index| self.locate(index));
        places.try_for_each(|(list, index)| list.run(index..index + 1, by))
    }

    /// The list that has the task, and its index there.
    fn locate(&self, index: usize) -> (&Self, usize) {
        let Some((original, replaced)) = &self.original else { return (self, index) };
        replaced.binary_search(&index).map_or((original, index), |own| (self, own))
    }
}

fn host_bytes(region: &Region) -> Result<*mut [u8]> {
    region.as_host().ok_or_else(|| Error::Execution("the CPU cannot reach device memory".into()))
}

pub(super) fn overlap(a: *mut [u8], b: *mut [u8]) -> bool {
    a.addr().max(b.addr()) < (a.addr() + a.len()).min(b.addr() + b.len())
}
