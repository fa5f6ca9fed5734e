//! Operators: their type rules, and how each becomes commands for the CPU and for a GPU.
//!
//! Everything that depends only on shapes is worked out when an operator is lowered, so the
//! functions and kernels that it leaves behind do nothing but compute.

mod arg;
mod batch_norm;
mod binary;
mod cast;
#[cfg(all(feature = "dist", not(target_family = "wasm")))]
pub(crate) mod collective;
mod comparison;
mod concat;
mod conv;
mod conv_transpose;
mod cumsum;
mod depth_to_space;
mod dropout;
mod elementwise;
mod epilogue;
pub(crate) mod external;
mod fold;
mod fused;
mod gather;
mod gemm;
mod identity;
mod indices;
mod int8;
mod kernel;
mod keyword;
mod layout;
mod logic;
mod lowering;
mod matmul;
mod pad;
mod pattern;
mod pool;
mod precision;
mod range;
mod reduce;
mod remap;
mod repeat;
mod replace_slice;
mod resize;
mod rows;
mod scatter;
mod shape;
mod size;
mod softmax;
mod spelling;
mod split;
mod strided;
mod sums;
mod trilu;
mod tuning;
mod unary;
mod view;
mod walk;
mod weighting;
mod window;

use std::any::Any;
use std::sync::Arc;

pub(crate) use arg::ArgExtreme;
pub(crate) use batch_norm::BatchNorm;
pub(crate) use binary::Binary;
pub(crate) use cast::Cast;
pub(crate) use comparison::Comparison;
pub(crate) use concat::Concat;
pub(crate) use conv::Conv;
pub(crate) use conv_transpose::ConvTranspose;
pub(crate) use cumsum::CumSum;
use elementwise::Elementwise;
pub(crate) use epilogue::Finished;
use epilogue::{Epilogue, TakesEpilogue};
use fused::Reduction;
pub(crate) use fused::{Fused, Member};
pub(crate) use gather::Gather;
pub(crate) use gemm::Packing;
pub(crate) use identity::Identity;
pub(crate) use int8::{DynamicQuantize, Granularity, Linear, MatMulInteger};
pub use kernel::KernelCall;
pub(crate) use keyword::Keyword;
use layout::ChannelsLast;
pub(crate) use layout::Relaid;
pub(crate) use logic::Logic;
pub(crate) use lowering::{Lowered, Lowering, Scratch, Slot, evaluate};
pub(crate) use matmul::MatMul;
pub(crate) use pad::Pad;
pub use pad::PadMode;
pub(crate) use pattern::{Attention, Factor, Normalisation, Pattern, Shortcut};
pub(crate) use pool::{Pool, Pooling};
pub(crate) use precision::{Narrow, Precision};
pub(crate) use range::Range;
pub(crate) use reduce::{Axes, Reduce, Statistic};
pub(crate) use repeat::Repeat;
pub(crate) use replace_slice::ReplaceSlice;
pub use resize::Interpolation;
pub(crate) use resize::Resize;
pub(crate) use scatter::Scatter;
pub use scatter::ScatterMode;
pub(crate) use shape::{Flatten, Reshape, Shape, Squeeze, Unsqueeze};
pub use size::Size;
pub(crate) use softmax::Softmax;
pub(crate) use spelling::{Attribute, Source, Spelling};
pub(crate) use split::Split;
pub(crate) use strided::{Slice, Transpose};
pub(crate) use trilu::Trilu;
pub(crate) use tuning::Tuning;
pub(crate) use unary::Unary;
pub(crate) use weighting::Weighting;
pub use window::{Padding, Window};
// Only files have these.
#[cfg(feature = "onnx")]
pub(crate) use {
    depth_to_space::DepthToSpace,
    dropout::Dropout,
    resize::{Coordinates, Rounding},
    shape::Count,
};

use crate::base::dtype::DType;
use crate::base::error::{Error, Result, ensure, invalid, listed, unsupported};
use crate::base::host_memory::HostMemory;
use crate::base::limits::MAX_LIST;
use crate::base::locator::DeviceType;
use crate::base::tensor::{Tensor, TensorType};

/// One kind of computation, with its attributes. Whoever applies it passes the right number of
/// inputs; all else is the operator's to check.
pub(crate) trait Operator: Any + Send + Sync {
    /// The name that ONNX gives it.
    fn name(&self) -> &'static str;

    /// What its user calls it, if not that.
    fn given_name(&self) -> Option<&str> {
        None
    }

    /// Checks the inputs' dtypes, and gives the outputs'.
    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>>;

    /// Checks the inputs' shapes, and gives the outputs'.
    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>>;

    /// Emits the commands for checked inputs. It is not called when every output is empty,
    /// unless the operator has effects.
    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()>;

