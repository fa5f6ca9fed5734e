//! A sequence's plans, and the one that each run uses.
//!
//! The first plan is for the first run's sizes exactly, and also serves smaller ones. Once a size
//! has varied, later plans leave it room to grow. A run with new sizes is bound to a plan that
//! covers them, and only if there is none is another made.
//!
//! A plan with caches in place is recorded for their memory. So it is listed once for each set of
//! caches that it serves, as when one sequence takes turns between conversations.

use std::sync::Arc;

use super::memory::SequenceMemory;
use super::run::caches::Caches;
use super::run::recorded::Recorded;
use super::shared::SharedPlans;
use super::state::States;
use crate::base::error::{Error, Result, ensure};
use crate::ir::{InputKey, Program};
use crate::plan::OutputPlace;
use crate::plan::{Binding, Plan, Sizes};

/// How many plans are kept.
const MAX_PLANS: usize = 128;
/// How many changed tasks are kept, over the latest sizes that were bound to some plan.
const MAX_REBOUND_TASKS: usize = 2048;

#[derive(Default)]
pub(super) struct Instance {
    /// Whether commands are recorded, or else issued anew by each run.
    records: bool,
    /// Each with the sizes that it was made for. The latest used is last.
    plans: Vec<Bound>,
    /// The same plans with other sizes. The latest used is last.
    rebound: Vec<Bound>,
    latest: Option<Latest>,
    /// The first size of each symbol, and whether a run has had another.
    symbols: Vec<(i64, bool)>,
    memory: SequenceMemory,
    shared: SharedPlans,
}

/// A plan with one run's sizes.
pub(super) struct Bound {
    key: InputKey,
    pub plan: Arc<Plan>,
    pub outputs: Vec<OutputPlace>,
    /// Dropped whenever an arena moves.
    recorded: Option<Recorded>,
}

struct Latest {
    plan: Arc<Plan>,
    is_rebound: bool,
}

/// Whether a run can use a plan that was made for other sizes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fit {
    Covering,
    /// No: the run goes through the plan's tasks one by one, to time, check or allocate for each.
    Exact,
}

impl Bound {
    fn planned(key: InputKey, plan: Arc<Plan>) -> Self {
        Self { key, outputs: plan.as_planned().outputs(), plan, recorded: None }
    }

    /// Whether it has been recorded for these caches.
    fn serves(&self, caches: &Caches) -> bool {
        let is_over_them =
            |it: &Recorded| it.memory.caches.iter().zip(&caches.memory).all(|(a, b)| a.is_same(b));
        self.plan.in_place == caches.in_place && self.recorded.as_ref().is_some_and(is_over_them)
    }

    pub fn recorded(&self) -> &Recorded {
        self.recorded.as_ref().expect("a run's plan has been recorded")
    }
}

impl Instance {
    pub fn new(records: bool) -> Self {
        Self { records, ..Self::default() }
    }

    /// One for `program`, which differs from this one's at most in its nodes. An operator with
    /// effects may keep something for each plan, so then plans are not shared.
    pub fn sibling(&self, program: &Program) -> Self {
        let has_effects = program.nodes.iter().any(|node| node.operator.has_effects());
        let shared = if has_effects { SharedPlans::default() } else { self.shared.clone() };
        Self { shared, memory: self.memory.sibling(), ..Self::new(self.records) }
    }

    /// The plan of the latest run.
    pub fn latest(&self) -> Option<&Plan> {
        self.latest.as_ref().map(|latest| &*latest.plan)
    }

    /// What has just been [recalled](Self::recall) or [prepared](Self::prepare).
    pub fn current(&self) -> &Bound {
        let is_rebound = self.latest.as_ref().is_some_and(|latest| latest.is_rebound);
        (if is_rebound { &self.rebound } else { &self.plans })
            .last()
            .expect("a run has been prepared")
    }

    pub fn clear_memory(&mut self) {
        self.forget_recordings();
        self.memory.clear();
    }

    /// For when the program, or the number of its node's threads, has changed.
    pub fn forget_plans(&mut self) {
        *self = Self { memory: std::mem::take(&mut self.memory), ..Self::new(self.records) };
    }

    /// For a program that has been specialised again, which has other plans but the same weights.
    pub fn respecialised(&self, records: bool) -> Self {
        Self { memory: self.memory.sibling(), ..Self::new(records) }
    }

    pub fn discard_stale_weights(&self) {
        self.memory.discard_stale_weights();
    }

