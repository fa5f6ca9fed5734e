//! Statements. Whatever can be left by `break`, `continue` or `return` becomes a labelled block.
//!
//! This recurses as deeply as the kernel nests, and a browser's stack is small. So what it calls, here and in
//! the other files, is not inlined into it.

use std::mem;

use naga::{Expression, Handle, Statement as Wgsl, SwitchCase, SwitchValue};

use super::place::Declaration;
use super::{Call, Exit, Meaning, Returned, Translator};
use crate::base::error::{Result, unsupported};
use crate::base::limits::wgsl::MAX_DEPTH;
use crate::kernel::cpu::program::{Block, Label, Op, Value, Variable};

impl Translator<'_> {
    pub(super) fn function_body(&mut self) -> Result<()> {
        let function = self.call.function;
        self.call.nesting = self.code.nesting;
        for (handle, local) in function.local_variables.iter() {
            let initial = local.init.filter(|&it| !self.is_zero(it));
            let initial = initial.map(|init| self.scalars(init)).transpose()?;
            let declaration = Declaration::Local(self.call.handle, handle);
            let place = self.declare(declaration, local.ty, initial)?;
            self.call.locals.push(place);
        }
        self.leavable(Exit::Return, |this| this.block(&function.body))
    }

    fn block(&mut self, block: &naga::Block) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(unsupported!("blocks and calls nest over {MAX_DEPTH} deep"));
        }
        self.statements(block)?;
        self.depth -= 1;
        Ok(())
    }

    pub(super) fn statements(&mut self, statements: &[Wgsl]) -> Result<()> {
        for statement in statements {
            if self.code.has_ended() {
                break;
            }
            self.spend(1)?;
            self.statement(statement)?;
        }
        Ok(())
    }

    fn statement(&mut self, statement: &Wgsl) -> Result<()> {
        match *statement {
            Wgsl::Emit(ref range) => range.clone().try_for_each(|it| self.evaluate(it))?,
            Wgsl::Block(ref block) => self.block(block)?,
            Wgsl::If { condition, ref accept, ref reject } => {
                let condition = self.scalar(condition)?;
                self.branch(condition, accept, reject)?;
            }
            Wgsl::Switch { selector, ref cases } => self.switch(selector, cases)?,
            Wgsl::Loop { ref body, ref continuing, break_if } => {
                self.repeat(body, continuing, break_if)?;
            }
            Wgsl::Break => self.code.exit(self.innermost(Exit::Break)),
            Wgsl::Continue => self.code.exit(self.innermost(Exit::Continue)),
            Wgsl::Return { value } => self.return_from_call(value)?,
            Wgsl::Store { pointer, value } => self.store(pointer, value)?,
            // A workgroup runs on one thread.
            Wgsl::MemoryBarrier(_) => {}
            Wgsl::ControlBarrier(_) => self.barrier(),
            _ => {
                if let (Some(result), scalars) = self.statement_with_result(statement)? {
                    self.call.meanings[result.index()] = Some(Meaning::Scalars(scalars));
                }
            }
        }
        Ok(())
    }

    fn statement_with_result(
        &mut self,
        statement: &Wgsl,
    ) -> Result<(Option<Handle<Expression>>, Vec<Value>)> {
        Ok(match *statement {
            Wgsl::Call { function, ref arguments, result } => {
                (result, self.inline(function, arguments)?)
            }
            Wgsl::Atomic { pointer, fun, value, result } => {
                (result, self.atomic(pointer, fun, value)?)
            }
            Wgsl::WorkGroupUniformLoad { pointer, result } => {
                self.barrier();
                let scalars = self.load(pointer)?;
                self.barrier();
                (Some(result), scalars)
            }
            Wgsl::SubgroupBallot { result, predicate } => (Some(result), self.ballot(predicate)?),
            Wgsl::SubgroupGather { mode, argument, result } => {
                (Some(result), self.gather(mode, argument)?)
            }
            Wgsl::SubgroupCollectiveOperation { op, collective_op, argument, result } => {
                (Some(result), self.collective(op, collective_op, argument)?)
            }
            _ => return Err(unsupported!("the CPU cannot run one of the kernel's statements")),
        })
    }

    #[inline(never)]
    fn barrier(&mut self) {
        if self.code.program.invocations() > self.code.program.width {
            self.code.barrier();
        }
    }

    #[inline(never)]
    fn branch(
        &mut self,
        condition: Value,
        accept: &naga::Block,
        reject: &naga::Block,
    ) -> Result<()> {
        if let Some(constant) = self.code.program.as_constant(condition) {
            return self.block(if constant != 0 { accept } else { reject });
        }
        let arms =
            [self.nested(|this| this.block(accept))?, self.nested(|this| this.block(reject))?];
        self.code.branch(condition, arms);
        Ok(())
    }

    #[inline(never)]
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

        self.leavable(Exit::Break, |this| {
            // WGSL falls through only from empty cases, to give one body several selectors.
            let mut selectors = Vec::new();
            for (case, matched) in cases.iter().zip(matches) {
                selectors.push(matched.unwrap_or(default));
                if !case.fall_through {
                    let chosen = this.code.fold(Op::Or, &mem::take(&mut selectors));
                    this.branch(chosen, &case.body, &naga::Block::new())?;
                }
            }
            Ok(())
        })
    }

    #[inline(never)]
    fn repeat(
        &mut self,
        body: &naga::Block,
        continuing: &naga::Block,
        break_if: Option<Handle<Expression>>,
    ) -> Result<()> {
        let pass = |this: &mut Self| -> Result<()> {
            this.leavable(Exit::Continue, |this| this.block(body))?;
            this.block(continuing)?;
            if let Some(is_done) = break_if.filter(|_| !this.code.has_ended()) {
                let is_done = this.scalar(is_done)?;
                this.code.exit_if(is_done, this.innermost(Exit::Break));
            }
            Ok(())
        };
        self.leavable(Exit::Break, |this| {
            this.peel(body, continuing, pass)?;
            if !this.code.has_ended() {
                this.code.program.has_loop = true;
                let outer = this.code.enter_loop();
                pass(this)?;
                this.code.leave_loop(outer);
            }
            Ok(())
        })
    }

    #[inline(never)]
    fn inline(
        &mut self,
        handle: Handle<naga::Function>,
        arguments: &[Handle<Expression>],
    ) -> Result<Vec<Value>> {
        let function = &self.module.ir.functions[handle];
        self.spend(function.expressions.len())?;
        let mut call = Call::new(function, &self.module.info[handle], Some(handle));
        call.arguments = arguments.iter().map(|&it| self.meaning(it)).collect::<Result<_>>()?;
        let caller = mem::replace(&mut self.call, call);
        self.function_body()?;
        let result = mem::replace(&mut self.call, caller).result;
        let Some(ty) = function.result.as_ref().map(|it| it.ty) else { return Ok(Vec::new()) };
        match result {
            Returned::Through(first) => {
                let get = |n| self.code.get(Variable(first.0 + n));
                Ok((0..self.type_words[ty.index()]).map(get).collect())
            }
            // It never returns.
            Returned::Directly(scalars) if scalars.is_empty() => self.zero(ty),
            Returned::Directly(scalars) => Ok(scalars),
        }
    }

    #[inline(never)]
    fn return_from_call(&mut self, value: Option<Handle<Expression>>) -> Result<()> {
        if let Some(value) = value {
            let scalars = self.scalars(value)?;
            if (self.code.nesting > self.call.nesting || self.call.exits.len() > 1)
                && let Returned::Directly(_) = self.call.result
            {
                self.call.result = Returned::Through(self.code.variables(scalars.len() as u32));
            }
            match &mut self.call.result {
                Returned::Directly(result) => *result = scalars,
                &mut Returned::Through(first) => {
                    self.spend(scalars.len())?;
                    for (scalar, n) in scalars.into_iter().zip(0..) {
                        self.code.set(Variable(first.0 + n), scalar);
                    }
                }
            }
        }
        self.code.exit(self.innermost(Exit::Return));
        Ok(())
    }

    fn innermost(&self, exit: Exit) -> Label {
        let found = self.call.exits.iter().rfind(|it| it.0 == exit);
        found.expect("naga has checked that there is one").1
    }

    fn leavable(&mut self, by: Exit, contents: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (mark, label) = (self.code.mark(), self.code.program.label());
        self.call.exits.push((by, label));
        contents(self)?;
        self.call.exits.pop();
        self.code.close(mark, label);
        Ok(())
    }

    fn nested(&mut self, contents: impl FnOnce(&mut Self) -> Result<()>) -> Result<Block> {
        let outer = self.code.enter();
        contents(self)?;
        Ok(self.code.leave(outer))
    }
}
