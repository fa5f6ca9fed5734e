//! Collects a program's statements, computing no value twice.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem;

use crate::kernel::cpu::interpret::compute_word;
use crate::kernel::cpu::program::{
    Block, Expr, Input, Label, Leaf, Op, Program, Statement, TRUE, Value, Variable,
};

#[derive(Default)]
pub(super) struct Builder {
    /// Its body is the list of statements that is being added to.
    pub program: Program,
    /// How many branches and loops are around that list.
    pub nesting: usize,
    /// What variables are known to hold at this point.
    contents: Contents,
    /// Every variable that has been set, in order, with what it was known to hold before.
    assigned: Vec<(Variable, Option<Value>)>,
    known: HashMap<Expr, Value>,
    /// The keys of `known` that hold only until the end of some block.
    scoped: Vec<Expr>,
    /// What the prologue may use.
    invariants: HashSet<Value>,
    inputs: HashMap<Input, u32>,
    tables: HashMap<Vec<u32>, u32>,
    /// How many exits each label has.
    exits: HashMap<Label, usize>,
}

type Contents = BTreeMap<Variable, Value>;

/// A list of statements that is set aside while one within it is made.
pub(super) struct Outer(Mark, Vec<Statement>);

/// A place in the list of statements.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    statements: usize,
    scoped: usize,
    assigned: usize,
}

impl Builder {
    pub fn emit(&mut self, statement: Statement) {
        self.program.body.push(statement);
    }

    /// For an expression that may give something else each time.
    pub fn define(&mut self, expr: Expr) -> Value {
        let value = self.program.add(expr);
        self.emit(Statement::Define(value));
        value
    }

    pub fn pure(&mut self, expr: Expr) -> Value {
        if let Some(&known) = self.known.get(&expr) {
            return known;
        }
        let value = self.program.add(expr);
        if expr.operands().all(|it| self.invariants.contains(&it)) {
            self.invariants.insert(value);
            self.program.prologue.push(value);
        } else {
            self.scoped.push(expr);
            self.emit(Statement::Define(value));
        }
        self.known.insert(expr, value);
        value
    }

    pub fn leaf(&mut self, leaf: Leaf) -> Value {
        *self.known.entry(Expr::Leaf(leaf)).or_insert_with(|| {
            let value = self.program.add(Expr::Leaf(leaf));
            if matches!(leaf, Leaf::Constant(_) | Leaf::Input(_) | Leaf::Origin(_)) {
                self.invariants.insert(value);
            }
            value
        })
    }

    pub fn input(&mut self, input: Input) -> Value {
        let inputs = &mut self.program.inputs;
        let index = *self.inputs.entry(input).or_insert_with(|| {
            inputs.push(input);
            inputs.len() as u32 - 1
        });
        self.leaf(Leaf::Input(index))
    }

    pub fn word(&mut self, word: u32) -> Value {
        self.leaf(Leaf::Constant(word))
    }

    pub fn float(&mut self, value: f32) -> Value {
        self.word(value.to_bits())
    }

    /// The first of `count` new variables.
    pub fn variables(&mut self, count: u32) -> Variable {
        let variables = &mut self.program.variables;
        variables.resize(variables.len() + count as usize, None);
        Variable(variables.len() as u32 - count)
    }

    pub fn get(&mut self, variable: Variable) -> Value {
        self.contents.get(&variable).copied().unwrap_or_else(|| self.define(Expr::Get(variable)))
    }

    pub fn set(&mut self, variable: Variable, value: Value) {
        self.assigned.push((variable, self.contents.insert(variable, value)));
        self.emit(Statement::Set(variable, value));
    }

    /// Where `values` start among the program's constants, if they all are constants.
    pub fn table(&mut self, values: &[Value]) -> Option<u32> {
        let words = values.iter().map(|&it| self.program.as_constant(it));
        let words: Vec<u32> = words.collect::<Option<_>>()?;
        let constants = &mut self.program.constants;
        Some(*self.tables.entry(words).or_insert_with_key(|words| {
            constants.extend(words);
            (constants.len() - words.len()) as u32
        }))
    }

    pub fn binary(&mut self, op: Op, a: Value, b: Value) -> Value {
        match (op, self.program.as_constant(a), self.program.as_constant(b)) {
            (_, Some(a), Some(b)) => self.word(compute_word(op, a, b)),
            (Op::IAdd | Op::ISub | Op::Shl | Op::UShr | Op::SShr, _, Some(0))
            | (Op::IMul | Op::UDiv, _, Some(1)) => a,
            (Op::IAdd, Some(0), _) | (Op::IMul | Op::And, _, Some(0)) => b,
            (Op::UDiv, _, Some(n)) if n.is_power_of_two() => self.with_word(Op::UShr, a, n.ilog2()),
            (Op::URem, _, Some(n)) if n.is_power_of_two() => self.with_word(Op::And, a, n - 1),
            _ => self.pure(Expr::Compute(op, [a, b])),
        }
    }

    pub fn unary(&mut self, op: Op, a: Value) -> Value {
        self.binary(op, a, a)
    }

    pub fn with_word(&mut self, op: Op, a: Value, b: u32) -> Value {
        let b = self.word(b);
        self.binary(op, a, b)
    }

    pub fn with_float(&mut self, op: Op, a: Value, b: f32) -> Value {
        self.with_word(op, a, b.to_bits())
    }

    /// As [`with_word`](Self::with_word), with the constant on the left.
    pub fn word_with(&mut self, op: Op, a: u32, b: Value) -> Value {
        let a = self.word(a);
        self.binary(op, a, b)
    }

