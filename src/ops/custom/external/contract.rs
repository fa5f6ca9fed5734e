//! What an extern operator implements, and what it is given.

use std::any::Any;
use std::fmt;

use super::AnyParam;
use crate::base::dtype::{DType, Element};
use crate::base::error::{Error, Result, ensure, invalid};
use crate::base::tensor::TensorType;
use crate::ops::common_dtype;

/// An operator of your own, which computes on the host. The [module](crate::plugin) has an example.
///
/// It may keep state. It is executed once in each run, and its methods are never called at the same
/// time, though from any thread. They must not plan or wait for a sequence that it is in. An error
/// or a panic fails the call or the run that it came from.
pub trait ExternOperator: Any + Send {
    /// How many outputs it has: one, unless this says otherwise.
    fn output_count(&self) -> usize {
        1
    }

    /// Checks the inputs' dtypes, and gives the outputs'. By default the inputs must share one
    /// dtype, which the outputs have too.
    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        inherited_dtypes(inputs, self.output_count())
    }

    /// Checks the inputs' shapes, and gives the outputs'. They may depend on nothing else.
    fn shapes(&self, inputs: &[&[usize]]) -> Result<Vec<Vec<usize>>>;

    /// Computes the outputs, which start zeroed.
    fn execute(&mut self, call: Call<'_>) -> Result<()>;

    /// Whether one of the two may stand for both, where they have the same name and inputs. By
    /// default, never.
    fn is_same(&self, _other: &Self) -> bool
    where
        Self: Sized,
    {
        false
    }

    /// A number that is equal for any two that are [the same](Self::is_same).
    fn merge_hash(&self) -> u64 {
        0
    }
}

/// The type rule of an operator that has none of its own.
pub(crate) fn inherited_dtypes(inputs: &[DType], outputs: usize) -> Result<Vec<DType>> {
    Ok(vec![common_dtype(inputs)?; outputs])
}

/// The tensors of one execution of an [`ExternOperator`].
pub struct Call<'a> {
    /// What it reads.
    pub inputs: &'a [TensorRef<'a>],
    /// What it writes.
    pub outputs: &'a mut [TensorMut<'a>],
    #[allow(dead_code, reason = "only C plug-ins need it")]
    pub(crate) context: Context<'a>,
}

#[allow(dead_code, reason = "only C plug-ins need it")]
pub(crate) struct Context<'a> {
    /// Calls with the same number have the same dtypes and shapes.
    pub plan: u64,
    pub param: Option<&'a AnyParam>,
}

/// An input of a [`Call`]: a row-major array in host memory.
#[derive(Clone, Copy)]
pub struct TensorRef<'a> {
    pub(super) ty: &'a TensorType,
    pub(super) bytes: &'a [u8],
}

/// An output of a [`Call`]: a row-major array in host memory.
pub struct TensorMut<'a> {
    pub(super) ty: &'a TensorType,
    pub(super) bytes: &'a mut [u8],
}

impl<'a> TensorRef<'a> {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    /// The size of each dimension, outermost first.
    pub fn shape(&self) -> &'a [usize] {
        self.ty.shape()
    }

    /// The elements. Fails unless `T` matches the dtype.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        check_dtype(self.dtype(), T::DTYPE)?;
        bytemuck::checked::try_cast_slice(self.bytes).map_err(|_| not_valid(T::DTYPE))
    }

    /// The elements as little-endian bytes.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

impl<'a> TensorMut<'a> {
    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    /// The size of each dimension, outermost first.
    pub fn shape(&self) -> &'a [usize] {
        self.ty.shape()
    }

    /// The elements. Fails unless `T` matches the dtype.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        check_dtype(self.dtype(), T::DTYPE)?;
        bytemuck::checked::try_cast_slice_mut(self.bytes).map_err(|_| not_valid(T::DTYPE))
    }

    /// The elements as little-endian bytes.
    pub fn as_mut_bytes(&mut self) -> &mut [u8] {
        self.bytes
    }
}

fn check_dtype(held: DType, wanted: DType) -> Result<()> {
    ensure!(held == wanted, "the tensor holds {held}, not {wanted}");
    Ok(())
}

fn not_valid(dtype: DType) -> Error {
    invalid!("the tensor holds bytes that are not valid as {dtype}")
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Call({:?} to {:?})", self.inputs, self.outputs)
    }
}

impl fmt::Debug for TensorRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorRef({})", self.ty)
    }
}

impl fmt::Debug for TensorMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorMut({})", self.ty)
    }
}
