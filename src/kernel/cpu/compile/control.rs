//! Statements. Control flow becomes arithmetic on masks, and jumps over code that no lane runs.

use std::mem;

use naga::{Block, Expression, Handle, Statement, SwitchCase, SwitchValue};

use super::{Compiler, Frame, Value};
use crate::base::error::{Result, unsupported};
use crate::base::limits::wgsl::MAX_DEPTH;
use crate::kernel::cpu::bytecode::{Instruction, Op, Reg};

/// Code that runs under a mask of its own.
pub(super) struct Region {
    construct: Construct,
    /// The lanes that have entered, and not yet left.
    mask: Reg,
    /// Whether lanes may have left since it was last checked that some remain.
    narrowed: bool,
    /// Whether all have left, so that the rest is unreachable.
    ended: bool,
    /// The jumps to its end.
    skips: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Construct {
    Function,
    Branch,
    /// A loop or a switch.
    Breakable,
    Iteration,
}

impl Compiler<'_> {
    /// The lanes that run the current statement.
    pub(super) fn mask(&self) -> Reg {
        self.regions[self.regions.len() - 1].mask
    }

    pub(super) fn function_body(&mut self, mask: Reg) -> Result<()> {
        self.region(Construct::Function, mask, |this| {
            let function = this.frame.function;
            for (_, local) in function.local_variables.iter() {
                let initial = match local.init {
                    Some(init) => this.scalars(init)?,
                    None => this.zero(local.ty)?,
                };
                let place = this.variable(&initial, mask);
                this.frame.locals.push(place);
            }
            this.block(&function.body)
        })
    }

