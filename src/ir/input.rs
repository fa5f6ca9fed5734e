//! What a graph's inputs accept.

use std::collections::HashMap;
use std::fmt;

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, listed};
use crate::base::tensor::TensorType;

/// One dimension of an input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// Exactly this size.
    Fixed(usize),
    /// Any size, but within one run the same wherever the name appears. In a model that was loaded
    /// from ONNX, the name is only a hint.
    Named(String),
    /// Any size.
    Any,
}

/// Lists dimensions that are a mix of names and sizes, as in `dims!["batch", 3, 224, 224]`.
#[macro_export]
macro_rules! dims {
    ($($dim:expr),* $(,)?) => {
        ::std::vec::Vec::<$crate::Dim>::from([$($crate::Dim::from($dim)),*])
    };
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Fixed(size)
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Self::Named(name.into())
    }
}

impl From<String> for Dim {
    fn from(name: String) -> Self {
        Self::Named(name)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.fmt(f),
            Self::Any => f.pad("?"),
        }
    }
}

/// The declaration of an input. It prints as `name: dtype[dims]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InputInfo {
    /// What a run calls it.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its dimensions, unless a model leaves even their number open.
    pub dims: Option<Vec<Dim>>,
    /// Whether a model declares it as float64, and only casts it. A run then gives the result of
    /// casting its values to `dtype`.
    pub is_float64: bool,
}

impl InputInfo {
    pub(crate) fn new(name: String, dtype: DType, dims: Option<Vec<Dim>>) -> Self {
        Self { name, dtype, dims, is_float64: false }
    }

    /// The type, if there is only one that fits.
    pub(crate) fn fixed_type(&self) -> Result<Option<TensorType>> {
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None };
        let shape =
            self.dims.as_ref().and_then(|dims| dims.iter().map(size).collect::<Option<Vec<_>>>());
        let ty = shape.map(|shape| TensorType::new(self.dtype, &shape)).transpose();
        ty.map_err(|error| error.within(format_args!("the input {:?}", self.name)))
    }

    /// Checks a run's tensor.
    pub(crate) fn check(&self, given: &TensorType) -> Result<()> {
        let fits = |dims: &Vec<Dim>| {
            let fits =
                |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
            dims.len() == given.rank() && dims.iter().zip(given.shape()).all(fits)
        };
        let name = &self.name;
        ensure!(
            given.dtype() == self.dtype && self.dims.as_ref().is_none_or(fits),
            "the input {name:?} must be {}, not {given}",
            self.type_text()
        );
        Ok(())
    }

    /// Checks its named dimensions. `bound` gathers each name's size, and the input that first
    /// gave it.
    pub(crate) fn bind<'a>(
        &'a self,
        given: &TensorType,
        bound: &mut HashMap<&'a str, (usize, &'a str)>,
    ) -> Result<()> {
        let name = &self.name;
        for (dim, &size) in self.dims.iter().flatten().zip(given.shape()) {
            let Dim::Named(dim) = dim else { continue };
            let (first, source) = *bound.entry(dim).or_insert((size, name));
            ensure!(
                first == size,
                "the dimension {dim:?} is {first} in the input {source:?}, but {size} in {name:?}"
            );
        }
        Ok(())
    }

    fn type_text(&self) -> String {
        format!("{}[{}]", self.dtype, self.dims.as_ref().map_or_else(|| "..".into(), listed))
    }
}

impl fmt::Display for InputInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.type_text())
    }
}
