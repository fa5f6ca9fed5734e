//! A sequence's memory on its nodes, and the plans and recordings that share it.

use std::sync::{Arc, OnceLock};

use super::run::recorded::Recorded;
use super::shared::{Shared, Weights};
use super::state::States;
use crate::backend::{Executes, Region};
use crate::base::error::{Result, ensure};
use crate::ir::{Program, SiteId};
use crate::node::Buffer;
use crate::plan::{Place, Plan, PlanKey, Segment};

/// How many sets of input shapes keep their plans.
const MAX_PLANS: usize = 128;

#[derive(Default)]
pub(super) struct Instance {
    /// Whether commands are recorded, or else issued anew by each run.
    records: bool,
    /// The latest used last.
    plans: Vec<Cached>,
    /// Those of each site, each as large as any plan has needed.
    arenas: Vec<Vec<Buffer>>,
    /// That of the latest run.
    latest: Option<Arc<Plan>>,
    shared: Shared,
    /// Keeps the shared ones, from their first use until the memory is cleared.
    weights: OnceLock<Arc<Weights>>,
}

struct Cached {
    key: PlanKey,
    plan: Arc<Plan>,
    /// Dropped whenever an arena moves.
    recorded: Option<Recorded>,
}

/// A plan that is ready to replay.
pub(super) struct Bound<'a> {
    pub plan: &'a Plan,
    pub recorded: &'a Recorded,
}

impl Instance {
    pub fn new(records: bool) -> Self {
        Self { records, ..Self::default() }
    }

    /// One for `program`, which differs from this one's at most in its nodes. An operator with
    /// effects may keep something for each plan, so then plans are not shared.
    pub fn sibling(&self, program: &Program) -> Self {
        let has_effects = program.nodes.iter().any(|node| node.operator.has_effects());
        let shared = if has_effects { self.shared.without_plans() } else { self.shared.clone() };
        Self { shared, weights: self.weights().clone().into(), ..Self::new(self.records) }
    }

    pub fn latest(&self) -> Option<&Plan> {
        self.latest.as_deref()
    }

    pub fn clear_memory(&mut self) {
        self.forget_recordings();
        self.arenas.clear();
        self.weights.take();
    }

    /// For when the program, or the number of its node's threads, has changed.
    pub fn forget_plans(&mut self) {
        self.plans.clear();
        (self.latest, self.shared) = (None, self.shared.without_plans());
    }

    /// For a `program` that has moved to new nodes. The latest shape is made ready again.
    pub fn start_over(&mut self, program: &Program, states: &States) {
        let latest = self.plans.pop().filter(|cached| cached.recorded.is_some());
        let key = latest.map(|cached| cached.key);
        *self = self.sibling(program);
        self.weights().lock().retain(|_, weight| weight.node().check_usable().is_ok());
        if let Some(key) = key {
            // The new device may be a smaller one. That is for a run with this shape to report.
            _ = self.bring_up(program, states, key);
        }
    }

    /// A browser reports a failed allocation or upload only after the buffer has been kept here.
    pub fn discard_broken_memory(&mut self) {
        let recorded = self.plans.iter().flat_map(|cached| &cached.recorded);
        self.weights().lock().retain(|_, weight| !weight.is_poisoned());
        let mut constants = recorded.flat_map(|it| &it.constants);
        if self.arenas.iter().flatten().any(|arena| !arena.region().memory.is_valid())
            || constants.any(Buffer::is_poisoned)
        {
            self.clear_memory();
        }
    }

    pub fn discard_broken_plans(&mut self, program: &Program) {
        self.plans.retain(|cached| cached.plan.is_current(&program.sites));
    }

