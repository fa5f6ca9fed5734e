//! Running sums along an axis.

use super::elementwise::Chain;
use super::fold::{Finish, Merge, through_widest};
use super::rows::Rows;
use super::sums::Term;
use super::{
    Identity, Lowering, Operand, Operator, Precision, Role, Spelling, all_numbers, around, axis,
    data_and_integers,
};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::kernel::wgsl;

/// Its second input is the axis. Integers wrap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CumSum {
    /// Whether each sum leaves out the element at its own place.
    pub exclusive: bool,
    pub reverse: bool,
}

impl Operator for CumSum {
    fn name(&self) -> &'static str {
        "CumSum"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.flag("exclusive", self.exclusive).flag("reverse", self.reverse);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_numbers(&data_and_integers(inputs)?)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        sizes(inputs).map(|_| vec![inputs[0].shape().to_vec()])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (this, sizes) = (*self, sizes(cx.inputs)?);
        through_widest(cx, Chain::over(&cx.inputs[..1]), &|cx, terms, to| {
            let dtype = terms.result().dtype();
            if cx.on_cpu() {
                let run = if dtype.is_float() { Self::run::<f32> } else { Self::run::<i64> };
                let from = terms.in_memory(cx);
                cx.host_on(vec![from], to, move |args| run(this, sizes, args));
                return Ok(());
            }
            let rows = Rows::new(sizes);
            let own = [("leaves_out", self.exclusive.into()), ("reverses", self.reverse.into())];
            let launch = terms.launch(cx, dtype, to, &[&rows.params()[..], &own].concat());
            rows.dispatch_bare(cx, Merge::Sum.define(launch, &terms), wgsl!("reduce/cumsum"));
            Ok(())
        })
    }
}

fn sizes(inputs: &[Operand]) -> Result<[usize; 3]> {
    let &[given] = &inputs[1].integers()?[..] else {
        return Err(invalid!("expected one axis, not {}", inputs[1].ty));
    };
    let axis = axis(given, inputs[0].ty.rank())?;
    Ok(around(inputs[0].shape(), axis..axis + 1))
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
