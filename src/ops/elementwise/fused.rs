//! Several elementwise operators, and perhaps a reduction of their result, as one.

use std::sync::Arc;

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ir::{
    Assumptions, Identity, Operator, Role, Shapes, TensorInfo, compared_by, infer_symbolic,
};

/// Its values are numbered: the inputs that are data, and then each member's result. Any further
/// inputs are the reduction's parameters.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Fused {
    /// How many of the inputs are data.
    pub sources: usize,
    /// Each after those that it reads. All are elementwise, but the last may be a reduction.
    pub members: Vec<Member>,
}

#[derive(Clone)]
pub(crate) struct Member {
    pub operator: Arc<dyn Operator>,
    pub label: Arc<str>,
    /// The values that are its data.
    pub operands: Vec<usize>,
    pub dtype: DType,
}

impl Fused {
    /// Compilers slow down on long kernels, and by here memory traffic has ceased to matter.
    pub const MAX_MEMBERS: usize = 32;
    /// WebGPU's eight storage buffers, less the output and the record of faults.
    pub const MAX_BUFFERS: usize = 6;
    /// Constants of one element, which are among a kernel's 64 words of parameters.
    pub const MAX_SCALARS: usize = 16;

    /// Fewer still on an application's device, if it was opened with less than WebGPU promises.
    pub fn max_buffers(device: &crate::backend::Properties) -> usize {
        Self::MAX_BUFFERS.min(device.limits.storage_buffers as usize - 2)
    }
}

// Arithmetic on integers can fail, and the error then has the label.
compared_by!(Member, |it| {
    (&it.operator, &it.operands, it.dtype, (!it.dtype.is_float()).then_some(&it.label))
});

impl Operator for Fused {
    fn name(&self) -> &'static str {
        "Fused"
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(Vec::from_iter(self.members.last().map(|member| member.dtype)))
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let mut values = inputs[..self.sources].to_vec();
        for Member { operator, label, operands, .. } in &self.members {
            let mut operands = Vec::from_iter(operands.iter().map(|&it| values[it].clone()));
            if !operator.is_elementwise() {
                operands.extend_from_slice(&inputs[self.sources..]);
            }
            let outputs = infer_symbolic(&**operator, &operands, assume);
            values.extend(outputs.map_err(|error| error.within(label))?);
        }
        Ok(Vec::from_iter(values.pop().map(|last| last.shape)))
    }

    fn role(&self, input: usize) -> Role {
        if input < self.sources { Role::Data } else { Role::Parameter }
    }
}
