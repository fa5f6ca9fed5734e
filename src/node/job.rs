//! Jobs, and the ordering of their buffers between streams.

use std::sync::Arc;

use super::marker::{ErrorSlot, Fences, Marker};
use super::stream::{Stream, Work};
use super::{Buffer, CompNode};
use crate::backend::cpu::Args;
use crate::backend::{AbortSignal, Batch, Completion, Executes, HostTask, Op};
use crate::base::error::{Error, Result, catch_panic};
use crate::base::locator::Locator;
use crate::platform::sync::{Mutex, MutexGuard};

#[cfg(test)]
#[path = "../../tests/unit/copies.rs"]
pub(crate) mod copies;

/// Commands to queue, with what they depend on.
#[derive(Default)]
pub(crate) struct Job<'a> {
    commands: Vec<Op>,
    reads: Vec<&'a Buffer>,
    writes: Vec<&'a Buffer>,
    extensions: Vec<&'a Buffer>,
    /// Markers to follow, and whose failure is the job's too.
    sources: Vec<Marker>,
    timed: bool,
    is_checkpoint: bool,
    report_to: Option<Arc<ErrorSlot>>,
    client: Option<Locator>,
    call: Option<Call>,
    check: Option<Call>,
    abort: Option<AbortSignal>,
}

type Call = Box<dyn FnOnce() -> Result<()> + Send>;

/// The jobs that a buffer's next user must follow.
#[derive(Default)]
pub(super) struct History {
    /// If it failed, the contents are undefined, and so whatever reads them fails too.
    pub last_write: Option<Marker>,
    pub uses: Fences,
}

/// Counts jobs. Holding it while a job joins its stream puts all jobs in one order, which every
/// dependency follows; so streams can never wait for each other in a circle.
pub(super) struct Tickets(u64);

impl Tickets {
    pub fn lock() -> MutexGuard<'static, Self> {
        static TICKETS: Mutex<Tickets> = Mutex::new(Tickets(0));
        TICKETS.lock()
    }

    /// Locks, unless one of `streams` is closed. Closing takes the same lock, so work is either
    /// refused or waited for.
    pub fn admit<'a>(
        streams: impl IntoIterator<Item = &'a Arc<Stream>>,
    ) -> Result<MutexGuard<'static, Self>> {
        let tickets = Self::lock();
        streams.into_iter().try_for_each(|stream| stream.check_open()).map(|()| tickets)
    }
}

impl<'a> Job<'a> {
    /// A job that does nothing, but fails with the node's unreported failure.
    pub fn checkpoint() -> Self {
        Self { is_checkpoint: true, ..Self::default() }
    }

    pub fn then(mut self, command: Op) -> Self {
        self.commands.push(command);
        self
    }

    pub fn reading(mut self, buffers: impl IntoIterator<Item = &'a Buffer>) -> Self {
        self.reads.extend(buffers);
        self
    }

    /// Declares buffers whose earlier contents do not matter. A partial write is also a read.
    pub fn overwriting(mut self, buffers: impl IntoIterator<Item = &'a Buffer>) -> Self {
        self.writes.extend(buffers);
        self
    }

    /// Declares buffers in which it writes only bytes that nothing holds yet. It is ordered as a
    /// writer, but if it fails, the rest of them is still good.
    pub fn extending(mut self, buffers: impl IntoIterator<Item = &'a Buffer>) -> Self {
        self.extensions.extend(buffers);
        self
    }

    pub fn after(mut self, marker: Marker) -> Self {
        self.sources.push(marker);
        self
    }

    /// Has a job without commands call `function` as a node's callback, unless something that it
    /// follows has failed. The function's failure is the job's.
    pub fn calling(self, function: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self { call: Some(Box::new(function)), ..self }
    }

    /// Has `check` decide the outcome of a job that has otherwise succeeded. Unlike a callback, it
    /// holds nothing back, and so must neither wait nor queue.
    pub fn checked_by(self, check: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self { check: Some(Box::new(check)), ..self }
    }

    pub fn until(self, abort: Option<&AbortSignal>) -> Self {
        Self { abort: abort.cloned(), ..self }
    }

    pub fn timed(self, timed: bool) -> Self {
        Self { timed, ..self }
    }

    pub fn reporting_to(self, slot: &Arc<ErrorSlot>) -> Self {
        Self { report_to: Some(slot.clone()), ..self }
    }

    /// Has its errors name `node` too, whose work the host is doing.
    pub fn on_behalf_of(self, node: &CompNode) -> Self {
        Self { client: Some(node.locator()), ..self }
    }

    pub(super) fn enqueue(self, stream: &Arc<Stream>) -> Result<Marker> {
        let marker = self.hold(stream, &mut *Tickets::admit([stream])?);
        stream.drain();
        Ok(marker)
    }

