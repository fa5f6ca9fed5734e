//! Operators that combine the elements along some axes: means and softmax.

use rten_simd::SimdOp;

use super::elementwise::Chain;
use super::fused::{Reduction, Terms};
use super::lowering::Launch;
use super::sums::{BLOCK, mean_of_computed, mean_of_stored, sum};
use super::{
    Identity, Lowering, Operand, Operator, Role, Slot, Source, Spelling, all_floats, around, axis,
    data_and_integers, distinct_axes,
};
use crate::backend::cpu::Args;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::kernel::{WORKGROUP_SIZE, wgsl};
use crate::tensor::TensorType;

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Mean {
    /// Over the axes in an optional second input.
    Axes {
        keep_dims: bool,
        /// Whether no axes mean none, rather than all.
        empty_is_none: bool,
    },
    /// Over all but the batch and the channels.
    Spatial,
}

impl Mean {
    /// Which axes are reduced.
    fn reduced(&self, inputs: &[Operand]) -> Result<Vec<bool>> {
        let rank = inputs[0].ty.rank();
        let axes = match (self, inputs.get(1).map(Operand::integers).transpose()?) {
            (Self::Spatial, _) => {
                ensure!(rank >= 2, "expected a batch of channels, not {}", inputs[0].ty);
                (2..rank).collect()
            }
            (_, Some(axes)) if !axes.is_empty() => distinct_axes(&axes, rank)?,
            (Self::Axes { empty_is_none: true, .. }, _) => Vec::new(),
            _ => (0..rank).collect(),
        };
        Ok((0..rank).map(|axis| axes.contains(&axis)).collect())
    }
}

