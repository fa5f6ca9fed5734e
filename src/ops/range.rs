//! Evenly spaced numbers.

use super::{
    Identity, Lowering, Operand, Operator, Precision, Role, Spelling, all_numbers, converted, table,
};
use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::base::tensor::Tensor;

/// Takes the start, the limit and the step. They decide the length, so planning knows the numbers
/// too, and a run has nothing to do.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Range;

enum Bounds {
    Floats([f32; 3]),
    Integers([i64; 3]),
}

impl Bounds {
    fn of(inputs: &[Operand]) -> Result<Self> {
        inputs.iter().try_for_each(Operand::check_single)?;
        let (mut floats, mut integers) = ([0.0; 3], [0; 3]);
        for (index, input) in inputs.iter().enumerate() {
            floats[index] = input.floats()?[0];
            integers[index] = converted(input.parameter()?, DType::I64)?.as_slice()?[0];
        }
        let is_float = inputs[0].ty.dtype().is_float();
        Ok(if is_float { Self::Floats(floats) } else { Self::Integers(integers) })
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

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let len = Bounds::of(inputs)?.len();
        let len =
            len.ok_or_else(|| invalid!("a range needs finite bounds, and a step other than 0"))?;
        Ok(vec![vec![len.try_into().unwrap_or(usize::MAX)]])
    }

    fn role(&self, _: usize) -> Role {
        Role::Parameter
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }

    fn is_free(&self) -> bool {
        true
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let len = cx.output().len();
        let wide = match Bounds::of(cx.inputs)? {
            Bounds::Floats([start, _, step]) => {
                let at = |index| (f64::from(start) + index as f64 * f64::from(step)) as f32;
                Tensor::from_vec([len], table(len, at)?)
            }
            Bounds::Integers([start, _, step]) => {
                let at = |index| start.wrapping_add(step.wrapping_mul(index as i64));
                Tensor::from_vec([len], table(len, at)?)
            }
        };
        cx.literal(converted(&wide?, cx.output().dtype())?);
        Ok(())
    }
}