    /// Spells it for a saved file. `node` comes with its [name](Self::name), all of its inputs and
    /// no attributes, which for many is all there is to say. What a pass makes is never saved.
    fn spell(&self, _node: &mut Spelling) -> Result<()> {
        Err(unsupported!("this operator cannot be saved"))
    }

    /// What it is compared by: two that are equal, on the same inputs, are computed once. One
    /// that has no identity is never merged.
    fn identity(&self) -> Option<&dyn Identity> {
        None
    }

    /// What the operator needs of an input.
    fn role(&self, _input: usize) -> Role {
        Role::Data
    }

    /// The width in which it is given `f16` inputs.
    fn precision(&self) -> Precision {
        Precision::Either
    }

    /// Whether running it does more than give its outputs. If the graph as built needs it, it then
    /// runs exactly once in each run and at no other time: it is never folded, dropped or repeated.
    fn has_effects(&self) -> bool {
        false
    }

    /// What carries it to other processes, which must be told of a run that fails.
    #[cfg(all(feature = "dist", not(target_family = "wasm")))]
    fn engine(&self) -> Option<&collective::Engine> {
        None
    }

    /// Whether it may be computed ahead of time, on the host, when its inputs are known.
    fn is_foldable(&self) -> bool {
        !self.has_effects()
    }

    /// Whether it has code only for the CPU, which then stands in for any other device.
    fn needs_host(&self) -> bool {
        false
    }

    /// Whether it never takes a command, on any device: it only views its input, or reads its shape.
    fn is_free(&self) -> bool {
        false
    }

    /// Whether it brings its own code for a type of device that compiles none.
    fn has_binary_for(&self, _device_type: DeviceType) -> bool {
        false
    }

    /// Its arithmetic, if it can be fused with its like.
    fn elementwise(&self) -> Option<&dyn Elementwise> {
        None
    }

    /// Its lowering, if it can close a chain of elementwise operators.
    fn reduction(&self) -> Option<&dyn Reduction> {
        None
    }

    /// Its lowering, if it can open a chain of elementwise operators.
    fn takes_epilogue(&self) -> Option<&dyn TakesEpilogue> {
        None
    }

    /// Its lowering for the CPU, if it can work on tensors whose channels are last in memory.
    fn channels_last(&self) -> Option<&dyn ChannelsLast> {
        None
    }

    /// The layout in which the CPU code wants an input, so that a constant is rearranged once.
    fn packing(&self, _input: usize, _ty: &TensorType) -> Option<Packing> {
        None
    }
}

impl dyn Operator {
    pub fn is<T: Operator>(&self) -> bool {
        (self as &dyn Any).is::<T>()
    }

    /// The operator, if it is a `T`.
    pub fn downcast<T: Operator>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Its elements, on the device, when the sequence runs.
    Data,
    /// Its elements, on the host, when the sequence is planned.
    Parameter,
    /// Only its shape.
    ShapeOnly,
}

/// An input, as far as it is known when planning.
#[derive(Clone)]
pub(crate) struct Operand {
    pub ty: TensorType,
    /// Worked out, where that is possible, for a [`Role::Parameter`].
    pub value: Option<Tensor>,
    /// In place of `value`, for a constant stored as [`Operator::packing`] asked.
    pub packed: Option<Arc<HostMemory>>,
}

impl Operand {
    pub fn unknown(ty: TensorType) -> Self {
        Self { ty, value: None, packed: None }
    }

    pub fn known(value: Tensor) -> Self {
        Self { ty: value.ty().clone(), value: Some(value), packed: None }
    }

    /// Where the elements are, if they are known.
    pub fn memory(&self) -> Option<&Arc<HostMemory>> {
        self.packed.as_ref().or_else(|| self.value.as_ref().map(Tensor::memory))
    }

    pub fn shape(&self) -> &[usize] {
        self.ty.shape()
    }

    /// The elements of a parameter.
    fn parameter(&self) -> Result<&Tensor> {
        if self.ty.len() > MAX_LIST {
            return Err(unsupported!("{} is too long a list; the limit is {MAX_LIST}", self.ty));
        }
        let unknown = || unsupported!("a shape cannot depend on what a kernel computes");
        self.value.as_ref().ok_or_else(unknown)
    }

    fn check_single(&self) -> Result<()> {
        ensure!(self.ty.len() == 1, "expected one number, not {}", self.ty);
        Ok(())
    }

    fn floats(&self) -> Result<Vec<f32>> {
        Ok(converted(self.parameter()?, DType::F32)?.as_slice()?.to_vec())
    }

    fn sizes(&self) -> Result<Vec<usize>> {
        let sizes = self.integers()?;
        ensure!(sizes.iter().all(|&size| size >= 0), "the sizes {sizes:?} cannot be negative");
        Ok(sizes.iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect())
    }

