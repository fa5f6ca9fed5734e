//! Running totals along an axis.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{
    Assumptions, Identity, Operand, Operator, Precision, Role, Shapes, Spelling, TensorInfo,
};
use crate::ops::{all_floats, all_numbers, axis, data_and_integers};

/// Integers wrap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Cumulative {
    pub total: Total,
    /// Whether each total leaves out the element at its own place.
    pub exclusive: bool,
    pub reverse: bool,
}

/// A sum and a product take their axis as a second input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Total {
    Sum,
    Product,
    /// The logarithm of the sum of exponentials. It is neither exclusive nor in reverse.
    LogSumExp {
        axis: i64,
    },
}

impl Cumulative {
    /// The totals that run forwards, and include each element.
    pub fn of(total: Total) -> Self {
        Self { total, exclusive: false, reverse: false }
    }

    pub fn axis(&self, inputs: &[Operand]) -> Result<i64> {
        match self.total {
            Total::LogSumExp { axis } => Ok(axis),
            Total::Sum | Total::Product => Ok(inputs[1].integers()?[0]),
        }
    }
}

impl Operator for Cumulative {
    fn name(&self) -> &'static str {
        match self.total {
            Total::Sum => "CumSum",
            Total::Product => "CumProd",
            Total::LogSumExp { .. } => "LogCumSumExp",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        match self.total {
            Total::LogSumExp { axis } => node.int("axis", axis),
            _ => node.flag("exclusive", self.exclusive).flag("reverse", self.reverse),
        };
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        match self.total {
            Total::LogSumExp { .. } => all_floats(inputs),
            Total::Sum | Total::Product => all_numbers(&data_and_integers(inputs)?),
        }
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let given = match self.total {
            Total::LogSumExp { axis } => Some(axis),
            Total::Sum | Total::Product => {
                let given = inputs[1].list()?;
                ensure!(given.len() == 1, "expected one axis, not {}", inputs[1]);
                given[0].number()
            }
        };
        match given {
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
