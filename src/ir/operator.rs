//! What an operator is: a meaning, with no code for any device. That is in `lower/`.

use std::any::Any;
use std::hash::{Hash, Hasher};

use super::{Assumptions, Expr, Identity, Operand, Spelling, TensorInfo};
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::base::tensor::TensorType;

/// The shape of each output of an operator.
pub(crate) type Shapes = Vec<Vec<Expr>>;

/// One kind of computation, with its attributes. Whoever applies it passes the right number of
/// inputs; all else is the operator's to check.
pub(crate) trait Operator: Any + Send + Sync {
    /// The name that ONNX gives it. It is for messages and files: code tells operators apart by type.
    fn name(&self) -> &'static str;

    /// Checks the inputs' dtypes, and gives the outputs'.
    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>>;

    /// Checks the inputs' shapes, and gives the outputs'. The one rule serves symbolic sizes and
    /// numbers alike. A size that it cannot express is [`Expr::Unknown`], and is found in each run.
    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes>;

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

    /// The width in which it is given `f16` and `bf16` inputs.
    fn precision(&self) -> Precision {
        Precision::Either
    }

    fn kind(&self) -> Kind {
        Kind::Pure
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

    pub fn is_free(&self) -> bool {
        self.kind() == Kind::Free
    }

    pub fn is_elementwise(&self) -> bool {
        self.kind() == Kind::Elementwise
    }

    pub fn has_effects(&self) -> bool {
        self.kind() == Kind::Effectful
    }

    /// Whether it may be computed ahead of time, on the host, when its inputs are known.
    pub fn is_foldable(&self) -> bool {
        !matches!(self.kind(), Kind::Opaque | Kind::Effectful | Kind::Control)
    }
}

/// By [identity](Operator::identity). One that has none is equal only to itself.
impl PartialEq for dyn Operator {
    fn eq(&self, other: &Self) -> bool {
        match self.identity().zip(other.identity()) {
            Some((own, other)) => own.equals(other),
            None => std::ptr::addr_eq(self, other),
        }
    }
}

impl Eq for dyn Operator {}

impl Hash for dyn Operator {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self.identity() {
            Some(identity) => identity.feed(state),
            None => std::ptr::from_ref(self).addr().hash(state),
        }
    }
}

/// What passes may do with an operator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It takes no command on any device: it only views its input, or reads its shape.
    Free,
    /// Each element of its one output is a function of its broadcast inputs' elements at that
    /// place. Such operators are fused.
    Elementwise,
    /// Any other function of its inputs.
    Pure,
    /// A user's kernel, or random numbers. It may be dropped if unused, but runs only on its
    /// device, and only once.
    Opaque,
    /// It does more than give its outputs. If the graph as built needs it, it runs exactly once in
    /// each run and at no other time: it is never folded, dropped or repeated.
    Effectful,
    /// It starts or ends a branch or a loop, and is gone before anything is planned. Its shape
    /// rule gives only ranks, for saving.
    Control,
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

/// How an operator wants the inputs that the graph declares as `f16` or `bf16`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Precision {
    /// In `f32`, because it does arithmetic.
    Wide,
    /// In either width, because it only moves, compares or converts elements.
    Either,
    /// As declared, because something outside the graph sees their bytes.
    Declared,
}

impl Precision {
    /// Whether the operator runs in `f32`, given whether any of its inputs was computed in `f32`.
    pub fn widens(self, has_wide_input: bool) -> bool {
        self == Self::Wide || (self == Self::Either && has_wide_input)
    }
}

/// The outputs' types, for operands whose dtypes have been checked.
pub(crate) fn infer(operator: &dyn Operator, inputs: &[Operand]) -> Result<Vec<TensorType>> {
    for (_, parameter) in
        inputs.iter().enumerate().filter(|(it, _)| operator.role(*it) == Role::Parameter)
    {
        parameter.parameter()?;
    }
    let inputs = Vec::from_iter(inputs.iter().map(TensorInfo::from));
    let ty = |output: TensorInfo| {
        // With numbers for inputs, a size is unknown only if it has overflowed.
        let sizes = output.shape.iter().map(|it| it.size().unwrap_or(usize::MAX));
        TensorType::new(output.dtype, &Vec::from_iter(sizes))
    };
    infer_symbolic(operator, &inputs, &Assumptions::new(false))?.into_iter().map(ty).collect()
}

pub(crate) fn infer_symbolic(
    operator: &dyn Operator,
    inputs: &[TensorInfo],
    assume: &Assumptions,
) -> Result<Vec<TensorInfo>> {
    let dtypes = operator.dtypes(&Vec::from_iter(inputs.iter().map(|input| input.dtype)))?;
    let outputs = dtypes.into_iter().zip(operator.shapes(inputs, assume)?);
    Ok(outputs.map(|(dtype, shape)| TensorInfo::new(dtype, shape)).collect())
}
