//! The exact convolution of bytes with the channels last, as one integer product.
//!
//! The image is padded and packed once, and the kernels read each pixel's patch from there. The depth
//! runs through the channels of each tap in turn, so that a patch is a few long runs of the image.

use std::sync::Arc;

use super::kernels::Microkernel;
use super::matmul::Rows;
use super::packing::{flip, pack_constant};
use crate::backend::cpu::Args;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::host_memory::HostMemory;
use crate::base::tensor::{Tensor, TensorType};
use crate::lower::common::matmul::MatrixStack;
use crate::lower::common::matmul_integer::IntegerProduct;
use crate::lower::context::{Lowering, Slot};
use crate::lower::cpu::layout;
use crate::lower::table::{Lazy, table};
use crate::lower::walk::Walk;
use crate::ops::{ConvInteger, Extent};
use crate::platform::simd::vectorised;

/// The bytes in a word. Each pixel's channels are filled up to whole words.
const WORD: usize = 4;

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
        let depth = taps.saturating_mul(channels.next_multiple_of(WORD));
        MatrixStack { matrices: 1, depth, columns, transposed: false }
    }

    fn matrix_type(self, dtype: DType) -> Result<TensorType> {
        TensorType::new(dtype, &[self.matrix().depth, self.matrix().columns])
    }

    /// Writes that matrix. The filler is what packing makes a zero of.
    fn transpose(self, dtype: DType, from: &[u8], to: &mut [u8]) {
        let [columns, channels, taps] = self.0;
        to.fill(flip(dtype, DType::I8));
        for (index, row) in to.chunks_exact_mut(columns.max(1)).enumerate() {
            let per_tap = channels.next_multiple_of(WORD);
            let (tap, channel) = (index / per_tap, index % per_tap);
            if channel < channels {
                let column = from[channel * taps + tap..].iter().step_by(channels * taps);
                row.iter_mut().zip(column).for_each(|(to, &weight)| *to = weight);
            }
        }
    }

    pub fn pack(self, filters: &Tensor) -> Result<Arc<HostMemory>> {
        let ty = self.matrix_type(filters.dtype())?;
        let mut matrix = HostMemory::zeroed(ty.bytes())?;
        self.transpose(ty.dtype(), filters.as_bytes(), matrix.bytes_mut());
        pack_constant(self.matrix(), &Tensor::new(ty, matrix.into()))
    }
}

pub(crate) fn conv_integer(ConvInteger(conv): &ConvInteger, cx: &mut Lowering<'_>) -> Result<()> {
    let (data, weights) = (&cx.inputs[0].ty, &cx.inputs[1]);
    let filters = Filters::new(weights.shape()).expect("the shapes are checked");
    let product = IntegerProduct {
        batches: Walk::new([]),
        left_matrices: 1,
        rows: cx.output().len() / filters.matrix().columns,
        right: filters.matrix(),
        dtypes: [data.dtype(), weights.ty.dtype()],
        zeros: [[0, 0], [0, usize::from(cx.inputs[3].ty.len() > 1)]],
    };
    let images = Images {
        kernel: Microkernel::best(),
        axes: conv.window.place(data.shape(), &weights.shape()[2..])?.axes,
        count: data.shape()[0],
        channels: data.shape()[1],
        dtypes: product.dtypes,
    };
    let mut right = Slot::Input(1);
    if weights.packed.is_none() {
        let dtype = weights.ty.dtype();
        let matrix = cx.scratch(filters.matrix_type(dtype)?.bytes());
        cx.host_on(vec![right], matrix, move |args| {
            filters.transpose(dtype, args.input(0), args.output(0));
            Ok(())
        });
        right = product.pack_right(cx, matrix)?;
    }

    let len = images.packed_type()?.len();
    let left = TensorType::new(DType::I32, &[len.saturating_add(2 * product.rows)])?;
    let (rows, left) = (images.patches(len), cx.scratch(left.bytes()));
    let (inputs, patches) = (vec![layout::data(cx)?, Slot::Input(2), Slot::Input(3)], rows.clone());
    cx.host_on(inputs, left, move |args| images.pack(&patches, args));
    product.emit(cx, rows, [left, right])
}

/// The input, and its packed form, in which each padded line is a packed row.
struct Images {
    kernel: Microkernel,
    axes: [Extent; 3],
    count: usize,
    channels: usize,
    dtypes: [DType; 2],
}

impl Images {
    fn line_bytes(&self) -> usize {
        self.axes[2].padded() * self.channels.next_multiple_of(WORD)
    }

    fn packed_type(&self) -> Result<TensorType> {
        let [depth, height, width] = self.axes.map(|it| it.padded());
        // This shows that the sizes below do not overflow.
        TensorType::new(DType::I32, &[width, self.channels.next_multiple_of(WORD)])?;
        let line = self.kernel.row_len(self.line_bytes());
        TensorType::new(DType::I32, &[self.count, depth, height, line])
    }

