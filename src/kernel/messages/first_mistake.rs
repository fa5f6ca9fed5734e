//! Finding the mistake behind an error of naga's parser.
//!
//! The parser checks few types. It gives `f32 * i32` the type `i32`, and stops only where that is used,
//! perhaps many lines later. Some of its errors have no place at all. So the source is parsed again, cut
//! off at the statement that failed, and given to the validator, which checks every expression.

use std::ops::Range;

use naga::Span;
use naga::front::wgsl::ParseError;
use naga::valid::{ExpressionError, FunctionError, ModuleInfo};

use super::{Mistake, parsing, validation};
use crate::kernel::module::{parse, validator};
use crate::kernel::returns;
use crate::kernel::source::{
    declarations, function_body, offset, range, statements, without_comments, words,
};

/// A search parses the source a few dozen times, so none is made in a longer one.
const MOST_SEARCHED_BYTES: usize = 64 << 10;
const MOST_SEARCHED_OPERANDS: usize = 24;

pub(super) fn find(source: &str, error: &ParseError) -> Mistake {
    let code = without_comments(source);
    let can_search = code.len() <= MOST_SEARCHED_BYTES;
    let all = all_statements(&code);

    let mut reported = parsing::describe(source, error);
    let start = reported.0.to_range().map(|it| it.start);
    let mut failed = all.iter().find(|it| start.is_some_and(|at| it.contains(&at)));
    // An unexpected token is where naga says, and a source that is cut off would have other tokens there.
    let is_of_syntax = error.message().contains(", found \"");
    if failed.is_none() && can_search && !is_of_syntax && failure(&code, 0).is_none() {
        failed = all.get(all.partition_point(|it| failure(&code, it.end).is_none()));
        if let Some(statement) = failed
            && let Some((_, message)) = failure(&code, statement.end)
        {
            reported = (place(&code, statement), message);
        }
    }
    if !reported.0.is_defined() && can_search {
        let all = Vec::from_iter(declarations(&code).map(|it| range(&code, it)));
        let fails_alike = |end| {
            parse(&code[..end]).is_ok_and(|it| it.is_err_and(|it| it.message() == error.message()))
        };
        let first = all.get(all.partition_point(|it| !fails_alike(it.end)));
        reported.0 = first.map(|it| place(&code, it)).unwrap_or_default();
    }
    let Some(statement) = failed else { return reported };
    let earlier = invalid_expression(&cut_off(&code, statement.start, ""), |_| true);
    earlier.or_else(|| mismatched_operands(&code, statement.clone())).unwrap_or(reported)
}

/// An operator whose operands do not match, in the statement that `span` is in.
pub(super) fn in_statement_at(source: &str, span: Span) -> Option<Mistake> {
    let (code, start) = (without_comments(source), span.to_range()?.start);
    let statement = all_statements(&code).into_iter().find(|it| it.contains(&start))?;
    mismatched_operands(&code, statement)
}

/// The first statement with which a valid `source` `fails` some later step, if one is to blame.
pub(super) fn statement_that(
    source: &str,
    fails: &dyn Fn(&naga::Module, &ModuleInfo) -> bool,
) -> Span {
    let code = without_comments(source);
    let fails_before = |cut| {
        let Some(module) = completed(&cut_off(&code, cut, "")) else { return false };
        validator(false).validate(&module).is_ok_and(|info| fails(&module, &info))
    };
    if code.len() > MOST_SEARCHED_BYTES || fails_before(0) {
        return Span::UNDEFINED;
    }
    let all = all_statements(&code);
    let first = all.get(all.partition_point(|it| !fails_before(it.end)));
    first.map(|it| place(&code, it)).unwrap_or_default()
}

fn all_statements(code: &str) -> Vec<Range<usize>> {
    let bodies = declarations(code).filter_map(function_body);
    bodies.flat_map(statements).map(|it| range(code, it)).collect()
}

fn place(code: &str, statement: &Range<usize>) -> Span {
    range(code, code[statement.clone()].trim()).into()
}

/// `code` with `last` in place of all the statements from `cut` on. Each function that has lost any ends
/// with an endless loop, so that it needs no `return`.
fn cut_off(code: &str, cut: usize, last: &str) -> String {
    let mut kept = String::new();
    for declaration in declarations(code) {
        match function_body(declaration).map(|body| range(code, body)).filter(|it| cut <= it.end) {
            Some(body) => {
                let before = &code[body.start..cut.max(body.start)];
                let depth = before.matches('{').count().saturating_sub(before.matches('}').count());
                let header = &code[offset(code, declaration)..body.start];
                let last = if body.start <= cut { last } else { "" };
                kept.extend([header, before, last, &"}".repeat(depth), "loop {} }"]);
            }
            None => kept.push_str(declaration),
        }
    }
    kept
}

/// The parser's error in the statements before `cut`, or at module scope.
fn failure(code: &str, cut: usize) -> Option<Mistake> {
    let text = cut_off(code, cut, "");
    Some(parsing::describe(&text, &parse(&text).ok()?.err()?))
}

fn completed(text: &str) -> Option<naga::Module> {
    let mut module = parse(text).ok()?.ok()?;
    returns::complete(text, &mut module).ok().map(|_| module)
}

/// The validator's error in `text`, if that is about an expression and `is_wanted`.
fn invalid_expression(text: &str, is_wanted: fn(&ExpressionError) -> bool) -> Option<Mistake> {
    let module = completed(text)?;
    let error = validator(false).validate(&module).err()?;
    match validation::function_error(&module, error.as_inner())?.1 {
        FunctionError::Expression { source, .. } if is_wanted(source) => {
            Some(validation::describe(&module, &error))
        }
        _ => None,
    }
}

/// An operator in `statement` whose operands do not match. Each part of the statement is tried alone.
fn mismatched_operands(code: &str, statement: Range<usize>) -> Option<Mistake> {
    const PHONY: &str = "_ = ";
    if code.len() > MOST_SEARCHED_BYTES {
        return None;
    }
    let has_operator = |part: &&str| part.contains(|c| "+-*/%&|^<>=".contains(c));
    let parts = expressions(&code[statement.clone()]).into_iter().filter(has_operator);
    parts.take(MOST_SEARCHED_OPERANDS).find_map(|part| {
        let text = cut_off(code, statement.start, &format!("{PHONY}{part};"));
        let is_binary =
            |it: &ExpressionError| matches!(it, ExpressionError::InvalidBinaryOperandTypes { .. });
        let (span, message) = invalid_expression(&text, is_binary)?;
        let at = offset(code, part)
            + span.to_range()?.start.checked_sub(statement.start + PHONY.len())?;
        Some((Span::from(at..at + 1), message))
    })
}

/// What may be expressions in `statement`, from the innermost: each item in brackets, and then the value
/// or the condition.
fn expressions(statement: &str) -> Vec<&str> {
    let (mut found, mut starts) = (Vec::new(), Vec::new());
    for (at, byte) in statement.bytes().enumerate() {
        if b",)]".contains(&byte) {
            let Some(start) = starts.pop() else { continue };
            found.push(&statement[start..at]);
        }
        if b"([,".contains(&byte) {
            starts.push(at + 1);
        }
    }
    let keywords = words(statement)
        .take_while(|word| ["break", "else", "if", "return", "switch", "while"].contains(word));
    let value = match keywords.last() {
        Some(keyword) => Some(&statement[range(statement, keyword).end..]),
        None => statement.split_once('=').map(|(_, value)| value),
    };
    found.extend(value.map(|it| it.trim_end_matches([';', '{'])));
    found
}
