//! Compiled graphs: planned and recorded once, and replayed.

mod abortable;
mod diagnostics;
mod frozen;
mod instance;
mod memory;
mod overrides;
#[cfg(all(feature = "plugin", not(target_family = "wasm")))]
mod param;
mod recording;
mod recovery;
mod run;
mod run_counter;
mod serving;
mod shared;
mod sizes;
mod staged;
mod state;
mod tuner;
mod values;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use abortable::Abortable;
pub use diagnostics::check::{CheckReport, CheckedCase, Speed};
pub use diagnostics::compare::{Comparer, Comparison, Difference};
use diagnostics::sanity::Audit;
pub use diagnostics::trace::{Trace, TraceSpan};
pub use frozen::FrozenSequence;
use instance::{Fit, Instance};
#[cfg(all(feature = "plugin", not(target_family = "wasm")))]
pub(crate) use param::KnownType;
use run::caches::{Caches, Given};
use run::dynamic;
use run::queue::Run;
pub use run::runner::ErrorReporter;
use run::runner::{Delivery, Runner};
use run::targets::Target;
use sizes::Parked;
use staged::Staged;
use tuner::Tuner;
pub use values::{Input, Outputs, PlanInput, StaticSource};

use crate::base::error::{Result, ensure};
use crate::graph::{Graph, Var};
use crate::ir::Corrections;
use crate::ir::{InputInfo, Program};
use crate::node::{CompNode, DeviceTensor, Pending};
use crate::plan::{Plan, PlanReport, PlanSummary};
use diagnostics::verify::Verifier;
use values::Signature;

/// A graph compiled for its node.
///
/// The first run plans the memory and records the commands; later ones replay them, with new
/// parameters if their sizes differ. Inputs are copied in and outputs out, so a result never changes
/// once it is handed over. Runs may overlap, and each gets its own result.
///
/// ```ignore-wasm32
/// use compnode::{CompNode, DType, Graph, Tensor};
///
/// let graph = Graph::new(&CompNode::load_blocking("auto")?);
/// let x = graph.input("x", DType::I32, ["n"])?;
/// let mut square = graph.compile([("y", x.mul(&x)?)])?;
///
/// // The first result stays on the device, and feeds the second run.
/// let first = square.execute([("x", Tensor::from_slice([2], &[2, 3])?)])?;
/// let second = square.run_blocking([("x", &first["y"])])?;
/// assert_eq!(second["y"].as_slice::<i32>()?, [16, 81]);
/// # Ok::<(), compnode::Error>(())
/// ```
pub struct Sequence {
    graph: u64,
    program: Program,
    /// The program before its passes, for as long as a run may override one of its constants.
    source: Option<Arc<Program>>,
    /// The program before it was specialised, if a run's sizes could be other than predicted.
    prepared: Option<Arc<Program>>,
    signature: Signature,
    instance: Instance,
    /// The least recently used first.
    parked: Vec<Parked>,
    /// If the program is cut into stages, these run it. It is then never specialised or planned whole.
    staged: Option<Staged>,
    runner: Runner,
    tuner: Tuner,
    verifier: Option<Verifier>,
    runs: u64,
    /// Whether the next run only prepares.
    fakes_next: bool,
    /// Whether the next run that computes has the sanity check.
    checks_next: bool,
}

/// One operator of a [`Sequence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step<'a> {
    /// Its place in the order of execution, from 0.
    pub number: usize,
    /// Its kind, by ONNX's name.
    pub operator: &'a str,
    /// What errors call it.
    pub label: &'a str,
    /// The node that runs it: the host, if its device has no code for it.
    pub node: &'a CompNode,
}

impl Graph {
    /// Compiles what the named outputs and the assignments to state need. The graph can be extended
    /// and compiled again, and earlier sequences stay valid.
    ///
    /// Fails for an output of another graph, for two of one name, and in an eager graph.
    pub fn compile(
        &self,
        outputs: impl IntoIterator<Item = (impl Into<String>, Var)>,
    ) -> Result<Sequence> {
        let outputs = outputs.into_iter().map(|(name, var)| (name.into(), var)).collect();
        Sequence::compile(self.clone(), outputs)
    }
}

