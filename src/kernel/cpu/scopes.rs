//! Passing a value through a variable wherever it is used outside the block that defines it.
//!
//! That happens between a loop's body and its `continuing`, and across barriers. An invocation's ID, or
//! the like, is computed again instead.

use std::collections::HashMap;
use std::mem;

use super::program::{Block, Expr, Label, Op, Program, Statement, Value, Variable};

const MAX_RECOMPUTED: u32 = 8;

pub(super) fn confine_values(program: &mut Program) {
    let body = mem::take(&mut program.body);
    let mut whole = program.block(body);
    let mut walk = Walk {
        homes: vec![None; program.values.len()],
        is_open: vec![false; program.labels as usize],
        carriers: HashMap::new(),
        program,
    };
    walk.redirect_uses(&mut whole);
    fill_carriers(&mut whole, &walk.carriers);
    program.body = whole.body;
}

struct Walk<'a> {
    program: &'a mut Program,
    /// The block that defines each value, unless it is there from the start. Those that are added here
    /// have no entry, and serve one use each.
    homes: Vec<Option<Label>>,
    is_open: Vec<bool>,
    carriers: HashMap<Value, Variable>,
}

impl Walk<'_> {
    fn redirect_uses(&mut self, block: &mut Block) {
        self.is_open[block.label.index()] = true;
        for mut statement in mem::take(&mut block.body) {
            let before = &mut block.body;
            match &mut statement {
                Statement::Define(value) => {
                    let mut expr = self.program.expr(*value);
                    expr.operands_mut().for_each(|it| self.redirect(it, before));
                    self.program.values[value.index()] = expr;
                    self.homes[value.index()] = Some(block.label);
                }
                Statement::Set(_, value) | Statement::If(value, _) => self.redirect(value, before),
                Statement::Store(at, value) => {
                    self.redirect(&mut at.index, before);
                    self.redirect(value, before);
                }
                _ => {}
            }
            statement.blocks_mut().iter_mut().for_each(|it| self.redirect_uses(it));
            block.body.push(statement);
        }
        self.is_open[block.label.index()] = false;
    }

    fn redirect(&mut self, value: &mut Value, before: &mut Vec<Statement>) {
        if self
            .homes
            .get(value.index())
            .is_none_or(|it| it.is_some_and(|home| !self.is_open[home.index()]))
        {
            let mut expr = self.program.expr(*value);
            if self.is_recomputable(*value, &mut { MAX_RECOMPUTED }) {
                expr.operands_mut().for_each(|it| self.redirect(it, before));
            } else {
                let carrier =
                    self.carriers.entry(*value).or_insert_with(|| self.program.variable());
                expr = Expr::Get(*carrier);
            }
            *value = self.program.add(expr);
            before.push(Statement::Define(*value));
        }
    }

    /// Whether it follows from what is there from the start, by a `budget` of cheap operations.
    fn is_recomputable(&self, value: Value, budget: &mut u32) -> bool {
        use Op::{And, IAdd, IMul, UShr};
        match self.program.expr(value) {
            _ if self.homes.get(value.index()) == Some(&None) => true,
            Expr::Compute(IAdd | IMul | And | UShr, operands) if *budget > 0 => {
                *budget -= 1;
                operands.into_iter().all(|it| self.is_recomputable(it, budget))
            }
            _ => false,
        }
    }
}

fn fill_carriers(block: &mut Block, carriers: &HashMap<Value, Variable>) {
    for mut statement in mem::take(&mut block.body) {
        statement.blocks_mut().iter_mut().for_each(|it| fill_carriers(it, carriers));
        let set = match statement {
            Statement::Define(value) => carriers.get(&value).map(|&it| Statement::Set(it, value)),
            _ => None,
        };
        block.body.push(statement);
        block.body.extend(set);
    }
}
