//! Splitting a program at its barriers, so that the strips of a workgroup can take turns.
//!
//! A strip that reaches a barrier stops. In its next turn it starts from the top, and skips everything
//! until it is back at that barrier. WGSL has made sure that all of a workgroup reach the same one.
//! Only the variables that are live at a barrier are kept in between, in the strip's private memory.

use std::collections::BTreeMap;
use std::mem;

use super::liveness::Variables;
use super::program::{Block, Expr, Leaf, Op, Program, Statement, Value, Variable};

/// Makes a block of each stretch without a barrier. No value may then be used outside its own.
pub(super) fn enclose_stretches(program: &mut Program) {
    fn enclose(program: &mut Program, list: Vec<Statement>) -> Vec<Statement> {
        let (mut enclosed, mut list) = (Vec::new(), list.into_iter().peekable());
        while let Some(mut statement) = list.next() {
            if has_barrier(&statement) {
                for block in statement.blocks_mut() {
                    block.body = enclose(program, mem::take(&mut block.body));
                }
                enclosed.push(statement);
            } else {
                let rest = std::iter::from_fn(|| list.next_if(|it| !has_barrier(it)));
                let stretch = [statement].into_iter().chain(rest).collect();
                enclosed.push(Statement::Block(program.block(stretch)));
            }
        }
        enclosed
    }
    let body = mem::take(&mut program.body);
    program.body = enclose(program, body);
}

/// `kept` are the variables that are live at a barrier.
pub(super) fn split(program: &mut Program, kept: &Variables) {
    for variable in kept {
        program.variables[variable.index()] = Some(program.private_words);
        program.private_words += 1;
    }
    let (sought, phase) = (program.variable(), program.add(Expr::Leaf(Leaf::Phase)));
    let body = mem::take(&mut program.body);
    let body = Splitter { program, sought, barriers: 0 }.list(body);
    program.body = [Statement::Set(sought, phase)].into_iter().chain(body).collect();
}

struct Splitter<'a> {
    program: &'a mut Program,
    /// The barrier that the strip is skipping to, or 0 once it is there.
    sought: Variable,
    /// They are numbered from 1, in the order of the text.
    barriers: u32,
}

impl Splitter<'_> {
    fn list(&mut self, list: Vec<Statement>) -> Vec<Statement> {
        let mut split = Vec::new();
        for statement in list {
            match statement {
                _ if has_barrier(&statement) => {
                    let body = self.resumable(statement);
                    self.when_sought_is_at_most(self.barriers, body, &mut split);
                }
                Statement::Block(stretch) => {
                    let body = self.with_loops_in_registers(stretch.body);
                    self.when_sought_is_at_most(0, body, &mut split);
                }
                // This reads the condition of an `If` with a barrier.
                _ => split.push(statement),
            }
        }
        split
    }

    fn resumable(&mut self, mut statement: Statement) -> Vec<Statement> {
        let mut list = Vec::new();
        let mut last_of_each = Vec::new();
        for block in statement.blocks_mut() {
            block.body = self.list(mem::take(&mut block.body));
            last_of_each.push(self.barriers);
        }
        match &mut statement {
            Statement::Barrier(number) => {
                self.barriers += 1;
                *number = self.barriers;
                self.when_sought_is_at_most(0, vec![statement], &mut list);
                statement = Statement::Set(self.sought, self.constant(0));
            }
            Statement::If(condition, _) => {
                let has_arrived = self.is_sought_at_most(0, &mut list);
                let is_in_first_arm = self.is_sought_at_most(last_of_each[0], &mut list);
                let select = Expr::Select([has_arrived, *condition, is_in_first_arm]);
                *condition = self.define(select, &mut list);
            }
            _ => {}
        }
        list.push(statement);
        list
    }

    fn when_sought_is_at_most(
        &mut self,
        last: u32,
        body: Vec<Statement>,
        list: &mut Vec<Statement>,
    ) {
        let condition = self.is_sought_at_most(last, list);
        let arms = [body, Vec::new()].map(|it| self.program.block(it));
        list.push(Statement::If(condition, arms));
    }

    fn is_sought_at_most(&mut self, last: u32, list: &mut Vec<Statement>) -> Value {
        let operands = [self.define(Expr::Get(self.sought), list), self.constant(last)];
        self.define(Expr::Compute(Op::ULe, operands), list)
    }

    /// Has each loop work on copies of the kept variables, unless it can skip their being put back.
    fn with_loops_in_registers(&mut self, list: Vec<Statement>) -> Vec<Statement> {
        let mut result = Vec::new();
        for mut statement in list {
            let (mut labels, mut has_loop, mut escapes) = (Vec::new(), false, false);
            statement.visit(&mut |it| match it {
                Statement::Block(block) => labels.push(block.label),
                Statement::Loop(_) => has_loop = true,
                Statement::Exit(label) => escapes |= !labels.iter().rev().any(|it| it == label),
                _ => {}
            });
            let mut copies = BTreeMap::new();
            for block in statement.blocks_mut().iter_mut().filter(|_| has_loop) {
                match escapes {
                    true => block.body = self.with_loops_in_registers(mem::take(&mut block.body)),
                    false => self.rename_kept(block, &mut copies),
                }
            }
            copies.iter().for_each(|(&kept, &(copy, _))| self.copy(kept, copy, &mut result));
            result.push(statement);
            for (kept, (copy, _)) in copies.into_iter().filter(|(_, (_, is_set))| *is_set) {
                self.copy(copy, kept, &mut result);
            }
        }
        result
    }

    /// `copies` gains each kept variable's copy, and whether that is set.
    fn rename_kept(
        &mut self,
        block: &mut Block,
        copies: &mut BTreeMap<Variable, (Variable, bool)>,
    ) {
        for statement in &mut block.body {
            let mut rename = |program: &mut Program, variable: Variable, sets: bool| {
                if program.variables[variable.index()].is_none() {
                    return variable;
                }
                let entry = copies.entry(variable).or_insert_with(|| (program.variable(), false));
                entry.1 |= sets;
                entry.0
            };
            match statement {
                Statement::Set(variable, _) => *variable = rename(self.program, *variable, true),
                Statement::Define(value) => {
                    if let Expr::Get(variable) = self.program.expr(*value) {
                        let renamed = rename(self.program, variable, false);
                        self.program.values[value.index()] = Expr::Get(renamed);
                    }
                }
                _ => statement.blocks_mut().iter_mut().for_each(|it| self.rename_kept(it, copies)),
            }
        }
    }

    fn copy(&mut self, from: Variable, to: Variable, list: &mut Vec<Statement>) {
        let value = self.define(Expr::Get(from), list);
        list.push(Statement::Set(to, value));
    }

    fn constant(&mut self, word: u32) -> Value {
        self.program.add(Expr::Leaf(Leaf::Constant(word)))
    }

    fn define(&mut self, expr: Expr, list: &mut Vec<Statement>) -> Value {
        let value = self.program.add(expr);
        list.push(Statement::Define(value));
        value
    }
}

fn has_barrier(statement: &Statement) -> bool {
    let mut within = statement.blocks().iter().flat_map(|it| &it.body);
    matches!(statement, Statement::Barrier(_)) || within.any(has_barrier)
}