    /// For a `program` that has moved to new nodes. Gives the sizes that were ready the latest.
    pub fn start_over(&mut self, program: &Program) -> Option<InputKey> {
        let latest =
            self.rebound.pop().or_else(|| self.plans.pop()).filter(|it| it.recorded.is_some());
        *self = self.sibling(program);
        self.memory.discard_stale_weights();
        latest.map(|latest| latest.key)
    }

    /// After a failed run. A browser reports a failed allocation or upload only once the buffer has
    /// been kept here.
    pub fn discard_what_is_broken(&mut self, program: &Program) {
        let recorded = self.plans.iter().flat_map(|bound| &bound.recorded);
        if self.memory.is_broken(recorded.flat_map(|it| &it.memory.constants)) {
            self.clear_memory();
        }
        for list in [&mut self.plans, &mut self.rebound] {
            list.retain(|bound| bound.plan.is_current(&program.sites));
        }
    }

    /// Makes these sizes the current ones, if they are ready to replay.
    pub fn recall(&mut self, key: &InputKey, caches: &Caches, fit: Fit) -> bool {
        let lists = [(&mut self.plans, false), (&mut self.rebound, true)];
        for (list, is_rebound) in lists.into_iter().take(if fit == Fit::Exact { 1 } else { 2 }) {
            if let Some(index) = list.iter().rposition(|it| it.key == *key && it.serves(caches)) {
                list[index..].rotate_left(1);
                self.latest = list.last().map(|it| Latest { plan: it.plan.clone(), is_rebound });
                return true;
            }
        }
        false
    }

    /// Makes these sizes ready to replay, and the current ones.
    pub fn prepare(
        &mut self,
        program: &Program,
        states: &States,
        caches: &Caches,
        key: InputKey,
        sizes: Sizes,
        fit: Fit,
    ) -> Result<()> {
        let sizes = Arc::new(sizes);
        let has_varied = self.note(&sizes);
        let in_place = &caches.in_place[..];
        let known = self.plans.iter().position(|it| it.key == key && it.plan.in_place == in_place);
        if fit == Fit::Covering && known.is_none() {
            for index in (0..self.plans.len()).rev() {
                let plan = self.plans[index].plan.clone();
                let binding = (plan.in_place == in_place).then(|| plan.bind(program, &sizes));
                let Some(binding) = binding.flatten() else { continue };
                match self.record(program, states, caches, index) {
                    Err(Error::OutOfMemory { .. }) => continue,
                    outcome => outcome?,
                }
                return self.rebind(program, key, &binding);
            }
            if has_varied.contains(&true) || (sizes.symbols.is_empty() && !self.plans.is_empty()) {
                let plan = self.shared.plan(program, &key, &sizes, Some(&has_varied), in_place);
                match plan.and_then(|plan| {
                    self.adopt(program, states, caches, Bound::planned(key.clone(), plan))
                }) {
                    // There may still be memory for a plan with no room to grow.
                    Err(Error::OutOfMemory { .. }) => {}
                    outcome => return outcome,
                }
            }
        }
        let bound = match known {
            Some(index) => self.plans.remove(index),
            None => Bound::planned(
                key.clone(),
                self.shared.plan(program, &key, &sizes, None, in_place)?,
            ),
        };
        self.adopt(program, states, caches, bound)
    }

    /// Plans and records for each of these sizes exactly. The arenas grow first and once, so that no
    /// recording undoes another.
    pub fn prepare_all(
        &mut self,
        program: &Program,
        states: &States,
        all: Vec<(InputKey, Sizes)>,
    ) -> Result<()> {
        let count = all.len();
        ensure!(
            count <= MAX_PLANS,
            "a sequence keeps {MAX_PLANS} plans, so cannot prepare {count}"
        );
        let mut planned = Vec::new();
        for (key, sizes) in all {
            let plan = self.shared.plan(program, &key, &sizes.into(), None, &[])?;
            planned.push(Bound::planned(key, plan));
        }
        self.make_room(program, &Vec::from_iter(planned.iter().map(|it| &*it.plan)))?;
        let latest = self.latest.take();
        let outcome = planned.into_iter().try_for_each(|bound| {
            let known =
                self.plans.iter().position(|it| it.key == bound.key && it.plan.in_place.is_empty());
            let bound = known.map_or(bound, |index| self.plans.remove(index));
            self.adopt(program, states, &Caches::default(), bound)
        });
        self.latest = latest;
        outcome
    }

