//! Dropout, which does nothing outside training.

use super::{Lowering, Operand, Operator, Role, Spelling};
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};

/// Takes the data and whether to train, which may be known only when planning, and is refused.
pub(crate) struct Dropout;

impl Operator for Dropout {
    fn name(&self) -> &'static str {
        "Dropout"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.omit(1);
        Ok(())
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        ensure!(inputs[1] == DType::Bool, "training_mode must be bool, not {}", inputs[1]);
        Ok(vec![inputs[0]])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        match inputs[1].parameter()?.as_bytes() {
            [0] => Ok(vec![inputs[0].shape().to_vec()]),
            _ => Err(unsupported!("training mode is not supported")),
        }
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn is_free(&self) -> bool {
        true
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        cx.view();
        Ok(())
    }
}
