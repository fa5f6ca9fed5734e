//! What a sequence has whether or not it is frozen: its nodes, its latest run and its errors.

use std::convert::identity;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::caches::{Caches, Given};
use super::callbacks::{Callback, Epilogue};
use super::dispatch::Dispatchers;
use super::flight::Flight;
use super::queue::{Destination, Request, Run};
use super::targets::{self, Target};
use crate::backend::{AbortSignal, Executes, Region, cpu};
use crate::base::error::{Error, Result, invalid, listed};
use crate::base::host_memory::Spare;
use crate::base::tensor::Tensor;
use crate::ir::{Program, Site};
use crate::node::{Buffer, CompNode, DeviceTensor, ErrorSlot, Marker, Pending};
use crate::plan::OutputPlace;
use crate::platform;
use crate::sequence::diagnostics::sanity::Audit;
use crate::sequence::diagnostics::verify::Expected;
use crate::sequence::state::States;
use crate::sequence::values::Places;
use crate::sequence::{Input, Outputs};

/// Lets any thread fail a sequence. Clones report to the same one, and none keeps it alive.
#[derive(Clone)]
pub struct ErrorReporter(Arc<ErrorSlot>);

impl ErrorReporter {
    /// Has the sequence's next `wait` or `execute` return `error`, unless an earlier failure is
    /// still to be returned.
    pub fn report(&self, error: Error) {
        self.0.report(&Arc::new(error));
    }
}

impl fmt::Debug for ErrorReporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ErrorReporter").field(&self.0.peek()).finish()
    }
}

pub(in crate::sequence) struct Runner {
    pub sites: Vec<Site>,
    dispatchers: Dispatchers,
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    groups: super::groups::Groups,
    /// Each output's name, and its callback.
    pub outputs: Vec<(Arc<str>, Option<Callback>)>,
    /// For each output, the host memory that the caller has finished with.
    spares: Vec<Option<Arc<Spare>>>,
    places: Places,
    pub states: States,
    pub flight: Flight,
    /// What stops the run that is about to be queued.
    pub abort: Option<AbortSignal>,
    latest: Option<Run>,
    /// Whether the host leads that run through stages, so that its jobs may not all be queued yet.
    is_leading: bool,
    /// The first failure that no future stands for, until it is returned.
    unreported: Arc<ErrorSlot>,
}

/// A form in which a run gives its outputs.
pub(in crate::sequence) trait Delivery: Clone + Into<Input> {
    /// Whether a future tells how the run ended.
    const IS_WATCHED: bool;
    /// Makes one of a tensor that stays on the device, if outputs in this form do.
    const FROM_DEVICE: Option<fn(DeviceTensor) -> Self>;

    /// Makes room for an output that `node` has, unless the caller gives a `target` for it.
    fn allocate(
        node: &CompNode,
        place: &OutputPlace,
        target: &Target,
        spare: &mut Option<Arc<Spare>>,
    ) -> Result<(Destination, Self)>;
}

impl Delivery for Tensor {
    const IS_WATCHED: bool = true;
    const FROM_DEVICE: Option<fn(DeviceTensor) -> Self> = None;

    fn allocate(
        node: &CompNode,
        place: &OutputPlace,
        _: &Target,
        spare: &mut Option<Arc<Spare>>,
    ) -> Result<(Destination, Self)> {
        let ty = &place.ty;
        cpu::check_fits(ty.bytes())?;
        let is_zeroed = node.properties().executes != Executes::HostTasks;
        // SAFETY: the CPU copies through the pointer, and only a run that did so is ever read.
        // The spare memory is this output's own.
        let tensor = unsafe {
            match ty.bytes() {
                ..Spare::SMALLEST => Self::for_result(ty, is_zeroed)?,
                bytes => {
                    let spare = spare.get_or_insert_default();
                    Self::new(ty.clone(), spare.allocate(ty.dtype(), bytes, is_zeroed)?.into())
                }
            }
        };
        if is_zeroed {
            platform::prefer_huge_pages(tensor.memory().as_ptr(), ty.bytes());
        }
        Ok(((Region::host(tensor.memory()), None), tensor))
    }
}

impl Delivery for DeviceTensor {
    const IS_WATCHED: bool = false;
    const FROM_DEVICE: Option<fn(DeviceTensor) -> Self> = Some(identity);

    fn allocate(
        node: &CompNode,
        place: &OutputPlace,
        target: &Target,
        _: &mut Option<Arc<Spare>>,
    ) -> Result<(Destination, Self)> {
        let ty = &place.ty;
        let buffer = match target {
            Some(target) => targets::buffer_for(node, ty, target)?,
            None => Buffer::with_capacity(node, ty.bytes(), place.capacity)?,
        };
        let tensor = Self::new(buffer.clone(), ty.dtype(), ty.shape())?;
        Ok(((buffer.region()?.clone(), Some(buffer)), tensor))
    }
}