    /// Readies the plan of a run.
    pub fn prepare(
        &mut self,
        program: &Program,
        states: &States,
        key: PlanKey,
    ) -> Result<Bound<'_>> {
        self.bring_up(program, states, key)?;
        let Some(Cached { plan, recorded: Some(recorded), .. }) = self.plans.last() else {
            unreachable!("the plan has just been recorded");
        };
        Ok(Bound { plan: self.latest.insert(plan.clone()), recorded })
    }

    /// The arenas grow first and once, so that no recording undoes another.
    pub fn prepare_all(
        &mut self,
        program: &Program,
        states: &States,
        keys: Vec<PlanKey>,
    ) -> Result<()> {
        let count = keys.len();
        ensure!(
            count <= MAX_PLANS,
            "a sequence keeps {MAX_PLANS} plans, so cannot prepare {count}"
        );
        let plans = keys.iter().map(|key| self.shared.plan(program, key));
        let plans: Vec<_> = plans.collect::<Result<_>>()?;
        for id in 0..program.sites.len() {
            let size =
                |index| plans.iter().filter_map(|it| it.arenas[id].get(index)).max().copied();
            self.grow_arenas(program, id, &Vec::from_iter((0..).map_while(size)))?;
        }
        keys.into_iter().try_for_each(|key| self.bring_up(program, states, key))
    }

    /// Plans, allocates and records, each only if it has not been done for `key`. The plan is then
    /// the last.
    fn bring_up(&mut self, program: &Program, states: &States, key: PlanKey) -> Result<()> {
        let Cached { key, plan, recorded } = match self.plans.iter().rposition(|it| it.key == key) {
            Some(index) => self.plans.remove(index),
            None => Cached { plan: self.shared.plan(program, &key)?, key, recorded: None },
        };
        let recorded = recorded.map_or_else(|| self.record(&plan, program, states), Ok)?;
        if self.plans.len() == MAX_PLANS {
            self.plans.remove(0);
        }
        self.plans.push(Cached { key, plan, recorded: Some(recorded) });
        Ok(())
    }

    /// Plans and records in arenas of its own, over the same weights.
    pub fn record_apart(
        &self,
        program: &Program,
        states: &States,
        key: &PlanKey,
    ) -> Result<(Plan, Recorded)> {
        let mut apart = Self { records: true, ..self.sibling(program) };
        apart.discard_broken_memory();
        let plan = Plan::new(program, key)?;
        apart.record(&plan, program, states).map(|recorded| (plan, recorded))
    }

    fn record(&mut self, plan: &Plan, program: &Program, states: &States) -> Result<Recorded> {
        let (sites, is_static) = (&program.sites, !program.options.force_dynamic_alloc);
        for (id, sizes) in plan.arenas.iter().enumerate() {
            self.grow_arenas(program, id, sizes)?;
        }
        let mut constants = Vec::new();
        let mut regions = Vec::new();
        for storage in &plan.storages {
            let site = &sites[storage.site];
            regions.push(match &storage.place {
                Place::Arena(span) => is_static.then(|| {
                    self.arenas[storage.site][span.chunk].region().slice(span.offset, span.len)
                }),
                Place::State(index) => Some(states.buffer(*index).region().clone()),
                Place::Constant { memory, .. } if site.executes() == Executes::HostTasks => {
                    Some(Region::host(memory))
                }
                Place::Constant { memory, shared_as } => {
                    let upload = || Buffer::holding(&site.node, memory);
                    let domain = site.node.properties().domain;
                    let key = shared_as.map(|id| (id, domain));
                    // Locked throughout, or two instances could each upload it.
                    let mut weights = self.weights().lock();
                    let known = key.and_then(|key| weights.get(&key).cloned());
                    let buffer = known.map_or_else(upload, Ok)?;
                    weights.extend(key.map(|key| (key, buffer.clone())));
                    Some(constants.push_mut(buffer).region().clone())
                }
            });
        }
        let arenas = self.arenas.iter().flatten().cloned().collect();
        let recorded = Recorded { legs: Vec::new(), regions, arenas, constants };
        let leg = |segment: &Segment| {
            recorded.leg(plan, segment, self.records.then(|| &sites[segment.site].node))
        };
        let legs = plan.segments.iter().filter(|_| is_static).map(leg).collect::<Result<_>>()?;
        Ok(Recorded { legs, ..recorded })
    }

    fn weights(&self) -> &Arc<Weights> {
        self.weights.get_or_init(|| self.shared.weights())
    }

    fn grow_arenas(&mut self, program: &Program, site: SiteId, sizes: &[usize]) -> Result<()> {
        if program.options.force_dynamic_alloc {
            return Ok(());
        }
        self.arenas.resize(program.sites.len(), Vec::new());
        let size_of = |index: usize| self.arenas[site].get(index).map_or(0, Buffer::len);
        let Some(first) = (0..sizes.len()).find(|&index| sizes[index] > size_of(index)) else {
            return Ok(());
        };
        // The old ones go first, so that their memory can be part of the new.
        self.forget_recordings();
        let old: Vec<_> = self.arenas[site].drain(first..).map(|arena| arena.len()).collect();
        for (index, &size) in sizes[first..].iter().enumerate() {
            let size = size.max(old.get(index).copied().unwrap_or(0));
            self.arenas[site].push(Buffer::uninitialised(&program.sites[site].node, size)?);
        }
        Ok(())
    }

    fn forget_recordings(&mut self) {
        self.plans.iter_mut().for_each(|cached| cached.recorded = None);
    }
}
