//! Sequences whose programs are [cut into stages](crate::plan::Stages).
//!
//! Each piece is a sequence of its own. A run starts on the caller's thread, and once it has to
//! wait for the device, or is in a long loop, it goes on in the background. One run ends before the next begins.

mod driver;
mod slices;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Waker};

use driver::Driver;
use parking_lot::Mutex;

use super::diagnostics::trace::Trace;
use super::run::runner::{Delivery, Handover};
use super::run::targets::Target;
use super::{Compiled, Input, Outputs, PlanInput, Sequence};
use crate::backend::waiting_stream;
use crate::base::error::{Error, Result, unsupported};
use crate::base::tensor::Tensor;
use crate::ir::{InputKey, Program, ValueId};
use crate::node::{DeviceTensor, Marker, Pending};
use crate::plan::{Piece, PlanReport, PlanSummary, Stage, Stages};
use crate::platform::{self, TaskChain};

/// How far a loop that reads nothing back may get ahead of the device.
const MAX_IN_FLIGHT: usize = 64;

pub(super) struct Staged {
    shared: Arc<Shared>,
    background: TaskChain,
}

/// What a run needs, and keeps even if the sequence is dropped.
struct Shared {
    stages: Stages,
    pieces: Vec<CompiledPiece>,
}

struct CompiledPiece {
    /// Never locked while waiting.
    sequence: Mutex<Sequence>,
    inputs: Vec<ValueId>,
    /// For each of those, whether planning needs its elements.
    needs_values: Vec<bool>,
    outputs: Vec<ValueId>,
}

/// The error for what only a program of one stage can do.
pub(super) fn refusal(what: &str) -> Error {
    unsupported!(
        "{what}: the graph runs in stages, for a loop, or a size or a branch that the device decides"
    )
}

impl Staged {
    /// Takes a program that has been prepared, and gives nothing if it can run as it is.
    pub fn new(graph: u64, program: &Program) -> Result<Option<Self>> {
        Stages::are_needed_by(program).then(|| Self::cut(graph, program)).transpose()
    }

    #[inline(never)]
    fn cut(graph: u64, program: &Program) -> Result<Self> {
        let (stages, pieces) = Stages::cut(program)?;
        let options = &program.options;
        for (is_on, name) in [
            (options.graph_opt_level < 0, "a negative graph_opt_level"),
            (options.comp_node_seq_record_level == 2, "record level 2"),
            (options.allocate_static_mem_after_graph_compile, "allocating while compiling"),
        ] {
            if is_on {
                return Err(refusal(&format!("{name} is not possible")));
            }
        }
        options.log(1, format_args!("the graph is cut into {} pieces", pieces.len()));
        let compile = |Piece { program, inputs, outputs }| {
            let mut sequence = Sequence::of(graph, Compiled::straight(program, None)?)?;
            sequence.fakes_next = false;
            sequence.set_max_in_flight(MAX_IN_FLIGHT)?;
            let needs_values = sequence.signature.needs_values().collect();
            Ok(CompiledPiece { sequence: sequence.into(), inputs, needs_values, outputs })
        };
        let pieces = pieces.into_iter().map(compile).collect::<Result<_>>()?;
        let background = TaskChain::new(format!("{}/stages", program.sites[0].node));
        Ok(Self { shared: Arc::new(Shared { stages, pieces }), background })
    }

    pub fn clear_memory(&self) -> Result<()> {
        self.shared.pieces.iter().try_for_each(|piece| piece.sequence.lock().clear_memory())
    }

    /// The sum over the pieces that have run.
    pub fn latest_plan(&self) -> Option<PlanSummary> {
        let plans = self.shared.pieces.iter().filter_map(|it| it.sequence.lock().latest_plan());
        plans.reduce(|sum, it| PlanSummary {
            commands: sum.commands + it.commands,
            arena_bytes: sum.arena_bytes + it.arena_bytes,
        })
    }

