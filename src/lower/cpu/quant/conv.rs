//! The exact convolution of bytes with the channels last, as one integer product.
//!
//! Each row of the left operand is a pixel's patch, gathered as it is packed. The depth runs through
//! the channels of each tap in turn, so that a patch is a few long runs of the input.

use std::sync::Arc;

use super::packing::pack_constant;
use crate::base::error::Result;
use crate::base::host_memory::HostMemory;
use crate::base::tensor::Tensor;
use crate::ir::{Operand, infer};
use crate::lower::common::matmul::MatrixStack;
use crate::lower::common::matmul_integer::IntegerProduct;
use crate::lower::common::movement::View;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::layout;
use crate::lower::evaluate::evaluate;
use crate::lower::walk::Walk;
use crate::ops::{ConvInteger, Extent, Geometry, Transpose};

/// Filters as `[outputs, channels, taps]`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Filters([usize; 3]);

impl Filters {
    pub fn new(shape: &[usize]) -> Option<Self> {
        let [outputs, channels, window @ ..] = shape else { return None };
        Some(Self([*outputs, *channels, window.iter().product()]))
    }

    /// Their transpose, as the right operand.
    fn matrix(self) -> MatrixStack {
        let [columns, channels, taps] = self.0;
        MatrixStack { matrices: 1, depth: taps * channels, columns, transposed: false }
    }

    pub fn pack(self, filters: &Tensor) -> Result<Arc<HostMemory>> {
        let (transpose, given) =
            (Transpose { permutation: None }, [Operand::known(filters.reshape(self.0)?)]);
        let types = infer(&transpose, &given)?;
        pack_constant(self.matrix(), &evaluate(&transpose, &"Transpose".into(), &given, &types)?[0])
    }
}

pub(crate) fn conv_integer(ConvInteger(conv): &ConvInteger, cx: &mut Lowering<'_>) -> Result<()> {
    let (data, weights) = (&cx.inputs[0].ty, &cx.inputs[1]);
    let filters = Filters::new(weights.shape()).expect("the shapes are checked");
    let (geometry, channels) =
        (conv.window.place(data.shape(), &weights.shape()[2..])?, data.shape()[1]);
    let product = IntegerProduct {
        batches: Walk::new([]),
        left_matrices: 1,
        rows: cx.output().len() / filters.matrix().columns,
        right: filters.matrix(),
        dtypes: [data.dtype(), weights.ty.dtype()],
        zeros: [[0, 0], [0, usize::from(cx.inputs[3].ty.len() > 1)]],
    };
    let mut right = Slot::Input(1);
    if weights.packed.is_none() {
        let (mut view, transposed) = (View::whole(&filters.0), cx.scratch(weights.ty.bytes()));
        view.axes.reverse();
        if weights.ty.len() > 0 {
            cx.target().copy_view(cx, view, weights.ty.dtype(), right, transposed);
        }
        right = product.pack_right(cx, transposed)?;
    }
    let data = layout::data(cx)?;
    let gather = move |from: &[u8], pixel, zero, to: &mut [u8]| {
        gather(&geometry, channels, from, pixel, zero, to)
    };
    product.emit(cx, data, gather, right)
}

/// Writes the patch of one of the output's pixels, with `zero` where it overhangs.
#[inline(always)]
fn gather(
    geometry: &Geometry,
    channels: usize,
    from: &[u8],
    pixel: usize,
    zero: u8,
    to: &mut [u8],
) {
    let [depth, height, width] = &geometry.axes;
    let ([image, z, y], x) = (geometry.output_row(pixel / width.output), pixel % width.output);
    let position = |axis: &Extent, output: usize, tap: usize| {
        (output * axis.stride + tap * axis.dilation)
            .checked_sub(axis.before)
            .filter(|&it| it < axis.input)
    };
    let is_one_run = width.dilation == 1 && position(width, x, width.kernel - 1).is_some();
    let (run, mut lines) = (
        position(width, x, 0).filter(|_| is_one_run),
        to.chunks_exact_mut((width.kernel * channels).max(1)),
    );
    for z in (0..depth.kernel).map(|tap| position(depth, z, tap)) {
        for (tap, to) in (0..height.kernel).zip(&mut lines) {
            let Some((z, y)) = z.zip(position(height, y, tap)) else {
                to.fill(zero);
                continue;
            };
            let line =
                &from[((image * depth.input + z) * height.input + y) * width.input * channels..];
            if let Some(first) = run {
                to.copy_from_slice(&line[first * channels..][..to.len()]);
                continue;
            }
            for (tap, to) in to.chunks_exact_mut(channels).enumerate() {
                match position(width, x, tap) {
                    Some(x) => to.copy_from_slice(&line[x * channels..][..channels]),
                    None => to.fill(zero),
                }
            }
        }
    }
}
