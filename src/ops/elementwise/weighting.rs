//! Arithmetic with weights that broadcast to the data, and never the other way.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Identity, Kind, Operator, Shapes, Spelling, TensorInfo};
use crate::ops::{Binary, broadcasts_to};

/// Takes the data and the weights. In all else it is the operator within, and is saved as that.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Weighting(pub Binary);

impl Operator for Weighting {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        self.0.spell(node)
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        self.0.dtypes(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (data, weights) = (&inputs[0].shape, &inputs[1].shape);
        self.0.shapes(inputs, assume)?;
        ensure!(broadcasts_to(weights, data, assume), "weights of {weights:?} do not fit {data:?}");
        Ok(vec![data.clone()])
    }

    fn kind(&self) -> Kind {
        Kind::Elementwise
    }
}
