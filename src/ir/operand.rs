//! An operator's input once its sizes are known.

use std::sync::Arc;

use super::{Format, Packed};
use crate::base::error::{Result, ensure, unsupported};
use crate::base::host_memory::HostMemory;
use crate::base::limits::MAX_LIST;
use crate::base::tensor::{Tensor, TensorType};

/// An input, as far as it is known when planning.
#[derive(Clone)]
pub(crate) struct Operand {
    pub ty: TensorType,
    /// Worked out, where that is possible, for a [`Role::Parameter`].
    pub value: Option<Tensor>,
    /// In place of `value`, for a constant stored as the code that reads it wants it.
    pub packed: Option<Arc<Packed>>,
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
        let packed = self.packed.as_ref().map(|it| &it.memory);
        packed.or_else(|| self.value.as_ref().map(Tensor::memory))
    }

    pub fn format(&self) -> Option<Format> {
        self.packed.as_ref()?.format
    }

    pub fn shape(&self) -> &[usize] {
        self.ty.shape()
    }

    /// The elements of a [`Role::Parameter`](super::Role::Parameter).
    pub fn parameter(&self) -> Result<&Tensor> {
        if self.ty.len() > MAX_LIST {
            return Err(unsupported!("{} is too long a list; the limit is {MAX_LIST}", self.ty));
        }
        let unknown = || unsupported!("a shape depends on a value that only a run computes");
        self.value.as_ref().ok_or_else(unknown)
    }

    pub fn floats(&self) -> Result<Vec<f32>> {
        let value = self.parameter()?;
        Ok((0..value.len()).map(|index| value.number(index) as f32).collect())
    }

    pub fn integers(&self) -> Result<Vec<i64>> {
        let value = self.parameter()?;
        ensure!(self.ty.rank() <= 1, "expected a list of integers, not {}", self.ty);
        Ok((0..value.len()).map(|index| value.integer(index)).collect())
    }

    pub fn sizes(&self) -> Result<Vec<usize>> {
        let sizes = self.integers()?;
        ensure!(sizes.iter().all(|&size| size >= 0), "the sizes {sizes:?} cannot be negative");
        Ok(sizes.iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect())
    }
}
