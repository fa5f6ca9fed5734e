//! What all devices share: operators that are built from a [`Target`](super::candidate::Target)'s
//! primitives, and the geometry that the devices' own implementations start from.

pub(crate) mod attention;
pub(crate) mod chain;
#[cfg(all(feature = "dist", not(target_family = "wasm")))]
pub(crate) mod collective;
pub(crate) mod conv;
pub(crate) mod conv_integer;
pub(crate) mod custom;
pub(crate) mod determinant;
pub(crate) mod einsum;
pub(crate) mod elementwise;
pub(crate) mod epilogue;
pub(crate) mod fold;
pub(crate) mod fourier;
pub(crate) mod index;
pub(crate) mod matmul;
pub(crate) mod matmul_integer;
pub(crate) mod matrices;
pub(crate) mod mel;
pub(crate) mod movement;
pub(crate) mod normalisation;
pub(crate) mod quant;
pub(crate) mod recurrent;
pub(crate) mod reduce;
pub(crate) mod remap;
pub(crate) mod resize;
pub(crate) mod rotary;
pub(crate) mod search;

use super::candidate::{Candidate, candidates};
use crate::ops::Prefix;
use crate::ops::{
    BitCast, Cast, ConvInteger, Count, DepthToSpace, Dropout, DynamicQuantize, Einsum, Flatten,
    Fused, KernelCall, Linear, MelWeights, Narrow, Normalisation, Pad, Reduce, Repeat, Reshape,
    Resize, Shape, Slice, Split, Squeeze, StopGradient, Transpose, Unsqueeze, WithEpilogue,
};

pub(crate) static PORTABLE: &[Candidate] = candidates! {
    BitCast => elementwise::bit_cast,
    Cast => movement::same_bytes if elementwise::keeps_dtype,
    Fused => elementwise::fused,
    Narrow => elementwise::narrow,
    WithEpilogue => epilogue::with_epilogue,
    Reduce => reduce::reduce,
    Einsum => einsum::einsum,

    Dropout => movement::same_bytes,
    Flatten => movement::same_bytes,
    Reshape => movement::same_bytes,
    Squeeze => movement::same_bytes,
    StopGradient => movement::same_bytes,
    Unsqueeze => movement::same_bytes,
    Count => movement::count,
    Shape => movement::shape,
    DepthToSpace => movement::depth_to_space,
    Repeat => movement::repeat,
    Slice => movement::slice,
    Split => movement::split,
    Transpose => movement::transposed,
    Pad => remap::pad,
    Resize => resize::resize,
    MelWeights => mel::mel_weights,

    Normalisation => normalisation::weighted_apart,
    DynamicQuantize => quant::dynamic_quantize,
    Linear => quant::linear,
    ConvInteger => conv_integer::conv_integer,

    Prefix => search::prefix,

    KernelCall => custom::user_kernel,
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    crate::ops::collective::Collective => collective::communicate,
};
