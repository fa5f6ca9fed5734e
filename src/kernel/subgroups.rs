//! WGSL's `subgroups` extension, where naga's differs from it.
//!
//! naga has no `subgroupElect`, takes only a `u32` as an invocation's id, and refuses the ids of
//! subgroups in a workgroup of several dimensions. It also has two forms that no browser has.

use std::mem::take;

use naga::{
    Barrier, Binding, BuiltIn, EntryPoint, Expression, Function, GatherMode, Handle, Literal,
    Range, Scalar, Span, Statement, TypeInner,
};

use super::module::located;
use super::source::{declarations, declared_name, range, without_comments, words};
use super::visit::{Types, find_statement, for_each_block, functions};
use crate::base::error::Result;

/// What a browser must be told at the head of a shader that has subgroup operations. It would
/// otherwise refuse them where only some invocations are active.
#[allow(dead_code, reason = "only the wgpu backend asks")]
pub(crate) const DIRECTIVES: &str = "enable subgroups; diagnostic(off, subgroup_uniformity); ";

const NOT_ENABLED: &str = "subgroups need `enable subgroups;` at the top of the source";

/// `source` with a definition of `subgroupElect` at its end, if it needs one.
pub(super) fn with_elect(source: String, is_enabled: bool) -> Result<String> {
    const NAME: &str = "subgroupElect";
    if !source.contains(NAME) {
        return Ok(source);
    }
    let code = without_comments(&source);
    let declares = |name| declarations(&code).any(|it| declared_name(it) == Some(name));
    let is_call =
        |word: &&str| *word == NAME && code[range(&code, word).end..].trim_start().starts_with('(');
    let Some(call) = words(&code).find(is_call).filter(|_| !declares(NAME)) else {
        return Ok(source);
    };
    let span = Span::from(range(&code, call));
    if !is_enabled {
        return Err(located(&source, span, NOT_ENABLED));
    }
    if declares("subgroupExclusiveAdd") {
        let message = "`subgroupElect` needs the built-in `subgroupExclusiveAdd`, which is hidden";
        return Err(located(&source, span, message));
    }
    Ok(format!(
        "{source}\n@must_use fn {NAME}() -> bool {{ return subgroupExclusiveAdd(1u) == 0u; }}"
    ))
}

/// Refuses what naga takes and a browser does not.
pub(super) fn check(source: &str, module: &naga::Module, is_enabled: bool) -> Result<()> {
    let refuse = |message, is_wrong: &dyn Fn(&Statement) -> bool| {
        let found = functions(module).find_map(|it| find_statement(&it.body, is_wrong));
        found.map_or(Ok(()), |span| Err(located(source, span, message)))
    };
    refuse("WGSL has no `subgroupBarrier`; use `workgroupBarrier`", &|it| {
        matches!(it, Statement::ControlBarrier(Barrier::SUB_GROUP))
    })?;
    refuse("`subgroupBallot` takes one argument, a `bool`", &|it| {
        matches!(it, Statement::SubgroupBallot { predicate: None, .. })
    })?;
    match first_use(module).filter(|_| !is_enabled) {
        Some(span) => Err(located(source, span, NOT_ENABLED)),
        None => Ok(()),
    }
}

/// The place of a subgroup's built-in value, or else of a subgroup operation, if there is either.
pub(super) fn first_use(module: &naga::Module) -> Option<Span> {
    let mut inputs = module.entry_points.iter().flat_map(|entry| inputs(module, entry));
    let input = inputs.find(|&(built_in, _)| is_input(built_in)).map(|(_, span)| span);
    input.or_else(|| functions(module).find_map(|it| find_statement(&it.body, &is_operation)))
}

pub(super) fn is_operation(statement: &Statement) -> bool {
    use Statement::{SubgroupBallot, SubgroupCollectiveOperation, SubgroupGather};
    matches!(
        statement,
        SubgroupBallot { .. } | SubgroupCollectiveOperation { .. } | SubgroupGather { .. }
    )
}

pub(super) fn is_input(built_in: BuiltIn) -> bool {
    use BuiltIn::{NumSubgroups, SubgroupId, SubgroupInvocationId, SubgroupSize};
    matches!(built_in, NumSubgroups | SubgroupId | SubgroupInvocationId | SubgroupSize)
}

/// The built-in values that `entry` takes, each with the place of its parameter.
pub(super) fn inputs(module: &naga::Module, entry: &EntryPoint) -> Vec<(BuiltIn, Span)> {
    let Function { arguments, expressions, .. } = &entry.function;
    let mut inputs = Vec::new();
    // naga makes an expression of each argument, before any other.
    for (argument, (handle, _)) in arguments.iter().zip(expressions.iter()) {
        let members = match &module.types[argument.ty].inner {
            TypeInner::Struct { members, .. } => &members[..],
            _ => &[],
        };
        for binding in members.iter().map(|it| &it.binding).chain([&argument.binding]) {
            if let Some(Binding::BuiltIn(built_in)) = *binding {
                inputs.push((built_in, expressions.get_span(handle)));
            }
        }
    }
    inputs
}

