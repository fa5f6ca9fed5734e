//! Writing slices into a copy of a tensor, by index.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Expr, Identity, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::{Keyword, common_dtype, data_and_integers};

/// What [`Var::scatter_nd`](crate::Var::scatter_nd) makes of an element and its updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ScatterMode {
    /// The last update.
    Replace,
    /// The sum of all. Integers wrap.
    Add,
    /// The product of all. Integers wrap.
    Mul,
    /// The largest, or NaN if any is.
    Max,
    /// The smallest, or NaN if any is.
    Min,
    /// The mean of all. That of integers rounds down.
    Mean,
}

impl Keyword for ScatterMode {
    const ALL: &[(&str, Self)] = &[
        ("none", Self::Replace),
        ("add", Self::Add),
        ("mul", Self::Mul),
        ("max", Self::Max),
        ("min", Self::Min),
        ("mean", Self::Mean),
    ];
}

/// Takes the data, tuples of indices into its first axes, and a slice for each tuple. Unless it
/// replaces, the data must be `f32` or `i64`. A mean is not taken here, but built from sums.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Scatter(pub ScatterMode);

impl Operator for Scatter {
    fn name(&self) -> &'static str {
        "ScatterND"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.string("reduction", self.0.word()).widen(1);
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        common_dtype(&[inputs[0], inputs[2]])?;
        data_and_integers(&inputs[..2])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let [data, indices, updates] = [0, 1, 2].map(|input| &inputs[input].shape[..]);
        let slices =
            |(len, tuples): (&Expr, &[_])| Some([tuples, data.get(len.size()?..)?].concat());
        ensure!(
            indices.split_last().and_then(slices).is_some_and(|it| assume.same_shape(&it, updates)),
            "indices of {indices:?} and updates of {updates:?} do not suit data of {data:?}"
        );
        Ok(vec![data.to_vec()])
    }
}
