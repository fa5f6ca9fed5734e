//! WGSL's uniformity analysis, which naga does not enforce: every invocation of a workgroup must
//! reach a barrier together.
//!
//! This interprets the entry point over one bit per value: whether it may differ between
//! invocations. Control flow has such a bit too. As in WGSL's rules, it comes together again after
//! a statement only if that statement cannot be left by `return`, `break` or `continue`.

use std::collections::HashMap;
use std::rc::Rc;

use naga::{
    AddressSpace, Binding, Block, BuiltIn, Expression, Function, Handle, Span, Statement,
    StorageAccess, Type, TypeInner,
};

use crate::base::limits::wgsl::{MAX_CALL_DEPTH, MAX_DEPTH};

pub(super) type Violation = (Span, String);

pub(super) fn check(module: &naga::Module) -> Result<(), Violation> {
    let entry = &module.entry_points[0].function;
    let varying = entry.arguments.iter().map(|it| input_varies(module, it.binding.as_ref(), it.ty));
    let call = Call {
        divergent: false,
        arguments: varying.collect(),
        pointees: vec![false; entry.arguments.len()],
    };
    Analysis { module, known: HashMap::new(), depth: 0, blocks: 0 }.function(entry, &call).map(drop)
}

/// A structure of inputs varies if any member does.
fn input_varies(module: &naga::Module, binding: Option<&Binding>, ty: Handle<Type>) -> bool {
    match (binding, &module.types[ty].inner) {
        (None, TypeInner::Struct { members, .. }) => {
            members.iter().any(|it| input_varies(module, it.binding.as_ref(), it.ty))
        }
        _ => !matches!(
            binding,
            Some(Binding::BuiltIn(
                BuiltIn::WorkGroupId
                    | BuiltIn::NumWorkGroups
                    | BuiltIn::SubgroupSize
                    | BuiltIn::NumSubgroups
            ))
        ),
    }
}

/// What varies on entry to a function.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Call {
    divergent: bool,
    arguments: Vec<bool>,
    /// For each argument that is a pointer, what it points to.
    pointees: Vec<bool>,
}

/// What varies on return.
#[derive(Clone)]
struct Return {
    value: bool,
    pointees: Vec<bool>,
}

struct Analysis<'a> {
    module: &'a naga::Module,
    /// By depth too, so that no route to a function escapes the limit.
    known: HashMap<(Handle<Function>, Call, usize), Return>,
    depth: usize,
    /// Those around the current statement, in all the calls that lead to it.
    blocks: usize,
}

impl<'a> Analysis<'a> {
    fn function(&mut self, function: &'a Function, call: &Call) -> Result<Return, Violation> {
        let mut values = vec![false; function.expressions.len()];
        for (handle, expression) in function.expressions.iter() {
            if let Expression::FunctionArgument(index) = *expression {
                values[handle.index()] = call.arguments[index as usize];
            }
        }
        let mut variables = Bits::new(call.pointees.len() + function.local_variables.len());
        call.pointees.iter().enumerate().for_each(|(index, &varies)| variables.set(index, varies));
        let mut body =
            Body { analysis: self, function, values, result: false, loop_heads: HashMap::new() };
        let exits = body.block(&function.body, State { divergent: call.divergent, variables })?;
        let pointees = match join(exits.next, exits.returns) {
            Some(last) => (0..call.pointees.len()).map(|it| last.variables.get(it)).collect(),
            None => call.pointees.clone(),
        };
        Ok(Return { value: body.result, pointees })
    }

    fn call(
        &mut self,
        function: Handle<Function>,
        call: Call,
        span: Span,
    ) -> Result<Return, Violation> {
        let key = (function, call, self.depth);
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        if self.depth == MAX_CALL_DEPTH {
            return Err((span, format!("calls are nested more than {MAX_CALL_DEPTH} deep")));
        }
        self.depth += 1;
        let returned = self.function(&self.module.functions[function], &key.1)?;
        self.depth -= 1;
        self.known.insert(key, returned.clone());
        Ok(returned)
    }
}

/// What varies at one point in a function.
#[derive(Clone, PartialEq)]
struct State {
    divergent: bool,
    /// The arguments' pointees, then the local variables.
    variables: Bits,
}

/// A state is copied at every branch, and a long function has thousands of variables and branches. So
/// states share their bits, in chunks, until one of them is changed.
#[derive(Clone, PartialEq)]
struct Bits(Rc<Vec<Rc<[u64; Bits::CHUNK / 64]>>>);

impl Bits {
    const CHUNK: usize = 2048;

    fn new(len: usize) -> Self {
        let zeros = Rc::new([0; Self::CHUNK / 64]);
        Self(Rc::new(vec![zeros; len.div_ceil(Self::CHUNK)]))
    }

    fn get(&self, index: usize) -> bool {
        self.0[index / Self::CHUNK][index % Self::CHUNK / 64] >> (index % 64) & 1 == 1
    }

    fn set(&mut self, index: usize, value: bool) {
        if self.get(index) != value {
            let chunk = Rc::make_mut(&mut Rc::make_mut(&mut self.0)[index / Self::CHUNK]);
            chunk[index % Self::CHUNK / 64] ^= 1 << (index % 64);
        }
    }

