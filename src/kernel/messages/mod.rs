//! naga's errors in WGSL's terms, and at the place of the mistake. Its own messages show its IR, as
//! Rust's debug text, and some have no place or a later one.

mod bodies;
mod first_mistake;
mod parsing;
mod validation;

use naga::back::pipeline_constants::PipelineConstantError;
use naga::front::wgsl::ParseError;
use naga::valid::{ExpressionError, FunctionError, ModuleInfo, ValidationError};
use naga::{Span, WithSpan};

use super::module::located;
use super::source::{declarations, declared_name, is_name_part, range, without_comments, words};
use crate::base::error::Error;

/// Where a mistake is, and what it is.
type Mistake = (Span, String);

pub(super) fn of_parsing(source: &str, error: &ParseError) -> Error {
    let (span, message) = first_mistake::find(source, error);
    located(source, span, &message)
}

pub(super) fn of_validation(
    source: &str,
    module: &naga::Module,
    error: &WithSpan<ValidationError>,
) -> Error {
    let (mut span, message) = validation::describe(module, error);
    // A number gets no type beside an operand that is wrong in itself, and naga comes to the number first.
    if let Some((_, FunctionError::Expression { source: ExpressionError::Literal(_), .. })) =
        validation::function_error(module, error.as_inner())
        && let Some((span, message)) = first_mistake::in_statement_at(source, span)
    {
        return located(source, span, &message);
    }
    // naga does not keep the place of an entry point.
    if let (false, ValidationError::EntryPoint { name, .. }) = (span.is_defined(), error.as_inner())
    {
        let code = without_comments(source);
        let declared = declarations(&code).filter_map(declared_name).find(|it| it == name);
        span = declared.map_or(span, |it| Span::from(range(&code, it)));
    }
    located(source, span, &message)
}

/// For an error in giving `module`'s overrides their values. `fails` says whether another module has one.
pub(super) fn of_overriding(
    source: &str,
    module: &naga::Module,
    error: &PipelineConstantError,
    fails: &dyn Fn(&naga::Module, &ModuleInfo) -> bool,
) -> Error {
    match error {
        PipelineConstantError::MissingValue(key) => {
            let has_key = |it: &naga::Override| match it.id {
                Some(id) => id.to_string() == *key,
                None => it.name.as_ref() == Some(key),
            };
            let handle = module.overrides.fetch_if(has_key);
            let name = handle.and_then(|it| module.overrides[it].name.as_ref()).unwrap_or(key);
            let span = handle.map(|it| module.overrides.get_span(it)).unwrap_or_default();
            located(
                source,
                span,
                &format!("the override `{name}` has no default, so it needs a value"),
            )
        }
        // Its handles are those of another module.
        PipelineConstantError::ValidationError(error) => {
            let message = format!("with the overrides' values, {}", root_cause(error.as_inner()));
            located(source, innermost_span(error), &message)
        }
        other => {
            let message = format!("with the overrides' values, {}", root_cause(other));
            located(source, first_mistake::statement_that(source, fails), &message)
        }
    }
}

/// An error's spans run from the enclosing function to the very expression.
fn innermost_span(error: &WithSpan<ValidationError>) -> Span {
    error.spans().last().map(|&(span, _)| span).unwrap_or_default()
}

/// naga's own words for what is at the root of an error. The rest only says that a function is invalid.
fn root_cause(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let text = chain.last().map(|error| error.to_string()).unwrap_or_default();
    if let Some((ty, _)) = text.strip_prefix("Using ").and_then(|it| it.split_once(" values")) {
        return format!("the type {ty} is not supported");
    }
    match text.split_once("Capabilities(").and_then(|(_, rest)| words(rest).next()) {
        Some("SHADER_FLOAT32_ATOMIC") => "an `atomic` holds only `i32` or `u32`".into(),
        Some(feature) => format!("the feature `{}` is not supported", feature.to_ascii_lowercase()),
        None => uncapitalised(without_debug_text(&text).trim_end_matches('.')),
    }
}

fn uncapitalised(sentence: &str) -> String {
    match sentence.as_bytes() {
        [first @ b'A'..=b'Z', b'a'..=b'z' | b' ', ..] => {
            format!("{}{}", first.to_ascii_lowercase() as char, &sentence[1..])
        }
        _ => sentence.into(),
    }
}

/// Takes out handles, such as `[4]`, and values, such as `Some(..)` and `Vector { .. }`.
fn without_debug_text(text: &str) -> String {
    let (mut plain, mut depth) = (String::new(), 0);
    for c in text.chars() {
        let follows_name = plain.ends_with(is_name_part);
        if depth > 0 {
            depth += isize::from("([{".contains(c)) - isize::from(")]}".contains(c));
        } else if c == '{' || (c == '(' && follows_name) || (c == '[' && !follows_name) {
            let before = plain.trim_end();
            let before = if c == '[' { before } else { before.trim_end_matches(is_name_part) };
            plain.truncate(before.trim_end().len());
            let last = plain.rsplit(' ').next().unwrap_or_default();
            if ["of", "for", "to", "by", "in", "with", "found", "Found"].contains(&last) {
                plain.push_str(" this");
            }
            depth = 1;
        } else {
            plain.push(c);
        }
    }
    plain
}
