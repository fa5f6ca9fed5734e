//! Max and average pooling.

use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::base::limits::MAX_WINDOW_EXCESS;
use crate::ir::{Assumptions, Identity, Operator, Precision, Shapes, Spelling, TensorInfo, exprs};
use crate::ops::{Geometry, Window, all_floats, spatial_sizes};

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Pool {
    pub kind: Pooling,
    pub kernel: Vec<usize>,
    pub window: Window,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Pooling {
    /// NaNs are passed over, as padding is.
    Max,
    /// A second output has the offset in the input of each window's first maximum, or -1.
    MaxWithIndices {
        /// Whether the offset counts the spatial axes in reverse order.
        column_major: bool,
    },
    Average {
        /// Whether padding counts as zeros.
        counts_padding: bool,
    },
}

impl Operator for Pool {
    fn name(&self) -> &'static str {
        match self.kind {
            Pooling::Average { .. } => "AveragePool",
            _ => "MaxPool",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        self.window.spell_for_pool(node.sizes("kernel_shape", &self.kernel));
        match self.kind {
            Pooling::Max => node,
            Pooling::MaxWithIndices { column_major } => node.flag("storage_order", column_major),
            Pooling::Average { counts_padding } => node.flag("count_include_pad", counts_padding),
        };
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        // Only a pass for the CPU gives it bytes.
        if let (Pooling::Max, [DType::U8 | DType::I8]) = (self.kind, inputs) {
            return Ok(inputs.into());
        }
        let mut dtypes = all_floats(inputs)?;
        dtypes.extend(self.has_indices().then_some(DType::I64));
        Ok(dtypes)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let data = &inputs[0].shape;
        let place =
            |data: &[usize], _: &[usize]| Ok(self.geometry(data)?.sizes(|axis| axis.output));
        let spatial = spatial_sizes(data, &exprs(&self.kernel), assume, &place)?;
        Ok(vec![[&data[..2], &spatial].concat(); 1 + usize::from(self.has_indices())])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}

impl Pool {
    /// ONNX's text does not say whether what overhangs the padding counts as padding. All agree
    /// that it does not, except in a dilated window: there ONNX's tests and ONNX Runtime differ.
    pub fn geometry(&self, shape: &[usize]) -> Result<Geometry> {
        let geometry = self.window.place(shape, &self.kernel)?;
        if geometry.axes.iter().any(|it| it.kernel > it.input + MAX_WINDOW_EXCESS) {
            return Err(unsupported!(
                "the window {:?} is over {MAX_WINDOW_EXCESS} longer than an axis of {shape:?}",
                self.kernel
            ));
        }
        if self.kind == (Pooling::Average { counts_padding: true })
            && geometry.axes.iter().any(|it| it.dilation > 1)
            && geometry.axes.iter().any(|it| it.padded() > it.before + it.input + it.after)
        {
            return Err(unsupported!(
                "a dilated average that counts its padding cannot overhang it"
            ));
        }
        Ok(geometry)
    }

    pub fn has_indices(&self) -> bool {
        matches!(self.kind, Pooling::MaxWithIndices { .. })
    }
}
