//! What shape rules work on: tensors whose sizes may be symbolic.

use std::cell::Cell;
use std::fmt;

use super::{Expr, Operand};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::limits::MAX_LIST;
use crate::base::tensor::{Tensor, TensorType};

/// What is known of a value in every run.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct TensorInfo {
    pub dtype: DType,
    pub shape: Vec<Expr>,
    pub elements: Elements,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Elements {
    Unknown,
    Constant(Tensor),
    /// A few integers that follow from sizes, such as a shape. Some may be unknown.
    Symbolic(Vec<Expr>),
}

impl TensorInfo {
    pub fn new(dtype: DType, shape: Vec<Expr>) -> Self {
        Self { dtype, shape, elements: Elements::Unknown }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> Expr {
        self.shape.iter().product()
    }

    /// The type, if every size is a number.
    pub fn fixed_type(&self) -> Option<TensorType> {
        TensorType::new(self.dtype, &sizes(&self.shape)?).ok()
    }

    pub fn constant(&self) -> Option<&Tensor> {
        if let Elements::Constant(tensor) = &self.elements { Some(tensor) } else { None }
    }

    /// The integers, as far as they are known. Fails unless their number is known, and moderate.
    pub fn exprs(&self) -> Result<Vec<Expr>> {
        let len = self.len().size().filter(|&len| len <= MAX_LIST);
        let len = len.ok_or_else(|| unsupported!("{self} is too long a list"))?;
        Ok(match &self.elements {
            Elements::Symbolic(exprs) => exprs.clone(),
            Elements::Constant(it) if !self.dtype.is_float() => {
                (0..len).map(|index| Expr::Number(it.integer(index))).collect()
            }
            _ => vec![Expr::Unknown; len],
        })
    }

    /// The same for a parameter that must be a list.
    pub fn list(&self) -> Result<Vec<Expr>> {
        ensure!(self.rank() <= 1, "expected a list of integers, not {self}");
        self.exprs()
    }

    /// A list whose items are all numbers, as axes nearly always are.
    pub fn integers(&self) -> Result<Option<Vec<i64>>> {
        Ok(self.list()?.into_iter().map(Expr::number).collect())
    }
}

impl From<&Operand> for TensorInfo {
    fn from(operand: &Operand) -> Self {
        let elements = operand.value.clone().map_or(Elements::Unknown, Elements::Constant);
        Self { dtype: operand.ty.dtype(), shape: exprs(operand.shape()), elements }
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// The sizes of a shape, if all are numbers.
pub(crate) fn sizes(shape: &[Expr]) -> Option<Vec<usize>> {
    shape.iter().map(|it| it.size()).collect()
}

pub(crate) fn exprs(sizes: &[usize]) -> Vec<Expr> {
    sizes.iter().map(|&size| size.into()).collect()
}

/// Decides the conditions of a shape rule.
///
/// A condition that symbols leave open is taken to hold. The rule is then applied again to each
/// run's sizes, which gives either its error or a check of the shapes that it predicted.
pub(crate) struct Assumptions {
    are_allowed: bool,
    were_made: Cell<bool>,
}

impl Assumptions {
    pub fn new(are_allowed: bool) -> Self {
        Self { are_allowed, were_made: false.into() }
    }

    pub fn were_made(&self) -> bool {
        self.were_made.get()
    }

    /// Assumes something that the rule cannot check until the sizes are numbers.
    pub fn the_rest(&self) -> bool {
        self.were_made.set(true);
        self.are_allowed
    }

    pub fn equal(&self, a: Expr, b: Expr) -> bool {
        (a == b && a != Expr::Unknown) || a.equals(b).unwrap_or_else(|| self.the_rest())
    }

    pub fn at_most(&self, a: Expr, b: Expr) -> bool {
        a.is_at_most(b).unwrap_or_else(|| self.the_rest())
    }

    /// An exact quotient, which is unknown if it is only assumed that there is one.
    pub fn quotient(&self, a: Expr, b: Expr) -> Option<Expr> {
        a.exact_quotient(b).or_else(|| self.the_rest().then_some(Expr::Unknown))
    }

    pub fn positive(&self, size: Expr) -> bool {
        self.at_most(Expr::ONE, size)
    }

    pub fn same_shape(&self, a: &[Expr], b: &[Expr]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| self.equal(a, b))
    }
}
