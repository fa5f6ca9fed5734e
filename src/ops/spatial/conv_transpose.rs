//! Transposed convolution.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Expr, Identity, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::{Geometry, Window, all_floats, spatial_sizes};

/// Takes the data, the filters as `[channels, outputs / groups, ..window]`, and optionally a bias.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct ConvTranspose {
    pub window: Window,
    pub groups: usize,
    /// What to add after each spatial axis, if anything.
    pub output_padding: Vec<usize>,
    /// The spatial sizes, if the padding is to follow from them.
    pub output_shape: Vec<usize>,
}

impl ConvTranspose {
    /// That of the convolution of which this is the transpose: its input is our output.
    pub fn geometry(&self, data: &[usize], kernel: &[usize]) -> Result<Geometry> {
        self.window.place_transposed(data, kernel, &self.output_padding, &self.output_shape)
    }
}

impl Operator for ConvTranspose {
    fn name(&self) -> &'static str {
        "ConvTranspose"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.int("group", self.groups as i64)
            .sizes("output_padding", &self.output_padding)
            .sizes("output_shape", &self.output_shape);
        self.window.spell_for_conv(node)
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (data, filters, groups) = (&inputs[0].shape, &inputs[1].shape, Expr::from(self.groups));
        let place = |data: &[usize], kernel: &[usize]| {
            Ok(self.geometry(data, kernel)?.sizes(|axis| axis.input))
        };
        let spatial = spatial_sizes(data, filters.get(2..).unwrap_or_default(), assume, &place)?;
        let is_divided = data[1].exact_quotient(groups).is_some() || assume.the_rest();
        ensure!(
            is_divided && assume.equal(filters[0], data[1]),
            "filters of {filters:?} in {groups:?} group(s) do not suit an input of {data:?}"
        );
        let outputs = filters[1] * groups;
        if let Some(TensorInfo { shape: bias, .. }) = inputs.get(2) {
            ensure!(
                assume.same_shape(bias, &[outputs]),
                "filters of {filters:?} do not suit a bias of {bias:?}"
            );
        }
        Ok(vec![[&[data[0], outputs], &spatial[..]].concat()])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
