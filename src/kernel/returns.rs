//! Functions that return a value, and whose end cannot be reached.
//!
//! WGSL lets such a function end with anything, such as a loop that only `return` leaves. naga puts
//! a bare `return` after it, and then refuses that for lacking a value.

use naga::common::wgsl::TypeContext;
use naga::{Block, Expression, Span, Statement};

use super::module::located;
use super::visit::for_each_block;
use crate::base::error::Result;

/// Gives a value to each `return` that naga has added, and says whether there was any.
pub(super) fn complete(source: &str, module: &mut naga::Module) -> Result<bool> {
    let mut has_changed = false;
    for (_, function, span) in module.functions.iter_mut_span() {
        let Some(result) = &function.result else { continue };
        let reaches_end = exits(&function.body).next;
        for_each_block(&mut function.body, &mut |block| {
            if block.span_iter().last().is_some_and(is_added) {
                if reaches_end {
                    let name = function.name.as_deref().unwrap_or_default();
                    let ty = module.types.type_to_string(result.ty);
                    let message = format!(
                        "`{name}` must return `{ty}`, but can end without returning a value"
                    );
                    return Err(located(source, *span, &message));
                }
                let zero = function.expressions.append(Expression::ZeroValue(result.ty), *span);
                let last = block.len() - 1;
                block[last] = Statement::Return { value: Some(zero) };
                has_changed = true;
            }
            Ok(())
        })?;
    }
    Ok(has_changed)
}

fn is_added((statement, span): (&Statement, &Span)) -> bool {
    matches!(statement, Statement::Return { value: None }) && !span.is_defined()
}

/// The ways in which control can leave a statement, by WGSL's behaviour analysis.
#[derive(Clone, Copy, Default)]
struct Exits {
    next: bool,
    breaks: bool,
}

impl Exits {
    fn or(self, other: Self) -> Self {
        Self { next: self.next || other.next, breaks: self.breaks || other.breaks }
    }
}

fn exits(block: &Block) -> Exits {
    let mut breaks = false;
    for (statement, _) in block.span_iter().filter(|&it| !is_added(it)) {
        let own = match statement {
            Statement::Block(inner) => exits(inner),
            Statement::If { accept, reject, .. } => exits(accept).or(exits(reject)),
            Statement::Switch { cases, .. } => {
                let bodies = cases.iter().filter(|case| !case.fall_through);
                let any = bodies.fold(Exits::default(), |any, case| any.or(exits(&case.body)));
                Exits { next: any.next || any.breaks, breaks: false }
            }
            Statement::Loop { body, break_if, .. } => {
                Exits { next: exits(body).breaks || break_if.is_some(), breaks: false }
            }
            Statement::Break => Exits { next: false, breaks: true },
            Statement::Continue | Statement::Return { .. } => Exits::default(),
            _ => continue,
        };
        breaks |= own.breaks;
        if !own.next {
            return Exits { next: false, breaks };
        }
    }
    Exits { next: true, breaks }
}