    fn block(&mut self, block: &Block) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(unsupported!("blocks and calls nest over {MAX_DEPTH} deep"));
        }
        for statement in block {
            if self.regions.last().is_some_and(|region| region.ended) {
                break;
            }
            self.spend(1)?;
            self.statement(statement)?;
            self.skip_if_all_left();
        }
        self.depth -= 1;
        Ok(())
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match *statement {
            Statement::Emit(ref range) => range.clone().try_for_each(|it| self.evaluate(it))?,
            Statement::Block(ref block) => self.block(block)?,
            Statement::If { condition, ref accept, ref reject } => {
                let condition = self.scalar(condition)?;
                self.branch(Op::Both, condition, accept)?;
                self.branch(Op::Unless, condition, reject)?;
            }
            Statement::Switch { selector, ref cases } => self.switch(selector, cases)?,
            Statement::Loop { ref body, ref continuing, break_if } => {
                self.repeat(body, continuing, break_if)?;
            }
            Statement::Break => self.leave(Construct::Breakable),
            Statement::Continue => self.leave(Construct::Iteration),
            Statement::Return { value } => self.return_from_call(value)?,
            Statement::Call { function, ref arguments, result } => {
                let scalars = self.call(function, arguments)?;
                self.set_result(result, scalars);
            }
            // In lockstep, every invocation has done all that comes before.
            Statement::ControlBarrier(_) | Statement::MemoryBarrier(_) => {}
            Statement::WorkGroupUniformLoad { pointer, result } => {
                let scalars = self.load(pointer)?;
                self.set_result(Some(result), scalars);
            }
            Statement::Store { pointer, value } => self.store(pointer, value)?,
            Statement::Atomic { pointer, fun, value, result } => {
                let scalars = self.atomic(pointer, fun, value)?;
                self.set_result(result, scalars);
            }
            _ => return Err(unsupported!("the CPU cannot run one of the kernel's statements")),
        }
        Ok(())
    }

    fn set_result(&mut self, result: Option<Handle<Expression>>, scalars: Vec<Reg>) {
        if let Some(result) = result {
            self.frame.values[result.index()] = Some(Value::Scalars(scalars));
        }
    }

    /// Runs `block` in the lanes that `op` keeps, of the current ones and `condition`.
    fn branch(&mut self, op: Op, condition: Reg, block: &Block) -> Result<()> {
        if block.is_empty() {
            return Ok(());
        }
        let outer = self.mask();
        let mask = self.code.define(|to| Instruction::Compute { op, to, a: outer, b: condition });
        self.region(Construct::Branch, mask, |this| {
            this.skip_if_all_left();
            this.block(block)
        })
    }

    fn switch(&mut self, selector: Handle<Expression>, cases: &[SwitchCase]) -> Result<()> {
        self.spend(cases.len())?;
        let selector = self.scalar(selector)?;
        let matches = cases.iter().map(|case| match case.value {
            SwitchValue::I32(value) => Some(self.code.with_word(Op::IEq, selector, value as u32)),
            SwitchValue::U32(value) => Some(self.code.with_word(Op::IEq, selector, value)),
            SwitchValue::Default => None,
        });
        let matches: Vec<_> = matches.collect();
        let none = self.code.word(0);
        let any = matches.iter().flatten().fold(none, |a, &b| self.code.binary(Op::Or, a, b));
        let default = self.code.not(any);

        let mask = self.code.copy(self.mask());
        self.region(Construct::Breakable, mask, |this| {
            // WGSL falls through only from empty cases, to give one body several selectors.
            let mut selectors = Vec::new();
            for (case, matched) in cases.iter().zip(matches) {
                selectors.push(matched.unwrap_or(default));
                if !case.fall_through {
                    let chosen = this.code.fold(Op::Or, &mem::take(&mut selectors));
                    this.branch(Op::Both, chosen, &case.body)?;
                }
            }
            Ok(())
        })
    }

    fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Handle<Expression>>,
    ) -> Result<()> {
        let mask = self.code.copy(self.mask());
        self.region(Construct::Breakable, mask, |this| {
            let target = this.code.body.len() as u32;
            let iteration = this.code.copy(mask);
            this.region(Construct::Iteration, iteration, |this| this.block(body))?;
            this.skip_if_all_left();
            this.block(continuing)?;
            if let Some(done) = break_if {
                let done = this.scalar(done)?;
                this.remove_lanes(mask, done);
            }
            this.code.emit(Instruction::Repeat { mask, target });
            Ok(())
        })
    }

    fn call(
        &mut self,
        handle: Handle<naga::Function>,
        arguments: &[Handle<Expression>],
    ) -> Result<Vec<Reg>> {
        let function = &self.module.ir.functions[handle];
        self.spend(function.expressions.len())?;
        let mut frame = Frame::new(function, &self.module.info[handle]);
        frame.arguments = arguments.iter().map(|&it| self.value(it)).collect::<Result<_>>()?;
        if let Some(result) = &function.result {
            frame.result = self.zero(result.ty)?.into_iter().map(|it| self.code.copy(it)).collect();
        }
        let caller = mem::replace(&mut self.frame, frame);
        let mask = self.code.copy(self.mask());
        self.function_body(mask)?;
        Ok(mem::replace(&mut self.frame, caller).result)
    }

    fn return_from_call(&mut self, value: Option<Handle<Expression>>) -> Result<()> {
        let function = self.innermost(Construct::Function);
        let all_at_once = function == self.regions.len() - 1 && !self.frame.has_returned;
        if let Some(value) = value {
            let scalars = self.scalars(value)?;
            if all_at_once {
                self.frame.result = scalars;
            } else {
                let (mask, scope) = (self.mask(), self.regions[function - 1].mask);
                for (&to, from) in self.frame.result.iter().zip(scalars) {
                    self.code.emit(Instruction::Assign { to, from, mask, scope });
                }
            }
        }
        self.frame.has_returned = true;
        self.leave(Construct::Function);
        Ok(())
    }

    /// Takes the current lanes out of the innermost `construct`, and of all that is within it.
    fn leave(&mut self, construct: Construct) {
        let leaving = self.mask();
        let current = self.regions.len() - 1;
        for depth in self.innermost(construct)..current {
            self.remove_lanes(self.regions[depth].mask, leaving);
            self.regions[depth].narrowed = true;
        }
        self.regions[current].ended = true;
    }

    fn innermost(&self, construct: Construct) -> usize {
        let found = self.regions.iter().rposition(|region| region.construct == construct);
        found.expect("naga has checked that there is one")
    }

    fn remove_lanes(&mut self, mask: Reg, lanes: Reg) {
        self.code.emit(Instruction::Compute { op: Op::Unless, to: mask, a: mask, b: lanes });
    }

    fn skip_if_all_left(&mut self) {
        if let Some(region) = self.regions.last_mut()
            && mem::take(&mut region.narrowed)
        {
            region.skips.push(self.code.body.len());
            self.code.emit(Instruction::Skip { mask: region.mask, target: 0 });
        }
    }

    fn region(
        &mut self,
        construct: Construct,
        mask: Reg,
        contents: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let scope = self.code.begin_scope();
        let narrowed = construct == Construct::Branch;
        self.regions.push(Region { construct, mask, narrowed, ended: false, skips: Vec::new() });
        contents(self)?;
        self.code.end_scope(scope);

        let mut skips = self.regions.pop().map(|region| region.skips).unwrap_or_default();
        let body = &mut self.code.body;
        if skips.pop_if(|skip| *skip + 1 == body.len()).is_some() {
            body.pop();
        }
        let end = body.len() as u32;
        for skip in skips {
            body[skip].target().into_iter().for_each(|target| *target = end);
        }
        Ok(())
    }
}