    /// Each patch's zero point and sum follow the `len` words of the images.
    fn patches(&self, len: usize) -> Rows {
        let line = self.kernel.row_len(self.line_bytes());
        let pixel = self.channels.div_ceil(WORD) * self.kernel.words;
        let axes = || self.axes.iter().zip([self.axes[1].padded() * line, line, pixel]);
        // The step along an axis of one is never taken, and may be enormous.
        let walk =
            |len: usize, step: usize, stride: usize| (len, [step.wrapping_mul(stride) as isize]);
        let outputs = axes().map(|(it, stride)| walk(it.output, it.stride, stride));
        let starts = Walk::new([walk(self.count, 1, len / self.count)].into_iter().chain(outputs));
        let taps = axes().map(|(it, stride)| walk(it.kernel, it.dilation, stride));
        let (runs, run_len) = match Walk::new(taps.chain([(pixel, [1])])) {
            _ if pixel == 0 => (Walk::new([]), 0),
            words if words.inner_strides() != [1] => (words, 1),
            words => (words.split_inner().0, words.split_inner().1.len),
        };
        let runs = Lazy::new(move || table(runs.len(), |run| runs.offsets(run)[0] as usize));
        Rows { starts, runs, run_len, ends: [len, 2] }
    }

    /// The task's inputs are the images, their zero point, and the filters' zero points.
    fn pack(&self, patches: &Rows, args: &mut Args<'_>) -> Result<()> {
        let (from, zero, zeros) = (args.input(0), args.input::<u8>(1)[0], args.input::<u8>(2));
        let (threads, bytes) = (args.threads, self.line_bytes());
        let (words, ends) = args.output::<i32>(0).split_at_mut(patches.ends[0]);
        let len = self.kernel.row_len(bytes);
        threads.split(words, len, |start, lines| {
            for (index, line) in (start / len..).zip(lines.chunks_exact_mut(len)) {
                self.pad(from, index, zero, self.kernel.room_for_row(bytes, line));
                self.kernel.pack_row(self.dtypes[0], bytes, zero, line);
            }
        });

        let (words, ends, zero) = (&*words, ends.as_chunks_mut().0, words[len - 2]);
        // Only the filters' zero points multiply a patch's sum, and as a rule they are zeros.
        if zeros.iter().all(|&it| it == flip(self.dtypes[1], DType::I8)) {
            ends.fill([zero, 0]);
            return Ok(());
        }
        let (runs, run_len) = (patches.runs.get()?, patches.run_len);
        let depth = runs.len() * run_len;
        let excess = zero.wrapping_mul((depth / self.kernel.words * WORD) as i32);
        threads.split_weighted(ends, 1, depth, |first, ends| {
            for (row, end) in (first..).zip(ends) {
                let patch = &words[patches.starts.offsets(row)[0] as usize..];
                *end = [zero, self.sum(patch, runs, run_len).wrapping_sub(excess)];
            }
        });
        Ok(())
    }

    /// Writes one of the padded lines.
    fn pad(&self, from: &[u8], line: usize, zero: u8, to: &mut [u8]) {
        let ([depth, height, width], channels) = (&self.axes, self.channels);
        let within =
            |axis: &Extent, at: usize| at.checked_sub(axis.before).filter(|&it| it < axis.input);
        let (plane, y) = (line / height.padded(), line % height.padded());
        let (image, z) = (plane / depth.padded(), plane % depth.padded());
        to.fill(zero);
        let Some((z, y)) = within(depth, z).zip(within(height, y)) else { return };
        let (len, pixel) = (width.input * channels, channels.next_multiple_of(WORD));
        let from = &from[((image * depth.input + z) * height.input + y) * len..][..len];
        let to = &mut to[width.before * pixel..];
        match channels {
            _ if channels == pixel => to[..len].copy_from_slice(from),
            // A colour image. With a constant size, this calls nothing for each pixel.
            3 => from
                .as_chunks::<3>()
                .0
                .iter()
                .zip(to.as_chunks_mut().0)
                .for_each(|(&[red, green, blue], to)| *to = [red, green, blue, zero]),
            _ => from
                .chunks_exact(channels)
                .zip(to.chunks_exact_mut(pixel))
                .for_each(|(from, to)| to[..channels].copy_from_slice(from)),
        }
    }

    /// Of the packed elements in the patch that `words` starts with.
    fn sum(&self, words: &[i32], runs: &[usize], run_len: usize) -> i32 {
        let unsigned = flip(self.kernel.left, DType::U8);
        vectorised(
            #[inline(always)]
            || {
                let mut sum = 0i32;
                for &run in runs {
                    for &byte in bytemuck::cast_slice::<_, u8>(&words[run..][..run_len]) {
                        sum = sum.wrapping_add(i32::from(byte ^ unsigned) - i32::from(unsigned));
                    }
                }
                sum
            },
        )
    }
}
