//! Batch normalisation with fixed statistics.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Expr, Identity, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::all_floats;

/// Takes the data, and the four per-channel vectors of [`INPUTS`](Self::INPUTS).
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct BatchNorm {
    epsilon_bits: u32,
}

impl BatchNorm {
    pub const INPUTS: [&str; 5] = ["data", "scale", "bias", "mean", "variance"];

    pub fn epsilon(&self) -> f32 {
        f32::from_bits(self.epsilon_bits)
    }

    pub fn new(epsilon: f32) -> Self {
        Self { epsilon_bits: epsilon.to_bits() }
    }
}

impl Operator for BatchNorm {
    fn name(&self) -> &'static str {
        "BatchNormalization"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.float("epsilon", self.epsilon());
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        inputs.chunks(1).try_for_each(|input| all_floats(input).map(drop))?;
        Ok(vec![inputs[0]])
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let shape = &inputs[0].shape;
        // A vector is a batch of one channel.
        let channels = shape.get(1).copied().unwrap_or(Expr::ONE);
        for (name, TensorInfo { shape: given, .. }) in Self::INPUTS.iter().zip(inputs).skip(1) {
            ensure!(
                assume.same_shape(given, &[channels]),
                "{shape:?} needs a {name} of [{channels:?}], not {given:?}"
            );
        }
        Ok(vec![shape.clone()])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
