//! Queueing one run of a recorded plan.

use std::sync::Arc;
use std::time::Duration;

use super::caches::Caches;
use super::dispatch::Dispatchers;
use super::recorded::{Part, Recorded};
use crate::backend::{AbortSignal, Op, Region};
use crate::base::error::{Result, invalid};
use crate::ir::{Site, SiteId};
use crate::node::{Buffer, CompNode, ErrorSlot, Job, JobGroup, Marker};
use crate::sequence::Input;
use crate::sequence::state::States;

/// Where an output is copied to: memory, and the buffer that it is in if any.
pub(in crate::sequence) type Destination = (Region, Option<Buffer>);

/// What one run is given.
#[derive(Clone, Copy)]
pub(in crate::sequence) struct Request<'a> {
    pub sites: &'a [Site],
    pub dispatchers: &'a Dispatchers,
    pub states: &'a States,
    pub caches: &'a Caches,
    pub inputs: &'a [Option<Input>],
    pub outputs: &'a [Destination],
    pub report_to: Option<&'a Arc<ErrorSlot>>,
    pub abort: Option<&'a AbortSignal>,
}

/// A run that has been queued.
#[derive(Clone)]
pub(in crate::sequence) struct Run {
    /// Fires after all the rest, with the first failure among them.
    pub end: Marker,
    /// The first and the last job of each node that has work.
    pub spans: Vec<[Marker; 2]>,
}

impl Run {
    /// Queues the inputs' copies, the replays and the outputs' copies.
    ///
    /// Work on other nodes lies between two jobs on the sequence's own. So that node orders the
    /// run as it would one of its own, and the arenas are in use from the first job to the last.
    pub fn queue(recorded: &Recorded, request: &Request<'_>) -> Result<Self> {
        if let [only] = &recorded.legs[..]
            && only.site == 0
        {
            let (own, last) =
                (request.own(), request.caches.opened_by(request.last_job_over(recorded)));
            let end = request.submit(
                own,
                request.fill(own, last.timed(true).until(request.abort), &only.parts)?,
            )?;
            return Ok(Self { spans: vec![[end.clone(), end.clone()]], end });
        }
        Ok(Self::queue_legs(recorded, request)?.0)
    }

    /// The same with a timed job for each leg, whose markers it gives too.
    pub fn queue_legs(recorded: &Recorded, request: &Request<'_>) -> Result<(Self, Vec<Marker>)> {
        let (own, sites, mut last) =
            (request.own(), request.sites, request.last_job_over(recorded));
        let (mut group, mut spans) = (JobGroup::default(), vec![None; sites.len()]);
        let first =
            Job::default().reading(&recorded.memory.constants).overwriting(&recorded.memory.arenas);
        let start = group.push(own, request.caches.opened_by(request.states.used_by(first)), []);
        for leg in &recorded.legs {
            let node = &sites[leg.site].node;
            let stays = |part: &&Part| request.site_for(leg.site, part) == leg.site;
            last = request.fill(own, last, leg.parts.iter().filter(|part| !stays(part)))?;
            let job =
                request.fill(node, request.job_on(leg.site), leg.parts.iter().filter(stays))?;
            let after = leg.after.iter().map(|earlier| start + 1 + earlier).chain([start]);
            let number = group.push(node, job, after);
            spans[leg.site].get_or_insert([number; 2])[1] = number;
        }
        // An output that one node has written is no result if another node fails.
        let last = last.overwriting(request.outputs.iter().flat_map(|(_, buffer)| buffer));
        let end = group.push(own, last, spans.iter().flatten().map(|&[_, last]| last));
        let markers = group.submit(|node| request.dispatchers.of(node))?;
        let spans = spans.into_iter().flatten().map(|ends| ends.map(|it| markers[it].clone()));
        let run = Self { end: markers[end].clone(), spans: spans.collect() };
        Ok((run, markers[start + 1..end].to_vec()))
    }

