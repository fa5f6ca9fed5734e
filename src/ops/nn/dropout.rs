//! Dropout, which does nothing outside training.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::ir::{Assumptions, Kind, Operator, Role, Shapes, Spelling, TensorInfo};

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

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        if inputs[1].constant().is_some_and(|training| training.as_bytes() != [0]) {
            return Err(unsupported!("training mode is not supported"));
        }
        if inputs[1].constant().is_none() {
            assume.the_rest();
        }
        Ok(vec![inputs[0].shape.clone()])
    }

    fn kind(&self) -> Kind {
        Kind::Free
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }
}
