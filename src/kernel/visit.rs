//! Walking the parts of naga's IR that a compute kernel can have.

use naga::proc::{ResolveContext, TypeResolution};
use naga::{AtomicFunction, Block, Expression, Function, Handle, Range, Span, Statement};

use super::subgroups::id_of;
use crate::base::error::{Error, Result, unsupported};

/// Every function, with the entry points last.
pub(super) fn functions(module: &naga::Module) -> impl Iterator<Item = &Function> {
    let entries = module.entry_points.iter().map(|it| &it.function);
    module.functions.iter().map(|(_, it)| it).chain(entries)
}

/// The blocks that are directly within `statement`.
pub(super) fn blocks(statement: &Statement) -> impl Iterator<Item = &Block> {
    let (blocks, cases) = match statement {
        Statement::Block(inner) => ([Some(inner), None], &[][..]),
        Statement::If { accept: first, reject: second, .. }
        | Statement::Loop { body: first, continuing: second, .. } => {
            ([Some(first), Some(second)], &[][..])
        }
        Statement::Switch { cases, .. } => ([None, None], &cases[..]),
        _ => ([None, None], &[][..]),
    };
    blocks.into_iter().flatten().chain(cases.iter().map(|case| &case.body))
}

/// The place of the first statement within `block` that `is_wanted`.
pub(super) fn find_statement(
    block: &Block,
    is_wanted: &dyn Fn(&Statement) -> bool,
) -> Option<Span> {
    block.span_iter().find_map(|(statement, &span)| match is_wanted(statement) {
        true => Some(span),
        false => blocks(statement).find_map(|inner| find_statement(inner, is_wanted)),
    })
}

/// The types of a function's expressions, up to the first that has none. The function need not be valid.
pub(super) struct Types(Vec<TypeResolution>);

impl Types {
    pub fn of(module: &naga::Module, function: &Function) -> Self {
        let context =
            ResolveContext::with_locals(module, &function.local_variables, &function.arguments);
        let mut types: Vec<TypeResolution> = Vec::new();
        for (_, expression) in function.expressions.iter() {
            let Ok(ty) = context.resolve(expression, |it| Ok(&types[it.index()])) else { break };
            types.push(ty);
        }
        Self(types)
    }

    pub fn get(&self, expression: Handle<Expression>) -> Option<&TypeResolution> {
        self.0.get(expression.index())
    }
}

/// Calls `visit` on `body` and then on every block within it. This does not recurse, so `visit` may.
pub(super) fn for_each_block(
    body: &mut Block,
    visit: &mut dyn FnMut(&mut Block) -> Result<()>,
) -> Result<()> {
    let mut pending = vec![body];
    while let Some(block) = pending.pop() {
        visit(block)?;
        for statement in block.iter_mut() {
            match statement {
                Statement::Block(inner) => pending.push(inner),
                Statement::If { accept: first, reject: second, .. }
                | Statement::Loop { body: first, continuing: second, .. } => {
                    pending.extend([first, second]);
                }
                Statement::Switch { cases, .. } => {
                    cases.iter_mut().for_each(|case| pending.push(&mut case.body));
                }
                _ => {}
            }
        }
    }
    Ok(())
}

/// The new handle of each of a function's expressions, by the index of its old one.
///
/// Its methods refuse what no kernel may have, such as a load from a texture.
#[derive(Default)]
pub(super) struct Renumbering(pub Vec<Handle<Expression>>);

impl Renumbering {
    pub fn apply(&self, handle: &mut Handle<Expression>) {
        *handle = self.0[handle.index()];
    }

    fn apply_to_all(&self, handles: &mut [Option<&mut Handle<Expression>>]) {
        handles.iter_mut().flatten().for_each(|handle| self.apply(handle));
    }

    pub fn expression(&self, expression: &mut Expression) -> Result<()> {
        use Expression as E;
        match expression {
            E::Literal(_)
            | E::Constant(_)
            | E::Override(_)
            | E::ZeroValue(_)
            | E::FunctionArgument(_)
            | E::GlobalVariable(_)
            | E::LocalVariable(_)
            | E::CallResult(_)
            | E::AtomicResult { .. }
            | E::SubgroupBallotResult
            | E::SubgroupOperationResult { .. }
            | E::WorkGroupUniformLoadResult { .. } => {}
            E::AccessIndex { base: a, .. }
            | E::Splat { value: a, .. }
            | E::Swizzle { vector: a, .. }
            | E::Load { pointer: a }
            | E::Unary { expr: a, .. }
            | E::Relational { argument: a, .. }
            | E::As { expr: a, .. }
            | E::Bitcast { expr: a, .. }
            | E::ArrayLength(a) => self.apply(a),
            E::Access { base: a, index: b } | E::Binary { left: a, right: b, .. } => {
                self.apply_to_all(&mut [Some(a), Some(b)]);
            }
            E::Select { condition, accept, reject } => {
                self.apply_to_all(&mut [Some(condition), Some(accept), Some(reject)]);
            }
            E::Math { arg, arg1, arg2, arg3, .. } => {
                self.apply_to_all(&mut [Some(arg), arg1.as_mut(), arg2.as_mut(), arg3.as_mut()]);
            }
            E::Compose { components, .. } => components.iter_mut().for_each(|it| self.apply(it)),
            _ => return Err(foreign()),
        }
        Ok(())
    }

    /// Leaves the blocks within the statement alone.
    pub fn statement(&self, statement: &mut Statement) -> Result<()> {
        use Statement as S;
        match statement {
            S::Block(_) | S::Break | S::Continue | S::Kill => {}
            S::ControlBarrier(_) | S::MemoryBarrier(_) => {}
            S::Emit(range) => {
                if let Some((first, last)) = range.first_and_last() {
                    *range = Range::new_from_bounds(self.0[first.index()], self.0[last.index()]);
                }
            }
            S::If { condition: a, .. } | S::Switch { selector: a, .. } => self.apply(a),
            S::Loop { break_if: a, .. } | S::Return { value: a } => {
                self.apply_to_all(&mut [a.as_mut()]);
            }
            S::Store { pointer, value: a } | S::WorkGroupUniformLoad { pointer, result: a } => {
                self.apply_to_all(&mut [Some(pointer), Some(a)]);
            }
            S::Atomic { pointer, fun, value, result } => {
                let compared = match fun {
                    AtomicFunction::Exchange { compare } => compare.as_mut(),
                    _ => None,
                };
                self.apply_to_all(&mut [Some(pointer), compared, Some(value), result.as_mut()]);
            }
            S::SubgroupBallot { predicate, result } => {
                self.apply_to_all(&mut [predicate.as_mut(), Some(result)]);
            }
            S::SubgroupCollectiveOperation { argument, result, .. } => {
                self.apply_to_all(&mut [Some(argument), Some(result)]);
            }
            S::SubgroupGather { mode, argument, result } => {
                self.apply_to_all(&mut [id_of(mode), Some(argument), Some(result)]);
            }
            S::Call { arguments, result, .. } => {
                arguments.iter_mut().chain(result).for_each(|it| self.apply(it));
            }
            _ => return Err(foreign()),
        }
        Ok(())
    }
}

fn foreign() -> Error {
    unsupported!("textures, samplers and graphics are not supported")
}