    fn integers(&self) -> Result<Vec<i64>> {
        let value = self.parameter()?;
        ensure!(self.ty.rank() <= 1, "expected a list of integers, not {}", self.ty);
        match value.dtype() {
            DType::I32 => Ok(value.as_slice::<i32>()?.iter().map(|&item| item.into()).collect()),
            _ => Ok(value.as_slice::<i64>()?.to_vec()),
        }
    }
}

/// The outputs' types, for checked dtypes.
pub(crate) fn infer(operator: &dyn Operator, inputs: &[Operand]) -> Result<Vec<TensorType>> {
    let dtypes: Vec<_> = inputs.iter().map(|input| input.ty.dtype()).collect();
    let outputs = operator.dtypes(&dtypes)?.into_iter().zip(operator.shapes(inputs)?);
    outputs.map(|(dtype, shape)| TensorType::new(dtype, &shape)).collect()
}

/// Whether results of these types are best computed on the host, where their inputs are known
/// there. Shape arithmetic then never waits for a device.
pub(crate) fn are_small(types: &[TensorType]) -> bool {
    types.iter().all(|ty| ty.len() <= 1024)
}

/// A tensor in another dtype, as by Cast.
fn converted(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    let (input, ty) = (Operand::known(tensor.clone()), TensorType::new(dtype, tensor.shape())?);
    Ok(evaluate(&Cast(dtype), &"Cast".into(), &[input], &[ty])?.remove(0))
}

/// A list whose length a model decides, and for which there may be no room.
fn table<T>(len: usize, entry: impl Fn(usize) -> T) -> Result<Vec<T>> {
    let mut table = Vec::new();
    let full = |error| Error::out_of_memory(len.saturating_mul(size_of::<T>()), error);
    table.try_reserve_exact(len).map_err(full)?;
    table.extend((0..len).map(entry));
    Ok(table)
}

/// The dtype that all of `inputs` have.
fn common_dtype(inputs: &[DType]) -> Result<DType> {
    ensure!(inputs.iter().all(|&it| it == inputs[0]), "the dtypes {} differ", listed(inputs));
    Ok(inputs[0])
}

/// The type rule of an operator that takes and gives numbers.
fn all_numbers(inputs: &[DType]) -> Result<Vec<DType>> {
    let dtype = common_dtype(inputs)?;
    ensure!(dtype != DType::Bool, "there is no arithmetic on bool");
    Ok(vec![dtype])
}

/// The type rule of an operator that takes and gives floats.
pub(crate) fn all_floats(inputs: &[DType]) -> Result<Vec<DType>> {
    match common_dtype(inputs)? {
        dtype if dtype.is_float() => Ok(vec![dtype]),
        dtype => Err(unsupported!("only f32 and f16 are supported, not {dtype}")),
    }
}

/// The type rule of an operator whose inputs, after the first, are indices or sizes.
fn data_and_integers(inputs: &[DType]) -> Result<Vec<DType>> {
    match inputs[1..].iter().find(|dtype| !matches!(dtype, DType::I64 | DType::I32)) {
        Some(dtype) => Err(invalid!("indices and sizes must be i64 or i32, not {dtype}")),
        None => Ok(vec![inputs[0]]),
    }
}

/// Resolves an axis that may count from the end.
fn axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    ensure!(
        (0..rank as i64).contains(&resolved),
        "there is no axis {axis} among {rank} dimensions"
    );
    Ok(resolved as usize)
}

fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut resolved = Vec::new();
    for &given in axes {
        let next = axis(given, rank)?;
        ensure!(!resolved.contains(&next), "axis {given} is named twice");
        resolved.push(next);
    }
    Ok(resolved)
}

/// The numbers of elements before, within and after a range of axes.
fn around(shape: &[usize], axes: std::ops::Range<usize>) -> [usize; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]]
        .map(|dims| dims.iter().product())
}

/// Evaluates `$body` with `$T` as the Rust type of a numeric dtype.
macro_rules! with_number {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::ops::with_types!($dtype, $T => $body;
            F32 f32, F16 half::f16, I64 i64, I32 i32, U32 u32, I16 i16, I8 i8; u8)
    };
}

/// Evaluates `$body` with `$T` as an integer of the dtype's size.
macro_rules! with_bits {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::ops::with_types!($dtype.bits(), $T => $body; I64 i64, U32 u32, I16 i16; u8)
    };
}

macro_rules! with_types {
    ($dtype:expr, $T:ident => $body:expr; $($name:ident $type:ty),*; $otherwise:ty) => {
        match $dtype {
            $($crate::base::dtype::DType::$name => { type $T = $type; $body })*
            _ => { type $T = $otherwise; $body }
        }
    };
}

use {with_bits, with_number, with_types};
