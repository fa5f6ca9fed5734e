//! Writing a run of slices into a tensor, at a position that is data.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Identity, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::{axis, common_dtype, data_and_integers};

/// Takes the data, the values, and where they start along `axis` for each entry of the first axis.
/// Where it may overwrite the data, its cost is that of the values alone.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ReplaceSlice {
    pub axis: i64,
}

impl Operator for ReplaceSlice {
    fn name(&self) -> &'static str {
        "TensorScatter"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("axis", self.axis).widen(2);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    /// Widening a whole cache in order to write one slice of it would defeat the purpose.
    fn precision(&self) -> Precision {
        Precision::Declared
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(&[common_dtype(&inputs[..2])?, inputs[2]])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let [data, values, starts] = [0, 1, 2].map(|input| &inputs[input].shape[..]);
        let axis = axis(self.axis, data.len())?;
        let fits = |at: usize| {
            if at == axis {
                assume.at_most(values[at], data[at])
            } else {
                assume.equal(values[at], data[at])
            }
        };
        ensure!(
            axis > 0 && values.len() == data.len() && (0..data.len()).all(fits),
            "values of {values:?} are no slice of {data:?} along axis {axis}; axis 0 is the batch"
        );
        ensure!(
            assume.same_shape(starts, &data[..1]),
            "starts of {starts:?} do not suit data of {data:?}"
        );
        Ok(vec![data.to_vec()])
    }
}