    /// Plans and records in arenas of its own, over the same weights.
    pub fn record_apart(&self, program: &Program, states: &States, sizes: Sizes) -> Result<Bound> {
        let mut apart = Self { records: true, ..self.sibling(program) };
        apart.discard_what_is_broken(program);
        apart.adopt(
            program,
            states,
            &Caches::default(),
            Bound::planned(Vec::new(), Plan::exact(program, &sizes.into())?.into()),
        )?;
        Ok(apart.plans.remove(0))
    }

    /// Says which symbols have had more than one size.
    fn note(&mut self, sizes: &Sizes) -> Vec<bool> {
        self.symbols
            .extend(sizes.symbols.iter().skip(self.symbols.len()).map(|&size| (size, false)));
        let pairs = self.symbols.iter_mut().zip(&sizes.symbols);
        pairs
            .map(|((first, has_varied), size)| {
                *has_varied |= first != size;
                *has_varied
            })
            .collect()
    }

    /// Makes a plan the current one, and keeps it if it can be recorded.
    fn adopt(
        &mut self,
        program: &Program,
        states: &States,
        caches: &Caches,
        bound: Bound,
    ) -> Result<()> {
        let plan = self.plans.push_mut(bound).plan.clone();
        self.record(program, states, caches, self.plans.len() - 1)
            .inspect_err(|_| _ = self.plans.pop())?;
        self.latest = Some(Latest { plan, is_rebound: false });
        Ok(())
    }

    /// Records a plan for these caches unless that has been done, and makes it the last.
    fn record(
        &mut self,
        program: &Program,
        states: &States,
        caches: &Caches,
        index: usize,
    ) -> Result<()> {
        let plan = self.plans[index].plan.clone();
        let is_same = |it: &Bound| Arc::ptr_eq(&it.plan, &plan);
        let index = match self.plans.iter().rposition(|it| is_same(it) && it.serves(caches)) {
            Some(ready) => ready,
            None => {
                self.forget_dropped_caches();
                self.make_room(program, &[&plan])?;
                let recorded = self.memory.record(program, &plan, states, caches, self.records)?;
                let blank = self.plans.iter().rposition(|it| is_same(it) && it.recorded.is_none());
                let blank = blank.unwrap_or_else(|| {
                    self.plans.push(Bound::planned(self.plans[index].key.clone(), plan.clone()));
                    self.plans.len() - 1
                });
                self.plans[blank].recorded = Some(recorded);
                blank
            }
        };
        self.plans[index..].rotate_left(1);
        self.plans.drain(..self.plans.len().saturating_sub(MAX_PLANS));
        Ok(())
    }

    /// A recording keeps the driver from getting its caches' memory back, so it goes once they have.
    /// The latest stays, since the pool is likely to lend the same memory again.
    fn forget_dropped_caches(&mut self) {
        let is_stale = |it: &Recorded| it.memory.caches.iter().any(|it| it.owner.is_dropped());
        for bound in self.plans.iter_mut().rev().filter(|it| it.recorded.is_some()).skip(1) {
            bound.recorded.take_if(|it| is_stale(it));
        }
        self.rebound.retain(|it| !is_stale(it.recorded()));
    }

    /// Binds the last plan.
    fn rebind(&mut self, program: &Program, key: InputKey, binding: &Binding<'_>) -> Result<()> {
        let planned = self.plans.last().expect("it has been recorded");
        let (plan, recorded) =
            (planned.plan.clone(), planned.recorded().rebound(binding, &program.sites)?);
        let kept = (MAX_REBOUND_TASKS / recorded.varying_tasks().max(1)).min(MAX_PLANS);
        self.rebound.drain(..self.rebound.len().saturating_sub(kept));
        self.latest = Some(Latest { plan: plan.clone(), is_rebound: true });
        self.rebound.push(Bound {
            key,
            plan,
            outputs: binding.outputs(),
            recorded: Some(recorded),
        });
        Ok(())
    }

    fn make_room(&mut self, program: &Program, plans: &[&Plan]) -> Result<()> {
        let Some(wanted) = self.memory.wanted_arenas(program, plans) else { return Ok(()) };
        // The old ones go first, so that their memory can be part of the new.
        self.forget_recordings();
        self.memory.grow(program, wanted)
    }

    fn forget_recordings(&mut self) {
        self.rebound.clear();
        self.plans.iter_mut().for_each(|bound| bound.recorded = None);
    }
}
