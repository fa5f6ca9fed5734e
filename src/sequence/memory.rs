//! A sequence's memory on its nodes: the arenas that all its plans share, and its weights.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::run::caches::Caches;
use super::run::recorded::{Memory, Recorded};
use super::state::States;
use crate::backend::{Executes, Region};
use crate::base::error::Result;
use crate::base::host_memory::HostMemory;
use crate::ir::Program;
use crate::node::{Buffer, CompNode};
use crate::plan::{Place, Plan, Segment};

/// The program's constants, in each memory domain that cannot read them where they are. Each is
/// found by its address on the host, which the weak reference keeps from being used again.
type Weights = Mutex<HashMap<(usize, u64), (Weak<HostMemory>, Buffer)>>;

#[derive(Default)]
pub(super) struct SequenceMemory {
    /// Those of each site, each as large as any plan has needed.
    arenas: Vec<Vec<Buffer>>,
    /// Those of all the sequence's instances. They last as long as one of them uses them.
    shared: Arc<Mutex<Weak<Weights>>>,
    /// Keeps them, from their first use until the memory is cleared.
    weights: OnceLock<Arc<Weights>>,
}

impl SequenceMemory {
    /// No arenas, and the same weights.
    pub fn sibling(&self) -> Self {
        Self {
            arenas: Vec::new(),
            shared: self.shared.clone(),
            weights: self.weights().clone().into(),
        }
    }

    pub fn clear(&mut self) {
        self.arenas.clear();
        self.weights.take();
    }

    /// Drops those that no program has any more, and those of a node that is lost.
    pub fn discard_stale_weights(&self) {
        self.weights().lock().retain(|_, (host, weight)| {
            host.strong_count() > 0 && weight.node().check_usable().is_ok()
        });
    }

    /// Whether an arena, or one of some `constants`, has turned out not to be there.
    pub fn is_broken<'a>(&self, mut constants: impl Iterator<Item = &'a Buffer>) -> bool {
        self.weights().lock().retain(|_, (_, weight)| !weight.is_poisoned());
        self.arenas
            .iter()
            .flatten()
            .any(|arena| !arena.region().is_ok_and(|it| it.memory.is_valid()))
            || constants.any(Buffer::is_poisoned)
    }

    /// The size of each arena of each site that would hold these plans too, if any must grow.
    pub fn wanted_arenas(&self, program: &Program, plans: &[&Plan]) -> Option<Vec<Vec<usize>>> {
        let sizes_at = |site| {
            Vec::from_iter(
                self.arenas
                    .get(site)
                    .into_iter()
                    .flat_map(|all: &Vec<Buffer>| all.iter().map(Buffer::len)),
            )
        };
        let present = Vec::from_iter((0..program.sites.len()).map(sizes_at));
        let mut wanted = present.clone();
        for plan in plans {
            for (wanted, needed) in wanted.iter_mut().zip(&plan.arenas) {
                wanted.resize(wanted.len().max(needed.len()), 0);
                wanted
                    .iter_mut()
                    .zip(needed)
                    .for_each(|(wanted, &needed)| *wanted = needed.max(*wanted));
            }
        }
        (wanted != present && !program.options.force_dynamic_alloc).then_some(wanted)
    }

    pub fn grow(&mut self, program: &Program, wanted: Vec<Vec<usize>>) -> Result<()> {
        self.arenas.resize(program.sites.len(), Vec::new());
        for ((arenas, sizes), site) in self.arenas.iter_mut().zip(wanted).zip(&program.sites) {
            arenas.truncate(
                arenas.iter().zip(&sizes).take_while(|(arena, size)| arena.len() == **size).count(),
            );
            for &size in &sizes[arenas.len()..] {
                arenas.push(Buffer::uninitialised(&site.node, size)?);
            }
        }
        Ok(())
    }

    /// Puts a plan in the arenas, which must have room for it. `records` is as for an instance.
    pub fn record(
        &self,
        program: &Program,
        plan: &Plan,
        states: &States,
        caches: &Caches,
        records: bool,
    ) -> Result<Recorded> {
        let (sites, is_static) = (&program.sites, !program.options.force_dynamic_alloc);
        let (mut regions, mut constants) = (Vec::new(), Vec::new());
        for storage in &plan.storages {
            let mut constant = |memory, is_weight| -> Result<_> {
                let site = &sites[storage.site];
                if site.executes() == Executes::HostTasks {
                    return Ok(Region::host(memory));
                }
                Ok(constants
                    .push_mut(self.upload(&site.node, memory, is_weight)?)
                    .region()?
                    .clone())
            };
            regions.push(match &storage.place {
                Place::Arena(_) if !is_static => None,
                Place::Arena(span) => Some(
                    self.arenas[storage.site][span.chunk].region()?.slice(span.offset, span.len),
                ),
                Place::Cache(place) => Some(caches.memory[*place].region.clone()),
                Place::State(index) => Some(states.buffer(*index).region()?.clone()),
                Place::Constant(memory) => Some(constant(memory, true)?),
                Place::Table(table) => Some(constant(table.get()?.memory(), false)?),
            });
        }
        let arenas = self.arenas.iter().flatten().cloned().collect();
        let memory = Memory { regions, arenas, constants, caches: caches.memory.clone() };
        let leg = |segment: &Segment| {
            memory.leg(plan, segment, records.then(|| &sites[segment.site].node))
        };
        let legs = plan.segments.iter().filter(|_| is_static).map(leg).collect::<Result<_>>()?;
        Ok(Recorded { legs, memory: memory.into() })
    }

    fn upload(&self, node: &CompNode, memory: &Arc<HostMemory>, is_weight: bool) -> Result<Buffer> {
        let key = is_weight.then(|| (Arc::as_ptr(memory).addr(), node.properties().domain));
        // Locked throughout, or two instances could each upload it.
        let mut weights = self.weights().lock();
        let known = key.and_then(|key| Some(weights.get(&key)?.1.clone()));
        let buffer = known.map_or_else(|| Buffer::shared(node, memory), Ok)?;
        weights.extend(key.map(|key| (key, (Arc::downgrade(memory), buffer.clone()))));
        Ok(buffer)
    }

    fn weights(&self) -> &Arc<Weights> {
        self.weights.get_or_init(|| {
            let mut shared = self.shared.lock();
            let weights = shared.upgrade().unwrap_or_default();
            *shared = Arc::downgrade(&weights);
            weights
        })
    }
}
