//! Unrolling short loops. Their indices become constants, so checks go, and small arrays stay in registers.
//!
//! The passes are only peeled off the front of the loop, which remains unless its test then folds. So a
//! wrong count here costs time, but cannot change a result.

use naga::{Block, Statement};

use super::Translator;
use crate::base::error::Result;

const MAX_PASSES: usize = 16;
/// In all the passes, as [`weight`] counts.
const MAX_WEIGHT: usize = 512;

/// A pass with more steps than this gains little, whatever its weight.
const MAX_STEPS_IN_A_PASS: usize = 2048;

impl Translator<'_> {
    /// Translates a loop's first passes, as many as are worth it.
    pub(super) fn peel(
        &mut self,
        body: &Block,
        continuing: &Block,
        pass: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..self.passes_to_peel(body, continuing) {
            let (steps, words) = (self.steps, self.code.program.private_words);
            pass(self)?;
            if self.steps > steps + MAX_STEPS_IN_A_PASS || self.code.program.private_words > words {
                break;
            }
        }
        Ok(())
    }

    /// How many times the body starts, the last being when its test fails; or 0 if that is unknown or
    /// too much.
    #[inline(never)]
    fn passes_to_peel(&mut self, body: &Block, continuing: &Block) -> usize {
        // `for` and `while` begin in this way.
        let (first, rest) =
            body.split_at(body.iter().take_while(|it| matches!(it, Statement::Emit(_))).count());
        let Some(&Statement::If { condition, ref accept, ref reject }) = rest.first() else {
            return 0;
        };
        let is_simple = |it: &Statement| matches!(it, Statement::Emit(_) | Statement::Store { .. });
        if !self.unrolls
            || !accept.is_empty()
            || !matches!(reject[..], [Statement::Break])
            || !continuing.iter().all(is_simple)
        {
            return 0;
        }
        let Some(weight) = weight(&self.module.ir, body, MAX_WEIGHT) else { return 0 };

        let trial = self.code.enter();
        let mut count = || {
            for passes in 0..=MAX_PASSES.min(MAX_WEIGHT / weight.max(1)) {
                self.statements(first).ok()?;
                let goes_on = self.scalar(condition).ok()?;
                if self.code.program.as_constant(goes_on)? == 0 {
                    return Some(passes + 1);
                }
                self.statements(continuing).ok()?;
            }
            None
        };
        let count = count();
        self.code.discard(trial);
        count.unwrap_or(0)
    }
}

/// Roughly the expressions that a block evaluates, unless they are over `most` or it has a barrier.
fn weight(ir: &naga::Module, block: &Block, most: usize) -> Option<usize> {
    block.iter().try_fold(0, |sum, statement| {
        let left = most.checked_sub(sum + 1)?;
        let of = |block| weight(ir, block, left);
        let own = match statement {
            Statement::Emit(range) => range.clone().count(),
            Statement::Block(block) => of(block)?,
            Statement::If { accept, reject, .. } => of(accept)? + of(reject)?,
            Statement::Loop { body, .. } => 4 * of(body)?,
            Statement::Call { function, .. } => of(&ir.functions[*function].body)?,
            Statement::Switch { .. } | Statement::ControlBarrier(_) => return None,
            _ => 0,
        };
        (own <= left).then_some(sum + 1 + own)
    })
}