    /// Joins the stream, which must then be drained, once `tickets` are unlocked.
    pub(super) fn hold(self, stream: &Arc<Stream>, tickets: &mut Tickets) -> Marker {
        let Self {
            call,
            check,
            mut commands,
            reads,
            writes,
            extensions,
            mut sources,
            timed,
            is_checkpoint,
            report_to,
            client,
            abort,
        } = self;
        #[cfg(test)]
        copies::note(&commands);
        tickets.0 += 1;
        let marker = Marker::new(stream.id, tickets.0, stream.new_beacon());

        let mut after = Fences::default();
        for buffer in reads {
            let mut history = buffer.history();
            let unsettled = |write: &&Marker| !matches!(write.outcome(), Some(Ok(_)));
            sources.extend(history.last_write.as_ref().filter(unsettled).cloned());
            history.uses.add(&marker);
        }
        let mut follow_uses = |history: &mut History| {
            after.merge(&std::mem::take(&mut history.uses));
            history.uses.add(&marker);
        };
        extensions.into_iter().for_each(|buffer| follow_uses(&mut buffer.history()));
        for buffer in writes {
            let mut history = buffer.history();
            follow_uses(&mut history);
            history.last_write = Some(marker.clone());
        }
        sources.iter().for_each(|source| after.add(source));
        // The stream's own order covers its own markers.
        let after: Vec<_> =
            after.unfinished().filter(|it| it.stream() != stream.id).cloned().collect();
        #[cfg(all(feature = "dist", not(target_family = "wasm")))]
        let after = guard_collectives(&mut commands, &sources, after);
        if stream.backend.properties().executes == Executes::HostTasks
            && !sources.is_empty()
            && !commands.is_empty()
        {
            commands.insert(0, unless_failed(sources.clone()));
        }
        let called = call.map(|call| {
            let unmade = Error::Execution("a callback could not be called".into());
            let (sources, result) = (sources.clone(), Arc::new(Mutex::new(Err(unmade))));
            let called = result.clone();
            let callback = move || {
                if sources.iter().all(|source| source.failure().is_none()) {
                    *result.lock() = catch_panic(call).flatten();
                }
            };
            commands.extend(stream.place_callback(&after, Box::new(callback)));
            Box::new(move || called.lock().clone()) as Call
        });

        let (locator, done) = (stream.locator, marker.clone());
        let unreported = is_checkpoint.then(|| stream.unreported.clone());
        let completion = Completion::new(move |outcome| {
            let earlier = sources.iter().find_map(Marker::failure).cloned();
            let outcome = outcome.and_then(|span| {
                let mut checks = called.into_iter().chain(check).filter(|_| earlier.is_none());
                checks.try_for_each(|check| check()).map(|()| span)
            });
            let outcome = match earlier.or_else(|| unreported?.peek()) {
                Some(failure) => Err(failure),
                None => outcome.map_err(|error| match (&error, client) {
                    (Error::DeviceLost(_), _) => Arc::new(error),
                    (_, Some(it)) => Arc::new(error.within(format_args!("on {locator}, for {it}"))),
                    (_, None) => Arc::new(error.within(format_args!("on {locator}"))),
                }),
            };
            if let (Err(failure), Some(slot)) = (&outcome, report_to) {
                slot.report(failure);
            }
            done.fire(outcome);
        });
        let beacon = marker.beacon().cloned();
        let batch = Batch { beacon, abort, ..Batch::new(stream.id, commands, timed, completion) };
        stream.hold(Work::Batch { after, batch });
        marker
    }
}

/// A task that stops its batch if a source has failed. The tasks after it may have effects, which
/// must not come of undefined data.
fn unless_failed(sources: Vec<Marker>) -> Op {
    let run = Arc::new(move |_: &mut Args<'_>| {
        sources.iter().find_map(Marker::failure).map_or(Ok(()), |failure| Err((**failure).clone()))
    });
    Op::Host(HostTask::without_operands("a job".into(), run))
}

/// The same for a card's collectives, which must tell the other ranks of such a failure. They can do
/// so only once the sources have ended, so the job is to wait `after` those of its own stream too.
#[cfg(all(feature = "dist", not(target_family = "wasm")))]
fn guard_collectives(
    commands: &mut [Op],
    sources: &[Marker],
    mut after: Vec<Marker>,
) -> Vec<Marker> {
    let mut guard = None;
    for command in commands {
        if let Op::Collective(collective) = command {
            let guard = guard.get_or_insert_with(|| {
                after.extend_from_slice(sources);
                let sources = sources.to_vec();
                Arc::new(move || sources.iter().any(|source| source.failure().is_some()))
            });
            collective.follows_failure = Some(guard.clone());
        }
    }
    after
}
