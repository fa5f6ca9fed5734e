//! A matmul or a convolution, fused with the elementwise operators that follow it.

use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{
    Assumptions, Identity, Operator, Role, Shapes, TensorInfo, compared_by, infer_symbolic,
};
use crate::ops::{Conv, Fused, MatMul};

/// The inputs are the product's, and then the epilogue's other sources.
pub(crate) struct WithEpilogue {
    pub product: Arc<dyn Operator>,
    pub label: Arc<str>,
    /// How many of the inputs are the product's.
    pub arity: usize,
    /// Its first source is the product. It has no reduction, and gives `f32`.
    pub chain: Fused,
}

impl WithEpilogue {
    /// Whether an operator can be the product.
    pub fn can_follow(operator: &dyn Operator) -> bool {
        operator.is::<MatMul>() || operator.is::<Conv>()
    }
}

compared_by!(WithEpilogue, |it| (&it.product, it.arity, &it.chain));

impl Operator for WithEpilogue {
    fn name(&self) -> &'static str {
        self.product.name()
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![DType::F32])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (own, others) = inputs.split_at(self.arity);
        let product = infer_symbolic(&*self.product, own, assume);
        let product = product.map_err(|error| error.within(&self.label))?;
        self.chain.shapes(&[&product, others].concat(), assume)
    }

    fn role(&self, input: usize) -> Role {
        if input < self.arity { self.product.role(input) } else { Role::Data }
    }
}
