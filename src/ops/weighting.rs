//! Arithmetic with weights that broadcast to the data, and never the other way.

use super::elementwise::Elementwise;
use super::{Binary, Identity, Lowering, Operand, Operator, Spelling};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};

/// Takes the data and the weights. In all else it is the operator within, and is saved as that.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Weighting(pub Binary);

impl Operator for Weighting {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        self.0.spell(node)
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        self.0.dtypes(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let (shapes, data, weights) =
            (self.0.shapes(inputs)?, inputs[0].shape(), inputs[1].shape());
        ensure!(shapes[0] == data, "weights of {weights:?} do not fit {data:?}");
        Ok(shapes)
    }

    fn elementwise(&self) -> Option<&dyn Elementwise> {
        Some(&self.0)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        self.0.lower(cx)
    }
}
