//! Running sums along an axis.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Identity, Operator, Precision, Role, Shapes, Spelling, TensorInfo};
use crate::ops::{all_numbers, axis, data_and_integers};

/// Its second input is the axis. Integers wrap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CumSum {
    /// Whether each sum leaves out the element at its own place.
    pub exclusive: bool,
    pub reverse: bool,
}

impl Operator for CumSum {
    fn name(&self) -> &'static str {
        "CumSum"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.flag("exclusive", self.exclusive).flag("reverse", self.reverse);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_numbers(&data_and_integers(inputs)?)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let given = inputs[1].list()?;
        ensure!(given.len() == 1, "expected one axis, not {}", inputs[1]);
        match given[0].number() {
            Some(given) => _ = axis(given, inputs[0].rank())?,
            None => _ = assume.the_rest(),
        }
        Ok(vec![inputs[0].shape.clone()])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
