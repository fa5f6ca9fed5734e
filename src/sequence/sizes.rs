//! Learning a run's sizes and branches, and specialising the program again if they are not as
//! predicted.

use std::borrow::Cow;
use std::mem::replace;

use super::instance::{Fit, Instance};
use super::run::caches::{Caches, Given};
use super::{Sequence, recording};
use crate::base::error::Result;
use crate::ir::{InputKey, Program};
use crate::plan::{Effort, Plan, Sizes, Solution};

/// How many other ways through its branches a sequence keeps ready.
const MAX_PARKED: usize = 15;

/// The program as it was specialised for other branches, with its plans.
pub(super) struct Parked {
    program: Program,
    instance: Instance,
}

impl Sequence {
    /// Makes a run with these inputs the instance's current one. It will copy them all.
    pub(super) fn prepare_run(&mut self, key: InputKey, fit: Fit) -> Result<()> {
        self.prepare_with_caches(key, fit, None, false).map(drop)
    }

    /// The same, but a run that is `given` uses its caches in place where it can.
    pub(super) fn prepare_with_caches(
        &mut self,
        key: InputKey,
        fit: Fit,
        given: Option<Given<'_>>,
        outputs_stay: bool,
    ) -> Result<Caches> {
        if self.runner.has_failed() {
            self.instance.discard_what_is_broken(&self.program);
            self.parked.clear();
        }
        let fit = if self.program.options.force_dynamic_alloc { Fit::Exact } else { fit };
        let mut caches = Caches::default();
        // The memory of caches depends on the sizes, so those must be solved in any case.
        let recall = |program: &Program, instance: &mut Instance| {
            (given.is_none() || program.caches.is_empty()) && instance.recall(&key, &caches, fit)
        };
        if recall(&self.program, &mut self.instance) {
            return Ok(caches);
        }
        if let Some(index) =
            self.parked.iter_mut().position(|it| recall(&it.program, &mut it.instance))
        {
            self.resume(index);
            return Ok(caches);
        }
        let sizes = self.adapt_to(&key)?;
        let (program, states) = (&self.program, &self.runner.states);
        if let Some(given) = given.filter(|_| !program.caches.is_empty()) {
            caches = Caches::claim(program, &sizes, states, given, outputs_stay)?;
            if self.instance.recall(&key, &caches, fit) {
                return Ok(caches);
            }
        }
        self.instance.prepare(program, states, &caches, key, sizes, fit)?;
        Ok(caches)
    }

    /// Gives the sizes, once the program is one that predicts them.
    pub(super) fn adapt_to(&mut self, key: &InputKey) -> Result<Sizes> {
        for index in (0..self.parked.len()).rev() {
            if let Ok(Solution::Sizes(sizes)) =
                Sizes::solve(&self.parked[index].program, key, Effort::Any)
            {
                self.resume(index);
                return Ok(sizes);
            }
        }
        let (program, sizes) = self.solve(key, Effort::Any)?;
        if let Cow::Owned(program) = program {
            let takes_other_arms = !program.shapes.guards().eq(self.program.shapes.guards());
            let instance = self.instance.respecialised(recording::is_recorded(&program));
            let former = self.exchange(Parked { program, instance });
            if takes_other_arms && former.instance.latest().is_some() {
                self.parked.drain(..(self.parked.len() + 1).saturating_sub(MAX_PARKED));
                self.parked.push(former);
            } else {
                drop(former);
                self.instance.discard_stale_weights();
            }
        }
        Ok(sizes)
    }

    fn resume(&mut self, index: usize) {
        let parked = self.parked.remove(index);
        let former = self.exchange(parked);
        self.parked.push(former);
    }

    fn exchange(&mut self, Parked { program, instance }: Parked) -> Parked {
        Parked {
            program: replace(&mut self.program, program),
            instance: replace(&mut self.instance, instance),
        }
    }

    /// The sizes, and the program that predicts them.
    pub(super) fn solve(
        &self,
        key: &InputKey,
        effort: Effort,
    ) -> Result<(Cow<'_, Program>, Sizes)> {
        let mut program = Cow::Borrowed(&self.program);
        loop {
            let corrections = match Sizes::solve(&program, key, effort)? {
                Solution::Sizes(sizes) => return Ok((program, sizes)),
                Solution::Mispredicted(corrections) => corrections,
            };
            program.options.log(
                1,
                "a shape or a branch is not as predicted, so the graph is specialised again",
            );
            let prepared =
                self.prepared.as_deref().expect("only sizes that vary can be mispredicted");
            let mut next = Program { sites: program.sites.clone(), ..prepared.clone() };
            next.specialise(&corrections)?;
            #[cfg(all(feature = "plugin", not(target_family = "wasm")))]
            let next = super::param::carried_over(&program, next);
            program = Cow::Owned(next);
        }
    }

    /// A plan for these inputs exactly, which is not about to run.
    pub(super) fn plan_for(&self, key: &InputKey) -> Result<(Cow<'_, Program>, Plan)> {
        let (program, sizes) = self.solve(key, Effort::Light)?;
        let plan = Plan::exact(&program, &sizes.into())?;
        Ok((program, plan))
    }
}
