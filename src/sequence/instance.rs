//! A sequence's memory on its nodes, and the plans and recordings that share it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::plan::{Place, Plan, Segment};
use super::recorded::Recorded;
use super::values::PlanKey;
use crate::backend::{Executes, Region};
use crate::error::Result;
use crate::graph::{Program, SiteId, ValueId};
use crate::node::{Buffer, CompNode};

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
    /// The program's constants, in each memory domain that cannot read them where they are.
    weights: Arc<Mutex<HashMap<(ValueId, u64), Buffer>>>,
}

struct Cached {
    key: PlanKey,
    plan: Plan,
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

    pub fn latest(&self) -> Option<&Plan> {
        self.plans.last().map(|cached| &cached.plan)
    }

    pub fn clear_memory(&mut self) {
        self.forget_recordings();
        self.arenas.clear();
        self.weights.lock().clear();
    }

    /// For when the program has changed.
    #[cfg(all(feature = "plugin", not(target_family = "wasm")))]
    pub fn forget_plans(&mut self) {
        self.plans.clear();
    }

    /// A browser reports a failed allocation or upload only after the buffer has been kept here.
    pub fn discard_broken_memory(&mut self) {
        let recorded = self.plans.iter().flat_map(|cached| &cached.recorded);
        let weights = Vec::from_iter(self.weights.lock().values().cloned());
        let mut constants = recorded.flat_map(|it| &it.constants).chain(&weights);
        if self.arenas.iter().flatten().any(|arena| !arena.region().memory.is_valid())
            || constants.any(Buffer::is_poisoned)
        {
            self.clear_memory();
        }
    }

    pub fn discard_broken_plans(&mut self, program: &Program) {
        self.plans
            .retain(|cached| cached.plan.peers(&program.sites).all(|it| it.are_still_peers()));
    }

    /// Plans, allocates and records, each only if it has not been done for `key`.
    pub fn prepare(&mut self, program: &Program, key: PlanKey) -> Result<Bound<'_>> {
        let Cached { key, plan, recorded } = match self.plans.iter().rposition(|it| it.key == key) {
            Some(index) => self.plans.remove(index),
            None => Cached { plan: Plan::new(program, &key)?, key, recorded: None },
        };
        let recorded = recorded.map_or_else(|| self.record(&plan, program), Ok)?;
        if self.plans.len() == MAX_PLANS {
            self.plans.remove(0);
        }
        let cached = self.plans.push_mut(Cached { key, plan, recorded: None });
        Ok(Bound { plan: &cached.plan, recorded: cached.recorded.insert(recorded) })
    }

    /// Plans and records in arenas of its own, over the same weights.
    pub fn record_apart(&self, program: &Program, key: &PlanKey) -> Result<(Plan, Recorded)> {
        let mut apart = Self { weights: self.weights.clone(), ..Self::new(true) };
        apart.discard_broken_memory();
        let plan = Plan::new(program, key)?;
        apart.record(&plan, program).map(|recorded| (plan, recorded))
    }

    fn record(&mut self, plan: &Plan, program: &Program) -> Result<Recorded> {
        let (sites, is_static) = (&program.sites, !program.options.force_dynamic_alloc);
        self.arenas.resize(sites.len(), Vec::new());
        for (id, sizes) in plan.arenas.iter().enumerate().filter(|_| is_static) {
            self.grow_arenas(id, &sites[id].node, sizes)?;
        }
        let mut constants = Vec::new();
        let mut regions = Vec::new();
        for storage in &plan.storages {
            let site = &sites[storage.site];
            regions.push(match &storage.place {
                Place::Arena(span) => is_static.then(|| {
                    self.arenas[storage.site][span.chunk].region().slice(span.offset, span.len)
                }),
                Place::Constant { memory, .. } if site.executes() == Executes::HostTasks => {
                    Some(Region::host(memory))
                }
                Place::Constant { memory, shared_as } => {
                    let upload = || Buffer::holding(&site.node, memory);
                    let domain = site.node.properties().domain;
                    let key = shared_as.map(|id| (id, domain));
                    let known = key.and_then(|key| self.weights.lock().get(&key).cloned());
                    let buffer = known.map_or_else(upload, Ok)?;
                    self.weights.lock().extend(key.map(|key| (key, buffer.clone())));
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

    fn grow_arenas(&mut self, site: SiteId, node: &CompNode, sizes: &[usize]) -> Result<()> {
        let size_of = |index: usize| self.arenas[site].get(index).map_or(0, Buffer::len);
        let Some(first) = (0..sizes.len()).find(|&index| sizes[index] > size_of(index)) else {
            return Ok(());
        };
        // The old ones go first, so that their memory can be part of the new.
        self.forget_recordings();
        let old: Vec<_> = self.arenas[site].drain(first..).map(|arena| arena.len()).collect();
        for (index, &size) in sizes[first..].iter().enumerate() {
            let size = size.max(old.get(index).copied().unwrap_or(0));
            self.arenas[site].push(Buffer::uninitialised(node, size)?);
        }
        Ok(())
    }

    fn forget_recordings(&mut self) {
        self.plans.iter_mut().for_each(|cached| cached.recorded = None);
    }
}
