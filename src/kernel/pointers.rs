//! WGSL's `unrestricted_pointer_parameters`, rewritten as core WGSL.
//!
//! Core WGSL passes a function only the whole of a `function` or `private` variable. naga refuses
//! pointers to other address spaces, and its SPIR-V writer panics at a pointer to a member or an
//! element. So a function that takes pointers is copied for each way in which it is called. The copy
//! is passed the local variable and the indices, if any, and forms the pointer for itself:
//!
//! ```wgsl
//! fn bump(p: ptr<function, f32>) { *p += 1; }
//! bump(&cells[i].heat);
//! // becomes
//! fn bump(whole: ptr<function, Cells>, i: u32) { let p = &(*whole)[i].heat; *p += 1; }
//! bump(&cells, u32(i));
//! ```

use std::mem::take;

use naga::proc::any_statement;
use naga::{
    AddressSpace, Arena, Block, Expression, Function, FunctionArgument, GlobalVariable, Handle,
    Range, Scalar, Span, Statement, Type, TypeInner,
};

use super::module::{located, position};
use super::visit::{Renumbering, for_each_block, functions};
use crate::base::error::{Result, unsupported};
use crate::base::limits::wgsl::{MAX_CALL_DEPTH, MAX_FUNCTION_COPIES, MAX_WORDS};

/// Rewrites the module if it needs that, and says whether it did. Only the entry point `entry` and
/// the functions that it calls are then left.
pub(super) fn specialise(source: &str, module: &mut naga::Module, entry: &str) -> Result<bool> {
    if is_core(module) {
        return Ok(false);
    }
    let mut entry_points = take(&mut module.entry_points);
    entry_points.retain(|it| it.name == entry);
    let originals = module.functions.take();
    let mut specialiser = Specialiser { source, module, originals, copies: Vec::new(), size: 0 };
    for entry_point in &mut entry_points {
        specialiser.redirect_calls(&mut entry_point.function, 0)?;
    }
    module.entry_points = entry_points;
    Ok(true)
}

fn is_core(module: &naga::Module) -> bool {
    let space = |parameter: &FunctionArgument| module.types[parameter.ty].inner.pointer_space();
    let takes_shared_memory = |function: &Function| {
        let mut spaces = function.arguments.iter().filter_map(space);
        spaces.any(|it| !matches!(it, AddressSpace::Function | AddressSpace::Private))
    };
    let passes_a_part = |caller: &Function| {
        any_statement(&caller.body, &mut |statement| {
            let Statement::Call { function, arguments, .. } = statement else { return false };
            module.functions[*function].arguments.iter().zip(arguments).any(|(parameter, &it)| {
                use Expression::{Access, AccessIndex};
                space(parameter).is_some()
                    && matches!(caller.expressions[it], Access { .. } | AccessIndex { .. })
            })
        })
    };
    !functions(module).any(|it| takes_shared_memory(it) || passes_a_part(it))
}

/// How a pointer is formed.
#[derive(PartialEq)]
struct Path {
    root: Root,
    /// The members and indices that lead from the root. `None` is an index found at run time.
    steps: Vec<Option<u32>>,
}

#[derive(PartialEq)]
enum Root {
    Global(Handle<GlobalVariable>),
    /// A variable of some caller, which is passed whole as a pointer of this type.
    Passed(Handle<Type>),
}

/// A function, and the path of each argument that is a pointer.
type Signature = (Handle<Function>, Vec<Option<Path>>);

struct Specialiser<'a> {
    source: &'a str,
    /// Its functions are the copies made so far.
    module: &'a mut naga::Module,
    originals: Arena<Function>,
    copies: Vec<(Signature, Handle<Function>)>,
    /// The expressions and statements in all the copies.
    size: usize,
}

