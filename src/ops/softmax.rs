//! Softmax, and its logarithm.

use super::elementwise::Chain;
use super::rows::Rows;
use super::sums::{BLOCK, extreme, sum};
use super::{
    Identity, Lowering, Operand, Operator, Precision, Slot, Source, Spelling, all_floats, around,
    axis,
};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::wgsl;
use crate::platform::simd;

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Softmax {
    pub axis: i64,
    /// Whether the later axes are normalised along with `axis`, as before ONNX's opset 13.
    pub through_last: bool,
    pub log: bool,
}

impl Operator for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "LogSoftmax" } else { "Softmax" }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if self.through_last {
            let of_input = |op_type| Spelling::new(op_type, vec![Source::Input(0)]);
            let mut rows = of_input("Flatten");
            rows.int("axis", self.axis);
            node.inputs = vec![Source::Node(rows)];
            let normalised = std::mem::replace(node, Spelling::new("Reshape", Vec::new()));
            node.flag("allowzero", true).inputs =
                vec![Source::Node(normalised), Source::Node(of_input("Shape"))];
        } else {
            node.int("axis", self.axis);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        axis(self.axis, inputs[0].ty.rank())?;
        Ok(vec![inputs[0].shape().to_vec()])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let shape = cx.output().shape();
        let axis = axis(self.axis, shape.len())?;
        let sizes = around(shape, axis..if self.through_last { shape.len() } else { axis + 1 });
        let [_, len, inner] = sizes;
        let normalise = if self.log { log_softmax_rows } else { softmax_rows };
        if !cx.on_cpu() {
            dispatch(cx, &Chain::over(cx.inputs), sizes, self.log, f32::NAN, Slot::Output(0));
        } else if inner == 1 {
            cx.host(1, move |args| normalise(args, len));
        } else {
            // The vector code wants rows, so the axis is moved last and back again.
            let [rows, normalised] = [(); 2].map(|()| cx.scratch(cx.output().bytes()));
            cx.host_on(vec![Slot::Input(0)], rows, move |args| transpose(args, len, inner));
            cx.host_on(vec![rows], normalised, move |args| normalise(args, len));
            cx.host_on(vec![normalised], Slot::Output(0), move |args| transpose(args, inner, len));
        }
        Ok(())
    }
}

/// Emits the kernel for the middle axis of a chain's result. A row with no softmax is `undefined`.
pub(super) fn dispatch(
    cx: &mut Lowering<'_>,
    from: &Chain<'_>,
    sizes: [usize; 3],
    log: bool,
    undefined: f32,
    to: Slot,
) {
    let rows = Rows::new(sizes);
    let mut launch = from.launch(cx, DType::F32, to, &rows.params());
    launch.template = launch
        .template
        .constant("IS_LOG", log)
        .constant("UNDEFINED_BITS", format_args!("{}u", undefined.to_bits()));
    rows.dispatch(cx, launch, wgsl!("nn/softmax"));
}

fn softmax_rows(args: &mut Args<'_>, len: usize) -> Result<()> {
    let from = args.input::<f32>(0);
    args.threads.split_weighted(args.output::<f32>(0), len, 8, |start, to| {
        for (to, from) in to.chunks_exact_mut(len).zip(from[start..].chunks_exact(len)) {
            to.copy_from_slice(from);
            simd::run(rten_vecmath::Softmax::new_mut(to));
            if len > BLOCK {
                // The library's sum has no blocks.
                let correction = sum(to).recip() as f32;
                to.iter_mut().for_each(|x| *x *= correction);
            }
        }
    });
    Ok(())
}

fn log_softmax_rows(args: &mut Args<'_>, len: usize) -> Result<()> {
    let from = args.input::<f32>(0);
    args.threads.split_weighted(args.output::<f32>(0), len, 8, |start, to| {
        for (to, from) in to.chunks_exact_mut(len).zip(from[start..].chunks_exact(len)) {
            let largest = extreme(from, true);
            to.iter_mut().zip(from).for_each(|(to, x)| *to = x - largest);
            simd::map_in_place(&rten_vecmath::Exp {}, to);
            let log = (sum(to) as f32).ln();
            to.iter_mut().zip(from).for_each(|(to, x)| *to = x - largest - log);
        }
    });
    Ok(())
}

/// Transposes each of a stack of matrices.
fn transpose(args: &mut Args<'_>, rows: usize, columns: usize) -> Result<()> {
    let from = args.input::<f32>(0);
    args.threads.split(args.output::<f32>(0), rows, |start, to| {
        for (index, to) in (start / rows..).zip(to.chunks_exact_mut(rows)) {
            let column = from[index / columns * rows * columns + index % columns..].iter();
            to.iter_mut().zip(column.step_by(columns)).for_each(|(to, &from)| *to = from);
        }
    });
    Ok(())
}
