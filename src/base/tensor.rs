//! Host tensors, and the dtype and shape that describe any tensor.

use std::fmt;
use std::sync::Arc;

use super::dtype::{DType, Element};
use super::error::{Error, Result, ensure, invalid, unsupported};
use super::host_memory::HostMemory;
use super::limits::{MAX_RANK, MAX_TENSOR_BYTES};

/// A dtype and a shape whose size in bytes is known to fit an `isize`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TensorType {
    dtype: DType,
    shape: Arc<[usize]>,
}

impl TensorType {
    pub fn new(dtype: DType, shape: &[usize]) -> Result<Self> {
        if shape.len() > MAX_RANK {
            let rank = shape.len();
            return Err(unsupported!("a tensor has {rank} dimensions; the limit is {MAX_RANK}"));
        }
        // Zeros are skipped so that the product of any of the dimensions is safe to take.
        let bytes = shape.iter().try_fold(dtype.size(), |size, &dim| size.checked_mul(dim.max(1)));
        ensure!(
            bytes.is_some_and(|bytes| isize::try_from(bytes).is_ok()),
            "a tensor of {dtype}{shape:?} is larger than the address space"
        );
        let ty = Self { dtype, shape: shape.into() };
        if let Some(bytes) = bytes.filter(|&bytes| bytes as u64 > MAX_TENSOR_BYTES) {
            let reason = format!("it is over the limit of {} GiB", MAX_TENSOR_BYTES >> 30);
            return Err(Error::out_of_memory(bytes, reason).within(ty));
        }
        Ok(ty)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.size()
    }

    pub fn check_bytes(&self, given: usize) -> Result<()> {
        ensure!(given == self.bytes(), "{self} takes {} bytes, not {given}", self.bytes());
        Ok(())
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// An immutable, row-major array in host memory. Clones share the data.
///
/// ```
/// use compnode::{DType, Tensor};
///
/// let tensor = Tensor::from_slice([2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!((tensor.dtype(), tensor.shape()), (DType::F32, &[2, 2][..]));
/// assert_eq!(tensor.as_slice::<f32>()?[2], 3.0);
/// # Ok::<(), compnode::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    memory: Arc<HostMemory>,
}

impl Tensor {
    /// Copies `values`, which must fill `shape` exactly.
    pub fn from_slice<T: Element>(shape: impl AsRef<[usize]>, values: &[T]) -> Result<Self> {
        let ty = Self::type_holding::<T>(shape.as_ref(), values.len())?;
        Ok(Self::new(ty, HostMemory::copy_of(bytemuck::cast_slice(values))?.into()))
    }

    /// Takes `values`, which must fill `shape` exactly, without copying them.
    pub fn from_vec<T: Element>(shape: impl AsRef<[usize]>, values: Vec<T>) -> Result<Self> {
        let ty = Self::type_holding::<T>(shape.as_ref(), values.len())?;
        Ok(Self::new(ty, HostMemory::from_vec(values).into()))
    }

    /// Copies little-endian elements from `bytes`, which need not be aligned.
    pub fn from_bytes(dtype: DType, shape: impl AsRef<[usize]>, bytes: &[u8]) -> Result<Self> {
        let ty = TensorType::new(dtype, shape.as_ref())?;
        ty.check_bytes(bytes.len())?;
        Ok(Self::new(ty, HostMemory::copy_of(bytes)?.into()))
    }

    /// A tensor of zeros.
    pub fn zeros(dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let ty = TensorType::new(dtype, shape.as_ref())?;
        let memory = HostMemory::zeroed(ty.bytes())?;
        Ok(Self::new(ty, memory.into()))
    }

    /// A tensor of no dimensions, holding `value`.
    pub fn scalar<T: Element>(value: T) -> Self {
        let ty = TensorType { dtype: T::DTYPE, shape: Arc::new([]) };
        Self::new(ty, HostMemory::from_vec(vec![value]).into())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.ty.dtype()
    }

    /// The size of each dimension, outermost first.
    pub fn shape(&self) -> &[usize] {
        self.ty.shape()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.ty.len()
    }

    /// Whether some dimension is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements. Fails unless `T` matches the dtype.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(T::DTYPE == self.dtype(), "the tensor holds {}, not {}", self.dtype(), T::DTYPE);
        bytemuck::checked::try_cast_slice(self.as_bytes())
            .map_err(|_| invalid!("the tensor holds bytes that are not valid as {}", T::DTYPE))
    }

