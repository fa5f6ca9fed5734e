//! Operators that are a strided view of their input, and what Concat's and Trilu's kernels share.

use crate::base::error::{Result, unsupported};
use crate::base::limits::MAX_RANK;
use crate::base::tensor::Tensor;
use crate::ir::{TensorInfo, capacity_along};
use crate::lower::context::{Lowering, Slot};
use crate::lower::walk::{Walk, strides};
use crate::ops::{
    Append, ChannelOrder, Concat, Count, DepthToSpace, Repeat, Shape, Slice, Split, Transpose,
    around, axis,
};

/// A view of a tensor: where it starts, and each axis's length and stride.
pub(crate) struct View {
    pub start: isize,
    pub axes: Vec<(usize, [isize; 1])>,
}

impl View {
    pub fn whole(shape: &[usize]) -> Self {
        let axes = shape.iter().zip(strides(shape)).map(|(&len, stride)| (len, [stride])).collect();
        Self { start: 0, axes }
    }

    /// Makes this view of the first input the output, with no copy if it is the input as it lies.
    fn lower(self, cx: &mut Lowering<'_>) -> Result<()> {
        let walk = Walk::new(self.axes.iter().copied());
        if walk.is_flat() && walk.inner_strides() == [1] && walk.len() == cx.inputs[0].ty.len() {
            cx.view();
        } else {
            self.copy_to(cx, Slot::Output(0));
        }
        Ok(())
    }

    fn copy_to(self, cx: &mut Lowering<'_>, to: Slot) {
        cx.target().copy_view(cx, self, cx.output().dtype(), Slot::Input(0), to);
    }
}

/// For an operator that leaves the bytes of its first input as they are.
pub(crate) fn same_bytes<T>(_: &T, cx: &mut Lowering<'_>) -> Result<()> {
    cx.view();
    Ok(())
}

pub(crate) fn shape(operator: &Shape, cx: &mut Lowering<'_>) -> Result<()> {
    let sizes = operator.select(cx.inputs[0].shape()).iter().map(|&len| len as i64).collect();
    cx.literal(Tensor::from_vec(cx.output().shape(), sizes)?);
    Ok(())
}

pub(crate) fn count(_: &Count, cx: &mut Lowering<'_>) -> Result<()> {
    cx.literal(Tensor::scalar(cx.inputs[0].ty.len() as i64));
    Ok(())
}

pub(crate) fn transposed(operator: &Transpose, cx: &mut Lowering<'_>) -> Result<()> {
    View { start: 0, axes: operator.permute(&View::whole(cx.inputs[0].shape()).axes)? }.lower(cx)
}

pub(crate) fn slice(operator: &Slice, cx: &mut Lowering<'_>) -> Result<()> {
    let mut view = View::whole(cx.inputs[0].shape());
    for cut in operator
        .cuts(&Vec::from_iter(cx.inputs.iter().map(TensorInfo::from)))?
        .into_iter()
        .flatten()
    {
        let (len, [stride]) = view.axes[cut.axis];
        let (first, taken) = cut.select(len.into()).expect("a run's sizes are numbers");
        view.start += first as isize * stride;
        // A step that is taken is within the axis; any other may be too large to multiply.
        let step = cut.step.number().filter(|_| taken > 1).unwrap_or(1);
        view.axes[cut.axis] = (taken as usize, [stride * step as isize]);
    }
    view.lower(cx)
}

pub(crate) fn split(operator: &Split, cx: &mut Lowering<'_>) -> Result<()> {
    let shape = cx.inputs[0].shape();
    let (axis, mut start) = (axis(operator.axis, shape.len())?, 0);
    for (index, part) in cx.outputs.iter().enumerate().filter(|(_, part)| part.len() > 0) {
        let mut view = View { start, ..View::whole(shape) };
        let (len, [stride]) = &mut view.axes[axis];
        *len = part.shape()[axis];
        start += *len as isize * *stride;
        view.copy_to(cx, Slot::Output(index));
    }
    Ok(())
}

