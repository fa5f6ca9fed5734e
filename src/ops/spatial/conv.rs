//! Convolution.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure};
use crate::ir::{Assumptions, Expr, Identity, Operator, Precision, Shapes, Spelling, TensorInfo};
use crate::ops::{Window, all_floats, spatial_sizes};

/// Takes the data, the filters as `[outputs, channels / groups, ..window]`, and optionally a bias.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Conv {
    pub window: Window,
    pub groups: usize,
    /// Whether Winograd convolution is allowed. It is faster, but rounds differently.
    pub may_use_winograd: bool,
}

impl Operator for Conv {
    fn name(&self) -> &'static str {
        "Conv"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        self.window.spell_for_conv(node.int("group", self.groups as i64))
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
            Ok(self.window.place(data, kernel)?.sizes(|axis| axis.output))
        };
        let spatial = spatial_sizes(data, filters.get(2..).unwrap_or_default(), assume, &place)?;
        let is_divided = filters[0].exact_quotient(groups).is_some() || assume.the_rest();
        ensure!(
            is_divided && assume.equal(filters[1] * groups, data[1]),
            "filters of {filters:?} in {groups:?} group(s) do not suit an input of {data:?}"
        );
        if let Some(TensorInfo { shape: bias, .. }) = inputs.get(2) {
            ensure!(
                assume.same_shape(bias, &filters[..1]),
                "filters of {filters:?} do not suit a bias of {bias:?}"
            );
        }
        Ok(vec![[&[data[0], filters[0]], &spatial[..]].concat()])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