    fn include(&mut self, other: &Self) {
        for (index, theirs) in other.0.iter().enumerate() {
            if !Rc::ptr_eq(&self.0[index], theirs) {
                let ours = Rc::make_mut(&mut Rc::make_mut(&mut self.0)[index]);
                ours.iter_mut().zip(**theirs).for_each(|(ours, theirs)| *ours |= theirs);
            }
        }
    }
}

/// Where two paths meet. `None` is a path that is never taken.
fn join(a: Option<State>, b: Option<State>) -> Option<State> {
    let (mut a, b) = match (a, b) {
        (Some(a), Some(b)) => (a, b),
        (a, b) => return a.or(b),
    };
    a.divergent |= b.divergent;
    a.variables.include(&b.variables);
    Some(a)
}

/// The state on each way out of a statement.
#[derive(Default)]
struct Exits {
    next: Option<State>,
    breaks: Option<State>,
    continues: Option<State>,
    returns: Option<State>,
}

impl Exits {
    fn next(state: State) -> Self {
        Self { next: Some(state), ..Self::default() }
    }

    fn or(self, other: Self) -> Self {
        Self {
            next: join(self.next, other.next),
            breaks: join(self.breaks, other.breaks),
            continues: join(self.continues, other.continues),
            returns: join(self.returns, other.returns),
        }
    }

    /// Ends a compound statement that began with control flow as `before`.
    fn reconverged(mut self, before: bool) -> Self {
        let escapes = [&self.breaks, &self.continues, &self.returns].map(Option::as_ref);
        let some_escaped = escapes.into_iter().flatten().any(|state| state.divergent);
        if let Some(next) = &mut self.next {
            next.divergent = match escapes {
                [None, None, None] => before,
                _ => next.divergent || some_escaped,
            };
        }
        self
    }
}

/// Where a pointer leads.
enum Root {
    Variable(usize),
    Global(AddressSpace),
}

struct Body<'a, 'b> {
    analysis: &'b mut Analysis<'a>,
    function: &'a Function,
    /// Whether each expression varies. For a pointer, whether its indices do.
    values: Vec<bool>,
    result: bool,
    /// Kept between visits, so that nested loops do not each start their search afresh.
    loop_heads: HashMap<*const Block, State>,
}

impl Body<'_, '_> {
    fn block(&mut self, block: &Block, state: State) -> Result<Exits, Violation> {
        let mut exits = Exits::next(state);
        for (statement, &span) in block.span_iter() {
            let Some(state) = exits.next.take() else { break };
            if self.analysis.blocks == MAX_DEPTH {
                return Err((span, format!("blocks and calls nest over {MAX_DEPTH} deep")));
            }
            self.analysis.blocks += 1;
            exits = exits.or(self.statement(statement, span, state)?);
            self.analysis.blocks -= 1;
        }
        Ok(exits)
    }

    fn statement(
        &mut self,
        statement: &Statement,
        span: Span,
        mut state: State,
    ) -> Result<Exits, Violation> {
        const DIVERGENT_BARRIER: &str = "this barrier is in non-uniform control flow: some invocations of a workgroup may not reach it";
        let before = state.divergent;
        match statement {
            Statement::Emit(range) => {
                range
                    .clone()
                    .for_each(|handle| self.values[handle.index()] = self.evaluate(handle, &state));
            }
            Statement::Block(block) => return self.block(block, state),
            Statement::If { condition, accept, reject } => {
                state.divergent |= self.varies(*condition);
                return Ok(self
                    .block(accept, state.clone())?
                    .or(self.block(reject, state)?)
                    .reconverged(before));
            }
            Statement::Switch { selector, cases } => {
                state.divergent |= self.varies(*selector);
                let mut exits = Exits::default();
                // A case with several selectors is empty ones that fall through to its body.
                for case in cases.iter().filter(|case| !case.fall_through) {
                    exits = exits.or(self.block(&case.body, state.clone())?);
                }
                exits.next = join(exits.next.take(), exits.breaks.take());
                return Ok(exits.reconverged(before));
            }
            Statement::Loop { body, continuing, break_if } => {
                return Ok(self.repeat(body, continuing, *break_if, state)?.reconverged(before));
            }
            Statement::Break => return Ok(Exits { breaks: Some(state), ..Exits::default() }),
            Statement::Continue => return Ok(Exits { continues: Some(state), ..Exits::default() }),
            Statement::Return { value } => {
                self.result |= before || value.is_some_and(|value| self.varies(value));
                return Ok(Exits { returns: Some(state), ..Exits::default() });
            }
            Statement::ControlBarrier(_) | Statement::MemoryBarrier(_) if before => {
                return Err((span, DIVERGENT_BARRIER.into()));
            }
            Statement::WorkGroupUniformLoad { pointer, .. } if before || self.varies(*pointer) => {
                return Err((
                    span,
                    "workgroupUniformLoad needs uniform control flow and a uniform pointer".into(),
                ));
            }
            Statement::Store { pointer, value } => {
                self.store(*pointer, self.varies(*value), &mut state)
            }
            // What is the same within each subgroup may still differ between them.
            Statement::SubgroupBallot { result, .. }
            | Statement::SubgroupCollectiveOperation { result, .. }
            | Statement::SubgroupGather { result, .. }
            | Statement::Atomic { result: Some(result), .. } => self.values[result.index()] = true,
            Statement::Call { function, arguments, result } => {
                let call = Call {
                    divergent: before,
                    arguments: arguments.iter().map(|&argument| self.varies(argument)).collect(),
                    pointees: arguments
                        .iter()
                        .map(|&argument| self.pointee_varies(argument, &state))
                        .collect(),
                };
                let returned = self.analysis.call(*function, call, span)?;
                for (&argument, varies) in arguments.iter().zip(returned.pointees) {
                    if let Some(Root::Variable(index)) = self.root(argument) {
                        let rest_varies = !self.is_whole(argument) && state.variables.get(index);
                        state.variables.set(index, varies || rest_varies);
                    }
                }
                result.iter().for_each(|result| self.values[result.index()] = returned.value);
            }
            _ => {}
        }
        Ok(Exits::next(state))
    }