/// The parts of a [`Sequence`] that follow from its program alone.
struct Compiled {
    program: Program,
    source: Option<Arc<Program>>,
    prepared: Option<Arc<Program>>,
    signature: Signature,
    verifier: Option<Verifier>,
    staged: Option<Staged>,
}

impl Compiled {
    fn new(graph: u64, mut program: Program) -> Result<Self> {
        let source = (!program.overridable.is_empty()).then(|| Arc::new(program.clone()));
        let verifier = Verifier::new(graph, &program)?;
        program.prepare()?;
        let Some(staged) = Staged::new(graph, &program)? else {
            return Ok(Self { source, ..Self::straight(program, verifier)? });
        };
        let signature = Signature::of_stages(&program);
        Ok(Self { program, source, prepared: None, signature, verifier, staged: Some(staged) })
    }

    /// For a program that has been prepared, and needs no cut.
    fn straight(mut program: Program, verifier: Option<Verifier>) -> Result<Self> {
        let signature =
            verifier.as_ref().map_or_else(|| Signature::new(&program), Verifier::signature);
        let varies = program
            .values
            .iter()
            .zip(program.use_counts())
            .any(|(value, uses)| value.known.is_none() && uses > 0);
        let prepared = varies.then(|| Arc::new(program.clone()));
        program.specialise(&Corrections::default())?;
        let options = &program.options;
        if options.comp_node_seq_record_level == 2 {
            recording::check_freezable(&program, options.fake_next_exec)?;
        }
        Ok(Self { program, source: None, prepared, signature, verifier, staged: None })
    }
}

impl Sequence {
    /// Lets go of `graph` early: if it was the last handle, packing a weight frees the original.
    pub(crate) fn compile(graph: Graph, outputs: Vec<(String, Var)>) -> Result<Self> {
        let (id, node) = (graph.id(), graph.node().clone());
        node.check_usable()?;
        let program = graph.extract(outputs)?;
        drop(graph);
        Self::new(id, program)
    }

    fn new(graph: u64, program: Program) -> Result<Self> {
        Self::of(graph, Compiled::new(graph, program)?)
    }

    fn of(graph: u64, compiled: Compiled) -> Result<Self> {
        let Compiled { program, source, prepared, signature, verifier, staged } = compiled;
        let options = &program.options;
        let mut sequence = Self {
            graph,
            source,
            prepared,
            signature,
            verifier,
            staged,
            parked: Vec::new(),
            instance: Instance::new(recording::is_recorded(&program)),
            runner: Runner::new(&program)?,
            tuner: Tuner::default(),
            runs: 0,
            fakes_next: options.fake_next_exec,
            checks_next: options.var_sanity_check_first_run,
            program,
        };
        sequence.prepare_early()?;
        Ok(sequence)
    }

    /// Does as much of the first run's work as the options want done by compiling.
    fn prepare_early(&mut self) -> Result<()> {
        let options = &self.program.options;
        if options.allocate_static_mem_after_graph_compile {
            let name = "allocate_static_mem_after_graph_compile";
            ensure!(!options.force_dynamic_alloc, "{name} contradicts force_dynamic_alloc");
            let key = self.signature.fixed_key().map_err(|error| error.within(name))?;
            self.prepare_run(key, Fit::Exact)?;
        } else if options.comp_node_seq_record_level == 2
            && let Ok(key) = self.signature.fixed_key()
        {
            self.plan_for(&key)?;
        }
        Ok(())
    }

    /// The node that it runs on.
    pub fn node(&self) -> &CompNode {
        &self.program.sites[0].node
    }

    /// The inputs that a run must give. Others that the graph declares may be given too.
    pub fn inputs(&self) -> impl Iterator<Item = &InputInfo> {
        self.signature.required()
    }

