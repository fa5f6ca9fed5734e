//! Which variables will yet be read, and removing the statements that nothing depends on.

use std::collections::BTreeSet;

use super::program::{Expr, Program, Statement, Value, Variable};

pub(super) type Variables = BTreeSet<Variable>;

#[derive(Default)]
pub(super) struct Liveness {
    /// For each label, what is live where the lanes go on that wait for its block: after it, or at the
    /// other arm of an `If`. For a loop, what is live at its head.
    pub resuming: Vec<Variables>,
    pub at_barriers: Variables,
}

/// The most statements that an analysis may visit, and variables that it may list, in all its passes.
pub(super) const MAX_WORK: usize = 1 << 23;

/// Removes dead code. Gives up, and changes nothing, if that would take too much time or memory.
pub(super) fn prune(program: &mut Program) -> Option<Liveness> {
    let resuming = vec![Variables::new(); program.labels as usize];
    let mut walk = Walk {
        values: &program.values,
        found: Liveness { resuming, ..Liveness::default() },
        is_used: vec![false; program.values.len()],
        is_settled: false,
        removes: false,
        work: 0,
    };
    while !std::mem::replace(&mut walk.is_settled, true) {
        walk.list(&mut program.body, &mut Variables::new());
        if walk.work > MAX_WORK {
            return None;
        }
    }
    walk.removes = true;
    walk.list(&mut program.body, &mut Variables::new());
    for &value in program.prologue.iter().rev() {
        walk.define(value, &mut Variables::new());
    }
    program.prologue.retain(|value| walk.is_used[value.index()]);
    Some(walk.found)
}

struct Walk<'a> {
    values: &'a [Expr],
    found: Liveness,
    is_used: Vec<bool>,
    /// Whether no loop's head has gained a variable in this pass.
    is_settled: bool,
    removes: bool,
    work: usize,
}

impl Walk<'_> {
    /// Turns what is `live` after the list into what is before it. Says whether any of it is needed.
    fn list(&mut self, list: &mut Vec<Statement>, live: &mut Variables) -> bool {
        let mut needs = Vec::from_iter(list.iter_mut().rev().map(|it| self.statement(it, live)));
        let is_needed = needs.contains(&true);
        if self.removes {
            list.retain(|_| needs.pop() == Some(true));
        }
        is_needed
    }

    fn statement(&mut self, statement: &mut Statement, live: &mut Variables) -> bool {
        let is_plain =
            matches!(statement, Statement::Define(_) | Statement::Set(..) | Statement::Store(..));
        self.work += if is_plain { 1 } else { 1 + live.len() };
        if self.work > MAX_WORK && !self.removes {
            live.clear();
            return true;
        }
        match statement {
            Statement::Define(value) => self.define(*value, live),
            Statement::Set(variable, value) => live.remove(variable) && self.uses([*value]),
            Statement::Store(at, value) => self.uses([at.index, at.limit, *value]),
            Statement::If(condition, [accept, reject]) => {
                let mut accepting = live.clone();
                self.found.resuming[reject.label.index()].clone_from(live);
                let is_needed =
                    self.list(&mut reject.body, live) | self.list(&mut accept.body, &mut accepting);
                self.found.resuming[accept.label.index()].clone_from(live);
                live.extend(accepting);
                is_needed && self.uses([*condition])
            }
            Statement::Block(block) => {
                self.found.resuming[block.label.index()].clone_from(live);
                self.list(&mut block.body, live)
            }
            Statement::Loop(pass) => {
                live.clone_from(&self.found.resuming[pass.label.index()]);
                self.list(&mut pass.body, live);
                let head = &mut self.found.resuming[pass.label.index()];
                self.is_settled &= live == head;
                head.clone_from(live);
                true
            }
            Statement::Exit(label) => {
                live.clone_from(&self.found.resuming[label.index()]);
                self.work += live.len();
                true
            }
            Statement::Barrier(_) => {
                self.found.at_barriers.extend(&*live);
                true
            }
        }
    }

    fn define(&mut self, value: Value, live: &mut Variables) -> bool {
        let expr = self.values[value.index()];
        if !self.is_used[value.index()] && !matches!(expr, Expr::Atomic(..)) {
            return false;
        }
        if let Expr::Get(variable) = expr {
            live.insert(variable);
        }
        self.uses(expr.operands())
    }

    fn uses(&mut self, values: impl IntoIterator<Item = Value>) -> bool {
        values.into_iter().for_each(|it| self.is_used[it.index()] = true);
        true
    }
}
