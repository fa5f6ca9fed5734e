//! The end of a loop.

use super::check_condition;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Dim, Expr, Kind, Operator, Precision, Shapes, TensorInfo};

/// Repeats its region while a condition holds, up to a limit. It gives the last of each value that
/// is carried from one iteration to the next, and then for each that is stacked, all of them along
/// a new first axis.
pub(crate) struct Loop {
    /// What is known of the shape of each stacked value, for when no iteration shows it.
    pub stacked: Vec<Option<Vec<Dim>>>,
}

impl Loop {
    // Its first input is that of its `Enter`. These come next, and then the body's results.
    pub const LIMIT: usize = 1;
    pub const FIRST_CONDITION: usize = 2;

    /// The body's results among the `inputs`: whether to go on, what is carried, and what is stacked.
    pub fn results<T>(inputs: &[T]) -> &[T] {
        &inputs[3..]
    }
}

impl Operator for Loop {
    fn name(&self) -> &'static str {
        "Loop"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        let (limit, results) = (inputs[Self::LIMIT], Self::results(inputs));
        ensure!(limit == DType::I64, "the number of iterations must be i64, not {limit}");
        check_condition(inputs[Self::FIRST_CONDITION])?;
        check_condition(results[0])?;
        Ok(results[1..].into())
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        let results = &Self::results(inputs)[1..];
        let carried = results.len() - self.stacked.len();
        let rank = |(index, it): (usize, &TensorInfo)| it.rank() + usize::from(index >= carried);
        Ok(results.iter().enumerate().map(|it| vec![Expr::Unknown; rank(it)]).collect())
    }

    fn precision(&self) -> Precision {
        Precision::Declared
    }

    fn kind(&self) -> Kind {
        Kind::Control
    }
}
