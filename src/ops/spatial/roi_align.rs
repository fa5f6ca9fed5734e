//! Pooling regions of interest to one size, as detectors do.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::ir::{
    Assumptions, Expr, Identity, Operator, Precision, Shapes, Spelling, TensorInfo, compared_by,
};
use crate::ops::{all_floats, data_and_integers};

/// Takes images, regions as rows of `[left, top, right, bottom]`, and the number of each region's
/// image. Each region is cut into bins, and each bin is pooled from bilinear samples on a grid.
#[derive(Clone, Copy)]
pub(crate) struct RoiAlign {
    /// Down, and across.
    pub bins: [usize; 2],
    /// Along each side of a bin. With 0, there is one for each pixel.
    pub samples: usize,
    /// From a region's coordinates to pixels.
    pub scale: f32,
    /// Whether whole coordinates are pixels' corners. If not, they are their centres, and a region
    /// is at least one pixel wide.
    pub is_half_pixel: bool,
    /// Whether a bin is the largest of its samples' weighted terms, and not the samples' mean.
    pub takes_max: bool,
}

compared_by!(RoiAlign, |it| {
    (it.bins, it.samples, it.scale.to_bits(), it.is_half_pixel, it.takes_max)
});

impl RoiAlign {
    /// The most samples that may be asked for. They take time, but no memory.
    const MOST_SAMPLES: usize = 128;
}

impl Operator for RoiAlign {
    fn name(&self) -> &'static str {
        "RoiAlign"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        let coordinates = if self.is_half_pixel { "half_pixel" } else { "output_half_pixel" };
        node.int("output_height", self.bins[0] as i64)
            .int("output_width", self.bins[1] as i64)
            .int("sampling_ratio", self.samples as i64)
            .float("spatial_scale", self.scale)
            .string("coordinate_transformation_mode", coordinates)
            .string("mode", if self.takes_max { "max" } else { "avg" });
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        data_and_integers(&[inputs[0], inputs[2]]).and(all_floats(&inputs[..2]))
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let [data, regions, images] = [0, 1, 2].map(|input| &inputs[input].shape[..]);
        let misfit = || {
            invalid!(
                "regions of {regions:?} with indices of {images:?} do not suit images of {data:?}"
            )
        };
        let (&[_, channels, height, width], &[count]) = (data, images) else {
            return Err(misfit());
        };
        let fits = assume.same_shape(regions, &[count, Expr::Number(4)])
            && assume.positive(height)
            && assume.positive(width);
        let most = Self::MOST_SAMPLES;
        ensure!(self.samples <= most, "the sampling_ratio is at most {most}, not {}", self.samples);
        let shape = vec![count, channels, self.bins[0].into(), self.bins[1].into()];
        fits.then(|| vec![shape]).ok_or_else(misfit)
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
