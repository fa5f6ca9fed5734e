//! Record level 2: a sequence reduced to its recording.

use std::fmt;
use std::time::Duration;

use super::diagnostics::sanity::Audit;
use super::diagnostics::verify::Verifier;
use super::run::caches::{Caches, Given};
use super::run::queue::Run;
use super::run::recorded::Recorded;
use super::run::runner::{Delivery, ErrorReporter, Runner};
use super::run::targets::Target;
use super::values::Signature;
use super::{Input, Outputs, PlanInput, PlanSummary, Sequence, recording, staged};
use crate::base::error::{Result, invalid};
use crate::ir::InputInfo;
use crate::ir::InputKey;
use crate::node::{CompNode, DeviceTensor, Pending};
use crate::plan::OutputPlace;
use crate::plan::{Effort, Peers};

/// The recorded commands of a [`Sequence`] for one set of input shapes, and their memory.
///
/// It has no operators, no plan and no host copy of the weights that are on a device, so it can only
/// run. It shares the weights of its sequence and starts with its callbacks and a copy of its state,
/// but does not need it.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DType, Graph, Tensor};
///
/// let graph = Graph::new(&CompNode::load_blocking("auto")?);
/// let x = graph.input("x", DType::I32, ["n"])?;
/// let mut square = graph.compile([("y", x.mul(&x)?)])?.freeze_for([("x", [2])])?;
///
/// let outputs = square.run_blocking([("x", Tensor::from_slice([2], &[2, 3])?)])?;
/// assert_eq!(outputs["y"].as_slice::<i32>()?, [4, 9]);
/// assert!(square.run_blocking([("x", Tensor::from_slice([1], &[2])?)]).is_err());
/// # Ok::<(), compnode::Error>(())
/// ```
pub struct FrozenSequence {
    signature: Signature,
    key: InputKey,
    places: Vec<OutputPlace>,
    summary: PlanSummary,
    peers: Vec<Peers>,
    pub(super) runner: Runner,
    /// For a negative `graph_opt_level`, until a run has passed its check.
    verifier: Option<Verifier>,
    /// Gone once the memory is cleared.
    recorded: Option<Recorded>,
    /// What the first run does instead, if it is to be checked.
    checked: Option<(Recorded, Audit)>,
}

impl Sequence {
    /// Records the sequence for good, for inputs whose dimensions are all fixed. Dropping the
    /// sequence and its graph then frees all that the recording does not need.
    pub fn freeze(&self) -> Result<FrozenSequence> {
        self.frozen(self.signature.fixed_key().map_err(|error| error.within("cannot freeze"))?)
    }

    /// Like [`freeze`](Self::freeze), for inputs of these shapes. They are given as for
    /// [`plan`](Self::plan).
    pub fn freeze_for(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<PlanInput>)>,
    ) -> Result<FrozenSequence> {
        let inputs = Vec::from_iter(inputs);
        let unfolded = self.unfolded(&self.signature.folded_among(&inputs))?;
        let sequence = unfolded.as_ref().unwrap_or(self);
        sequence.frozen(sequence.signature.key_for_shapes(inputs)?)
    }

    fn frozen(&self, key: InputKey) -> Result<FrozenSequence> {
        self.runner.check_usable()?;
        if self.staged.is_some() {
            return Err(staged::refusal("the sequence cannot be frozen"));
        }
        recording::check_freezable(&self.program, self.fakes_next)?;
        let (program, sizes) = self.solve(&key, Effort::Any)?;
        let program = &*program;
        let mut runner = Runner::new(program)?;
        runner.states.copy_from(&self.runner.states)?;
        runner.states.reseed();
        let bound = self.instance.record_apart(program, &runner.states, sizes)?;
        let (plan, recorded) = (&bound.plan, bound.recorded().clone());
        let is_checked = program.options.var_sanity_check_first_run;
        runner.adopt_settings(&self.runner);
        Ok(FrozenSequence {
            signature: self.signature.clone(),
            key,
            places: bound.outputs,
            summary: plan.summary(),
            peers: plan.peers(&program.sites).collect(),
            runner,
            verifier: self.verifier.clone(),
            checked: is_checked.then(|| Audit::of(program, plan, &recorded)).transpose()?,
            recorded: Some(recorded),
        })
    }
}