    /// The plan of the first stage, which is all that the inputs' shapes decide.
    pub fn plan(&self, whole: &Program, key: &InputKey) -> Result<PlanReport> {
        let Shared { stages, pieces } = &*self.shared;
        let Some(&Stage::Piece(first)) = stages.list.first() else {
            return Ok(PlanReport::empty(whole.sites[0].node.clone(), pieces.len()));
        };
        let sequence = pieces[first].sequence.lock();
        let given = pieces[first].inputs.iter().zip(&sequence.program.inputs);
        let given = given.filter_map(|(&id, (info, _))| {
            let (ty, value) = key[whole.index_of_input(id)?].clone()?;
            Some((&info.name, value.map_or_else(|| ty.shape().into(), PlanInput::from)))
        });
        Ok(PlanReport { later_stages: pieces.len() - 1, ..sequence.plan(given)? })
    }
}

impl Sequence {
    /// The stages for a `program` that differs from the sequence's own only in its nodes.
    pub(super) fn restaged(&self, program: &Program) -> Result<Option<Staged>> {
        self.staged.as_ref().map_or(Ok(None), |_| Staged::new(self.graph, program))
    }

    #[inline(never)]
    pub(super) fn run_in_stages(&mut self, inputs: Vec<Option<Input>>) -> Result<Pending<Outputs>> {
        let driver = self.driver::<Tensor>(inputs)?;
        Ok(self.in_background(driver.finish(|_, outputs| outputs)))
    }

    pub(super) fn trace_in_stages(&mut self, inputs: Vec<Option<Input>>) -> Result<Pending<Trace>> {
        let driver = self.driver::<Tensor>(inputs)?.tracing();
        Ok(self.in_background(driver.finish(|entries, outputs| Trace::new(outputs, entries))))
    }

    /// The outputs' shapes are known only once the last piece is reached, so this waits for that.
    #[inline(never)]
    pub(super) fn execute_in_stages(
        &mut self,
        inputs: Vec<Option<Input>>,
        targets: &[Target],
    ) -> Result<Outputs<DeviceTensor>> {
        let mut driver = self.driver::<DeviceTensor>(inputs)?;
        let queued = platform::block_on(async {
            driver.lead_up().await?;
            driver.start_last(targets)
        });
        let (outputs, run) =
            queued.ok_or_else(|| refusal("a page cannot wait, so use `run`"))??;
        self.runner.follow(run);
        self.runs += 1;
        Ok(outputs)
    }

    fn driver<T: Delivery>(&mut self, inputs: Vec<Option<Input>>) -> Result<Driver> {
        self.runner.admit::<T>()?;
        if std::mem::take(&mut self.fakes_next) {
            return Err(refusal("a run cannot be faked"));
        }
        let mut values = Vec::new();
        for (&(_, id), input) in self.program.inputs.iter().zip(inputs) {
            values.extend(input.map(slices::snapshot).transpose()?.map(|it| (id, it)));
        }
        let states = self.program.states.iter().zip(self.runner.states.iter());
        values.extend(states.map(|(state, (_, tensor))| (state.value, tensor.into())));
        let shared = self.staged.as_ref().expect("it has stages").shared.clone();
        Ok(Driver::new(shared, Handover::of(&self.runner), values))
    }

    fn in_background<T: Send + 'static>(
        &mut self,
        run: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Pending<T> {
        let (promise, pending) = self.node().promise();
        let end = promise.end.clone();
        self.runner.follow_stages(end);
        self.runs += 1;
        let mut task: Pin<Box<dyn Future<Output = ()> + Send>> =
            Box::pin(async move { promise.keep(run.await) });
        // A node's callback may queue a run, but may not even begin to wait for that node.
        if waiting_stream().is_some()
            || task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
        {
            self.staged.as_mut().expect("it has stages").background.push(task);
        }
        pending
    }
}

/// Waits for a job, and fails if it has.
async fn succeeded(marker: &Marker) -> Result<()> {
    marker.wait().await?;
    marker.failure().map_or(Ok(()), |failure| Err((**failure).clone()))
}
