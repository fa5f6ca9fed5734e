//! What the implementations of convolutions start from.

use super::matmul::MatrixStack;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::ir::Operand;
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Conv, ConvTranspose, Geometry, MatMul};

/// A convolution with its shapes.
#[derive(Clone, Copy)]
pub(crate) struct Problem {
    pub images: usize,
    /// Of the input, in all groups.
    pub channels: usize,
    pub groups: usize,
    pub geometry: Geometry,
    pub filters: MatrixStack,
    pub bias: Option<Slot>,
}

impl Problem {
    pub fn new(conv: &Conv, cx: &Lowering<'_>) -> Self {
        let (data, filters) = (cx.inputs[0].shape(), cx.inputs[1].shape());
        Self {
            images: data[0],
            channels: data[1],
            groups: conv.groups,
            geometry: conv.window.place(data, &filters[2..]).expect("the shapes are checked"),
            filters: filter_matrices(conv, filters).expect("the shapes are checked"),
            bias: (cx.inputs.len() > 2).then_some(Slot::Input(2)),
        }
    }
}

/// Whether there is one filter for each channel.
pub(crate) fn is_depthwise(conv: &Conv, filters: &[usize]) -> bool {
    conv.groups > 1 && filters.starts_with(&[conv.groups, 1])
}

/// A matrix for each group, with a column for each filter; but depthwise ones are side by side.
pub(crate) fn filter_matrices(conv: &Conv, shape: &[usize]) -> Option<MatrixStack> {
    let (&outputs, taps) = shape.split_first()?;
    let matrices = if is_depthwise(conv, shape) { 1 } else { conv.groups };
    let columns = outputs.checked_div(matrices).filter(|it| it * matrices == outputs)?;
    Some(MatrixStack { matrices, depth: taps.iter().product(), columns, transposed: true })
}

/// The first half of a transposed convolution: a matmul gives each input pixel's patch of the
/// output. Gives the geometry, and the inputs of the second half, which adds the patches up.
pub(crate) fn patches(
    operator: &ConvTranspose,
    cx: &mut Lowering<'_>,
) -> Result<(Geometry, Vec<Slot>)> {
    let (data, filters, groups) = (cx.inputs[0].shape(), cx.inputs[1].shape(), operator.groups);
    let geometry = operator.geometry(data, &filters[2..])?;
    let (depth, pixels) = (data[1] / groups, geometry.volume(|axis| axis.output));
    let patch = filters[1..].iter().product();
    // Packed filters have been transposed already.
    let is_packed = cx.inputs[1].packed.is_some();
    let left = if is_packed { [groups, patch, depth] } else { [groups, depth, patch] };
    // Only data in one group may have its channels last.
    let right =
        if cx.is_last(0) { [data[0], 1, pixels, depth] } else { [data[0], groups, depth, pixels] };
    let typed = |shape: &[usize]| TensorType::new(DType::F32, shape);
    let factors = [typed(&left)?, typed(&right)?].map(Operand::unknown);
    let ty = typed(&[data[0], groups, patch, pixels])?;
    let (patches, matmul) =
        (cx.scratch(ty.bytes()), MatMul::Gemm { transposed: [!is_packed, cx.is_last(0)] });
    cx.redirected(&factors, &[Slot::Input(1), Slot::Input(0)], (patches, &ty), &|cx| {
        cx.lower(&matmul)
    })?;
    Ok((geometry, [patches, Slot::Input(2)][..cx.inputs.len() - 1].to_vec()))
}
