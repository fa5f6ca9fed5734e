//! Subgroup operations. A subgroup is a strip.

use naga::{
    CollectiveOperation, Direction, Expression, GatherMode, Handle, ScalarKind, SubgroupOperation,
};

use super::Translator;
use super::expression::by_kind;
use crate::base::error::Result;
use crate::kernel::cpu::program::{Collective, Expr, Leaf, Op, TRUE, Value};

impl Translator<'_> {
    #[inline(never)]
    pub(super) fn ballot(&mut self, predicate: Option<Handle<Expression>>) -> Result<Vec<Value>> {
        let predicate = match predicate {
            Some(predicate) => self.scalar(predicate)?,
            None => self.code.word(TRUE),
        };
        let bits = self.code.define(Expr::Subgroup(Collective::Ballot, [predicate; 2]));
        let zero = self.code.word(0);
        Ok(vec![bits, zero, zero, zero])
    }

    #[inline(never)]
    pub(super) fn gather(
        &mut self,
        mode: GatherMode,
        argument: Handle<Expression>,
    ) -> Result<Vec<Value>> {
        let lane = self.code.leaf(Leaf::Lane);
        let mut from = |op, own, other| Ok((op, own, self.scalar(other)?));
        let (op, own, other) = match mode {
            GatherMode::BroadcastFirst => return self.across(Collective::First, argument, lane),
            GatherMode::Broadcast(source) | GatherMode::Shuffle(source) => {
                let source = self.scalar(source)?;
                return self.across(Collective::Shuffle, argument, source);
            }
            GatherMode::ShuffleDown(delta) => from(Op::IAdd, lane, delta),
            GatherMode::ShuffleUp(delta) => from(Op::ISub, lane, delta),
            GatherMode::ShuffleXor(mask) => from(Op::Xor, lane, mask),
            GatherMode::QuadBroadcast(corner) => {
                let quad = self.code.with_word(Op::And, lane, !3);
                self.scalar(corner).map(|corner| (Op::IAdd, quad, corner))
            }
            GatherMode::QuadSwap(Direction::X) => Ok((Op::Xor, lane, self.code.word(1))),
            GatherMode::QuadSwap(Direction::Y) => Ok((Op::Xor, lane, self.code.word(2))),
            GatherMode::QuadSwap(Direction::Diagonal) => Ok((Op::Xor, lane, self.code.word(3))),
        }?;
        let source = self.code.binary(op, own, other);
        self.across(Collective::Shuffle, argument, source)
    }

    #[inline(never)]
    pub(super) fn collective(
        &mut self,
        operation: SubgroupOperation,
        scope: CollectiveOperation,
        argument: Handle<Expression>,
    ) -> Result<Vec<Value>> {
        use SubgroupOperation as S;
        let kind = self.scalar_type(argument)?.kind;
        let op = match operation {
            S::All | S::And => Op::And,
            S::Any | S::Or => Op::Or,
            S::Xor => Op::Xor,
            S::Add => by_kind(kind, Op::IAdd, Op::IAdd, Op::FAdd),
            S::Mul => by_kind(kind, Op::IMul, Op::IMul, Op::FMul),
            S::Min => by_kind(kind, Op::UMin, Op::SMin, Op::FMin),
            S::Max => by_kind(kind, Op::UMax, Op::SMax, Op::FMax),
        };
        let collective = match scope {
            CollectiveOperation::Reduce => Collective::Reduce(op),
            CollectiveOperation::InclusiveScan => Collective::InclusiveScan(op),
            CollectiveOperation::ExclusiveScan => Collective::ExclusiveScan(op),
        };
        let one = if kind == ScalarKind::Float { 1f32.to_bits() } else { 1 };
        let identity = self.code.word(if operation == S::Mul { one } else { 0 });
        let exact = self.across(collective, argument, identity)?;
        Ok(self.rounded(exact, self.type_of(argument)))
    }

    /// For each component of `argument`.
    fn across(
        &mut self,
        collective: Collective,
        argument: Handle<Expression>,
        other: Value,
    ) -> Result<Vec<Value>> {
        let scalars = self.scalars(argument)?;
        Ok(self
            .code
            .each(&scalars, |code, it| code.define(Expr::Subgroup(collective, [it, other]))))
    }
}
