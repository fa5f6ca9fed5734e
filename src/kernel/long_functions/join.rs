//! Joining the IR of a function's pieces.

use std::collections::HashMap;
use std::mem::take;

use naga::proc::ensure_block_returns;
use naga::{Block, Expression, Function, Handle, Span, Statement};

use super::{LocalId, Piece, last_block, open_statement};
use crate::kernel::visit::{Renumbering, for_each_block};

/// Leaves an empty function in its place, which nothing calls and compacting removes.
pub(super) fn take_function(module: &mut naga::Module, name: &str) -> Option<Function> {
    named(module, name).map(take)
}

fn named<'a>(module: &'a mut naga::Module, name: &str) -> Option<&'a mut Function> {
    let entries = module.entry_points.iter_mut().map(|it| &mut it.function);
    let mut functions = module.functions.iter_mut().map(|(_, it)| it).chain(entries);
    functions.find(|it| it.name.as_deref() == Some(name))
}

/// Gives the function `name` the body that its `pieces` make up.
pub(super) fn function(module: &mut naga::Module, name: &str, pieces: &[Piece]) -> Option<()> {
    let parts = pieces.iter().map(|piece| take_function(module, &piece.name));
    let parts = parts.collect::<Option<Vec<_>>>()?;
    let whole = named(module, name)?;
    whole.body = Block::from_vec(vec![Statement::Kill]);
    let mut exported = HashMap::new();
    for (piece, part) in pieces.iter().zip(parts) {
        let mut body = move_into(whole, piece, part, &exported)?;
        exported.extend(piece.take_exports(&mut body, &mut |_| {})?);
        continue_block(&mut whole.body, body, piece.depth)?;
    }
    whole.body.cull(whole.body.len() - 1..);
    ensure_block_returns(&mut whole.body);
    Some(())
}

/// Moves the expressions and variables of `part` into `whole`, and gives its body in their terms.
fn move_into(
    whole: &mut Function,
    piece: &Piece,
    mut part: Function,
    exported: &HashMap<LocalId, Handle<Expression>>,
) -> Option<Block> {
    let in_source = |span: Span| {
        let own = &piece.statements;
        let moved = |at: usize| own.end.min(own.start + at.saturating_sub(piece.parsed_at));
        span.to_range().map_or(span, |it| Span::from(moved(it.start)..moved(it.end)))
    };
    let own_variables = part.local_variables.drain().skip(piece.variables.len());
    let own_variables = Vec::from_iter(
        own_variables.map(|(_, local, span)| whole.local_variables.append(local, in_source(span))),
    );

    let mut renumbering = Renumbering::default();
    for (_, mut expression, span) in part.expressions.drain() {
        renumbering.expression(&mut expression).ok()?;
        let earlier = match &mut expression {
            Expression::FunctionArgument(index) => match piece.values.get(*index as usize) {
                Some(local) => Some(*exported.get(local)?),
                None => {
                    let own = Expression::FunctionArgument(*index - piece.values.len() as u32);
                    whole.expressions.fetch_if(|it| *it == own)
                }
            },
            Expression::LocalVariable(variable) => match piece.variables.get(variable.index()) {
                Some(local) => Some(*exported.get(local)?),
                None => {
                    *variable = own_variables[variable.index() - piece.variables.len()];
                    None
                }
            },
            _ => None,
        };
        let handle =
            earlier.unwrap_or_else(|| whole.expressions.append(expression, in_source(span)));
        renumbering.0.push(handle);
    }
    for variable in own_variables {
        whole.local_variables[variable].init.iter_mut().for_each(|it| renumbering.apply(it));
    }
    for (mut handle, name) in part.named_expressions {
        renumbering.apply(&mut handle);
        whole.named_expressions.entry(handle).or_insert(name);
    }
    let renumber = &mut |block: &mut Block| {
        block.span_iter_mut().try_for_each(|(statement, span)| {
            span.into_iter().for_each(|span| *span = in_source(*span));
            renumbering.statement(statement)
        })
    };
    for_each_block(&mut part.body, renumber).ok().map(|()| part.body)
}

/// Appends `rest` to a `block` that goes on. `rest` starts by reopening `depth` blocks within that.
fn continue_block(block: &mut Block, rest: Block, depth: usize) -> Option<()> {
    let (mut rest, mut constants) = (rest.span_into_iter(), Block::new());
    let reopened = loop {
        match rest.next()? {
            // naga zeroes a variable that is declared in a loop, but this one only stands for another.
            (Statement::Store { .. }, _) => {}
            (emit @ Statement::Emit(_), span) => constants.push(emit, span),
            (statement, _) => break statement,
        }
    };
    if depth > 0 {
        continue_statement(open_statement(block)?, reopened, depth - 1)?;
    }
    block.cull(block.len() - 1..);
    // The repeated constants must be evaluated before the statement that goes on.
    let at = block.len() - usize::from(depth > 0);
    block.splice(at..at, constants);
    rest.for_each(|(statement, span)| block.push(statement, span));
    Some(())
}

fn continue_statement(open: &mut Statement, reopened: Statement, depth: usize) -> Option<()> {
    match reopened {
        Statement::Block(rest) => continue_block(last_block(open)?, rest, depth),
        Statement::If { accept: rest, reject: other_arm, .. } => {
            let Statement::If { accept, reject, .. } = open else { return None };
            *reject = other_arm;
            continue_block(accept, rest, depth)
        }
        Statement::Loop { body: rest, continuing: epilogue, break_if: test } => {
            // Otherwise it is the block that naga makes of the body of a `for` or a `while`.
            if let Statement::Loop { continuing, break_if, .. } = open {
                (*continuing, *break_if) = (epilogue, test);
            }
            continue_block(last_block(open)?, rest, depth)
        }
        Statement::Switch { cases: later, .. } => {
            let (Statement::Switch { cases, .. }, mut later) = (open, later.into_iter()) else {
                return None;
            };
            continue_block(&mut cases.last_mut()?.body, later.next()?.body, depth)?;
            cases.extend(later);
            Some(())
        }
        _ => None,
    }
}
