//! Softmax, and its logarithm.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{Assumptions, Identity, Operator, Precision, Shapes, Source, Spelling, TensorInfo};
use crate::ops::{all_floats, around, axis};

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Softmax {
    pub axis: i64,
    /// Whether the later axes are normalised along with `axis`, as before ONNX's opset 13.
    pub through_last: bool,
    pub log: bool,
}

impl Softmax {
    /// The numbers of elements before, within and after the axes that are normalised.
    pub fn sizes(&self, shape: &[usize]) -> Result<[usize; 3]> {
        let axis = axis(self.axis, shape.len())?;
        Ok(around(shape, axis..if self.through_last { shape.len() } else { axis + 1 }))
    }
}

impl Operator for Softmax {
    fn name(&self) -> &'static str {
        if self.log { "LogSoftmax" } else { "Softmax" }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if self.through_last {
            let of_input = |op_type| Spelling::new(op_type, vec![Source::Input(0)]);
            let mut rows = of_input("Flatten");
            rows.int("axis", self.axis);
            node.inputs = vec![Source::Node(rows)];
            let normalised = std::mem::replace(node, Spelling::new("Reshape", Vec::new()));
            node.flag("allowzero", true).inputs =
                vec![Source::Node(normalised), Source::Node(of_input("Shape"))];
        } else {
            node.int("axis", self.axis);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], _: &Assumptions) -> Result<Shapes> {
        axis(self.axis, inputs[0].rank())?;
        Ok(vec![inputs[0].shape.clone()])
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
