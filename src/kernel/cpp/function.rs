//! Functions and their statements.

use std::collections::HashMap;

use indexmap::IndexMap;
use naga::valid::FunctionInfo;
use naga::{
    AtomicFunction, Block, Expression, Function, Handle, LocalVariable, Statement, SwitchCase,
    SwitchValue,
};

use super::expression::bare;
use super::names::Scope;
use super::text::{Text, emit};
use super::types::literal;
use super::variables::is_read_only;
use super::{Writer, inexpressible};
use crate::base::error::{Result, listed};

/// A longer expression gets a variable, which keeps lines short and nesting shallow.
const LONGEST_INLINE: usize = 80;

/// A function being written.
pub(super) struct Body<'a> {
    pub writer: &'a Writer<'a>,
    pub function: &'a Function,
    pub info: &'a FunctionInfo,
    pub arguments: Vec<String>,
    pub locals: HashMap<Handle<LocalVariable>, String>,
    /// The expressions that C++ variables hold. The rest are written where they are used.
    pub held: IndexMap<Handle<Expression>, String>,
    /// Loads that are yet to be written, and must be before memory can change.
    pub due: Vec<Handle<Expression>>,
    /// The statement that `continue` is in the innermost loop.
    next_pass: String,
    pub labels: usize,
    /// Whether the mask of active lanes is [kept](super::convergence) here.
    pub is_tracked: bool,
    /// The labels where lanes that have parted meet again, from the outermost.
    pub meetings: Vec<usize>,
    scope: Scope,
    pub out: &'a mut Text,
}

impl<'a> Body<'a> {
    pub fn new(
        writer: &'a Writer<'a>,
        function: &'a Function,
        info: &'a FunctionInfo,
        out: &'a mut Text,
    ) -> Self {
        let mut scope = writer.names.scope.clone();
        let arguments = function.arguments.iter().map(|it| scope.declare(it.name.as_deref()));
        let arguments = arguments.collect();
        let locals = function.local_variables.iter();
        let locals = locals.map(|(handle, it)| (handle, scope.declare(it.name.as_deref())));
        Self {
            writer,
            function,
            info,
            arguments,
            locals: locals.collect(),
            held: IndexMap::new(),
            due: Vec::new(),
            next_pass: String::new(),
            labels: 0,
            is_tracked: false,
            meetings: Vec::new(),
            scope,
            out,
        }
    }

    pub fn write(mut self, name: &str) -> Result<()> {
        let Self { writer, function, .. } = self;
        let result = function.result.as_ref();
        let result = result.map_or(Ok("void".into()), |it| writer.type_name(it.ty))?;
        let arguments = function.arguments.iter().zip(&self.arguments);
        let arguments = arguments.map(|(it, name)| Ok(writer.type_name(it.ty)? + " " + name));
        let is_collective = writer.collectives.is_in(&function.body);
        let mask = is_collective.then(|| Ok("subgroup active".into()));
        let arguments = listed(mask.into_iter().chain(arguments).collect::<Result<Vec<_>>>()?);
        self.out.gap();
        self.out.open(format_args!("WGSL_FN {result} {name}({arguments})"));
        // In a trusted kernel the whole subgroup takes part in every operation.
        if is_collective && !writer.module.is_trusted {
            self.begin_tracking(&result);
        }
        for (handle, local) in function.local_variables.iter() {
            let value = local.init.map_or(Ok("{}".into()), |init| self.whole(init))?;
            emit!(self.out, "{} {} = {value};", writer.type_name(local.ty)?, self.locals[&handle]);
        }
        match &function.body[..] {
            [rest @ .., Statement::Return { value: None }] if function.result.is_none() => {
                self.block(rest)?;
            }
            all => self.block(all)?,
        }
        if self.is_tracked && function.result.is_some() {
            // No lane gets here, but C++ cannot tell.
            emit!(self.out, "return result;");
        }
        self.out.close("");
        Ok(())
    }

    pub fn block(&mut self, statements: &[Statement]) -> Result<()> {
        statements.iter().try_for_each(|statement| match self.is_tracked {
            true => self.tracked(statement),
            false => self.plain(statement),
        })
    }

    /// Finishes a block that has been opened.
    pub fn rest_of_block(&mut self, statements: &[Statement]) -> Result<()> {
        self.block(statements)?;
        self.settle()?;
        self.out.close("");
        Ok(())
    }

    pub fn open(&mut self, head: &str) -> Result<()> {
        self.settle()?;
        self.out.open(head);
        Ok(())
    }

