//! Evenly spaced numbers.

use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::ir::{
    Assumptions, Expr, Identity, Operand, Operator, Precision, Role, Shapes, Spelling, TensorInfo,
};
use crate::ops::{all_numbers, check_single, concrete};

/// Takes the start, the limit and the step, which decide the length.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Range;

#[derive(Clone, Copy)]
pub(crate) enum Bounds {
    Floats([f32; 3]),
    Integers([i64; 3]),
}

impl Bounds {
    pub fn of(inputs: &[Operand]) -> Result<Self> {
        let [start, limit, step] = [0, 1, 2].map(|input| inputs[input].parameter());
        let bounds = [start?, limit?, step?];
        Ok(match bounds[0].dtype().is_float() {
            true => Self::Floats(bounds.map(|it| it.number(0) as f32)),
            false => Self::Integers(bounds.map(|it| it.integer(0))),
        })
    }

    /// `None` if the limit is never reached.
    fn len(&self) -> Option<u64> {
        match *self {
            Self::Floats([start, limit, step]) => {
                let len = (f64::from(limit - start) / f64::from(step)).ceil();
                len.is_finite().then_some(len as u64)
            }
            Self::Integers([_, _, 0]) => None,
            Self::Integers([start, limit, step]) if (start < limit) == (step > 0) => {
                Some(start.abs_diff(limit).div_ceil(step.unsigned_abs()))
            }
            Self::Integers(_) => Some(0),
        }
    }
}

impl Operator for Range {
    fn name(&self) -> &'static str {
        "Range"
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_numbers(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        inputs.iter().try_for_each(|input| check_single(input, assume))?;
        if let Some(operands) = concrete(self, inputs) {
            let len = Bounds::of(&operands)?.len();
            let len = len
                .ok_or_else(|| invalid!("a range needs finite bounds, and a step other than 0"))?;
            return Ok(vec![vec![len.try_into().map_or(Expr::Unknown, Expr::Number)]]);
        }
        let [start, limit, step] = [0, 1, 2].map(|it| {
            inputs[it]
                .exprs()
                .map_or(Expr::Unknown, |all| all.first().copied().unwrap_or(Expr::Unknown))
        });
        let counts_up = step == Expr::ONE && start.is_at_most(limit) == Some(true);
        Ok(vec![vec![if counts_up { limit - start } else { Expr::Unknown }]])
    }

    fn role(&self, _: usize) -> Role {
        Role::Parameter
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
