//! Keeping track of which invocations take part in a subgroup operation.
//!
//! CUDA's warp functions take a mask of the lanes that will call them. `__activemask()` cannot supply
//! it: lanes that parted at a branch need not have come together again, even where WGSL's control flow is
//! uniform. So a function with subgroup operations keeps the mask itself, in its parameter `active`.
//!
//! The lanes vote as they enter a branch, and again where it ends. For all of them to get there, `break`,
//! `continue` and `return` only note in `exit` how the lane is leaving, and go to the end of the innermost
//! branch. After the vote such a lane goes on to the end of the next, and the others have a mask without it.
//!
//! A statement with no subgroup operation, and which nothing jumps out of, is written as plain C++.

use std::collections::HashSet;

use naga::{
    Block, CollectiveOperation, Direction, Expression, Function, GatherMode, Handle, Statement,
    SwitchCase,
};

use super::expression::bare;
use super::function::{Body, continues};
use super::text::emit;
use crate::base::error::{Result, listed};
use crate::kernel::subgroups::{id_of, is_operation};
use crate::kernel::visit::blocks;

/// The functions that have a subgroup operation, or call one that has.
#[derive(Default)]
pub(super) struct Collectives(HashSet<Handle<Function>>);

impl Collectives {
    pub fn of(module: &naga::Module) -> Self {
        let mut found = Self::default();
        // A function comes after those that it calls.
        for (handle, function) in module.functions.iter() {
            if found.is_in(&function.body) {
                found.0.insert(handle);
            }
        }
        found
    }

    pub fn contains(&self, function: Handle<Function>) -> bool {
        self.0.contains(&function)
    }

    pub fn is_in(&self, statements: &[Statement]) -> bool {
        statements.iter().any(|statement| match statement {
            Statement::Call { function, .. } => self.contains(*function),
            _ => is_operation(statement) || blocks(statement).any(|it| self.is_in(it)),
        })
    }
}

/// The ways in which control can jump out of a statement.
#[derive(Clone, Copy, Default)]
struct Jumps {
    breaks: bool,
    continues: bool,
    returns: bool,
}

impl Jumps {
    fn of(statement: &Statement) -> Self {
        let within = Self::of_all(blocks(statement).flatten());
        match statement {
            Statement::Break => Self { breaks: true, ..within },
            Statement::Continue => Self { continues: true, ..within },
            Statement::Return { .. } => Self { returns: true, ..within },
            Statement::Switch { .. } => Self { breaks: false, ..within },
            Statement::Loop { .. } => Self { breaks: false, continues: false, ..within },
            _ => within,
        }
    }

    fn of_all<'a>(statements: impl Iterator<Item = &'a Statement>) -> Self {
        statements.map(Self::of).fold(Self::default(), |a, b| Self {
            breaks: a.breaks || b.breaks,
            continues: a.continues || b.continues,
            returns: a.returns || b.returns,
        })
    }

    fn any(self) -> bool {
        self.breaks || self.continues || self.returns
    }
}