impl Operator for Mean {
    fn name(&self) -> &'static str {
        match self {
            Self::Axes { .. } => "ReduceMean",
            Self::Spatial => "GlobalAveragePool",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if let Self::Axes { keep_dims, empty_is_none } = *self {
            node.flag("keepdims", keep_dims).flag("noop_with_empty_axes", empty_is_none);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(&data_and_integers(inputs)?)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let keep = !matches!(self, Self::Axes { keep_dims: false, .. });
        let axes = inputs[0].shape().iter().zip(self.reduced(inputs)?);
        Ok(vec![
            axes.filter_map(|(&len, reduced)| if reduced { keep.then_some(1) } else { Some(len) })
                .collect(),
        ])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn reduction(&self) -> Option<&dyn Reduction> {
        Some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        self.lower_over(Terms(Chain::over(&cx.inputs[..1])), cx.inputs, cx)
    }
}

impl Reduction for Mean {
    /// A mean of equal-sized means is the mean, so each run of axes gets a pass of its own.
    fn lower_over(
        &self,
        terms: Terms<'_>,
        inputs: &[Operand],
        cx: &mut Lowering<'_>,
    ) -> Result<()> {
        let (Terms(mut terms), reduced) = (terms, self.reduced(inputs)?);
        let mut shape = inputs[0].shape().to_vec();
        let mut passes = Vec::new();
        let mut end = shape.len();
        for run in reduced.chunk_by(PartialEq::eq).rev() {
            let axes = end - run.len()..end;
            end = axes.start;
            if run[0] {
                passes.extend(Some(around(&shape, axes.clone())).filter(|&[_, len, _]| len != 1));
                shape[axes].fill(1);
            }
        }
        let Some(&first) = passes.first() else {
            match terms.stored() {
                Some(_) => cx.view(),
                None => terms.lower(cx),
            }
            return Ok(());
        };
        if terms.stored().is_none() && !is_worth_fusing(cx, first) {
            let stored = cx.scratch(terms.result().bytes());
            if terms.result().len() > 0 {
                terms.store(cx, stored);
            }
            terms = Chain::reading(stored, terms.result().clone());
        }
        for (index, &[outer, len, inner]) in passes.iter().enumerate() {
            let means = TensorType::new(DType::F32, &[outer, inner])?;
            let is_last = index + 1 == passes.len();
            let to = if is_last { Slot::Output(0) } else { cx.scratch(means.bytes()) };
            if !cx.on_cpu() {
                dispatch_rows(cx, wgsl!("mean"), [outer, len, inner], &terms, to);
            } else if let Some(from) = terms.stored() {
                cx.host_on(vec![from], to, move |args| mean_of_stored(args, len, inner));
            } else {
                let blocks = terms.blocks(cx, None);
                let inputs = blocks.inputs.clone();
                cx.host_on(inputs, to, move |args| mean_of_computed(args, &blocks, len, inner));
            }
            terms = Chain::reading(to, means);
        }
        Ok(())
    }
}

/// Whether terms are best computed as they are added up. That gives each mean's terms to one
/// thread or workgroup, so a few long means would leave the others idle.
fn is_worth_fusing(cx: &Lowering<'_>, [outer, len, inner]: [usize; 3]) -> bool {
    const LONG: usize = 1 << 15;
    const MANY: usize = 64;
    let is_shared_out = match cx.on_cpu() {
        true => len * inner <= LONG || outer >= MANY,
        false => len <= LONG,
    };
    // A kernel's indices have 32 bits, with room for the last workgroup to overshoot.
    is_shared_out && (1..=i32::MAX as usize).contains(&(outer * len * inner))
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Softmax {
    pub axis: i64,
    /// Whether the later axes are normalised along with `axis`, as before ONNX's opset 13.
    pub through_last: bool,
}

impl Operator for Softmax {
    fn name(&self) -> &'static str {
        "Softmax"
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

    fn computes_in_f32(&self) -> bool {
        true
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let shape = cx.output().shape();
        let axis = axis(self.axis, shape.len())?;
        let sizes = around(shape, axis..if self.through_last { shape.len() } else { axis + 1 });
        let [_, len, inner] = sizes;
        if !cx.on_cpu() {
            dispatch_rows(cx, wgsl!("softmax"), sizes, &Chain::over(cx.inputs), Slot::Output(0));
        } else if inner == 1 {
            cx.host(1, move |args| softmax_rows(args, len));
        } else {
            // The vector code wants rows, so the axis is moved last and back again.
            let [rows, normalised] = [(); 2].map(|()| cx.scratch(cx.output().bytes()));
            cx.host_on(vec![Slot::Input(0)], rows, move |args| transpose(args, len, inner));
            cx.host_on(vec![rows], normalised, move |args| softmax_rows(args, len));
            cx.host_on(vec![normalised], Slot::Output(0), move |args| transpose(args, inner, len));
        }
        Ok(())
    }
}

fn softmax_rows(args: &mut Args<'_>, len: usize) -> Result<()> {
    let from = args.input::<f32>(0);
    args.threads.split_weighted(args.output::<f32>(0), len, 8, |start, to| {
        for (to, from) in to.chunks_exact_mut(len).zip(from[start..].chunks_exact(len)) {
            to.copy_from_slice(from);
            rten_vecmath::Softmax::new_mut(to).dispatch();
            if len > BLOCK {
                // The library's sum has no blocks.
                let correction = sum(to).recip() as f32;
                to.iter_mut().for_each(|x| *x *= correction);
            }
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

/// Emits a kernel built on `rows.wgsl`, with as many invocations per row as its length deserves.
fn dispatch_rows(
    cx: &mut Lowering<'_>,
    body: &str,
    [outer, len, inner]: [usize; 3],
    from: &Chain<'_>,
    to: Slot,
) {
    let (rows, lanes) = (outer * inner, len.div_ceil(8).next_power_of_two().min(WORKGROUP_SIZE));
    let sizes = [("rows", rows), ("len", len), ("inner", inner), ("lanes", lanes)];
    let launch = from.launch(cx, DType::F32, to, &sizes);
    let template = launch.template.with_faults().include(wgsl!("lib/rows")).include(body);
    cx.dispatch(Launch { template, ..launch }, rows.div_ceil(WORKGROUP_SIZE / lanes));
}
