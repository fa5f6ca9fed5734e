//! Convolution for a device with a BLAS: the patches are copied out, a bounded piece at a time, and
//! the filters are multiplied by them.

use std::ops::Range;

use crate::backend::{Gemm, Op};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::kernel::{Template, wgsl};
use crate::lower::common::conv::Problem;
use crate::lower::common::matmul::MatrixStack;
use crate::lower::context::{Lowering, Slot};
use crate::lower::gpu::launch::{Launch, words};
use crate::lower::gpu::weights::widen;
use crate::ops::{Conv, Extent};

/// The most elements of patches that exist at once: 64 MiB.
const SCRATCH: usize = 16 << 20;

/// A product with fewer columns would spend its time reading the filters.
const NARROWEST: usize = 64;

/// Some pixels of some images.
#[derive(Debug, PartialEq)]
struct Piece {
    images: Range<usize>,
    pixels: Range<usize>,
}

/// Pieces of at most `room` patches, the largest first: whole images if one fits.
fn pieces(images: usize, pixels: usize, room: usize) -> Vec<Piece> {
    let split =
        |len: usize, step: usize| (0..len).step_by(step).map(move |at| at..len.min(at + step));
    let of_images = |images: Range<usize>| {
        split(pixels, room.min(pixels)).map(move |pixels| Piece { images: images.clone(), pixels })
    };
    split(images, (room / pixels).max(1)).flat_map(of_images).collect()
}

/// How many patches may exist at once, and whether the data is its own patches.
fn room(&Problem { images, geometry, filters, .. }: &Problem) -> (usize, bool) {
    let is_identity = |axis: &Extent| (axis.kernel, axis.stride, axis.output) == (1, 1, axis.input);
    match geometry.axes.iter().all(is_identity) {
        true => (images * geometry.volume(|axis| axis.output), true),
        false => (SCRATCH / (filters.matrices * filters.depth), false),
    }
}

pub(crate) fn suits_im2col(conv: &Conv, cx: &Lowering<'_>) -> bool {
    let problem @ Problem { images, groups, geometry, filters, .. } = Problem::new(conv, cx);
    // One stride cannot step through both the images and the groups.
    filters.depth > 0
        && (images == 1 || groups == 1)
        && room(&problem).0 >= NARROWEST.min(geometry.volume(|axis| axis.output))
}

pub(crate) fn im2col(conv: &Conv, cx: &mut Lowering<'_>) -> Result<()> {
    let problem @ Problem { images, channels, geometry, filters, .. } = Problem::new(conv, cx);
    let MatrixStack { matrices: groups, depth, columns: rows, .. } = filters;
    let (pixels, patch_len) = (geometry.volume(|axis| axis.output), groups * depth);
    let (room, is_own_patches) = room(&problem);

    let biased = cx.inputs.len() > 2;
    if biased {
        let template = Template::new("Conv", DType::F32).input("bias", DType::F32);
        let params = words([cx.output().len(), pixels, groups * rows]);
        let launch = Launch::new(template.include(wgsl!("spatial/bias")), 0, params);
        cx.map(Launch { inputs: vec![Slot::Input(2)], ..launch });
    }

    let mut weights = Slot::Input(1);
    if cx.inputs[1].format().is_some_and(|it| it.is_narrow()) {
        weights = cx.scratch(cx.inputs[1].ty.bytes());
        widen(cx, 0, [groups * rows, depth, depth], weights);
    }

    let pieces = pieces(images, pixels, room);
    let count = |piece: &Piece| piece.images.len() * patch_len * piece.pixels.len();
    let patches = if is_own_patches {
        Slot::Input(0)
    } else {
        cx.scratch(count(&pieces[0]) * size_of::<f32>())
    };
    for piece in &pieces {
        let (first_image, first_pixel) = (piece.images.start, piece.pixels.start);
        let columns = piece.pixels.len();
        if !is_own_patches {
            let template = Template::new("Conv", DType::F32).input("data", DType::F32);
            let template = template.include(wgsl!("lib/window")).include(wgsl!("spatial/im2col"));
            let params = words([count(piece), first_image * channels, first_pixel, columns]);
            cx.map(Launch {
                output: patches,
                ..Launch::new(template, 1, geometry.append_to(params))
            });
        }
        let filters_stride = if groups > 1 { rows * depth } else { 0 };
        cx.push(Op::Gemm(Gemm {
            label: cx.label.clone(),
            inputs: vec![weights, patches],
            dtype: DType::F32,
            output: Slot::Output(0),
            sizes: [piece.images.len() * groups, rows, columns, depth],
            transposed: [false; 2],
            batch_strides: [filters_stride, depth * columns, rows * pixels],
            output_start: first_image * groups * rows * pixels + first_pixel,
            output_row_stride: pixels,
            accumulates: biased,
        }));
    }
    cx.epilogue.apply(cx);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_cover_every_patch_once_within_the_room() {
        for case in 0..4 * 6 * 30 {
            let (images, pixels, room) = (case % 4 + 1, case / 4 % 6 + 1, case / 24 + 1);
            let pieces = pieces(images, pixels, room);
            let mut covered = Vec::new();
            for Piece { images, pixels: part } in &pieces {
                let size = images.len() * part.len();
                assert!(size <= room && size <= pieces[0].images.len() * pieces[0].pixels.len());
                covered.extend(
                    images.clone().flat_map(|at| part.clone().map(move |it| at * pixels + it)),
                );
            }
            assert_eq!(covered, Vec::from_iter(0..images * pixels));
        }
    }
}
