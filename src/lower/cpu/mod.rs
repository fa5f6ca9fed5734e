//! The CPU's implementations: Rust functions, vectorised for the processor at hand.

pub(crate) mod determinant;
pub(crate) mod dtypes;
pub(crate) mod elementwise;
pub(crate) mod epilogue;
pub(crate) mod fourier;
pub(crate) mod index;
pub(crate) mod layout;
pub(crate) mod linalg;
pub(crate) mod movement;
pub(crate) mod nn;
pub(crate) mod quant;
pub(crate) mod random;
pub(crate) mod recurrent;
pub(crate) mod reduce;
pub(crate) mod search;
pub(crate) mod spatial;
pub(crate) mod weights;

use super::candidate::{Candidate, Target, candidates};
use super::common::attention::{has_no_keys, on_widened, plain_attention, reads_halves, zeros};
use super::common::chain::Chain;
use super::common::custom::external;
use super::common::fold::Fold;
use super::common::index::{replaces_nothing, scatters_nothing};
use super::common::movement::{View, joins_nothing, same_bytes};
use super::common::normalisation::has_row_weights;
use super::common::quant::Spread;
use super::common::remap::Remap;
use super::common::resize::Blend;
use super::context::{Lowering, Slot};
use crate::base::dtype::DType;
use crate::ops::external::Extern;
use crate::ops::{
    Append, ArgExtreme, Attention, BatchNorm, Col2Im, Concat, Conv, ConvInteger, ConvTranspose,
    Cumulative, Determinant, Dft, DynamicQuantize, Gather, GridSample, MatMul, MatMulInteger,
    Normalisation, Pool, Random, Range, Recurrent, Relaid, ReplaceSlice, RoiAlign, Scatter,
    Softmax, Stft, Trilu, Unpack, WithEpilogue,
};
use crate::ops::{NonZero, Rotary, Suppression, TopK, Unique};

static CANDIDATES: &[Candidate] = candidates! {
    Determinant => determinant::determinant,
    ArgExtreme => reduce::arg::arg_extreme,
    Cumulative => reduce::cumulative::cumulative,

    Concat => same_bytes if joins_nothing,
    Random => random::random,
    Concat => movement::concat::concat,
    Append => movement::concat::append,
    Range => movement::range::range,
    Trilu => movement::trilu::trilu,

    Gather => index::packed::gather_packed if index::packed::is_packed,
    Gather => index::gather,
    ReplaceSlice => same_bytes if replaces_nothing,
    ReplaceSlice => index::replace_slice,
    Scatter => same_bytes if scatters_nothing,
    Scatter => index::scatter,

    MatMul => linalg::coarse::coarse if linalg::coarse::suits_coarse,
    MatMul => linalg::row_by_unpacked if linalg::is_row_by_unpacked,
    MatMul => linalg::row::row_by_packed if linalg::row::is_row_by_packed,
    MatMul => linalg::packed_matmul,
    MatMulInteger => quant::matmul::matmul_integer,
    DynamicQuantize => quant::dynamic::dynamic_quantize if quant::dynamic::has_elements,
    Unpack => quant::linear::unpack,

    // Convolutions have their candidates among those that keep the channels last.
    Conv => layout::operators::transposing,
    ConvInteger => layout::operators::transposing if layout::operators::needs_channels_last,
    WithEpilogue => layout::operators::transposing if layout::operators::needs_channels_last,
    Relaid => layout::operators::relaid,
    ConvTranspose => spatial::conv_transpose::conv_transpose,
    Col2Im => spatial::conv_transpose::col2im,
    Pool => layout::operators::transposing if spatial::pool_pixels::has_bytes,
    Pool => spatial::pool::pool,
    GridSample => spatial::grid_sample::grid_sample,
    RoiAlign => spatial::roi_align::roi_align,

    Recurrent => recurrent::recurrent,
    Dft => fourier::dft,
    Stft => fourier::stft,

    Attention => zeros if has_no_keys,
    Attention => nn::decode::decode if nn::decode::has_few_queries,
    Attention => on_widened if reads_halves,
    Attention => nn::attention::blocked_attention if nn::attention::has_short_heads,
    Attention => plain_attention,
    BatchNorm => nn::batch_norm::batch_norm,
    Normalisation => nn::normalisation::normalisation if has_row_weights,
    Rotary => nn::rotary::rotary,
    Softmax => nn::softmax::softmax,

    NonZero => search::non_zero,
    Suppression => search::suppression::suppression,
    TopK => search::sorting::top_k,
    Unique => search::sorting::unique,

    Extern => external,
};

pub(crate) struct Cpu;

impl Target for Cpu {
    fn candidates(&self) -> &'static [Candidate] {
        CANDIDATES
    }

    fn store(&self, cx: &mut Lowering<'_>, chain: &Chain<'_>, to: Slot) {
        chain.blocks(cx, Some(to)).emit(cx, chain.result().len(), to);
    }

    /// With few elements there is a quicker way, but only into other memory.
    fn is_worth_overwriting(&self, len: usize) -> bool {
        len >= 1024
    }

    fn fold(&self, cx: &mut Lowering<'_>, fold: Fold, terms: &Chain<'_>, to: Slot) {
        reduce::sums::fold_pass(cx, fold, terms, to);
    }

    fn copy_view(&self, cx: &mut Lowering<'_>, view: View, dtype: DType, from: Slot, to: Slot) {
        movement::strided::copy_view(cx, view, dtype, from, to);
    }

    fn remap(&self, cx: &mut Lowering<'_>, remap: Remap, from: Slot, filler: Slot) {
        movement::remap::copy_remapped(cx, remap, from, filler);
    }

    fn blend(&self, cx: &mut Lowering<'_>, blend: Blend, from: Slot, to: Slot) {
        spatial::blend::blend_axis(cx, blend, from, to);
    }

    fn spread(&self, cx: &mut Lowering<'_>, spread: Spread, from: Slot, to: Slot) {
        quant::linear::spread(cx, spread, from, to);
    }
}