impl Specialiser<'_> {
    /// Has `caller`, which is `depth` calls from the entry point, call the copies that suit it.
    fn redirect_calls(&mut self, caller: &mut Function, depth: usize) -> Result<()> {
        let mut body = take(&mut caller.body);
        for_each_block(&mut body, &mut |block| {
            self.size += block.len();
            for (mut statement, span) in take(block).span_into_iter() {
                if let Statement::Call { function, arguments, result } = &mut statement {
                    let paths = self.split_pointers(caller, *function, arguments, block, span)?;
                    *function = self.copy_for((*function, paths), depth, span)?;
                    if let Some(result) = *result {
                        caller.expressions[result] = Expression::CallResult(*function);
                    }
                }
                block.push(statement, span);
            }
            Ok(())
        })?;
        caller.body = body;
        Ok(())
    }

    /// Replaces each pointer among `arguments` by the values that its path needs. They are computed
    /// at the end of `block`.
    fn split_pointers(
        &mut self,
        caller: &mut Function,
        callee: Handle<Function>,
        arguments: &mut Vec<Handle<Expression>>,
        block: &mut Block,
        span: Span,
    ) -> Result<Vec<Option<Path>>> {
        let parameters = &self.originals[callee].arguments;
        if parameters.len() != arguments.len() {
            return Err(located(self.source, span, "this call has the wrong number of arguments"));
        }
        let mut paths = Vec::new();
        for (parameter, mut argument) in parameters.iter().zip(take(arguments)) {
            if self.module.types[parameter.ty].inner.pointer_space().is_none() {
                arguments.push(argument);
                paths.push(None);
                continue;
            }
            // The path is walked from its end, so each value goes before those found so far.
            let (first, mut steps) = (arguments.len(), Vec::new());
            let root = loop {
                match caller.expressions[argument] {
                    Expression::AccessIndex { base, index } => {
                        steps.insert(0, Some(index));
                        argument = base;
                    }
                    Expression::Access { base, index } => {
                        let unsigned = Expression::As { expr: index, target: Scalar::U32 };
                        arguments.insert(first, emit(caller, block, unsigned, span));
                        steps.insert(0, None);
                        argument = base;
                    }
                    Expression::GlobalVariable(global) => break Root::Global(global),
                    Expression::FunctionArgument(index) => {
                        break Root::Passed(caller.arguments[index as usize].ty);
                    }
                    Expression::LocalVariable(local) => {
                        let base = caller.local_variables[local].ty;
                        let pointer = TypeInner::Pointer { base, space: AddressSpace::Function };
                        break Root::Passed(add_type(self.module, pointer));
                    }
                    _ => {
                        return Err(located(
                            self.source,
                            span,
                            "a pointer must lead to a variable",
                        ));
                    }
                }
            };
            if let Root::Passed(_) = root {
                arguments.insert(first, argument);
            }
            paths.push(Some(Path { root, steps }));
        }
        Ok(paths)
    }

    /// The copy for `signature`, made now if the call at `span` is the first to need it.
    fn copy_for(
        &mut self,
        signature: Signature,
        depth: usize,
        span: Span,
    ) -> Result<Handle<Function>> {
        if let Some((_, copy)) = self.copies.iter().find(|(known, _)| *known == signature) {
            return Ok(*copy);
        }
        let source = self.source;
        if depth == MAX_CALL_DEPTH {
            let message = format!("calls are nested more than {MAX_CALL_DEPTH} deep");
            return Err(located(source, span, &message));
        }
        if self.copies.len() >= MAX_FUNCTION_COPIES || self.size > MAX_WORDS {
            let place = position(source, span);
            return Err(unsupported!(
                "{place}functions are called with too many different pointers"
            ));
        }

        let mut copy = self.originals[signature.0].clone();
        let declared = self.originals.get_span(signature.0);
        let index_type = add_type(self.module, TypeInner::Scalar(Scalar::U32));
        form_pointers(&mut copy, &signature.1, index_type, declared)
            .map_err(|error| unsupported!("{}{error}", position(source, declared)))?;
        self.size += copy.expressions.len();
        // naga wants a function to come after those that it calls.
        self.redirect_calls(&mut copy, depth + 1)?;
        let copy = self.module.functions.append(copy, declared);
        self.copies.push((signature, copy));
        Ok(copy)
    }
}

/// Has `function` take the values of `paths` in place of pointers, and start by forming those.
fn form_pointers(
    function: &mut Function,
    paths: &[Option<Path>],
    index_type: Handle<Type>,
    span: Span,
) -> Result<()> {
    let (mut expressions, mut body) = (function.expressions.take(), take(&mut function.body));
    let (mut prologue, mut arguments) = (Block::new(), Vec::new());
    for (FunctionArgument { name, ty, .. }, path) in
        take(&mut function.arguments).into_iter().zip(paths)
    {
        let mut value = match path {
            None => add_parameter(function, name, ty, span),
            Some(Path { root: Root::Passed(ty), .. }) => add_parameter(function, name, *ty, span),
            Some(Path { root: Root::Global(global), .. }) => {
                function.expressions.append(Expression::GlobalVariable(*global), span)
            }
        };
        for step in path.iter().flat_map(|path| &path.steps) {
            let access = match *step {
                Some(index) => Expression::AccessIndex { base: value, index },
                None => {
                    let index = add_parameter(function, None, index_type, span);
                    Expression::Access { base: value, index }
                }
            };
            value = emit(function, &mut prologue, access, span);
        }
        arguments.push(value);
    }

    // An expression must come after its operands, so the old ones move up behind the new.
    let mut renumbering = Renumbering::default();
    for (_, mut expression, span) in expressions.drain() {
        renumbering.expression(&mut expression)?;
        renumbering.0.push(match expression {
            Expression::FunctionArgument(index) => arguments[index as usize],
            other => function.expressions.append(other, span),
        });
    }
    for (mut handle, name) in take(&mut function.named_expressions) {
        renumbering.apply(&mut handle);
        function.named_expressions.insert(handle, name);
    }
    for (_, local) in function.local_variables.iter_mut() {
        local.init.iter_mut().for_each(|init| renumbering.apply(init));
    }
    for_each_block(&mut body, &mut |block| {
        block.iter_mut().try_for_each(|statement| renumbering.statement(statement))
    })?;
    prologue.extend_block(body);
    function.body = prologue;
    Ok(())
}

fn add_parameter(
    function: &mut Function,
    name: Option<String>,
    ty: Handle<Type>,
    span: Span,
) -> Handle<Expression> {
    let argument = Expression::FunctionArgument(function.arguments.len() as u32);
    function.arguments.push(FunctionArgument { name, ty, binding: None });
    function.expressions.append(argument, span)
}

fn add_type(module: &mut naga::Module, inner: TypeInner) -> Handle<Type> {
    module.types.insert(Type { name: None, inner }, Span::UNDEFINED)
}

/// Adds an expression to `function`, which is evaluated at the end of `block`.
fn emit(
    function: &mut Function,
    block: &mut Block,
    expression: Expression,
    span: Span,
) -> Handle<Expression> {
    let handle = function.expressions.append(expression, span);
    block.push(Statement::Emit(Range::new_from_bounds(handle, handle)), span);
    handle
}
