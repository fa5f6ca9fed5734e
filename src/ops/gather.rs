//! Picking from a tensor by index.

use bytemuck::Pod;

use super::indices::{Indices, Tuples};
use super::lowering::{Launch, words};
use super::walk::{Walk, strides};
use super::{
    Identity, Lowering, Operand, Operator, Spelling, around, axis, data_and_integers, with_bits,
};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::kernel::{Template, wgsl};

/// Takes the data and the indices, which may count from the end. One out of range is an error.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Gather {
    /// Each index picks a whole slice along the axis.
    Slices { axis: i64 },
    /// Each index picks one element along the axis, at its own position on the others.
    Elements { axis: i64 },
    /// The last axis of the indices has a position on the data's first axes after the batch.
    Tuples { batch_axes: usize },
}

impl Gather {
    /// The axes of the data that are indexed, and the result's shape.
    fn geometry(&self, inputs: &[Operand]) -> Result<(std::ops::Range<usize>, Vec<usize>)> {
        let (data, indices) = (inputs[0].shape(), inputs[1].shape());
        let (indexed, shape) = match *self {
            Self::Slices { axis: given } => {
                let axis = axis(given, data.len())?;
                (axis..axis + 1, Some([&data[..axis], indices, &data[axis + 1..]].concat()))
            }
            Self::Elements { axis: given } => {
                let axis = axis(given, data.len())?;
                let fits = indices.len() == data.len()
                    && (0..data.len()).all(|it| it == axis || indices[it] <= data[it]);
                (axis..axis + 1, fits.then(|| indices.to_vec()))
            }
            Self::Tuples { batch_axes: batch } => {
                let (&len, tuples) = indices.split_last().unwrap_or((&0, &[]));
                let end = batch.saturating_add(len);
                let fits = len > 0 && end <= data.len() && tuples.starts_with(&data[..batch]);
                (batch..end, fits.then(|| [tuples, &data[end..]].concat()))
            }
        };
        ensure!(shape.is_some(), "indices of {indices:?} do not suit data of {data:?}");
        Ok((indexed, shape.unwrap_or_default()))
    }
}

impl Operator for Gather {
    fn name(&self) -> &'static str {
        match self {
            Self::Slices { .. } => "Gather",
            Self::Elements { .. } => "GatherElements",
            Self::Tuples { .. } => "GatherND",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        match *self {
            Self::Slices { axis } | Self::Elements { axis } => node.int("axis", axis),
            Self::Tuples { batch_axes } => node.int("batch_dims", batch_axes as i64).widen(1),
        };
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Ok(vec![self.geometry(inputs)?.1])
    }

    /// Walks the output, with an offset into the data and the number of a tuple. The tuple's
    /// position adds to the offset in steps of `inner`.
    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (data, indices) = (cx.inputs[0].shape(), &cx.inputs[1].ty);
        let indexed = self.geometry(cx.inputs)?.0;
        let [outer, len, inner] = around(data, indexed.clone());
        let (slab, count) = (len * inner, indices.len() / indexed.len());
        let slices = |picks: usize, per_slab: usize| {
            vec![(outer, [slab as isize, per_slab as isize]), (picks, [0, 1]), (inner, [1, 0])]
        };
        // A tuple is first used at an offset that is a multiple of `period`.
        let (axes, period) = match self {
            Self::Slices { .. } => (slices(count, 0), usize::MAX),
            Self::Tuples { .. } => (slices(count / outer, count / outer), slab.max(1)),
            Self::Elements { .. } => {
                let (mut of_data, own) = (strides(data), strides(indices.shape()));
                of_data[indexed.start] = 0;
                let axis = |it: usize| (indices.shape()[it], [of_data[it], own[it]]);
                ((0..data.len()).map(axis).collect(), 1)
            }
        };
        let (walk, tuples) = (Walk::new(axes), Tuples::new(cx, &data[indexed])?);
        let dtype = cx.output().dtype().bits();
        if cx.on_cpu() {
            let gather: fn(&mut Args<'_>, &_, &Indices<'_>, _) =
                with_bits!(dtype, T => gather::<T>);
            cx.host(2, move |args| {
                gather(args, &walk, &tuples.checked(args.input(1))?, inner);
                Ok(())
            });
            return Ok(());
        }

        let template = tuples.bind(Template::new("Gather", dtype).input("data", dtype));
        let template = template.include(wgsl!("lib/walk")).include(wgsl!("index/gather"));
        let mut params = words([cx.output().len(), inner, period]);
        let fault = Some(tuples.append_to(cx, &mut params));
        cx.map(Launch { fault, ..Launch::new(template, 2, walk.append_to(params)) });
        Ok(())
    }
}

fn gather<T: Pod + Send + Sync>(
    args: &mut Args<'_>,
    walk: &Walk<2>,
    indices: &Indices<'_>,
    inner: usize,
) {
    let (data, strides) = (args.input::<T>(0), walk.inner_strides().map(isize::unsigned_abs));
    args.threads.split(args.output::<T>(0), 16, |first, out| {
        walk.for_each_run(first..first + out.len(), |run, [offset, tuple]| {
            let source = |step: usize| {
                let position = indices.locate(tuple as usize + step * strides[1]);
                offset as usize + step * strides[0] + position * inner
            };
            let to = &mut out[run];
            match strides {
                [1, 0] => to.copy_from_slice(&data[source(0)..][..to.len()]),
                _ => (0..).zip(to).for_each(|(step, to)| *to = data[source(step)]),
            }
        });
    });
}
