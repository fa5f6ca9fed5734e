//! Elementwise operators that are applied to a product as it is stored.

mod program;
mod registers;
mod sink;

use std::sync::Arc;

pub(super) use registers::Target;
pub(super) use sink::{Block, Finish, Sink};

use super::elementwise::Chain;
use super::layout::{self, ChannelsLast};
use super::lowering::Launch;
use super::{Fused, Lowering, Member, Operand, Operator, Packing, Role, Slot, infer};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::TensorType;

/// An operator whose `f32` result can pass through an [`Epilogue`] on its way to memory.
pub(crate) trait TakesEpilogue {
    /// As [`Operator::lower`], but one that is [`ChannelsLast`] leaves them so on the CPU.
    fn lower_with(&self, epilogue: &Epilogue<'_>, cx: &mut Lowering<'_>) -> Result<()>;
}

/// A product and its epilogue. The inputs are the product's, and then the chain's other sources.
pub(crate) struct Finished {
    pub product: Arc<dyn Operator>,
    pub label: Arc<str>,
    /// How many of the inputs are the product's.
    pub arity: usize,
    /// Its first source is the product. It has no reduction, and gives `f32`.
    pub chain: Fused,
}

impl Finished {
    fn sources(&self, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (own, others) = inputs.split_at(self.arity);
        let types = infer(&*self.product, own).map_err(|error| error.within(&self.label))?;
        Ok([&[Operand::unknown(types[0].clone())], others].concat())
    }

    /// With the output's channels last, if `is_last`.
    fn emit(&self, cx: &mut Lowering<'_>, is_last: bool) -> Result<()> {
        let product = self.product.takes_epilogue().expect("only those are fused");
        let (mut sources, output) = (self.sources(cx.inputs)?, cx.output());
        let ty = sources[0].ty.clone();
        let fits = ty.len() == output.len() && (!is_last || ty.rank() == output.rank());
        let mut slots = Vec::from_iter((self.arity - 1..cx.inputs.len()).map(Slot::Input));
        slots[0] = if fits { Slot::Output(0) } else { cx.scratch(ty.bytes()) };
        let (own, stored) = (&cx.inputs[..self.arity], slots[0]);
        if !fits {
            let plain = &Epilogue::NONE;
            cx.redirected(own, &[], (stored, &ty), &|cx| product.lower_with(plain, cx))?;
        }
        for (index, source) in sources.iter_mut().enumerate().filter(|_| is_last) {
            let was_last = index == 0 || cx.is_last(self.arity + index - 1);
            (slots[index], *source) =
                layout::bring(cx, slots[index], source, was_last, output.rank())?;
        }
        let types = self.chain.types(&sources)?;
        let epilogue = Epilogue { members: &self.chain.members, types, sources, slots };
        if !fits {
            epilogue.chain().store(cx, Slot::Output(0));
            return Ok(());
        }
        cx.redirected(own, &[], (stored, &ty), &|cx| product.lower_with(&epilogue, cx))
    }
}

impl Operator for Finished {
    fn name(&self) -> &'static str {
        self.product.name()
    }

    fn dtypes(&self, _: &[DType]) -> Result<Vec<DType>> {
        Ok(vec![DType::F32])
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        self.chain.shapes(&self.sources(inputs)?)
    }

    fn role(&self, input: usize) -> Role {
        if input < self.arity { self.product.role(input) } else { Role::Data }
    }

    fn packing(&self, input: usize, ty: &TensorType) -> Option<Packing> {
        self.product.packing(input, ty).filter(|_| input < self.arity)
    }

    fn channels_last(&self) -> Option<&dyn ChannelsLast> {
        self.product.channels_last().and(Some(self))
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        match self.channels_last() {
            Some(operator) if cx.on_cpu() => layout::lower(operator, cx, &[], false),
            _ => self.emit(cx, false),
        }
    }
}

impl ChannelsLast for Finished {
    fn lower_last(&self, cx: &mut Lowering<'_>) -> Result<()> {
        self.emit(cx, true)
    }

    fn can_read(&self, input: usize) -> bool {
        input == 0 || input >= self.arity
    }

    fn needs_it(&self) -> bool {
        true
    }
}

/// A chain whose first source is a product with as many elements as the result. Its shapes are in
/// the order of memory.
pub(crate) struct Epilogue<'a> {
    members: &'a [Member],
    /// Of each member's result.
    types: Vec<TensorType>,
    sources: Vec<Operand>,
    slots: Vec<Slot>,
}

impl Epilogue<'_> {
    pub(super) const NONE: Self =
        Self { members: &[], types: Vec::new(), sources: Vec::new(), slots: Vec::new() };

    fn chain(&self) -> Chain<'_> {
        let mut chain = Chain::over_slots(&self.sources, &self.slots);
        for (member, ty) in self.members.iter().zip(&self.types) {
            member.push_onto(&mut chain, member.operands.clone(), ty.clone());
        }
        chain
    }

    /// Emits it by itself, over a product that is already in the output.
    pub(super) fn apply(&self, cx: &mut Lowering<'_>) {
        if !self.members.is_empty() {
            self.chain().store(cx, Slot::Output(0));
        }
    }

    /// Emits a product's kernel, whose `shader` stores `epilogue(index, value)` and ends its
    /// `Params` with `EPILOGUE_PARAMS`.
    pub(super) fn dispatch(
        &self,
        cx: &mut Lowering<'_>,
        mut launch: Launch,
        shader: &str,
        workgroups: usize,
    ) {
        // The product's last parameter may be a structure, which is padded.
        launch.params.resize(launch.params.len().next_multiple_of(4), 0);
        let chain = self.chain();
        if !self.members.is_empty() && chain.fits_after(&launch) {
            return cx.dispatch(chain.as_epilogue(cx, launch, shader), workgroups);
        }
        let template = launch.template.include(&shader.replace("EPILOGUE_PARAMS", ""));
        let template = template.include("fn epilogue(i: u32, value: f32) -> f32 { return value; }");
        cx.dispatch(Launch { template, ..launch }, workgroups);
        self.apply(cx);
    }
}
