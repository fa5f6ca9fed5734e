//! Elementwise operators that feed each other, with their shapes.

use std::sync::Arc;

use super::elementwise::{Elementwise, arithmetic_of};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::ir::Operand;
use crate::lower::context::{Lowering, Slot};
use crate::ops::Member;

/// Its values are numbered: first the sources, which are in memory, and then what each link
/// computes. The last is the result.
#[derive(Clone)]
pub(crate) struct Chain<'a> {
    pub values: Vec<Operand>,
    pub sources: Vec<Slot>,
    pub links: Vec<Link<'a>>,
}

#[derive(Clone)]
pub(crate) struct Link<'a> {
    pub operator: &'a dyn Elementwise,
    pub operands: Vec<usize>,
    /// What its errors are called, unless the command's own label says that.
    pub label: Option<Arc<str>>,
}

impl<'a> Chain<'a> {
    /// No links yet, over the first of an operator's inputs.
    pub fn over(inputs: &[Operand]) -> Self {
        let sources = (0..inputs.len()).map(Slot::Input).collect();
        Self { values: inputs.to_vec(), sources, links: Vec::new() }
    }

    /// No links yet, over sources that may be anywhere.
    pub fn over_slots(sources: &[Operand], slots: &[Slot]) -> Self {
        Self { values: sources.to_vec(), sources: slots.to_vec(), links: Vec::new() }
    }

    /// The chain that only reads `slot`.
    pub fn reading(slot: Slot, ty: TensorType) -> Self {
        Self { values: vec![Operand::unknown(ty)], sources: vec![slot], links: Vec::new() }
    }

    pub fn push(
        &mut self,
        operator: &'a dyn Elementwise,
        operands: Vec<usize>,
        ty: TensorType,
        label: Option<Arc<str>>,
    ) {
        self.links.push(Link { operator, operands, label });
        self.values.push(Operand::unknown(ty));
    }

    pub fn push_member(&mut self, member: &'a Member, operands: Vec<usize>, ty: TensorType) {
        self.push(arithmetic_of(&*member.operator), operands, ty, Some(member.label.clone()));
    }

    /// Adds a link that takes the result as each of its `arity` operands.
    pub fn then(
        &mut self,
        operator: &'a dyn Elementwise,
        arity: usize,
        dtype: DType,
    ) -> Result<()> {
        let ty = TensorType::new(dtype, self.result().shape())?;
        self.push(operator, vec![self.values.len() - 1; arity], ty, None);
        Ok(())
    }

    pub fn result(&self) -> &TensorType {
        &self.values[self.values.len() - 1].ty
    }

    /// Where the result is, if there is nothing to compute.
    pub fn stored(&self) -> Option<Slot> {
        self.links.is_empty().then(|| self.sources[0])
    }

    /// Where the result is, once it has been put in scratch memory if it was nowhere.
    pub fn in_memory(&self, cx: &mut Lowering<'_>) -> Slot {
        self.stored().unwrap_or_else(|| {
            let scratch = cx.scratch(self.result().bytes());
            if self.result().len() > 0 {
                self.store(cx, scratch);
            }
            scratch
        })
    }

    /// Emits the chain with the operator's output as its result, over a source if one is spare.
    pub fn lower(mut self, cx: &mut Lowering<'_>) {
        let result = self.result();
        let fits = |input: usize| {
            let ty = &self.values[input].ty;
            (ty.dtype(), ty.len()) == (result.dtype(), result.len())
        };
        let is_worthwhile = cx.target().is_worth_overwriting(result.len());
        if cx.choose(is_worthwhile.into()) == 1 {
            let candidates = (0..self.sources.len()).filter(|&input| fits(input));
            for input in cx.overwrite_one_of(candidates) {
                self.sources[input] = Slot::Output(0);
            }
        }
        self.store(cx, Slot::Output(0));
    }

    /// Emits the chain with its result in `to`, which may be among the sources.
    pub fn store(&self, cx: &mut Lowering<'_>, to: Slot) {
        cx.target().store(cx, self, to);
    }

    /// Each link, with the number of its value.
    pub fn numbered(&self) -> impl DoubleEndedIterator<Item = (usize, &Link<'a>)> {
        (self.sources.len()..self.values.len()).zip(&self.links)
    }

    pub fn operands(&self, link: &Link<'_>) -> Vec<Operand> {
        link.operands.iter().map(|&value| self.values[value].clone()).collect()
    }
}