    /// Queues a run that computes nothing, but touches every page of the arenas.
    pub fn queue_fake(recorded: &Recorded, request: &Request<'_>) -> Result<Self> {
        let stateless = States::default();
        let request = Request { states: &stateless, ..*request };
        let mut last = request.last_job().reading(&recorded.memory.constants);
        for arena in &recorded.memory.arenas {
            let fill = Op::Fill { to: arena.region()?.clone(), byte: 0 };
            let job = Job::default().overwriting([arena]).then(fill);
            last = last.after(request.submit(arena.node(), job)?);
        }
        Ok(Self { end: request.submit(request.own(), last)?, spans: Vec::new() })
    }

    /// The longest that any node took, from its first task to its last.
    pub fn time(&self) -> Result<Duration> {
        let span = |marker: &Marker| match marker.outcome() {
            None => Err(invalid!("the latest run has not finished; wait for it first")),
            Some(outcome) => outcome.clone().map_err(|failure| (*failure).clone()),
        };
        span(&self.end)?;
        self.spans.iter().try_fold(Duration::ZERO, |longest, [first, last]| {
            Ok(longest.max(span(last)?.end.saturating_sub(span(first)?.start)))
        })
    }
}

impl<'a> Request<'a> {
    /// The sequence's own node.
    pub fn own(&self) -> &'a CompNode {
        &self.sites[0].node
    }

    /// The beginnings of a job that does some of a site's tasks.
    pub fn job_on(&self, site: SiteId) -> Job<'a> {
        let job = Job::default().timed(true).until(self.abort);
        if self.sites[site].is_stand_in { job.on_behalf_of(self.own()) } else { job }
    }

    /// The beginnings of the job whose outcome is the run's, and so that of the state.
    pub fn last_job(&self) -> Job<'a> {
        self.report_to.into_iter().fold(self.states.used_by(Job::default()), Job::reporting_to)
    }

    fn last_job_over(&self, recorded: &'a Recorded) -> Job<'a> {
        let job = self.caches.closed_by(self.last_job());
        job.reading(&recorded.memory.constants).overwriting(&recorded.memory.arenas)
    }

    /// The site that does a part planned for `site`. The host cannot write to a device's buffer.
    pub fn site_for(&self, site: SiteId, part: &Part) -> SiteId {
        let is_for_device = matches!(part, Part::Output(it, _) if self.outputs[*it].1.is_some());
        if is_for_device && self.sites[site].is_stand_in { 0 } else { site }
    }

    /// Queues one job, by way of its node's dispatcher.
    pub fn submit(&self, node: &CompNode, job: Job<'_>) -> Result<Marker> {
        let Some(worker) = self.dispatchers.of(node) else { return node.submit(job) };
        let mut group = JobGroup::default();
        group.push(node, job, []);
        Ok(group.submit(|_| Some(worker))?.remove(0))
    }

    /// Adds the commands for `parts` to a job for `node`.
    pub fn fill(
        &self,
        node: &CompNode,
        job: Job<'a>,
        parts: impl IntoIterator<Item = &'a Part>,
    ) -> Result<Job<'a>> {
        parts.into_iter().try_fold(job, |job, part| match part {
            Part::Fixed(command) => Ok(job.then(command.clone())),
            Part::Input(index, to) => match self.inputs[*index].as_ref() {
                Some(Input::Host(tensor)) => {
                    Ok(job.then(Op::Copy { from: Region::host(tensor.memory()), to: to.clone() }))
                }
                Some(Input::Device(tensor)) => {
                    let buffer = tensor.buffer();
                    buffer.copied_in(job, node, buffer.region()?, to.clone())
                }
                None => unreachable!("an input that is read is required"),
            },
            Part::Output(index, from) => {
                let (to, buffer) = &self.outputs[*index];
                Ok(job.overwriting(buffer).then(Op::Copy { from: from.clone(), to: to.clone() }))
            }
        })
    }
}