impl Body<'_> {
    /// Declares what a function needs to keep its mask.
    pub(super) fn begin_tracking(&mut self, result: &str) {
        self.is_tracked = true;
        emit!(self.out, "[[maybe_unused]] leaving exit = leaving::no;");
        if self.function.result.is_some() {
            emit!(self.out, "[[maybe_unused]] {result} result = {{}};");
        }
    }

    /// Writes a statement at a place where the mask is being kept.
    pub(super) fn tracked(&mut self, statement: &Statement) -> Result<()> {
        let jumps = Jumps::of(statement);
        if !jumps.any() && !self.writer.collectives.is_in(std::slice::from_ref(statement)) {
            self.is_tracked = false;
            self.plain(statement)?;
            self.is_tracked = true;
            return Ok(());
        }
        match statement {
            Statement::If { condition, accept, reject } => {
                let test = self.whole(*condition)?;
                let number = self.part()?;
                emit!(self.out, "const bool test{number} = {test};");
                emit!(self.out, "active = active.going(test{number}, 2);");
                self.open(&format!("if (test{number})"))?;
                self.block(accept)?;
                self.settle()?;
                self.out.reopen("else");
                self.rest_of_block(reject)?;
                self.meet(number, jumps, None)
            }
            Statement::Switch { selector, cases } => self.tracked_switch(*selector, cases, jumps),
            Statement::Loop { body, continuing, break_if } => {
                self.tracked_loop(body, continuing, *break_if, jumps)
            }
            Statement::Break => self.leave("by_break"),
            Statement::Continue => self.leave("by_continue"),
            Statement::Return { value } if !self.meetings.is_empty() => {
                if let Some(value) = value {
                    let value = self.whole(*value)?;
                    self.effect(format!("result = {value}"))?;
                }
                self.leave("by_return")
            }
            _ => self.plain(statement),
        }
    }

    /// Starts a statement in which lanes may part, and gives the number of the label where they meet.
    fn part(&mut self) -> Result<usize> {
        self.labels += 1;
        let number = self.labels;
        self.open("")?;
        emit!(self.out, "const subgroup before{number} = active;");
        self.meetings.push(number);
        Ok(number)
    }

    fn leave(&mut self, how: &str) -> Result<()> {
        let label = self.meetings.last().copied().unwrap_or_default();
        self.effect(format!("exit = leaving::{how}; goto meet{label}"))
    }

    /// Brings together the lanes that parted at `number`. Those leaving `by` one way have arrived, and
    /// the mask loses those that are still on their way, if there can be any.
    fn gather(&mut self, number: usize, by: Option<&str>, may_go_on: bool) {
        emit!(self.out, "meet{number}:;");
        if let Some(by) = by {
            emit!(self.out, "if (exit == leaving::{by}) exit = leaving::no;");
        }
        let staying = if may_go_on { ".going(exit != leaving::no, 2)" } else { "" };
        emit!(self.out, "active = before{number}{staying};");
        self.meetings.pop();
    }

    /// Ends the statement that `part` started.
    fn meet(&mut self, number: usize, jumps: Jumps, by: Option<&str>) -> Result<()> {
        self.gather(number, by, jumps.any());
        self.out.close("");
        if jumps.any() {
            let onwards = match self.meetings.last() {
                Some(outer) => format!("goto meet{outer}"),
                None if self.function.result.is_some() => "return result".into(),
                None => "return".into(),
            };
            emit!(self.out, "if (exit != leaving::no) {onwards};");
        }
        Ok(())
    }

    fn tracked_switch(
        &mut self,
        selector: Handle<Expression>,
        cases: &[SwitchCase],
        jumps: Jumps,
    ) -> Result<()> {
        let selector = self.whole(selector)?;
        let number = self.part()?;
        // Lanes with different selectors are together if those share a body.
        emit!(self.out, "u32 way{number} = 0;");
        self.open(&format!("switch ({selector})"))?;
        let mut bodies = Vec::new();
        for case in cases {
            self.out.line(Self::case_label(case)?);
            if !case.fall_through {
                emit!(self.out, "    way{number} = {}; break;", bodies.len());
                bodies.push(&case.body);
            }
        }
        self.out.close("");
        emit!(self.out, "active = active.going(way{number}, {});", bodies.len());
        for (way, body) in bodies.into_iter().enumerate() {
            self.open(&format!("if (way{number} == {way})"))?;
            self.rest_of_block(body)?;
        }
        self.meet(number, jumps, Some("by_break"))
    }

    fn tracked_loop(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Handle<Expression>>,
        jumps: Jumps,
    ) -> Result<()> {
        let number = self.part()?;
        self.open("WGSL_LOOP")?;
        // `continuing` may use what is declared before the first `continue`, and a `goto` cannot pass a
        // declaration. So until then a lane that leaves goes straight to the end of the loop, which the
        // others know of from the vote that it took on the way.
        let first = body.iter().position(continues).unwrap_or(body.len());
        self.block(&body[..first])?;
        if first < body.len() {
            let (pass, visible) = (self.part()?, self.held.len());
            self.open("")?;
            self.rest_of_block(&body[first..])?;
            self.held.truncate(visible);
            let rest = Jumps { continues: false, ..Jumps::of_all(body[first..].iter()) };
            self.meet(pass, rest, Some("by_continue"))?;
        }
        self.block(continuing)?;
        if let Some(test) = break_if {
            let test = self.whole(test)?;
            self.settle()?;
            emit!(self.out, "const bool test{number} = {test};");
            emit!(self.out, "active = active.going(test{number}, 2);");
            emit!(self.out, "if (test{number}) break;");
        }
        self.rest_of_block(&[])?;
        self.meet(number, jumps, Some("by_break"))
    }

    /// The prelude has each subgroup function under its WGSL name.
    pub(super) fn subgroup_operation(&mut self, statement: &Statement) -> Result<()> {
        let (name, argument, id, result) = match *statement {
            Statement::SubgroupBallot { predicate: Some(argument), result } => {
                ("subgroupBallot".into(), argument, None, result)
            }
            Statement::SubgroupCollectiveOperation { op, collective_op, argument, result } => {
                let kind = match collective_op {
                    CollectiveOperation::Reduce => "",
                    CollectiveOperation::InclusiveScan => "Inclusive",
                    CollectiveOperation::ExclusiveScan => "Exclusive",
                };
                (format!("subgroup{kind}{op:?}"), argument, None, result)
            }
            Statement::SubgroupGather { mut mode, argument, result } => {
                (gather_name(mode).into(), argument, id_of(&mut mode).copied(), result)
            }
            ref other => return Err(super::inexpressible(other)),
        };
        let mut arguments = vec!["active".into(), bare(&self.widened(argument)?).to_owned()];
        arguments.extend(id.map(|id| self.whole(id)).transpose()?);
        let value = self.narrowed(result, format!("{name}({})", listed(arguments)));
        self.hold(result, &value)
    }
}

fn gather_name(mode: GatherMode) -> &'static str {
    match mode {
        GatherMode::BroadcastFirst => "subgroupBroadcastFirst",
        GatherMode::Broadcast(_) => "subgroupBroadcast",
        GatherMode::Shuffle(_) => "subgroupShuffle",
        GatherMode::ShuffleDown(_) => "subgroupShuffleDown",
        GatherMode::ShuffleUp(_) => "subgroupShuffleUp",
        GatherMode::ShuffleXor(_) => "subgroupShuffleXor",
        GatherMode::QuadBroadcast(_) => "quadBroadcast",
        GatherMode::QuadSwap(Direction::X) => "quadSwapX",
        GatherMode::QuadSwap(Direction::Y) => "quadSwapY",
        GatherMode::QuadSwap(Direction::Diagonal) => "quadSwapDiagonal",
    }
}
