//! Running totals.

use super::sums::Term;
use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::chain::Chain;
use crate::lower::common::fold::{Finish, Merge, through_widest};
use crate::lower::common::reduce::along;
use crate::lower::context::Lowering;
use crate::ops::{Cumulative, Total};

pub(crate) fn cumulative(&operator: &Cumulative, cx: &mut Lowering<'_>) -> Result<()> {
    let sizes = along(&cx.inputs[0], operator.axis(cx.inputs)?)?;
    through_widest(cx, Chain::over(&cx.inputs[..1]), &|cx, terms, to| {
        let is_float = terms.result().dtype().is_float();
        let from = terms.in_memory(cx);
        let (merge, empty) = match operator.total {
            Total::Product => (Merge::Product, 1),
            _ => (Merge::Sum, 0),
        };
        cx.host_on(vec![from], to, move |args| {
            match (operator.total, is_float) {
                (Total::LogSumExp { .. }, _) => {
                    operator.run(sizes, args, f64::NEG_INFINITY, log_add)
                }
                (_, true) => {
                    operator.run(sizes, args, empty as f64, |a, b| f32::merge(merge, a, b))
                }
                (_, false) => operator.run(sizes, args, empty, |a, b| i64::merge(merge, a, b)),
            }
            Ok(())
        });
        Ok(())
    })
}

/// `log(exp(total) + exp(term))`, without overflow.
fn log_add(total: f64, term: f32) -> f64 {
    let term = f64::from(term);
    // Equal infinities have no difference.
    let gap = if total == term { 0.0 } else { (total - term).abs() };
    total.max(term) + (-gap).exp().ln_1p()
}

impl Cumulative {
    fn run<T: Term>(
        self,
        [_, len, inner]: [usize; 3],
        args: &mut Args<'_>,
        empty: T::Total,
        merge: impl Fn(T::Total, T) -> T::Total + Sync,
    ) {
        /// How many lines are worked on side by side: a cache line's worth, or two.
        const COLUMNS: usize = 16;
        let from = args.input::<T>(0);
        let row = |step: usize| inner * if self.reverse { len - 1 - step } else { step };
        let advance = |total: &mut T::Total, term: T| {
            let before = std::mem::replace(total, merge(*total, term));
            T::finish(Finish::Keep, if self.exclusive { before } else { *total })
        };
        args.threads.split(args.output::<T>(0), len * inner, |start, to| {
            for (to, from) in to.chunks_mut(len * inner).zip(from[start..].chunks(len * inner)) {
                if inner == 1 {
                    // A total by itself stays in a register.
                    let mut total = empty;
                    (0..len).map(row).for_each(|at| to[at] = advance(&mut total, from[at]));
                    continue;
                }
                for first in (0..inner).step_by(COLUMNS) {
                    let mut totals = [empty; COLUMNS];
                    for row in (0..len).map(row) {
                        for (at, total) in (row + first..row + inner).zip(&mut totals) {
                            to[at] = advance(total, from[at]);
                        }
                    }
                }
            }
        });
    }
}
