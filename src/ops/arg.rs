//! Where the largest or the smallest element along an axis is.

use bytemuck::Pod;

use super::elementwise::Chain;
use super::fold::through_widest;
use super::rows::Rows;
use super::{
    Identity, Lowering, Operand, Operator, Precision, Spelling, all_numbers, around, axis,
};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::kernel::wgsl;

/// A NaN counts as beyond every number, either way.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ArgExtreme {
    pub largest: bool,
    pub axis: i64,
    pub keep_dims: bool,
    /// Whether a tie goes to the last, rather than the first.
    pub last: bool,
}

impl Operator for ArgExtreme {
    fn name(&self) -> &'static str {
        if self.largest { "ArgMax" } else { "ArgMin" }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("axis", self.axis).flag("keepdims", self.keep_dims);
        node.flag("select_last_index", self.last);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_numbers(inputs).map(|_| vec![DType::I64])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let mut shape = inputs[0].shape().to_vec();
        let axis = axis(self.axis, shape.len())?;
        let len = std::mem::replace(&mut shape[axis], 1);
        ensure!(len > 0 || shape.contains(&0), "axis {axis} of {} is empty", inputs[0].ty);
        if !self.keep_dims {
            shape.remove(axis);
        }
        Ok(vec![shape])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (this, shape) = (*self, cx.inputs[0].shape());
        let axis = axis(self.axis, shape.len())?;
        let sizes = around(shape, axis..axis + 1);
        through_widest(cx, Chain::over(cx.inputs), &|cx, terms, to| {
            let is_float = terms.result().dtype().is_float();
            if cx.on_cpu() {
                let find = if is_float { Self::find::<f32> } else { Self::find::<i64> };
                let from = terms.in_memory(cx);
                cx.host_on(vec![from], to, move |args| find(this, sizes, args));
                return Ok(());
            }
            let rows = Rows::new(sizes);
            let mask = |is_set: bool| if is_set { u32::MAX as usize } else { 0 };
            let own = [
                ("whole", sizes[1]),
                ("pieces", 1),
                ("smallest", mask(!self.largest)),
                ("first", mask(!self.last)),
            ];
            let mut launch = terms.launch(cx, DType::I64, to, &[&rows.params()[..], &own].concat());
            let lift = match is_float {
                true => {
                    "fn lift(x: f32, at: u32) -> Total { return place(i64_from_i32(rank(x)), is_nan(x), at); }"
                }
                false => "fn lift(x: vec2<u32>, at: u32) -> Total { return place(x, false, at); }",
            };
            launch.template = launch
                .template
                .library(wgsl!("elementwise/order"))
                .include(lift)
                .include(wgsl!("reduce/arg"));
            rows.dispatch_bare(cx, launch, wgsl!("reduce/fold"));
            Ok(())
        })
    }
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
