//! The geometry of gathers and scatters, which is the same on every device.

use crate::base::dtype::DType;
use crate::base::error::{Error, Result, unsupported};
use crate::lower::context::Lowering;
use crate::lower::walk::{Walk, strides};
use crate::ops::{Gather, ReplaceSlice, Scatter, around, axis};

/// What a kernel's parameters have room for, beside a walk.
pub(crate) const LONGEST_TUPLE: usize = 8;

/// An operator's input, as tuples of indices into consecutive axes. An index may count from
/// the end, and one that is out of range is an error.
#[derive(Clone)]
pub(crate) struct Tuples {
    /// The length of each axis.
    pub lens: Vec<usize>,
    /// Whether the indices are `i64`, or else `i32`.
    pub are_wide: bool,
}

impl Tuples {
    /// The second input.
    pub fn new(cx: &Lowering<'_>, lens: &[usize]) -> Result<Self> {
        Self::of_input(cx, 1, lens)
    }

    pub fn of_input(cx: &Lowering<'_>, input: usize, lens: &[usize]) -> Result<Self> {
        if lens.len() > LONGEST_TUPLE {
            return Err(unsupported!("at most {LONGEST_TUPLE} axes can be indexed at once"));
        }
        Ok(Self { lens: lens.into(), are_wide: cx.inputs[input].ty.dtype() == DType::I64 })
    }
}

pub(crate) fn out_of_range(index: i64, len: usize) -> Error {
    Error::Execution(format!("the index {index} is out of range for an axis of length {len}"))
}

/// A gather walks its output, with an offset into the data and the number of a tuple.
pub(crate) struct Gathering {
    pub walk: Walk<2>,
    pub tuples: Tuples,
    /// The step in which a tuple's position adds to the offset.
    pub inner: usize,
    /// A tuple is first used at an offset that is a multiple of this.
    pub period: usize,
}

impl Gathering {
    pub fn new(operator: &Gather, cx: &Lowering<'_>) -> Result<Self> {
        let (data, indices) = (cx.inputs[0].shape(), &cx.inputs[1].ty);
        let indexed =
            operator.indexed_axes(data.len(), indices.shape().last().map_or(0, |&it| it))?;
        let [outer, len, inner] = around(data, indexed.clone());
        let (slab, count) = (len * inner, indices.len() / indexed.len());
        let slices = |picks: usize, per_slab: usize| {
            vec![(outer, [slab as isize, per_slab as isize]), (picks, [0, 1]), (inner, [1, 0])]
        };
        let (axes, period) = match operator {
            Gather::Slices { .. } => (slices(count, 0), usize::MAX),
            Gather::Tuples { .. } => (slices(count / outer, count / outer), slab.max(1)),
            Gather::Elements { .. } => {
                let (mut of_data, own) = (strides(data), strides(indices.shape()));
                of_data[indexed.start] = 0;
                let axis = |it: usize| (indices.shape()[it], [of_data[it], own[it]]);
                ((0..data.len()).map(axis).collect(), 1)
            }
        };
        Ok(Self { walk: Walk::new(axes), tuples: Tuples::new(cx, &data[indexed])?, inner, period })
    }
}

pub(crate) fn scatters_nothing(_: &Scatter, cx: &Lowering<'_>) -> bool {
    cx.inputs[2].ty.len() == 0
}

pub(crate) fn replaces_nothing(_: &ReplaceSlice, cx: &Lowering<'_>) -> bool {
    cx.inputs[1].ty.len() == 0
}

/// A scatter's tuples, the slots that they can name, and the elements of each.
pub(crate) fn scatter_slots(cx: &Lowering<'_>) -> Result<(Tuples, [usize; 2])> {
    let (data, indexed) =
        (cx.output().shape(), *cx.inputs[1].shape().last().expect("it is checked"));
    let [slots, _, inner] = around(data, indexed..indexed);
    Ok((Tuples::new(cx, &data[..indexed])?, [slots, inner]))
}

/// The data as blocks of `len` rows, of which `rows` are replaced in each.
#[derive(Clone, Copy)]
pub(crate) struct RowBlocks {
    /// How many share a start.
    pub per_start: usize,
    pub len: usize,
    pub rows: usize,
    pub row_bytes: usize,
}

impl RowBlocks {
    pub fn new(operator: &ReplaceSlice, cx: &Lowering<'_>) -> Result<Self> {
        let (data, values) = (cx.output(), &cx.inputs[1].ty);
        let axis = axis(operator.axis, data.rank())?;
        let [outer, len, inner] = around(data.shape(), axis..axis + 1);
        let (per_start, rows) = (outer / data.shape()[0], values.shape()[axis]);
        Ok(Self { per_start, len, rows, row_bytes: inner * data.dtype().size() })
    }

    pub fn misfit(self, start: i64) -> Error {
        let Self { len, rows, .. } = self;
        Error::Execution(format!("a slice of {rows} at {start} does not fit an axis of {len}"))
    }
}
