//! The end of a branch.

use super::check_condition;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, listed};
use crate::base::tensor::Tensor;
use crate::ir::{Assumptions, Expr, Kind, Operator, Precision, Role, Shapes, TensorInfo};

/// Gives the results of one of two arms, and the other is not computed. It takes the output of its
/// [`Enter`](super::Enter), the condition, the results for false, and then those for true.
pub(crate) struct If;

impl If {
    pub const CONDITION: usize = 1;

    /// The results of the arm for a condition, among the `inputs`.
    pub fn arm<T>(inputs: &[T], condition: bool) -> &[T] {
        let results = &inputs[2..];
        let (if_false, if_true) = results.split_at(results.len() / 2);
        if condition { if_true } else { if_false }
    }

    /// Reads a condition, which may have any rank.
    pub fn holds(condition: &Tensor) -> Result<bool> {
        ensure!(condition.len() == 1, "a condition must be one bool, not {}", condition.ty());
        Ok(condition.integer(0) != 0)
    }
}

impl Operator for If {
    fn name(&self) -> &'static str {
        "If"
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        check_condition(inputs[Self::CONDITION])?;
        let [first, second] = [true, false].map(|condition| Self::arm(inputs, condition));
        ensure!(
            first == second,
            "one arm gives {}, but the other {}",
            listed(first),
            listed(second)
        );
        Ok(first.into())
    }

    /// The arms may differ even in rank. This is what holds of both, if they do not.
    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        let either = |(a, b): (&TensorInfo, &TensorInfo)| {
            ensure!(a.rank() == b.rank(), "one arm gives {a}, but the other {b}");
            Ok(vec![Expr::Unknown; a.rank()])
        };
        Self::arm(inputs, true).iter().zip(Self::arm(inputs, false)).map(either).collect()
    }

    fn role(&self, input: usize) -> Role {
        match input {
            0 => Role::ShapeOnly,
            Self::CONDITION => Role::Parameter,
            _ => Role::Data,
        }
    }

    fn precision(&self) -> Precision {
        Precision::Declared
    }

    fn kind(&self) -> Kind {
        Kind::Control
    }
}