/// The real workgroup of an entry point that has been given one of one dimension.
pub(super) struct Flattened {
    pub entry: String,
    pub size: [u32; 3],
    /// For each axis but x, the expression of overrides that gives its size instead.
    pub overrides: [Option<Handle<Expression>>; 3],
}

/// Gives a workgroup of one dimension to each entry point that naga would refuse otherwise.
pub(super) fn flatten_workgroups(module: &mut naga::Module) -> Vec<Flattened> {
    let mut flattened = Vec::new();
    for index in 0..module.entry_points.len() {
        let is_id =
            |it: &(BuiltIn, _)| matches!(it.0, BuiltIn::SubgroupId | BuiltIn::SubgroupInvocationId);
        let has_ids = inputs(module, &module.entry_points[index]).iter().any(is_id);
        let entry = &mut module.entry_points[index];
        let size @ [x, y, z] = entry.workgroup_size;
        let [along_x, along_y, along_z] = entry.workgroup_size_overrides.unwrap_or_default();
        if has_ids && (y.max(z) > 1 || along_y.or(along_z).is_some()) {
            entry.workgroup_size = [x, y.min(1), z.min(1)];
            entry.workgroup_size_overrides = along_x.map(|it| [Some(it), None, None]);
            flattened.push(Flattened {
                entry: entry.name.clone(),
                size,
                overrides: [None, along_y, along_z],
            });
        }
    }
    flattened
}

/// Converts each `i32` that names an invocation to `u32`, and says whether there was any. naga has
/// made an `i32` even of a plain `1`.
pub(super) fn convert_ids(source: &str, module: &mut naga::Module) -> Result<bool> {
    let types = Vec::from_iter(functions(module).map(|function| Types::of(module, function)));
    let naga::Module { functions, entry_points, .. } = module;
    let entries = entry_points.iter_mut().map(|it| &mut it.function);
    let mut has_changed = false;
    for (function, types) in functions.iter_mut().map(|(_, it)| it).chain(entries).zip(types) {
        let Function { body, expressions, .. } = function;
        for_each_block(body, &mut |block| {
            for (mut statement, span) in take(block).span_into_iter() {
                if let Statement::SubgroupGather { mode, .. } = &mut statement
                    && let (takes_i32, limit) = rules(*mode)
                    && let Some(id) = id_of(mode)
                {
                    let constant = match expressions[*id] {
                        Expression::Constant(it) => {
                            &module.global_expressions[module.constants[it].init]
                        }
                        ref other => other,
                    };
                    let value = integer(constant);
                    if let Some(value) = value.filter(|it| !(0..limit).contains(it)) {
                        let message = format!("this must be from 0 to {}, not {value}", limit - 1);
                        return Err(located(source, span, &message));
                    }
                    let is_signed = types.get(*id).map(|it| it.inner_with(&module.types))
                        == Some(&TypeInner::Scalar(Scalar::I32));
                    if let Some(value) = value.filter(|_| is_signed) {
                        let literal = Expression::Literal(Literal::U32(value as u32));
                        (*id, has_changed) = (expressions.append(literal, span), true);
                    } else if is_signed && takes_i32 {
                        let unsigned = Expression::As { expr: *id, target: Scalar::U32 };
                        (*id, has_changed) = (expressions.append(unsigned, span), true);
                        block.push(Statement::Emit(Range::new_from_bounds(*id, *id)), span);
                    }
                }
                block.push(statement, span);
            }
            Ok(())
        })?;
    }
    Ok(has_changed)
}

/// Whether the second argument may be an `i32`, and what a constant one must be less than.
fn rules(mode: GatherMode) -> (bool, i64) {
    match mode {
        GatherMode::QuadBroadcast(_) => (true, 4),
        GatherMode::Broadcast(_) | GatherMode::Shuffle(_) => (true, 128),
        _ => (false, 128),
    }
}

fn integer(expression: &Expression) -> Option<i64> {
    match *expression {
        Expression::Literal(Literal::I32(value)) => Some(value.into()),
        Expression::Literal(Literal::U32(value)) => Some(value.into()),
        Expression::ZeroValue(_) => Some(0),
        _ => None,
    }
}

/// The second argument of a shuffle or a broadcast.
pub(super) fn id_of(mode: &mut GatherMode) -> Option<&mut Handle<Expression>> {
    use GatherMode::*;
    match mode {
        Broadcast(id) | Shuffle(id) | ShuffleDown(id) | ShuffleUp(id) | ShuffleXor(id)
        | QuadBroadcast(id) => Some(id),
        BroadcastFirst | QuadSwap(_) => None,
    }
}
