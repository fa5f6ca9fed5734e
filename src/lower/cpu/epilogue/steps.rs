//! An epilogue's form on the CPU.
//!
//! A bias, a residual and a clamp are applied in the registers. Any other chain is run by
//! [`Blocks`] while the sums are in the cache, with its other sources gathered into their order.

use crate::base::tensor::TensorType;
use crate::ir::Operand;
use crate::lower::common::chain::Chain;
use crate::lower::common::epilogue::Epilogue;
use crate::lower::context::Lowering;
use crate::lower::cpu::elementwise::blocks::Blocks;
use crate::lower::walk::Walk;
use crate::ops::{Binary, Member, Unary};

/// The most elements that go through a chain at a time.
pub(crate) const PIECE: usize = 1024;

/// An epilogue, ready to run. Numbers are those of the task's inputs.
pub(crate) struct Steps {
    pub bias: Option<usize>,
    /// The residual and the bounds, if there is nothing else after the bias.
    pub in_registers: Option<(Option<usize>, Option<[f32; 2]>)>,
    /// All that comes after the bias.
    pub rest: Option<Rest>,
}

pub(crate) struct Rest {
    pub blocks: Blocks,
    /// The task's input that is the second source.
    pub first_input: usize,
    /// For each source but the product: the size of its elements, and how the output's indices
    /// lead to them unless there is only one, or it is the bias.
    pub sources: Vec<(usize, Option<Walk<1>>)>,
}

impl Epilogue<'_> {
    /// The second source is the task's `first_input`, and the output has rows of `columns`.
    pub fn compile(
        &self,
        cx: &mut Lowering<'_>,
        mut bias: Option<usize>,
        first_input: usize,
        columns: usize,
    ) -> Steps {
        let input = |source: usize| first_input + source - 1;
        let is_row = |ty: &TensorType| ty.len() == columns && ty.shape().last() == Some(&columns);
        // The members before `skipped` are the bias, and nothing else reads the bare product.
        let mut skipped = 0;
        if let Some(source) = self.other_operand(0, Binary::Add)
            && bias.is_none()
            && is_row(&self.sources[source].ty)
            && self.members[1..].iter().all(|member| !member.operands.contains(&0))
        {
            (bias, skipped) = (Some(input(source)), 1);
        }

        let is_whole = |&source: &usize| self.sources[source].ty.len() == cx.output().len();
        let residual = self.other_operand(skipped, Binary::Add).filter(is_whole);
        let start = skipped + usize::from(residual.is_some());
        let (mut bounds, mut next) = ([f32::NEG_INFINITY, f32::INFINITY], start);
        let is_relu = |member: &Member| member.operator.downcast() == Some(&Unary::Relu);
        if self
            .members
            .get(next)
            .is_some_and(|it| is_relu(it) && it.operands == [self.before(next)])
        {
            (bounds[0], next) = (0.0, next + 1);
        } else if let Some(low) = self.bound(next, Binary::Max) {
            (bounds[0], next) = (low, next + 1);
        }
        if let Some(high) = self.bound(next, Binary::Min) {
            (bounds[1], next) = (high, next + 1);
        }
        let in_registers = (residual.map(input), (next > start).then_some(bounds));
        Steps {
            bias,
            in_registers: (next == self.members.len()).then_some(in_registers),
            rest: (skipped < self.members.len()).then(|| self.rest(cx, skipped, first_input)),
        }
    }

    /// The number of the value that is computed just before a member's.
    fn before(&self, member: usize) -> usize {
        member.checked_sub(1).map_or(0, |it| self.sources.len() + it)
    }

    /// The source that a member combines with the value before it, if it is the operator `wanted`.
    fn other_operand(&self, member: usize, wanted: Binary) -> Option<usize> {
        let Member { operator, operands, .. } = self.members.get(member)?;
        let other = match operands[..] {
            [x, y] if x == self.before(member) => y,
            [x, y] if y == self.before(member) && wanted == Binary::Add => x,
            _ => return None,
        };
        (operator.downcast() == Some(&wanted) && (1..self.sources.len()).contains(&other))
            .then_some(other)
    }

    fn bound(&self, member: usize, wanted: Binary) -> Option<f32> {
        match self.sources[self.other_operand(member, wanted)?].value.as_ref()?.as_slice::<f32>() {
            Ok(&[bound]) if !bound.is_nan() => Some(bound),
            _ => None,
        }
    }

    /// The members from `skipped` on, over sources that are each one piece or one element.
    fn rest(&self, cx: &mut Lowering<'_>, skipped: usize, first_input: usize) -> Rest {
        let shape = self.types[self.types.len() - 1].shape();
        let piece = |ty: &TensorType| {
            let shape = [&vec![1; shape.len().saturating_sub(1)][..], &[PIECE]].concat();
            TensorType::new(ty.dtype(), &shape).expect("it is small")
        };
        let (mut operands, mut sources) = (self.sources.clone(), Vec::new());
        for (index, operand) in operands.iter_mut().enumerate() {
            let is_scalar = index > 0 && operand.ty.len() == 1;
            let is_read = self.members[skipped..].iter().any(|it| it.operands.contains(&index));
            let walk =
                (is_read && !is_scalar).then(|| Walk::broadcasting(shape, [operand.shape()]));
            sources.extend((index > 0).then_some((operand.ty.dtype().size(), walk)));
            if !is_scalar {
                *operand = Operand::unknown(piece(&operand.ty));
            }
        }
        let mut chain = Chain::over(&operands);
        let renumber = |&value: &usize| match value {
            _ if value == self.before(skipped) => 0,
            _ if value < operands.len() => value,
            _ => value - skipped,
        };
        for (member, ty) in self.members.iter().zip(&self.types).skip(skipped) {
            chain.push_member(member, member.operands.iter().map(renumber).collect(), piece(ty));
        }
        Rest { blocks: chain.blocks(cx, None), first_input, sources }
    }
}
