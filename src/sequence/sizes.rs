//! Learning a run's sizes, and specialising the program again if they are not as predicted.

use std::borrow::Cow;

use super::instance::Fit;
use super::{Sequence, recording};
use crate::base::error::Result;
use crate::ir::{InputKey, Program};
use crate::plan::{Effort, Plan, Sizes, Solution};

impl Sequence {
    /// Makes a run with these inputs the instance's current one.
    pub(super) fn prepare_run(&mut self, key: InputKey, fit: Fit) -> Result<()> {
        if self.runner.has_failed() {
            self.instance.discard_what_is_broken(&self.program);
        }
        let fit = if self.program.options.force_dynamic_alloc { Fit::Exact } else { fit };
        if self.instance.recall(&key, fit) {
            return Ok(());
        }
        let sizes = self.adapt_to(&key)?;
        self.instance.prepare(&self.program, &self.runner.states, key, sizes, fit)
    }

    /// Gives the sizes, once the program is one that predicts them.
    pub(super) fn adapt_to(&mut self, key: &InputKey) -> Result<Sizes> {
        let (program, sizes) = self.solve(key, Effort::Any)?;
        if let Cow::Owned(program) = program {
            self.program = program;
            self.instance.respecialise(recording::is_recorded(&self.program));
        }
        Ok(sizes)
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
            program
                .options
                .log(1, "a shape is not as predicted, so the graph is specialised again");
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