    /// The elements as a vector. Fails unless `T` matches the dtype.
    ///
    /// Nothing is copied if no clone shares the data, and it came from
    /// [`from_vec`](Self::from_vec), from a run or from a device.
    pub fn into_vec<T: Element>(self) -> Result<Vec<T>> {
        self.as_slice::<T>()?;
        // SAFETY: the elements have just been checked.
        let memory = match Arc::try_unwrap(self.memory).map(|it| unsafe { it.into_vec() }) {
            Ok(Ok(values)) => return Ok(values),
            Ok(Err(unfit)) => unfit.into(),
            Err(shared) => shared,
        };
        let tensor = Self::new(self.ty, memory);
        let mut values = Vec::new();
        values
            .try_reserve_exact(tensor.len())
            .map_err(|_| Error::out_of_memory(tensor.ty.bytes(), "the system refused"))?;
        values.extend_from_slice(tensor.as_slice()?);
        Ok(values)
    }

    /// The elements as little-endian bytes.
    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: a tensor is handed out only after its last write; see `new`.
        unsafe { self.memory.bytes() }
    }

    /// The same data under another shape with as many elements.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let ty = TensorType::new(self.dtype(), shape.as_ref())?;
        ensure!(ty.len() == self.len(), "cannot reshape {} to {:?}", self.ty, ty.shape());
        Ok(Self::new(ty, self.memory.clone()))
    }

    /// Wraps memory that is aligned for the dtype. If queued work has yet to fill it, the tensor
    /// must stay unread until that work is done.
    pub(crate) fn new(ty: TensorType, memory: Arc<HostMemory>) -> Self {
        debug_assert_eq!(ty.bytes(), memory.len());
        Self { ty, memory }
    }

    /// A tensor for queued work to fill, which can then become a vector.
    ///
    /// # Safety
    /// Unless it is `zeroed`, it must be written through its pointer before anything reads it.
    pub(crate) unsafe fn for_result(ty: &TensorType, zeroed: bool) -> Result<Self> {
        // SAFETY: the caller's contract is the same.
        let memory = unsafe { HostMemory::for_vec(ty.dtype(), ty.bytes(), zeroed) }?;
        Ok(Self::new(ty.clone(), memory.into()))
    }

    /// Takes little-endian elements, copying them only if they are misaligned.
    #[cfg(feature = "onnx")]
    pub(crate) fn from_byte_vec(ty: TensorType, bytes: Vec<u8>) -> Result<Self> {
        ty.check_bytes(bytes.len())?;
        let memory = match bytes.as_ptr().addr() % ty.dtype().size() {
            0 => HostMemory::from_vec(bytes),
            _ => HostMemory::copy_of(&bytes)?,
        };
        Ok(Self::new(ty, memory.into()))
    }

    pub(crate) fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub(crate) fn memory(&self) -> &Arc<HostMemory> {
        &self.memory
    }

    /// A short tensor of `i64`, `i32` or `bool`, from at least as many integers that fit.
    pub(crate) fn of_integers(ty: TensorType, integers: impl Iterator<Item = i64>) -> Self {
        let integers = integers.take(ty.len());
        let memory = match ty.dtype() {
            DType::I64 => HostMemory::from_vec(Vec::from_iter(integers)),
            DType::I32 => HostMemory::from_vec(Vec::from_iter(integers.map(|it| it as i32))),
            DType::Bool => HostMemory::from_vec(Vec::from_iter(integers.map(|it| it != 0))),
            other => unreachable!("sizes are never {other}"),
        };
        Self::new(ty, memory.into())
    }

    /// The element at `index` of any dtype. A large `i64` is rounded.
    pub(crate) fn number(&self, index: usize) -> f64 {
        match self.dtype() {
            DType::F32 => self.element::<f32>(index).into(),
            DType::F16 => self.element::<half::f16>(index).into(),
            DType::BF16 => self.element::<half::bf16>(index).into(),
            DType::I64
            | DType::I32
            | DType::U32
            | DType::I16
            | DType::I8
            | DType::U8
            | DType::Bool => self.integer(index) as f64,
        }
    }

    /// The element at `index` of any dtype. A float is truncated.
    pub(crate) fn integer(&self, index: usize) -> i64 {
        match self.dtype() {
            DType::F32 | DType::F16 | DType::BF16 => self.number(index) as i64,
            DType::I64 => self.element(index),
            DType::I32 => self.element::<i32>(index).into(),
            DType::U32 => self.element::<u32>(index).into(),
            DType::I16 => self.element::<i16>(index).into(),
            DType::I8 => self.element::<i8>(index).into(),
            DType::U8 | DType::Bool => self.element::<u8>(index).into(),
        }
    }

    fn element<T: bytemuck::Pod>(&self, index: usize) -> T {
        bytemuck::cast_slice(self.as_bytes())[index]
    }

    fn type_holding<T: Element>(shape: &[usize], count: usize) -> Result<TensorType> {
        let ty = TensorType::new(T::DTYPE, shape)?;
        ensure!(ty.len() == count, "shape {shape:?} takes {} values, not {count}", ty.len());
        Ok(ty)
    }
}

/// Tensors are equal when their dtypes, shapes and bits are.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Tensor {}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({})", self.ty)
    }
}
