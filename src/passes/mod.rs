//! Rewrites of a program.
//!
//! Those that [prepare](Program::prepare) it work on its weights, and run once. Those that
//! [specialise](Program::specialise) it rest on its symbolic shapes, and run again if a run shows that
//! a prediction of a shape was wrong.

mod arithmetic;
mod batch_norm;
mod caches;
#[cfg(all(feature = "dist", not(target_family = "wasm")))]
mod collectives;
mod constants;
mod epilogue;
mod exact;
mod fuse;
mod host;
mod idle;
mod integers;
mod layout;
mod merge;
mod order;
mod pack;
mod patterns;
mod placement;
mod random;
mod regions;
mod requantize;
mod rows;
mod shapes;
mod siblings;
mod split;
mod weights;
mod widen;
mod winograd;

pub(crate) use regions::Regions;

use crate::backend::Executes;
use crate::base::error::Result;
use crate::ir::{Corrections, Operator, Program, Site};
use crate::ops::Conv;

impl Program {
    /// Readies the program's weights for its nodes. Each constant is let go as soon as its last user
    /// has been rewritten, so that a model is never in memory twice.
    pub fn prepare(&mut self) -> Result<()> {
        self.prepare_for_recomputation()?;
        self.widen()?;
        self.simplify()?;
        #[cfg(all(feature = "dist", not(target_family = "wasm")))]
        {
            collectives::place(self);
            collectives::pack(self);
        }
        self.settle_sites()?;
        let is_cpu = |it: &Site| it.executes() == Executes::HostTasks && !it.is_stand_in;
        let keeps_integers = self.options.rewrites() >= 2 && self.sites.iter().any(is_cpu);
        self.pass("integer products", keeps_integers, &integers::run)?;
        self.pass("requantizing", keeps_integers, &requantize::run)?;
        self.pass("sibling products", self.options.rewrites() >= 2, &siblings::join)?;
        split::run(self)?;
        pack::run(self)
    }

    pub fn specialise(&mut self, corrections: &Corrections) -> Result<()> {
        self.add_run_counter()?;
        self.fuse(corrections)?;
        order::run(self);
        if self.options.rewrites() >= 2 {
            layout::run(self);
        }
        Ok(())
    }

    /// The passes whose result could run on any node.
    pub fn simplify(&mut self) -> Result<()> {
        let level = self.options.rewrites();
        self.pass("constant folding", level >= 2, &constants::run)?;
        self.pass("arithmetic", level >= 1, &arithmetic::run)?;
        self.pass("common subexpressions", level >= 1, &merge::run)?;
        self.pass("rows", level >= 2, &rows::run)?;
        self.pass("batch normalisation", level >= 2, &batch_norm::run)?;
        self.pass("exact products", level < 2, &exact::run)?;
        self.pass("Winograd", level >= 2 && self.has::<Conv>(), &winograd::run)
    }

    /// Constant folding alone, whatever the options say. Values keep their numbers.
    #[cfg(feature = "onnx")]
    pub fn fold_constants(&mut self) -> Result<()> {
        constants::run(self)
    }

    /// The passes that make one operator of several.
    pub fn fuse(&mut self, corrections: &Corrections) -> Result<()> {
        let passed_on = caches::passed_on_by_an_arm(self);
        self.pass("shapes", true, &|program| {
            shapes::run(program, corrections);
            Ok(())
        })?;
        let has_symbols = !self.shapes.entries.is_empty();
        self.pass(
            "common subexpressions",
            has_symbols && self.options.rewrites() >= 2,
            &merge::run,
        )?;
        self.pass("patterns", self.options.rewrites() >= 2, &patterns::run)?;
        self.pass("idle reshapes", self.options.rewrites() >= 2, &idle::run)?;
        self.pass("narrow caches", self.options.rewrites() >= 2, &caches::keep_narrow)?;
        self.caches = caches::find(self, &passed_on);
        self.pass("fusion", self.options.fusion() >= 1, &fuse::run)?;
        self.pass("epilogues", self.options.fusion() >= 1, &epilogue::run)?;
        self.pass("products in parts", self.options.fusion() >= 1, &siblings::store_in_parts)?;
        self.note_used_entries();
        Ok(())
    }

    pub fn has<T: Operator>(&self) -> bool {
        self.nodes.iter().any(|it| it.operator.is::<T>())
    }

    /// Runs a pass if it is on, and removes what that leaves unused.
    fn pass(
        &mut self,
        name: &str,
        is_on: bool,
        run: &dyn Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        if is_on {
            let before = self.nodes.len();
            run(self)?;
            self.prune();
            let after = self.nodes.len();
            if after != before {
                self.options.log(1, format_args!("{name}: {before} operators become {after}"));
            }
        }
        Ok(())
    }
}