    /// The inputs that a plan depends on: those whose shapes vary, or whose values decide a shape.
    pub fn static_sources(&self) -> impl Iterator<Item = StaticSource<'_>> {
        self.signature.static_sources()
    }

    /// The names of the outputs, in order.
    pub fn output_names(&self) -> impl Iterator<Item = &str> {
        self.program.outputs.iter().map(|(name, _)| &**name)
    }

    /// Queues a run, and gives the future of its outputs on the host. Each input is a
    /// [`Tensor`](crate::Tensor) or a [`DeviceTensor`] of any node.
    ///
    /// Every error comes from the future: an input that is missing, unknown or not as declared, a
    /// plan that does not fit in memory, or a failure of the run itself.
    pub fn run(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Pending<Outputs> {
        let inputs = self.arrange(inputs);
        if self.staged.is_some() {
            return Pending::flatten(inputs.and_then(|inputs| self.run_in_stages(inputs)));
        }
        let started = inputs.and_then(|inputs| self.start(&inputs, &[]));
        self.runner.pending(started)
    }

    /// Queues a run whose outputs stay on the device. They can be used at once: whatever reads them
    /// follows the run, and fails if it failed.
    ///
    /// The first failure of such a run is also returned once, by [`wait`](Self::wait) or by the
    /// next `execute`, which then queues nothing.
    ///
    /// A decoder's cache is not copied: an output that is an input with more joined to one axis keeps
    /// spare capacity, and is extended in place when it is fed back. The earlier tensor never changes.
    /// [`plan`](Self::plan) lists such caches.
    ///
    /// For a graph that runs in stages, it waits for all but the last, since they decide the
    /// outputs' shapes. A page cannot wait for WebGPU, so there it fails.
    pub fn execute(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
    ) -> Result<Outputs<DeviceTensor>> {
        self.execute_into(inputs, [] as [(&str, &DeviceTensor); 0])
    }

    /// As [`execute`](Self::execute), but writes the named outputs into tensors of the caller's.
    ///
    /// Each must have its output's dtype and shape, and be in the memory of the device that computes
    /// it. It may be an input of the same run. The result has every output, these too.
    pub fn execute_into<'a>(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Input>)>,
        outputs: impl IntoIterator<Item = (impl AsRef<str>, &'a DeviceTensor)>,
    ) -> Result<Outputs<DeviceTensor>> {
        let mut inputs = self.arrange(inputs)?;
        let targets = self.runner.arrange_targets(outputs, &mut inputs)?;
        match self.staged {
            Some(_) => self.execute_in_stages(inputs, &targets),
            None => self.start(&inputs, &targets),
        }
    }

    /// Waits for every run queued so far, and returns the first unreported failure of an
    /// [`execute`](Self::execute) or from an [`ErrorReporter`]. The future borrows nothing.
    pub fn wait(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.runner.wait()
    }

    /// A handle through which any thread can have [`wait`](Self::wait) or the next
    /// [`execute`](Self::execute) fail.
    pub fn error_reporter(&self) -> ErrorReporter {
        self.runner.error_reporter()
    }

    /// Has the next run plan, allocate, record and touch its memory, but compute nothing. That run
    /// gives no outputs, and calls no callbacks.
    pub fn fake_next_exec(&mut self) {
        self.fakes_next = true;
    }

    /// How long the latest run took on the device, or zero before any. Fails while it is in flight,
    /// and if it failed.
    pub fn previous_time(&self) -> Result<Duration> {
        self.runner.previous_time()
    }

    /// The number of runs queued so far.
    pub fn run_id(&self) -> u64 {
        self.runs
    }

    /// The operators, in the order of execution. Those that compiling computed or found needless
    /// are not among them.
    pub fn steps(&self) -> impl ExactSizeIterator<Item = Step<'_>> {
        let nodes = self.program.nodes.iter().enumerate();
        nodes.map(|(number, node)| Step {
            number,
            operator: node.operator.name(),
            label: &node.label,
            node: &self.program.sites[node.site].node,
        })
    }

    /// The number of the step that computes `var`, or the equal value that replaced it.
    pub fn step_of(&self, var: &Var) -> Option<usize> {
        self.program.steps.get(var.id())?.filter(|_| var.graph().id() == self.graph)
    }

    /// Plans for inputs of these shapes, without allocating or running anything. An input whose
    /// dimensions are all fixed may be left out, and one whose values decide a shape must be a
    /// tensor. Fails if a shape depends on a large tensor, which only a run would compute.
    pub fn plan(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<PlanInput>)>,
    ) -> Result<PlanReport> {
        let inputs = Vec::from_iter(inputs);
        let unfolded = self.unfolded(&self.signature.folded_among(&inputs))?;
        let sequence = unfolded.as_ref().unwrap_or(self);
        let key = sequence.signature.key_for_shapes(inputs)?;
        if let Some(staged) = &sequence.staged {
            return staged.plan(&sequence.program, &key);
        }
        let (program, plan) = sequence.plan_for(&key)?;
        Ok(plan.report(&program))
    }

    /// What the plan of the latest run amounts to, with any room that it has for larger sizes.
    /// For a graph that runs in stages, it is the sum over those that have run.
    pub fn latest_plan(&self) -> Option<PlanSummary> {
        self.instance.latest().map(Plan::summary).or_else(|| self.staged.as_ref()?.latest_plan())
    }

    /// Returns the sequence's device memory to the pool, until the next run. Its state stays.
    pub fn clear_memory(&mut self) -> Result<()> {
        self.node().check_usable()?;
        self.instance.clear_memory();
        self.parked.clear();
        self.verifier.iter().for_each(Verifier::clear_memory);
        self.staged.iter().try_for_each(Staged::clear_memory)
    }

    fn start<T: Delivery>(
        &mut self,
        inputs: &[Option<Input>],
        targets: &[Target],
    ) -> Result<Outputs<T>> {
        self.runner.admit::<T>()?;
        if self.instance.latest().is_some_and(|plan| self.tuner.advance(&self.program, plan)) {
            self.instance.forget_plans();
        }
        let (is_fake, is_checked) = (self.fakes_next, self.checks_next && !self.fakes_next);
        let fit = if is_checked { Fit::Exact } else { Fit::Covering };
        let (given, stays) = (Given { inputs, targets }, T::FROM_DEVICE.is_some());
        let has_caches = !is_fake && (stays || Caches::any_is_lent(&self.program, inputs));
        let key = self.signature.key(inputs)?;
        let prepared = self.prepare_with_caches(key, fit, has_caches.then_some(given), stays);
        let caches = prepared.map_err(|error| self.signature.explain(error, inputs))?;
        let (program, states, bound) =
            (&self.program, &self.runner.states, self.instance.current());
        let expected = match &self.verifier {
            Some(verifier) if !is_fake => {
                verifier.expect(&self.signature.key(inputs)?, inputs, states)?
            }
            _ => None,
        };
        let places = if is_fake { &[] } else { &bound.outputs[..] };
        let outputs =
            self.runner.start(given, &caches, places, is_checked, expected, |request| {
                if is_fake {
                    Ok((Run::queue_fake(bound.recorded(), request)?, None))
                } else if program.options.force_dynamic_alloc {
                    let mut audit = is_checked.then(Audit::default);
                    Ok((dynamic::queue(program, bound, request, audit.as_mut())?, audit))
                } else if is_checked {
                    let (checked, audit) = Audit::of(program, &bound.plan, bound.recorded())?;
                    Ok((Run::queue(&checked, request)?, Some(audit)))
                } else {
                    Ok((Run::queue(bound.recorded(), request)?, None))
                }
            })?;
        self.runs += 1;
        self.fakes_next = false;
        self.checks_next &= is_fake;
        Ok(outputs)
    }
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sequence({} steps on {})", self.steps().len(), self.node())
    }
}
