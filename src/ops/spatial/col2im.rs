//! Adding overlapping patches up into images.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::ir::{
    Assumptions, Expr, Identity, Operator, Precision, Role, Shapes, Spelling, TensorInfo, sizes,
};
use crate::ops::{Geometry, Window, all_floats, data_and_integers};

/// Takes patches as `[batch, channels × patch, positions]`, an image's sizes, and a patch's.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Col2Im(pub Window);

impl Col2Im {
    pub fn geometry(&self, image: &[usize], patch: &[usize]) -> Result<Geometry> {
        self.0.place(&[&[1, 1], image].concat(), patch)
    }
}

impl Operator for Col2Im {
    fn name(&self) -> &'static str {
        "Col2Im"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        self.0.spell_for_conv(node)
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(&data_and_integers(inputs)?)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (data, image, patch) = (&inputs[0].shape, inputs[1].list()?, inputs[2].list()?);
        let misfit =
            || invalid!("{data:?} is not the patches of {patch:?} of an image of {image:?}");
        let [batch, depth, positions] = **data else { return Err(misfit()) };
        let expected = match sizes(&image).zip(sizes(&patch)) {
            Some((image, patch)) => {
                let counts = self.geometry(&image, &patch)?.sizes(|axis| axis.output);
                counts.into_iter().fold(Expr::ONE, |all, count| all * count.into())
            }
            None => Expr::Unknown,
        };
        ensure!(assume.equal(positions, expected), "{}", misfit());
        let channels = assume.quotient(depth, patch.iter().product());
        Ok(vec![[&[batch, channels.ok_or_else(misfit)?], &image[..]].concat()])
    }

    fn role(&self, input: usize) -> Role {
        if input == 0 { Role::Data } else { Role::Parameter }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
