//! An operator that has been told the layouts of its operands.

use std::sync::Arc;

use super::{ChannelsLast, bring, in_memory, lower};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::ops::{Fused, Lowering, Operand, Operator, Role, Slot};

/// Runs only on the CPU.
pub(crate) struct Relaid {
    /// One that [can read](Self::can_read) channels last.
    pub operator: Arc<dyn Operator>,
    /// Whether the channels of each input, and of the output, are last in memory.
    pub inputs: Vec<bool>,
    pub output: bool,
}

impl Relaid {
    /// Whether an operator can take an input with its channels last.
    pub fn can_read(operator: &dyn Operator, input: usize) -> bool {
        let is_link = |operator: &dyn Operator| operator.elementwise().is_some();
        match (operator.channels_last(), operator.downcast::<Fused>()) {
            (Some(operator), _) => operator.can_read(input),
            (_, Some(fused)) => fused.members.iter().all(|member| is_link(&*member.operator)),
            _ => is_link(operator),
        }
    }
}

impl Operator for Relaid {
    fn name(&self) -> &'static str {
        self.operator.name()
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        self.operator.dtypes(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        self.operator.shapes(inputs)
    }

    fn role(&self, input: usize) -> Role {
        self.operator.role(input)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let pointwise = Pointwise(&*self.operator);
        lower(self.operator.channels_last().unwrap_or(&pointwise), cx, &self.inputs, self.output)
    }
}

/// An operator that is simply given its operands' shapes as they are in memory.
pub(in crate::ops) struct Pointwise<'a>(pub &'a dyn Operator);

impl ChannelsLast for Pointwise<'_> {
    fn lower_last(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let (mut slots, mut operands) = (Vec::new(), Vec::new());
        for (index, input) in cx.inputs.iter().enumerate() {
            let (is_last, rank) = (cx.is_last(index), cx.output().rank());
            let (slot, operand) = bring(cx, Slot::Input(index), input, is_last, rank)?;
            slots.push(slot);
            operands.push(operand);
        }
        let output = (Slot::Output(0), &in_memory(cx.output())?);
        cx.redirected(&operands, &slots, output, &|cx| self.0.lower(cx))
    }
}
