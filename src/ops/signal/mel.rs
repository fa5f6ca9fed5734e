//! The matrix that turns a spectrogram into a mel spectrogram.

use super::fourier::bins;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Identity, Operator, Precision, Role, Shapes, Spelling, TensorInfo};
use crate::ops::{all_floats, check_single, data_and_integers, single};

/// Takes the number of bands, the transform's length, the sample rate, and the lowest and the
/// highest frequency. Gives a triangular filter for each band, as `[bins, bands]` in `f32`.
///
/// It is not built from other operators, since a band's edges are rounded to whole bins, and `f32`
/// would sometimes round them the other way.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct MelWeights;

impl Operator for MelWeights {
    fn name(&self) -> &'static str {
        "MelWeightMatrix"
    }

    fn spell(&self, _: &mut Spelling) -> Result<()> {
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(&inputs[3..])?;
        data_and_integers(&[&[DType::F32], &inputs[..3]].concat())
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        inputs[3..].iter().try_for_each(|it| check_single(it, assume))?;
        let [bands, len, rate] = [0, 1, 2].map(|input| single(&inputs[input], assume));
        let sizes @ [bands, len, _] = [bands?, len?, rate?];
        ensure!(
            sizes.into_iter().all(|it| assume.positive(it)),
            "the bands, the length and the sample rate must be positive, not {sizes:?}"
        );
        Ok(vec![vec![bins(len, true), bands]])
    }

    fn role(&self, _: usize) -> Role {
        Role::Parameter
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
