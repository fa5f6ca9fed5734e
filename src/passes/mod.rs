//! Rewrites of a program that hold for every input.

mod arithmetic;
mod batch_norm;
#[cfg(all(feature = "dist", not(target_family = "wasm")))]
mod collectives;
mod constants;
mod epilogue;
mod fuse;
mod layout;
mod merge;
mod order;
mod pack;
mod patterns;
mod placement;
mod widen;
mod winograd;

use crate::base::error::Result;
use crate::ir::Program;

impl Program {
    /// Readies the program for its nodes. Each constant is let go as soon as its last user
    /// has been rewritten, so that a model is never in memory twice.
    pub fn optimise(&mut self) -> Result<()> {
        self.prepare_for_recomputation()?;
        self.widen()?;
        self.simplify()?;
        #[cfg(all(feature = "dist", not(target_family = "wasm")))]
        {
            collectives::place(self);
            collectives::pack(self);
        }
        self.settle_sites()?;
        pack::run(self)?;
        self.fuse()?;
        order::run(self);
        if self.options.rewrites() >= 2 {
            layout::run(self);
        }
        Ok(())
    }

    /// The passes whose result could run on any node.
    pub fn simplify(&mut self) -> Result<()> {
        let level = self.options.rewrites();
        self.pass("constant folding", level >= 2, constants::run)?;
        self.pass("arithmetic", level >= 1, arithmetic::run)?;
        self.pass("common subexpressions", level >= 1, merge::run)?;
        self.pass("batch normalisation", level >= 2, batch_norm::run)?;
        self.pass("Winograd", level >= 2, winograd::run)
    }

    /// The passes that make one operator of several.
    pub fn fuse(&mut self) -> Result<()> {
        self.pass("patterns", self.options.rewrites() >= 2, patterns::run)?;
        self.pass("fusion", self.options.fusion() >= 1, fuse::run)?;
        self.pass("epilogues", self.options.fusion() >= 1, epilogue::run)
    }

    /// Runs a pass if it is on, and removes what that leaves unused.
    fn pass(&mut self, name: &str, is_on: bool, run: fn(&mut Self) -> Result<()>) -> Result<()> {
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
