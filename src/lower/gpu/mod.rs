//! The implementations for GPUs: launches of the kernels in `shaders/`, and calls of a BLAS.

pub(crate) mod attention;
pub(crate) mod chunks;
pub(crate) mod determinant;
pub(crate) mod elementwise;
pub(crate) mod fourier;
pub(crate) mod index;
pub(crate) mod launch;
pub(crate) mod linalg;
pub(crate) mod movement;
pub(crate) mod nn;
#[cfg(test)]
#[path = "../../../tests/unit/planted.rs"]
pub(crate) mod planted;
pub(crate) mod quant;
pub(crate) mod random;
pub(crate) mod reach;
pub(crate) mod recurrent;
pub(crate) mod reduce;
pub(crate) mod rows;
pub(crate) mod scatter_lists;
pub(crate) mod search;
pub(crate) mod spatial;
pub(crate) mod weights;

use linalg::dense;

use super::candidate::{Candidate, Target, always, candidates};
use super::common::attention::{has_no_keys, zeros};
use super::common::chain::Chain;
use super::common::elementwise::fused;
use super::common::fold::Fold;
use super::common::index::{replaces_nothing, scatters_nothing};
use super::common::movement::{View, joins_nothing, same_bytes};
use super::common::normalisation::has_row_weights;
use super::common::quant::Spread;
use super::common::reduce::reduce as common_reduce;
use super::common::remap::Remap;
use super::common::resize::Blend;
use super::context::{Lowering, Slot};
use crate::base::dtype::DType;
use crate::ops::{
    Append, ArgExtreme, Attention, BatchNorm, Col2Im, Concat, Conv, ConvTranspose, Cumulative,
    Determinant, Dft, Gather, GridSample, MatMul, MatMulInteger, Normalisation, Pool, Random,
    Range, Recurrent, ReplaceSlice, RoiAlign, Scatter, Softmax, Stft, Trilu, Unpack,
};
use crate::ops::{Fused, InParts, NonZero, Reduce, Rotary, TopK};

static CANDIDATES: &[Candidate] = candidates! {
    Determinant => determinant::determinant,
    Reduce => common_reduce if reduce::is_sum_of_floats; needs SUBGROUPS; named "subgroups",
    Reduce => common_reduce if reduce::is_sum_of_floats; named "workgroups",
    Fused => fused if reduce::ends_in_sum_of_floats; needs SUBGROUPS; named "subgroups",
    Fused => fused if reduce::ends_in_sum_of_floats; named "workgroups",
    ArgExtreme => reduce::arg_extreme,
    Cumulative => reduce::cumulative,

    Concat => same_bytes if joins_nothing,
    NonZero => search::non_zero,
    TopK => search::top_k,

    Random => random::random,
    Concat => movement::concat,
    Append => movement::append,
    Range => movement::range,
    Trilu => movement::trilu,

    Gather => index::gather,
    ReplaceSlice => same_bytes if replaces_nothing,
    ReplaceSlice => index::replace_slice,
    Scatter => same_bytes if scatters_nothing,
    Scatter => index::scatter,

    #[cfg(test)]
    MatMul => planted::zeros if planted::is_planted; named "planted",
    MatMul => linalg::blas_matmul if linalg::suits_blas; needs BLAS; named "blas" when linalg::pays_for_blas,
    MatMul => linalg::blas_lt::multiply if linalg::blas_lt::suits; needs BLAS_LT; named "blas-lt",
    MatMul => dense::matrix_matmul if dense::suits_matrices; needs MATRICES; named "tensor-cores",
    MatMul => dense::matvec if dense::suits_subgroup_matvec; needs SUBGROUPS; named "subgroups",
    MatMul => dense::matvec if dense::suits_matvec; named "matvec" when dense::has_few_rows,
    MatMul => linalg::tiled_matmul; named "tiles",
    InParts => linalg::epilogue::in_parts,
    MatMulInteger => quant::matmul_integer; needs DOT_PRODUCTS; named "dot-products",
    MatMulInteger => quant::matmul_integer; named "tiles",
    Unpack => quant::unpack,

    Conv => spatial::narrow_conv if spatial::has_narrow_groups,
    Conv => spatial::im2col::im2col if spatial::im2col::suits_im2col; needs BLAS; named "blas" when always,
    Conv => spatial::tiled_conv; named "tiles",
    ConvTranspose => spatial::conv_transpose,
    Col2Im => spatial::col2im,
    Pool => spatial::pool,
    GridSample => spatial::sampling::grid_sample,
    RoiAlign => spatial::sampling::roi_align,

    Recurrent => recurrent::recurrent,
    Dft => fourier::dft,
    Stft => fourier::stft,

    Attention => zeros if has_no_keys,
    Attention => attention::flash_attention if attention::suits_flash; named "flash" when always,
    Attention => attention::unfused_attention; named "tiles",
    BatchNorm => nn::batch_norm,
    Normalisation => nn::normalisation if has_row_weights; needs SUBGROUPS; named "subgroups",
    Normalisation => nn::normalisation if has_row_weights; named "workgroups",
    Rotary => nn::rotary,
    Softmax => nn::softmax; needs SUBGROUPS; named "subgroups",
    Softmax => nn::softmax; named "workgroups",
};

/// Each name once.
pub(crate) fn rival_names() -> Vec<&'static str> {
    let names = CANDIDATES.iter().filter_map(|it| Some(it.rival.as_ref()?.name));
    names.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

pub(crate) struct Gpu;

impl Target for Gpu {
    fn candidates(&self) -> &'static [Candidate] {
        CANDIDATES
    }

    fn store(&self, cx: &mut Lowering<'_>, chain: &Chain<'_>, to: Slot) {
        /// With fewer elements, a large GPU would have too few invocations to keep it busy.
        const MANY: usize = 1 << 17;
        let ty = chain.result();
        let launch = match cx.choose((ty.dtype().size() == 4 && ty.len() >= MANY).into()) {
            0 => chain.launch(cx, ty.dtype(), to, &[("count", ty.len())]),
            _ => chain.launch_in_quads(cx, to),
        };
        cx.map(launch);
    }

    fn is_worth_overwriting(&self, _: usize) -> bool {
        true
    }

    fn fold(&self, cx: &mut Lowering<'_>, fold: Fold, terms: &Chain<'_>, to: Slot) {
        reduce::fold_pass(cx, fold, terms, to);
    }

    fn copy_view(&self, cx: &mut Lowering<'_>, view: View, dtype: DType, from: Slot, to: Slot) {
        movement::copy_view(cx, view, dtype, from, to);
    }

    fn remap(&self, cx: &mut Lowering<'_>, remap: Remap, from: Slot, filler: Slot) {
        movement::copy_remapped(cx, remap, from, filler);
    }

    fn blend(&self, cx: &mut Lowering<'_>, blend: Blend, from: Slot, to: Slot) {
        spatial::blend_axis(cx, blend, from, to);
    }

    fn spread(&self, cx: &mut Lowering<'_>, spread: Spread, from: Slot, to: Slot) {
        quant::spread(cx, spread, from, to);
    }
}