    pub fn scale_and_add(&mut self, a: Value, scale: u32, b: Value) -> Value {
        let scaled = self.with_word(Op::IMul, a, scale);
        self.binary(Op::IAdd, scaled, b)
    }

    pub fn not(&mut self, a: Value) -> Value {
        match self.program.expr(a) {
            Expr::Compute(Op::Xor, [twice, ones])
                if self.program.as_constant(ones) == Some(TRUE) =>
            {
                twice
            }
            _ => self.with_word(Op::Xor, a, TRUE),
        }
    }

    pub fn select(&mut self, condition: Value, accept: Value, reject: Value) -> Value {
        match self.program.as_constant(condition) {
            Some(0) => reject,
            Some(_) => accept,
            None if self.program.as_constant(reject) == Some(0) => {
                self.binary(Op::And, condition, accept)
            }
            None if self.program.as_constant(reject) == Some(TRUE) => {
                let rejects = self.not(condition);
                self.binary(Op::Or, rejects, accept)
            }
            None => self.pure(Expr::Select([condition, accept, reject])),
        }
    }

    /// `op` over all of `values`, from the left.
    pub fn fold(&mut self, op: Op, values: &[Value]) -> Value {
        values[1..].iter().fold(values[0], |a, &b| self.binary(op, a, b))
    }

    pub fn barrier(&mut self) {
        // A value that outlives a barrier takes memory, and its variable has that already.
        self.contents.retain(|_, value| self.invariants.contains(value));
        self.program.has_barrier = true;
        self.emit(Statement::Barrier(0));
    }

    /// Arms that only choose a variable's value, as those of `&&` and `||` do, become a select.
    #[inline(never)]
    pub fn branch(&mut self, condition: Value, arms: [Block; 2]) {
        const MAX_SPECULATED: usize = 6;
        let is_cheap = |statement: &Statement| {
            use Op::{And, FAdd, FMul, FSub, IAdd, IMul, ISub, Or, Xor};
            let Statement::Define(value) = statement else { return false };
            match self.program.expr(*value) {
                Expr::Compute(IAdd | ISub | IMul | And | Or | Xor | FAdd | FSub | FMul, _) => true,
                Expr::Compute(op, _) => op.is_comparison(),
                expr => matches!(expr, Expr::Get(_) | Expr::Select(_)),
            }
        };
        let choices = arms.each_ref().map(|arm| match arm.body.split_last()? {
            (&Statement::Set(variable, value), first) if first.len() <= MAX_SPECULATED => {
                first.iter().all(is_cheap).then_some((variable, value))
            }
            _ => None,
        });
        match choices {
            [Some((variable, accepted)), Some((other, rejected))] if variable == other => {
                for mut arm in arms {
                    arm.body.pop();
                    self.program.body.extend(arm.body);
                }
                let chosen = self.select(condition, accepted, rejected);
                self.set(variable, chosen);
            }
            _ => self.emit(Statement::If(condition, arms)),
        }
    }

    pub fn exit(&mut self, label: Label) {
        *self.exits.entry(label).or_default() += 1;
        self.emit(Statement::Exit(label));
    }

    /// Whether whatever is added to the list now is unreachable.
    pub fn has_ended(&self) -> bool {
        matches!(self.program.body.last(), Some(Statement::Exit(_)))
    }

    pub fn mark(&self) -> Mark {
        Mark {
            statements: self.program.body.len(),
            scoped: self.scoped.len(),
            assigned: self.assigned.len(),
        }
    }

    /// Makes the statements since `mark` a block, unless they never leave it early.
    #[inline(never)]
    pub fn close(&mut self, mark: Mark, label: Label) {
        let is_last = |it: &mut _| matches!(it, Statement::Exit(it) if *it == label);
        let needless = usize::from(self.program.body.pop_if(is_last).is_some());
        if self.exits.remove(&label).unwrap_or(0) > needless {
            let body = self.program.body.split_off(mark.statements);
            self.forget(mark);
            self.emit(Statement::Block(Block { label, body }));
        }
    }

    /// Starts a list of statements within the present one.
    pub fn enter(&mut self) -> Outer {
        self.nesting += 1;
        Outer(self.mark(), mem::take(&mut self.program.body))
    }

    pub fn leave(&mut self, Outer(mark, outer): Outer) -> Block {
        self.nesting -= 1;
        self.forget(mark);
        let body = mem::replace(&mut self.program.body, outer);
        self.program.block(body)
    }

    /// As [`leave`](Self::leave), as if the list had never been made.
    pub fn discard(&mut self, outer: Outer) {
        for (variable, before) in self.assigned.split_off(outer.0.assigned).into_iter().rev() {
            match before {
                Some(value) => self.contents.insert(variable, value),
                None => self.contents.remove(&variable),
            };
        }
        self.leave(outer);
    }

    pub fn exit_if(&mut self, condition: Value, label: Label) {
        let outer = self.enter();
        self.exit(label);
        let arms = [self.leave(outer), self.program.block(Vec::new())];
        self.emit(Statement::If(condition, arms));
    }

    /// As [`enter`](Self::enter), for a loop, which may change any variable.
    pub fn enter_loop(&mut self) -> (Outer, Contents) {
        (self.enter(), mem::take(&mut self.contents))
    }

    pub fn leave_loop(&mut self, (outer, contents): (Outer, Contents)) {
        self.contents = contents;
        let pass = self.leave(outer);
        self.emit(Statement::Loop(pass));
    }

    /// The code since `mark` may not have run.
    fn forget(&mut self, mark: Mark) {
        for (variable, _) in &self.assigned[mark.assigned..] {
            self.contents.remove(variable);
        }
        for expr in self.scoped.drain(mark.scoped..) {
            self.known.remove(&expr);
        }
    }
}
