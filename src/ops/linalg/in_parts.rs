//! A matmul that stores the columns of its result as several tensors.

use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{
    Assumptions, Identity, Operator, Role, Shapes, TensorInfo, compared_by, infer_symbolic,
};

/// A product, perhaps [with an epilogue](super::WithEpilogue), and then a Split of its last axis. It runs
/// only on a GPU.
pub(crate) struct InParts {
    pub product: Arc<dyn Operator>,
    /// None is zero.
    pub widths: Vec<usize>,
}

impl InParts {
    pub const MOST: usize = 3;
}

compared_by!(InParts, |it| (&it.product, &it.widths));

impl Operator for InParts {
    fn name(&self) -> &'static str {
        self.product.name()
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![DType::F32; self.widths.len()])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let whole = infer_symbolic(&*self.product, inputs, assume)?.remove(0).shape;
        let part = |&width: &usize| [&whole[..whole.len() - 1], &[width.into()]].concat();
        Ok(self.widths.iter().map(part).collect())
    }

    fn role(&self, input: usize) -> Role {
        self.product.role(input)
    }
}