impl FrozenSequence {
    /// The node that it runs on.
    pub fn node(&self) -> &CompNode {
        self.runner.node()
    }

    /// The inputs that a run must give, as they were declared.
    pub fn inputs(&self) -> impl Iterator<Item = &InputInfo> {
        self.signature.required()
    }

    /// The names of the outputs, in order.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.runner.outputs.iter().map(|(name, _)| &**name)
    }

    /// The size of what was recorded.
    pub fn summary(&self) -> PlanSummary {
        self.summary
    }

    /// As [`Sequence::run`], for inputs of the shapes that it was frozen for.
    pub fn run(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Pending<Outputs> {
        let started = self.signature.arrange(inputs).and_then(|inputs| self.start(&inputs, &[]));
        self.runner.pending(started)
    }

    /// As [`Sequence::execute`], for inputs of the shapes that it was frozen for.
    pub fn execute(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Result<Outputs<DeviceTensor>> {
        self.start(&self.signature.arrange(inputs)?, &[])
    }

    /// As [`Sequence::execute_into`], for inputs of the shapes that it was frozen for.
    pub fn execute_into<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, &'a DeviceTensor)>,
    ) -> Result<Outputs<DeviceTensor>> {
        let mut inputs = self.signature.arrange(inputs)?;
        let targets = self.runner.arrange_targets(outputs, &mut inputs)?;
        self.start(&inputs, &targets)
    }

    /// As [`Sequence::wait`].
    pub fn wait(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.runner.wait()
    }

    /// As [`Sequence::set_max_in_flight`].
    pub fn set_max_in_flight(&mut self, limit: usize) -> Result<usize> {
        self.runner.flight.set_limit(limit)
    }

    /// As [`Sequence::room`].
    pub fn room(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.runner.room()
    }

    /// As [`Sequence::previous_time`].
    pub fn previous_time(&self) -> Result<Duration> {
        self.runner.previous_time()
    }

    /// As [`Sequence::error_reporter`].
    pub fn error_reporter(&self) -> ErrorReporter {
        self.runner.error_reporter()
    }

    /// Returns its memory to the pool for good. Runs in flight finish, and later ones fail.
    pub fn clear_memory(&mut self) -> Result<()> {
        self.node().check_usable()?;
        (self.recorded, self.checked, self.verifier) = (None, None, None);
        Ok(())
    }

    fn start<T: Delivery>(
        &mut self,
        inputs: &[Option<Input>],
        targets: &[Target],
    ) -> Result<Outputs<T>> {
        self.runner.admit::<T>()?;
        let cleared = || invalid!("the frozen sequence's memory was cleared; freeze another");
        let recorded = self.recorded.as_ref().ok_or_else(cleared)?;
        self.signature.check_frozen(&self.key, inputs)?;
        if self.runner.has_failed()
            && let Some(Peers { from, to }) = self.peers.iter().find(|it| !it.are_still_peers())
        {
            return Err(invalid!("{to} no longer copies straight from {from}; freeze another"));
        }
        let expected = self
            .verifier
            .as_ref()
            .map_or(Ok(None), |it| it.expect(&self.key, inputs, &self.runner.states))?;
        self.verifier.take_if(|_| expected.is_none());
        let (given, caches, places) = (Given { inputs, targets }, &Caches::default(), &self.places);
        self.runner.start(given, caches, places, self.checked.is_some(), expected, |request| {
            let run = Run::queue(self.checked.as_ref().map_or(recorded, |it| &it.0), request)?;
            Ok((run, self.checked.take().map(|(_, audit)| audit)))
        })
    }
}

impl fmt::Debug for FrozenSequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FrozenSequence({} commands on {})", self.summary.commands, self.node())
    }
}
