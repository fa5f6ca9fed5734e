//! Several elementwise operators, and perhaps a reduction of their result, as one.

use std::sync::Arc;

use super::elementwise::Chain;
use super::{Lowering, Operand, Operator, Role, infer};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;

/// An operator that can take its first input as it is computed. The others are parameters.
pub(crate) trait Reduction {
    /// As [`Operator::lower`], with the result of `terms` in place of the first of `inputs`.
    fn lower_over(&self, terms: Terms<'_>, inputs: &[Operand], cx: &mut Lowering<'_>)
    -> Result<()>;
}

/// What is reduced.
pub(crate) struct Terms<'a>(pub(super) Chain<'a>);

/// Its values are numbered: the inputs that are data, and then each member's result. Any further
/// inputs are the reduction's parameters.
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

impl Member {
    pub(super) fn push_onto<'a>(
        &'a self,
        chain: &mut Chain<'a>,
        operands: Vec<usize>,
        ty: TensorType,
    ) {
        let operator = self.operator.elementwise().expect("only those are fused");
        chain.push(operator, operands, ty, Some(self.label.clone()));
    }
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

    /// The type of each member's result.
    pub(super) fn types(&self, inputs: &[Operand]) -> Result<Vec<TensorType>> {
        Ok(self.infer(inputs)?.into_iter().map(|(_, ty)| ty).collect())
    }

    /// Each member's operands and the type of its result.
    fn infer(&self, inputs: &[Operand]) -> Result<Vec<(Vec<Operand>, TensorType)>> {
        let (mut values, mut inferred) = (inputs[..self.sources].to_vec(), Vec::new());
        for Member { operator, label, operands, .. } in &self.members {
            let mut operands: Vec<_> = operands.iter().map(|&it| values[it].clone()).collect();
            if operator.reduction().is_some() {
                operands.extend_from_slice(&inputs[self.sources..]);
            }
            let ty = infer(&**operator, &operands).map_err(|error| error.within(label))?.remove(0);
            values.push(Operand::unknown(ty.clone()));
            inferred.push((operands, ty));
        }
        Ok(inferred)
    }
}

impl Operator for Fused {
    fn name(&self) -> &'static str {
        "Fused"
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(Vec::from_iter(self.members.last().map(|member| member.dtype)))
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Ok(Vec::from_iter(self.infer(inputs)?.last().map(|(_, ty)| ty.shape().to_vec())))
    }

    fn role(&self, input: usize) -> Role {
        if input < self.sources { Role::Data } else { Role::Parameter }
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let mut chain = Chain::over(&cx.inputs[..self.sources]);
        for (member, (inputs, ty)) in self.members.iter().zip(self.infer(cx.inputs)?) {
            if let Some(reduction) = member.operator.reduction() {
                return reduction.lower_over(Terms(chain), &inputs, cx);
            }
            member.push_onto(&mut chain, member.operands.clone(), ty);
        }
        chain.lower(cx);
        Ok(())
    }
}
