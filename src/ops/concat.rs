//! Joining tensors along an axis.

use super::layout::{self, ChannelsLast, Pointwise};
use super::lowering::{Launch, words};
use super::{Identity, Lowering, Operand, Operator, Slot, Spelling, around, axis, common_dtype};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::kernel::{Template, wgsl};

/// The inputs of one dispatch, well within WebGPU's limit of eight storage bindings.
const FAN_IN: usize = 4;

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Concat {
    pub axis: i64,
}

/// A tensor, and the elements that it adds to each row of the result.
type Part = (Slot, usize);

impl Operator for Concat {
    fn name(&self) -> &'static str {
        "Concat"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("axis", self.axis);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![common_dtype(inputs)?])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let rank = inputs.iter().map(|input| input.ty.rank()).max().unwrap_or(0);
        let axis = axis(self.axis, rank)?;
        // As in ONNX Runtime, an input that adds nothing may have any other sizes. Decoders start
        // with such a cache, and PyTorch lets an empty list stand for one.
        let adds_nothing = |it: &[usize]| it == [0] || it.len() == rank && it[axis] == 0;
        let shapes = || inputs.iter().map(Operand::shape);
        let widest = shapes().find(|it| it.len() == rank).unwrap_or_default();
        let mut parts = shapes().filter(|it| !adds_nothing(it));
        let first = parts.next().unwrap_or(widest);
        ensure!(first.len() == rank, "cannot join {first:?} and {widest:?} along axis {axis}");
        let mut shape = first.to_vec();
        for other in parts {
            ensure!(
                other.len() == first.len()
                    && (0..first.len()).all(|i| i == axis || other[i] == first[i]),
                "cannot join {first:?} and {other:?} along axis {axis}"
            );
            let joined = shape[axis].checked_add(other[axis]);
            shape[axis] = joined.ok_or_else(|| invalid!("axis {axis} would be too long"))?;
        }
        Ok(vec![shape])
    }

    fn channels_last(&self) -> Option<&dyn ChannelsLast> {
        Some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let axis = axis(self.axis, cx.output().rank())?;
        let [rows, ..] = around(cx.output().shape(), axis..axis);
        let parts =
            cx.inputs.iter().enumerate().map(|(i, input)| (Slot::Input(i), input.ty.len() / rows));
        let mut parts: Vec<Part> = parts.filter(|&(_, width)| width > 0).collect();
        let size = cx.output().dtype().size();
        if cx.on_cpu() {
            let (inputs, widths): (_, Vec<_>) =
                parts.iter().map(|&(slot, it)| (slot, it * size)).unzip();
            cx.host_on(inputs, Slot::Output(0), move |args| join_on_cpu(args, &widths));
            return Ok(());
        }

        while parts.len() > FAN_IN {
            let join = |group: &[Part]| {
                let width = group.iter().map(|&(_, width)| width).sum::<usize>();
                let joined = cx.scratch(rows * width * size);
                join_on_gpu(cx, group, rows, joined);
                (joined, width)
            };
            parts = parts.chunks(FAN_IN).map(join).collect();
        }
        join_on_gpu(cx, &parts, rows, Slot::Output(0));
        Ok(())
    }
}

impl ChannelsLast for Concat {
    fn lower_last(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let rank = cx.output().rank();
        let axis = layout::axis(axis(self.axis, rank)?, rank);
        Pointwise(&Self { axis }).lower_last(cx)
    }

    fn can_read(&self, _: usize) -> bool {
        true
    }
}

fn join_on_cpu(args: &mut Args<'_>, widths: &[usize]) -> Result<()> {
    /// A shorter copy is over before another thread could start on it.
    const SHARE: usize = 1 << 16;
    let (parts, total) = (args.inputs(), widths.iter().sum::<usize>());
    args.threads.split(args.output::<u8>(0), SHARE, |start, mut out| {
        let (mut row, mut skipped) = (start / total, start % total);
        while !out.is_empty() {
            for (index, &width) in widths.iter().enumerate() {
                let (first, to);
                (first, skipped) = (skipped.min(width), skipped.saturating_sub(width));
                (to, out) = out.split_at_mut(out.len().min(width - first));
                to.copy_from_slice(&parts.get(index)[row * width + first..][..to.len()]);
            }
            row += 1;
        }
    });
    Ok(())
}

fn join_on_gpu(cx: &mut Lowering<'_>, parts: &[Part], rows: usize, output: Slot) {
    let dtype = cx.output().dtype().bits();
    let names = ["a", "b", "c", "d"].into_iter();
    let template = names.fold(Template::new("Concat", dtype), |it, name| it.input(name, dtype));
    // The bindings left over repeat the first part, with nothing taken from it.
    let parts: [Part; FAN_IN] =
        std::array::from_fn(|i| parts.get(i).copied().unwrap_or((parts[0].0, 0)));
    let [a, b, c, d] = parts.map(|(_, width)| width);
    cx.map(Launch {
        template: template.include(wgsl!("movement/concat")),
        inputs: parts.map(|(slot, _)| slot).to_vec(),
        output,
        params: words([rows * (a + b + c + d), a, b, c, d]),
        fault: None,
    });
}
