//! ArgMax and ArgMin.

use bytemuck::Pod;

use crate::backend::cpu::Args;
use crate::base::error::Result;
use crate::lower::common::chain::Chain;
use crate::lower::common::fold::through_widest;
use crate::lower::common::reduce::along;
use crate::lower::context::Lowering;
use crate::ops::ArgExtreme;

pub(crate) fn arg_extreme(&operator: &ArgExtreme, cx: &mut Lowering<'_>) -> Result<()> {
    let sizes = along(&cx.inputs[0], operator.axis)?;
    through_widest(cx, Chain::over(cx.inputs), &|cx, terms, to| {
        let is_float = terms.result().dtype().is_float();
        let find = if is_float { ArgExtreme::find::<f32> } else { ArgExtreme::find::<i64> };
        let from = terms.in_memory(cx);
        cx.host_on(vec![from], to, move |args| find(operator, sizes, args));
        Ok(())
    })
}

impl ArgExtreme {
    fn find<T: Pod + PartialOrd + Sync>(
        self,
        [_, len, inner]: [usize; 3],
        args: &mut Args<'_>,
    ) -> Result<()> {
        let from = args.input::<T>(0);
        let is_nan = |x: T| x.partial_cmp(&x).is_none();
        args.threads.split_weighted(args.output::<i64>(0), 1, len, |start, to| {
            for (index, to) in (start..).zip(to) {
                let line = &from[index / inner * len * inner + index % inner..];
                let mut best = (0, line[0]);
                for (at, &x) in line.iter().step_by(inner).take(len).enumerate() {
                    let is_behind = if self.largest { x < best.1 } else { x > best.1 };
                    if is_behind {
                        continue;
                    }
                    let ties = x == best.1 || is_nan(x) && is_nan(best.1);
                    if ties && self.last || !ties && !is_nan(best.1) {
                        best = (at, x);
                    }
                }
                *to = best.0 as i64;
            }
        });
        Ok(())
    }
}
