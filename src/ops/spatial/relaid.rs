//! An operator that has been told the layouts of its operands.

use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Operator, Role, Shapes, TensorInfo, compared_by};
use crate::ops::{
    Axes, BatchNorm, Concat, Conv, ConvInteger, ConvTranspose, Fused, Pool, Reduce, Resize,
    WithEpilogue,
};

/// Runs only on the CPU.
pub(crate) struct Relaid {
    /// One that [can read](Self::can_read) channels last.
    pub operator: Arc<dyn Operator>,
    /// Whether the channels of each input, and of the output, are last in memory.
    pub inputs: Vec<bool>,
    pub output: bool,
}

impl Relaid {
    /// Whether the CPU computes an operator with the channels last, whatever its inputs' layout.
    pub fn is_needed_by(operator: &dyn Operator) -> bool {
        operator.downcast().map_or(operator, |it: &WithEpilogue| &*it.product).is::<Conv>()
            || operator.downcast().is_some_and(|ConvInteger(conv)| conv.groups == 1)
    }

    /// Whether an operator can take an input with its channels last.
    pub fn can_read(operator: &dyn Operator, input: usize) -> bool {
        if let Some(WithEpilogue { product, arity, .. }) = operator.downcast() {
            return product.is::<Conv>() && (input == 0 || input >= *arity);
        }
        if let Some(Fused { members, .. }) = operator.downcast() {
            return members.iter().all(|member| member.operator.is_elementwise());
        }
        let reads_images = Self::is_needed_by(operator)
            || operator.downcast().is_some_and(|it: &ConvTranspose| it.groups == 1)
            || operator.is::<BatchNorm>()
            || operator.is::<Resize>()
            || operator.downcast().is_some_and(|it: &Pool| !it.has_indices())
            || operator.downcast().is_some_and(|it: &Reduce| it.axes == Axes::Spatial);
        operator.is_elementwise() || operator.is::<Concat>() || (reads_images && input == 0)
    }
}

compared_by!(Relaid, |it| (&it.operator, &it.inputs, it.output));

impl Operator for Relaid {
    fn name(&self) -> &'static str {
        self.operator.name()
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        self.operator.dtypes(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        self.operator.shapes(inputs, assume)
    }

    fn role(&self, input: usize) -> Role {
        self.operator.role(input)
    }
}