    /// Writes a statement that may change memory or leave the block.
    pub fn effect(&mut self, statement: impl AsRef<str>) -> Result<()> {
        self.settle()?;
        emit!(self.out, "{};", statement.as_ref());
        Ok(())
    }

    pub fn plain(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::Emit(range) => range.clone().try_for_each(|it| self.evaluate(it)),
            Statement::Block(block) => {
                self.open("")?;
                self.rest_of_block(block)
            }
            Statement::If { condition, accept, reject } => self.branch(*condition, accept, reject),
            Statement::Switch { selector, cases } => self.switch(*selector, cases),
            Statement::Loop { body, continuing, break_if } => {
                self.repeat(body, continuing, *break_if)
            }
            Statement::Break => self.effect("break"),
            Statement::Continue => self.effect(self.next_pass.clone()),
            Statement::Return { value: Some(value) } => {
                let value = self.whole(*value)?;
                self.effect(format!("return {value}"))
            }
            // naga ends even unreachable paths with this.
            Statement::Return { value: None } => {
                self.effect(if self.function.result.is_some() { "return {}" } else { "return" })
            }
            // This orders a block's accesses to global memory too.
            Statement::ControlBarrier(_) => self.effect("__syncthreads()"),
            Statement::Store { pointer, value } => {
                let (place, value) = (self.place(*pointer)?, self.whole(*value)?);
                self.effect(place.only_within(&if self.is_atomic(*pointer) {
                    format!("atomicStore({place}, {value})")
                } else {
                    format!("{place} = {value}")
                }))
            }
            Statement::Atomic { pointer, fun, value, result } => {
                self.atomic(*pointer, *fun, *value, *result)
            }
            Statement::WorkGroupUniformLoad { pointer, result } => {
                let place = self.place(*pointer)?;
                self.settle()?;
                self.hold(*result, &format!("workgroupUniformLoad({place})"))
            }
            Statement::Call { function, arguments, result } => {
                let name = &self.writer.names.functions[function];
                let mask = self.writer.collectives.contains(*function).then(|| "active".into());
                let call =
                    format!("{name}({})", listed(mask.into_iter().chain(self.wholes(arguments)?)));
                self.settle()?;
                match result {
                    Some(result) => self.hold(*result, &call),
                    None => self.effect(call),
                }
            }
            Statement::SubgroupBallot { .. }
            | Statement::SubgroupCollectiveOperation { .. }
            | Statement::SubgroupGather { .. } => self.subgroup_operation(statement),
            Statement::CooperativeStore { target, data } => {
                let (matrix, place) = (self.value(*target)?, self.matrix_in_memory(*data)?);
                self.effect(format!("{matrix}.store({place})"))
            }
            other => Err(inexpressible(other)),
        }
    }

    fn branch(&mut self, test: Handle<Expression>, accept: &Block, reject: &Block) -> Result<()> {
        // How naga tests the condition of a `for` or a `while`.
        if accept.is_empty() {
            let test = self.value(test)?;
            self.open(&format!("if (!{test})"))?;
            return self.rest_of_block(reject);
        }
        let test = self.whole(test)?;
        self.open(&format!("if ({test})"))?;
        self.block(accept)?;
        if !reject.is_empty() {
            self.settle()?;
            self.out.reopen("else");
        }
        self.rest_of_block(reject)
    }

    fn switch(&mut self, selector: Handle<Expression>, cases: &[SwitchCase]) -> Result<()> {
        let selector = self.whole(selector)?;
        self.open(&format!("switch ({selector})"))?;
        for case in cases {
            let label = Self::case_label(case)?;
            if case.fall_through && case.body.is_empty() {
                self.out.line(label);
                continue;
            }
            self.open(&label)?;
            self.block(&case.body)?;
            let ends = case.fall_through || case.body.last().is_some_and(|it| it.is_terminator());
            self.rest_of_block(if ends { &[] } else { &[Statement::Break] })?;
        }
        self.rest_of_block(&[])
    }

    pub fn case_label(case: &SwitchCase) -> Result<String> {
        Ok(match case.value {
            SwitchValue::I32(value) => format!("case {}:", literal(naga::Literal::I32(value))?),
            SwitchValue::U32(value) => format!("case {value}u:"),
            SwitchValue::Default => "default:".into(),
        })
    }

    fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Handle<Expression>>,
    ) -> Result<()> {
        self.open("WGSL_LOOP")?;
        let outer = std::mem::replace(&mut self.next_pass, "continue".into());
        let has_epilogue = !continuing.is_empty() || break_if.is_some();
        match body.iter().position(continues).filter(|_| has_epilogue) {
            // `continuing` may use what is declared before the first `continue`. The rest goes in
            // a block of its own, because a `goto` cannot pass a declaration.
            Some(first) => {
                self.labels += 1;
                let label = format!("continuing{}", self.labels);
                self.next_pass = format!("goto {label}");
                self.block(&body[..first])?;
                self.open("")?;
                let visible = self.held.len();
                self.rest_of_block(&body[first..])?;
                self.held.truncate(visible);
                emit!(self.out, "{label}:;");
            }
            None => self.block(body)?,
        }
        self.block(continuing)?;
        if let Some(test) = break_if {
            let test = self.whole(test)?;
            self.effect(format!("if ({test}) break"))?;
        }
        self.next_pass = outer;
        self.rest_of_block(&[])
    }

    fn atomic(
        &mut self,
        pointer: Handle<Expression>,
        function: AtomicFunction,
        value: Handle<Expression>,
        result: Option<Handle<Expression>>,
    ) -> Result<()> {
        let (place, value) = (self.place(pointer)?, self.whole(value)?);
        let ty = result.map(|result| self.type_of(result)).transpose()?.unwrap_or_default();
        let plain = |name| format!("atomic{name}(&{place}, {value})");
        let call = match function {
            AtomicFunction::Add => plain("Add"),
            AtomicFunction::Subtract => plain("Sub"),
            AtomicFunction::And => plain("And"),
            AtomicFunction::InclusiveOr => plain("Or"),
            AtomicFunction::ExclusiveOr => plain("Xor"),
            AtomicFunction::Min => plain("Min"),
            AtomicFunction::Max => plain("Max"),
            AtomicFunction::Exchange { compare: None } => plain("Exch"),
            AtomicFunction::Exchange { compare: Some(compare) } => {
                format!("atomicCompareExchange<{ty}>({place}, {}, {value})", self.whole(compare)?)
            }
        };
        self.settle()?;
        match result {
            Some(result) => self.hold(result, &place.or_zero(&call, &ty)),
            None => self.effect(place.only_within(&call)),
        }
    }

    /// Gives an expression a variable now, or leaves it to be written at its one use.
    fn evaluate(&mut self, handle: Handle<Expression>) -> Result<()> {
        let is_shared = self.info[handle].ref_count != 1
            || self.function.named_expressions.contains_key(&handle)
            // A whole subgroup computes it, and so must do that here.
            || matches!(self.inner(handle), naga::TypeInner::CooperativeMatrix { .. });
        let expression = &self.function.expressions[handle];
        if self.inner(handle).pointer_space().is_some() {
            // Such an index is written twice: to check it, and to use it.
            if let Expression::Access { base, index } = *expression
                && self.is_span(base)
                && !self.is_simple(index)
            {
                let value = self.value(index)?;
                self.hold(index, &value)?;
            }
            return if is_shared { self.settle() } else { Ok(()) };
        }

        let loaded = match *expression {
            Expression::Load { pointer } => Some(pointer),
            _ => None,
        };
        let due = self.due.clone();
        let value = self.value(handle)?;
        if is_shared || value.len() > LONGEST_INLINE || loaded.is_some_and(|it| self.is_atomic(it))
        {
            return self.hold(handle, &value);
        }
        self.due = due;
        let space = loaded.and_then(|pointer| self.inner(pointer).pointer_space());
        self.due.extend(space.filter(|&space| !is_read_only(space)).map(|_| handle));
        Ok(())
    }

    fn is_simple(&self, handle: Handle<Expression>) -> bool {
        self.held.contains_key(&handle) || self.function.expressions[handle].needs_pre_emit()
    }

    /// Performs the loads that are due.
    pub fn settle(&mut self) -> Result<()> {
        while let Some(load) = self.due.pop() {
            let value = self.value(load)?;
            self.hold(load, &value)?;
        }
        Ok(())
    }

    pub fn hold(&mut self, handle: Handle<Expression>, value: &str) -> Result<()> {
        let name = match self.function.named_expressions.get(&handle) {
            Some(name) => self.scope.declare(Some(name)),
            None => format!("t{}", handle.index()),
        };
        emit!(self.out, "const {} {name} = {};", self.type_of(handle)?, bare(value));
        self.held.insert(handle, name);
        Ok(())
    }
}

/// Whether a statement can continue the loop that it is in.
pub(super) fn continues(statement: &Statement) -> bool {
    let within = |block: &Block| block.iter().any(continues);
    match statement {
        Statement::Continue => true,
        Statement::Block(block) => within(block),
        Statement::If { accept, reject, .. } => within(accept) || within(reject),
        Statement::Switch { cases, .. } => cases.iter().any(|case| within(&case.body)),
        _ => false,
    }
}