/// For Expand and Tile alike, each axis is some copies of the input's, with a stride of zero.
pub(crate) fn repeat(_: &Repeat, cx: &mut Lowering<'_>) -> Result<()> {
    let (mut own, mut axes) = (View::whole(cx.inputs[0].shape()).axes, Vec::new());
    for &total in cx.output().shape().iter().rev() {
        let (len, stride) = own.pop().unwrap_or((1, [0]));
        axes.extend([(len, stride), (total / len, [0])]);
    }
    axes.retain(|&(len, _)| len > 1);
    axes.reverse();
    if axes.len() > MAX_RANK {
        return Err(unsupported!("{} has too many axes to be tiled", cx.inputs[0].ty));
    }
    View { start: 0, axes }.lower(cx)
}

pub(crate) fn depth_to_space(operator: &DepthToSpace, cx: &mut Lowering<'_>) -> Result<()> {
    let (from, side, channels) = (cx.inputs[0].shape(), operator.side, cx.output().shape()[1]);
    let (depth, order) = match operator.order {
        ChannelOrder::PixelFirst => ([side, side, channels], [0, 3, 4, 1, 5, 2]),
        ChannelOrder::ChannelFirst => ([channels, side, side], [0, 1, 4, 2, 5, 3]),
    };
    let axes = View::whole(&[&from[..1], &depth, &from[2..]].concat()).axes;
    View { start: 0, axes: order.map(|axis| axes[axis]).into() }.lower(cx)
}

/// Whether the first input is all of the result.
pub(crate) fn joins_nothing(_: &Concat, cx: &Lowering<'_>) -> bool {
    cx.inputs[0].ty.len() == cx.output().len()
}

/// A tensor, and the elements that it adds to each row of a concatenation.
pub(crate) type Part = (Slot, usize);

/// The number of rows, and the inputs that add anything to them.
pub(crate) fn concat_parts<'a>(
    operator: &Concat,
    cx: &Lowering<'a>,
) -> Result<(usize, impl Iterator<Item = Part> + use<'a>)> {
    let axis = axis(operator.axis, cx.output().rank())?;
    let rows: usize = cx.output().shape()[..axis].iter().product();
    let parts =
        cx.inputs.iter().enumerate().map(move |(i, input)| (Slot::Input(i), input.ty.len() / rows));
    Ok((rows, parts.filter(|&(_, width)| width > 0)))
}

/// An input that is appended. All count bytes.
pub(crate) struct Addition {
    pub input: usize,
    /// Of each of its runs.
    pub width: usize,
    /// Where that goes in a run of the output, and how far apart those are.
    pub start: usize,
    pub pitch: usize,
}

/// The inputs that add anything to a cache.
pub(crate) fn additions(&Append { axis }: &Append, cx: &Lowering<'_>) -> Vec<Addition> {
    let ty = cx.output();
    let [count, _, inner] = around(ty.shape(), axis..axis + 1);
    let pitch = capacity_along(ty, axis) * inner * ty.dtype().size();
    let (mut additions, mut start) = (Vec::new(), 0);
    for (input, width) in cx.inputs.iter().map(|it| it.ty.bytes() / count).enumerate() {
        additions.extend((input > 0 && width > 0).then_some(Addition {
            input,
            width,
            start,
            pitch,
        }));
        start += width;
    }
    additions
}

/// The rows and columns of a Trilu, and the column at which the first row's right-hand part starts.
pub(crate) fn triangle(upper: bool, cx: &Lowering<'_>) -> Result<([usize; 2], isize)> {
    let &[rows, columns] = cx.output().shape().last_chunk().expect("the rank is checked");
    let diagonal = cx.inputs[1].integers()?[0];
    let edge = diagonal.clamp(-(rows as i64) - 1, columns as i64) as isize + isize::from(!upper);
    Ok(([rows, columns], edge))
}