/// An output of a stage. If that fails, so does the later stage that reads it.
#[derive(Clone)]
pub(in crate::sequence) struct Intermediate(DeviceTensor);

impl From<Intermediate> for Input {
    fn from(output: Intermediate) -> Self {
        output.0.into()
    }
}

impl Delivery for Intermediate {
    const IS_WATCHED: bool = true;
    const FROM_DEVICE: Option<fn(DeviceTensor) -> Self> = Some(Self);

    fn allocate(
        node: &CompNode,
        place: &OutputPlace,
        _: &Target,
        spare: &mut Option<Arc<Spare>>,
    ) -> Result<(Destination, Self)> {
        DeviceTensor::allocate(node, place, &None, spare).map(|(to, tensor)| (to, Self(tensor)))
    }
}

/// What the last stage of a run takes over from the sequence, as that was when the run was queued.
pub(in crate::sequence) struct Handover {
    pub node: CompNode,
    /// The end of the run before.
    pub previous: Option<Marker>,
    pub abort: Option<AbortSignal>,
    outputs: Vec<(Arc<str>, Option<Callback>)>,
    pub states: States,
    unreported: Arc<ErrorSlot>,
}

impl Handover {
    pub fn of(runner: &Runner) -> Self {
        Self {
            node: runner.node().clone(),
            previous: runner.latest.as_ref().map(|run| run.end.clone()),
            abort: runner.abort.clone(),
            outputs: runner.outputs.clone(),
            states: runner.states.clone(),
            unreported: runner.unreported.clone(),
        }
    }

    pub fn apply_to(&self, runner: &mut Runner) {
        runner.outputs.clone_from(&self.outputs);
        runner.states.share(&self.states);
        runner.unreported = self.unreported.clone();
    }
}

impl Runner {
    pub fn new(program: &Program) -> Result<Self> {
        Ok(Self {
            states: States::new(program)?,
            sites: program.sites.clone(),
            dispatchers: Dispatchers::new(program),
            #[cfg(all(feature = "dist", not(target_family = "wasm")))]
            groups: super::groups::Groups::of(program),
            outputs: program.outputs.iter().map(|(name, _)| (name.clone(), None)).collect(),
            spares: vec![None; program.outputs.len()],
            places: Places::default(),
            flight: Flight::default(),
            abort: None,
            latest: None,
            is_leading: false,
            unreported: Arc::default(),
        })
    }

    /// Takes the callbacks and the limit of another runner of the same program.
    pub fn adopt_settings(&mut self, other: &Self) {
        self.outputs.clone_from(&other.outputs);
        self.flight.limit = other.flight.limit;
    }

    /// Goes on in the place of `former`, some of whose nodes are lost. If any of the state is, that
    /// is known once the marker has fired.
    pub fn take_over(&mut self, former: &Self) -> Result<Option<Marker>> {
        self.adopt_settings(former);
        self.unreported = former.unreported.clone();
        self.states.salvage(&former.states)
    }

    /// Waits for the runs in flight, so that none can later report a loss that has been mended.
    pub async fn forget_loss(&self) -> Result<()> {
        if let Some(run) = &self.latest {
            run.end.wait().await?;
        }
        if let Some(failure) = self.unreported.peek()
            && matches!(*failure, Error::DeviceLost(_))
        {
            self.unreported.acknowledge(&failure);
        }
        Ok(())
    }

    pub fn node(&self) -> &CompNode {
        &self.sites[0].node
    }

    pub fn index_of_output(&self, name: &str) -> Result<usize> {
        self.places.find(&self.outputs, name).ok_or_else(|| {
            let names = listed(self.outputs.iter().map(|(name, _)| name));
            invalid!("there is no output {name:?}, only {names}")
        })
    }

    pub fn check_usable(&self) -> Result<()> {
        self.sites.iter().try_for_each(|site| site.node.check_usable())
    }

    /// Fails if no run can start. One that nobody will watch is also stopped by an earlier failure.
    pub fn admit<T: Delivery>(&self) -> Result<()> {
        if !T::IS_WATCHED {
            self.unreported.raise()?;
        }
        AbortSignal::check(self.abort.as_ref())?;
        self.check_usable()?;
        self.states.check_defined()?;
        self.flight.check_room()
    }

