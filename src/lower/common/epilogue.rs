//! Elementwise operators that follow a matmul or a convolution are fused into it, as its epilogue.

use super::chain::Chain;
use super::elementwise::result_type;
use crate::base::error::Result;
use crate::base::tensor::TensorType;
use crate::ir::{Operand, infer};
use crate::lower::context::{Lowering, Slot};
use crate::ops::{Member, WithEpilogue};

/// A chain whose first source is a product with as many elements as the result. Its shapes are in
/// the order of memory.
pub(crate) struct Epilogue<'a> {
    pub members: &'a [Member],
    /// Of each member's result.
    pub types: Vec<TensorType>,
    pub sources: Vec<Operand>,
    pub slots: Vec<Slot>,
}

pub(crate) static NO_EPILOGUE: Epilogue<'_> =
    Epilogue { members: &[], types: Vec::new(), sources: Vec::new(), slots: Vec::new() };

impl Epilogue<'_> {
    pub fn chain(&self) -> Chain<'_> {
        let mut chain = Chain::over_slots(&self.sources, &self.slots);
        for (member, ty) in self.members.iter().zip(&self.types) {
            chain.push_member(member, member.operands.clone(), ty.clone());
        }
        chain
    }

    /// Emits it by itself, over a product that is already in the output.
    pub fn apply(&self, cx: &mut Lowering<'_>) {
        if !self.members.is_empty() {
            self.chain().store(cx, Slot::Output(0));
        }
    }
}

pub(crate) fn with_epilogue(operator: &WithEpilogue, cx: &mut Lowering<'_>) -> Result<()> {
    let multiply = |cx: &mut Lowering<'_>| cx.lower(&*operator.product);
    emit_with_epilogue(operator, cx, &multiply, None)
}

/// Brings a source of an epilogue, given its number, into the layout that the product has.
type Relay<'a> = &'a dyn Fn(&mut Lowering<'_>, usize, Slot, &Operand) -> Result<(Slot, Operand)>;

/// `multiply` lowers the product, and finds what to fuse in [`Lowering::epilogue`].
pub(crate) fn emit_with_epilogue(
    operator: &WithEpilogue,
    cx: &mut Lowering<'_>,
    multiply: &dyn Fn(&mut Lowering<'_>) -> Result<()>,
    relay: Option<Relay<'_>>,
) -> Result<()> {
    let ((own, others), output) = (cx.inputs.split_at(operator.arity), cx.output());
    let ty = infer(&*operator.product, own)?.remove(0);
    // If the epilogue broadcasts the product, that is stored first.
    let fits = ty.len() == output.len() && (relay.is_none() || ty.rank() == output.rank());
    let stored = if fits { Slot::Output(0) } else { cx.scratch(ty.bytes()) };
    if !fits {
        cx.redirected(own, &[], (stored, &ty), multiply)?;
    }

    let mut sources = [&[Operand::unknown(ty.clone())], others].concat();
    let mut slots = Vec::from_iter((operator.arity - 1..cx.inputs.len()).map(Slot::Input));
    slots[0] = stored;
    for (index, source) in sources.iter_mut().enumerate() {
        if let Some(relay) = relay {
            (slots[index], *source) = relay(cx, index, slots[index], source)?;
        }
    }
    let (members, mut types) = (&operator.chain.members[..], Vec::<TensorType>::new());
    for member in members {
        let type_of = |value: usize| {
            sources.get(value).map_or_else(|| &types[value - sources.len()], |it| &it.ty)
        };
        types.push(result_type(member, type_of)?);
    }

    let epilogue = Epilogue { members, types, sources, slots };
    if !fits {
        epilogue.apply(cx);
        return Ok(());
    }
    cx.redirected_through(&epilogue, own, &[], (stored, &ty), multiply)
}
