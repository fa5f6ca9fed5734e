//! Running sums.

use super::sums::Term;
use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::chain::Chain;
use crate::lower::common::fold::{Finish, Merge, through_widest};
use crate::lower::common::reduce::along;
use crate::lower::context::Lowering;
use crate::ops::CumSum;

pub(crate) fn cumsum(&operator: &CumSum, cx: &mut Lowering<'_>) -> Result<()> {
    let sizes = along(&cx.inputs[0], cx.inputs[1].integers()?[0])?;
    through_widest(cx, Chain::over(&cx.inputs[..1]), &|cx, terms, to| {
        let is_float = terms.result().dtype().is_float();
        let run = if is_float { CumSum::run::<f32> } else { CumSum::run::<i64> };
        let from = terms.in_memory(cx);
        cx.host_on(vec![from], to, move |args| run(operator, sizes, args));
        Ok(())
    })
}

impl CumSum {
    fn run<T: Term>(self, [_, len, inner]: [usize; 3], args: &mut Args<'_>) -> Result<()> {
        /// How many lines are summed side by side: a cache line's worth, or two.
        const COLUMNS: usize = 16;
        let from = args.input::<T>(0);
        let row = |step: usize| inner * if self.reverse { len - 1 - step } else { step };
        let advance = |total: &mut T::Total, term: T| {
            let before = std::mem::replace(total, T::merge(Merge::Sum, *total, term));
            T::finish(Finish::Keep, if self.exclusive { before } else { *total })
        };
        args.threads.split(args.output::<T>(0), len * inner, |start, to| {
            for (to, from) in to.chunks_mut(len * inner).zip(from[start..].chunks(len * inner)) {
                if inner == 1 {
                    // A total by itself stays in a register.
                    let mut total = T::Total::default();
                    (0..len).map(row).for_each(|at| to[at] = advance(&mut total, from[at]));
                    continue;
                }
                for first in (0..inner).step_by(COLUMNS) {
                    let mut totals = [T::Total::default(); COLUMNS];
                    for row in (0..len).map(row) {
                        for (at, total) in (row + first..row + inner).zip(&mut totals) {
                            to[at] = advance(total, from[at]);
                        }
                    }
                }
            }
        });
        Ok(())
    }
}