    /// Allocates a run's outputs, and calls `queue` to queue its work. If the run is `audited`,
    /// `queue` also gives the audit.
    pub fn start<T: Delivery>(
        &mut self,
        Given { inputs, targets }: Given<'_>,
        caches: &Caches,
        places: &[OutputPlace],
        audited: bool,
        expected: Option<Expected>,
        queue: impl FnOnce(&Request<'_>) -> Result<(Run, Option<Audit>)>,
    ) -> Result<Outputs<T>> {
        let (sites, dispatchers, states) = (&self.sites, &self.dispatchers, &self.states);
        let (mut destinations, mut outputs) = (Vec::new(), Vec::new());
        let mut epilogue = Epilogue::default();
        for ((name, callback), place) in self.outputs.iter().zip(places) {
            let site = &sites[if sites[place.site].is_stand_in { 0 } else { place.site }];
            let target = targets.get(outputs.len()).unwrap_or(&None);
            let (to, output) = match caches.output(outputs.len()).zip(T::FROM_DEVICE) {
                Some(((to, buffer), from_device)) => {
                    let ty = &place.ty;
                    (to, from_device(DeviceTensor::new(buffer.clone(), ty.dtype(), ty.shape())?))
                }
                None => T::allocate(&site.node, place, target, &mut self.spares[outputs.len()])
                    .map_err(|error| error.within(format_args!("the output {name:?}")))?,
            };
            if let Some(callback) = callback {
                epilogue.calls.push((name.clone(), callback.clone(), output.clone().into()));
            }
            destinations.push(to);
            outputs.push((name.clone(), output));
        }

        epilogue.check = expected.map(|expected| {
            let outputs = outputs.iter().map(|(_, it)| it.clone().into());
            (expected, outputs.chain(states.iter().map(|(_, it)| Input::from(it))).collect())
        });

        // Only the last job reports, or a failure could be returned twice.
        let has_epilogue = audited || epilogue.check.is_some() || !epilogue.calls.is_empty();
        let slot = (!T::IS_WATCHED).then_some(&self.unreported);
        let report_to = slot.filter(|_| !has_epilogue);
        let request = Request {
            sites,
            dispatchers,
            states,
            caches,
            inputs,
            outputs: &destinations,
            report_to,
            abort: self.abort.as_ref(),
        };
        states.upload_counter()?;
        let queued = queue(&request);
        #[cfg(all(feature = "dist", not(target_family = "wasm")))]
        match &queued {
            Ok((run, _)) => self.groups.watch(&run.end),
            Err(error) => self.groups.abandon(error),
        }
        let (mut run, audit) = queued?;
        if has_epilogue {
            epilogue.audit = audit;
            let end = epilogue.queue(&Request { report_to: slot, ..request }, run.end);
            run.end = end.inspect_err(|error| states.spoil(error))?;
        }
        // A fake run has no work.
        if !run.spans.is_empty() {
            self.states.count_run();
        }
        self.follow(run);
        Ok(Outputs::new(outputs))
    }

    /// Makes a run whose jobs are all queued the latest.
    pub fn follow(&mut self, run: Run) {
        self.flight.add(run.end.clone());
        (self.latest, self.is_leading) = (Some(run), false);
    }

    /// The same for one that the host is to lead through its stages.
    pub fn follow_stages(&mut self, end: Marker) {
        self.follow(Run { spans: vec![[end.clone(), end.clone()]], end });
        self.is_leading = true;
    }

    /// The states, unless a job on them could overtake a run that was queued before it.
    pub fn settled_states(&self) -> Result<&States> {
        match self.is_leading && !self.end().is_done() {
            true => Err(Error::Busy("a run in stages is using the state; wait for it".into())),
            false => Ok(&self.states),
        }
    }

    /// The future of what [`start`](Self::start) has just given.
    pub fn pending(&self, started: Result<Outputs>) -> Pending<Outputs> {
        Pending::flatten(
            started.map(|outputs| self.node().pending(Ok(self.end().clone()), outputs)),
        )
    }

    /// The run that has just been started.
    pub fn latest(&self) -> &Run {
        self.latest.as_ref().expect("a run has started")
    }

    pub fn end(&self) -> &Marker {
        &self.latest().end
    }

    pub fn has_failed(&self) -> bool {
        self.latest.as_ref().is_some_and(|run| run.end.failure().is_some())
    }

    pub fn wait(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let latest = self.latest.as_ref().map(|run| run.end.clone());
        let unreported = self.unreported.clone();
        async move {
            if let Some(marker) = latest {
                marker.wait().await?;
            }
            unreported.raise()
        }
    }

    pub fn room(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let obstacle = self.flight.obstacle().cloned();
        async move {
            match obstacle {
                Some(end) => end.wait().await,
                None => Ok(()),
            }
        }
    }

    pub fn previous_time(&self) -> Result<Duration> {
        self.node().check_usable()?;
        self.latest.as_ref().map_or(Ok(Duration::ZERO), Run::time)
    }

    pub fn error_reporter(&self) -> ErrorReporter {
        ErrorReporter(self.unreported.clone())
    }
}