    /// Goes round a loop until no more varies at its head.
    fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Handle<Expression>>,
        entry: State,
    ) -> Result<Exits, Violation> {
        let mut head = join(Some(entry), self.loop_heads.remove(&(body as *const _)));
        loop {
            let state = head.clone().expect("the loop is entered");
            let Exits { next, mut breaks, continues, returns } = self.block(body, state.clone())?;
            let mut again = join(next, continues)
                .map(|it| self.block(continuing, it))
                .transpose()?
                .and_then(|it| it.next);
            if let (Some(condition), Some(again)) = (break_if, &mut again) {
                again.divergent |= self.varies(condition);
                breaks = join(breaks, Some(again.clone()));
            }
            head = join(head, again);
            if head.as_ref() == Some(&state) {
                self.loop_heads.insert(body, state);
                return Ok(Exits { next: breaks, returns, ..Exits::default() });
            }
        }
    }

    fn evaluate(&self, handle: Handle<Expression>, state: &State) -> bool {
        let any =
            |operands: &[Handle<Expression>]| operands.iter().any(|&operand| self.varies(operand));
        match self.function.expressions[handle] {
            Expression::Load { pointer } => {
                self.varies(pointer) || self.pointee_varies(pointer, state)
            }
            Expression::Compose { ref components, .. } => any(components),
            Expression::Access { base: a, index: b }
            | Expression::Binary { left: a, right: b, .. } => any(&[a, b]),
            Expression::Select { condition, accept, reject } => any(&[condition, accept, reject]),
            Expression::Math { arg, arg1, arg2, arg3, .. } => {
                any(&[arg]) || [arg1, arg2, arg3].iter().any(|it| any(it.as_slice()))
            }
            Expression::AccessIndex { base: a, .. }
            | Expression::Splat { value: a, .. }
            | Expression::Swizzle { vector: a, .. }
            | Expression::Unary { expr: a, .. }
            | Expression::Relational { argument: a, .. }
            | Expression::As { expr: a, .. }
            | Expression::Bitcast { expr: a, .. } => any(&[a]),
            _ => false,
        }
    }

    fn varies(&self, handle: Handle<Expression>) -> bool {
        self.values[handle.index()]
    }

    /// Any memory that an invocation could have written counts as varying, private memory too.
    fn pointee_varies(&self, pointer: Handle<Expression>, state: &State) -> bool {
        match self.root(pointer) {
            Some(Root::Variable(index)) => state.variables.get(index),
            Some(Root::Global(space)) => space.access().contains(StorageAccess::STORE),
            None => false,
        }
    }

    fn store(&self, pointer: Handle<Expression>, varies: bool, state: &mut State) {
        if let Some(Root::Variable(index)) = self.root(pointer) {
            let rest_varies = !self.is_whole(pointer) && state.variables.get(index);
            let varies = varies || state.divergent || self.varies(pointer) || rest_varies;
            state.variables.set(index, varies);
        }
    }

    fn is_whole(&self, pointer: Handle<Expression>) -> bool {
        !matches!(
            self.function.expressions[pointer],
            Expression::Access { .. } | Expression::AccessIndex { .. }
        )
    }

    /// `None` for a value that is not a pointer.
    fn root(&self, mut pointer: Handle<Expression>) -> Option<Root> {
        let (module, arguments) = (self.analysis.module, &self.function.arguments);
        loop {
            return Some(match self.function.expressions[pointer] {
                Expression::Access { base, .. } | Expression::AccessIndex { base, .. } => {
                    pointer = base;
                    continue;
                }
                Expression::LocalVariable(local) => Root::Variable(arguments.len() + local.index()),
                Expression::GlobalVariable(global) => {
                    Root::Global(module.global_variables[global].space)
                }
                Expression::FunctionArgument(index) => {
                    match module.types[arguments[index as usize].ty].inner.pointer_space()? {
                        AddressSpace::Function => Root::Variable(index as usize),
                        space => Root::Global(space),
                    }
                }
                _ => return None,
            });
        }
    }
}
