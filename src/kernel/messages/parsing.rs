//! The errors of naga's parser. It gives them only as text, which is matched here.

use naga::Span;
use naga::front::wgsl::ParseError;

use super::{Mistake, uncapitalised, without_debug_text};
use crate::base::error::listed;
use crate::kernel::module::LINE_BREAKS;
use crate::kernel::source::without_comments;

const NOT_INDEXABLE: &str = "only an array, a vector or a matrix can be indexed";
const NOT_CONSTANT: &str = "this must be a constant expression";
const WRONG_OPERANDS: &str = "an operator cannot take the types of its operands";

/// How each of naga's messages starts, and ours for it.
const REWORDED: [(&str, &str); 14] = [
    ("internal WGSL front end error", "this cannot be parsed"),
    ("variable `@", "a buffer needs both `@group` and `@binding`"),
    ("Cannot apply the binary op", WRONG_OPERANDS),
    ("Incompatible operands", WRONG_OPERANDS),
    ("Invalid access into", NOT_INDEXABLE),
    ("Invalid sub-access into", NOT_INDEXABLE),
    (
        "Unexpected override-expression",
        "this must be a constant expression, which an `override` is not",
    ),
    ("Unexpected runtime-expression", NOT_CONSTANT),
    ("this operation is not supported in a const", NOT_CONSTANT),
    ("atomic operation is done on a pointer", "an atomic function needs a pointer to an `atomic`"),
    ("direct access to atomic", "an `atomic` is used only through `atomicLoad(&x)` and the like"),
    ("increment/decrement", "`++` and `--` need a variable of type `i32` or `u32`"),
    ("unexpected components", "a conversion takes one argument"),
    ("unused return value", "the result of this call must be used"),
];

pub(super) fn describe(source: &str, error: &ParseError) -> Mistake {
    let span = error.labels().map(|(span, _)| span).find(Span::is_defined).unwrap_or_default();
    let message = reworded(source, span, error).unwrap_or_else(|| match error.labels().len() {
        // The errors of type inference have no labels. The others may quote the user's text.
        0 => without_debug_text(error.message()),
        _ => error.message().into(),
    });
    let message = message.replace("{AbstractInt}", "AbstractInt");
    let span =
        if message.starts_with("expected `;`") { end_of_previous_line(source, span) } else { span };
    (span, uncapitalised(&message.replace("{AbstractFloat}", "AbstractFloat")))
}

/// A semicolon is missing from the end of a line, though naga notices only at the next word.
fn end_of_previous_line(source: &str, next_word: Span) -> Span {
    let code = without_comments(source);
    let Some(before) = next_word.to_range().and_then(|it| code.get(..it.start)) else {
        return next_word;
    };
    let end = before.trim_end().len();
    if source[end..before.len()].contains(LINE_BREAKS) {
        Span::from(end..end + 1)
    } else {
        next_word
    }
}

fn reworded(source: &str, span: Span, error: &ParseError) -> Option<String> {
    let message = error.message();
    if let Some((_, ours)) = REWORDED.iter().find(|it| message.starts_with(it.0)) {
        return Some((*ours).into());
    }
    let after = |start| message.strip_prefix(start);
    let label = |index| error.labels().nth(index).map_or("", |(_, text)| text);
    // The type that a label ends with.
    let type_in =
        |index| label(index).rsplit_once(" type ").map_or("", |it| it.1.trim_matches('`'));
    let rest = span.to_range().and_then(|it| source.get(it.end..)).unwrap_or_default();

    Some(if let Some(types) = after("automatic conversions cannot convert ") {
        format!("WGSL does not convert {} implicitly", types.trim_start_matches("elements of "))
    } else if let Some((from, to)) = after("cannot cast a ").and_then(|it| it.split_once(" to a "))
    {
        format!("`{from}` cannot be converted to `{to}`")
    } else if let Some((_, ty)) =
        after("Cannot cast scalar").and_then(|it| it.rsplit_once(" type "))
    {
        format!("this cannot be converted to {ty}")
    } else if let Some((index, _)) = after("Index ").and_then(|it| it.split_once(" is out of")) {
        format!("the index {index} is out of bounds")
    } else if let Some((_, call)) = message.split_once(" type passed as argument #") {
        let (index, function) = call.split_once(" to ")?;
        let allowed = error.notes().filter_map(|it| it.strip_prefix("allowed type: "));
        // Those that a kernel cannot have, or cannot spell, would only crowd the list.
        let allowed =
            allowed.filter(|it| !["64", "i16", "u16", "Abstract"].iter().any(|no| it.contains(no)));
        let mut types = Vec::new();
        for ty in allowed.map(|it| format!("`{it}`")) {
            types.extend((!types.contains(&ty)).then_some(ty));
        }
        let given = type_in(1);
        format!(
            "argument {index} of {function} cannot be `{given}` here; it takes {}",
            listed(types)
        )
    } else if message.starts_with("type mismatch for reject and accept") {
        format!("`select` cannot choose between `{}` and `{}`", type_in(0), type_in(1))
    } else if message.starts_with("invalid `switch`") {
        format!("a {}", label(0))
    } else if message.starts_with("invalid left-hand side") {
        match error.notes().next() {
            Some(note) if note.contains("swizzle") => {
                "several components cannot be assigned to at once; assign to each".into()
            }
            _ => {
                "only a `var` can be assigned to, and not a `let`, a `const` or a parameter".into()
            }
        }
    } else if message.starts_with("failed to convert expression to a concrete type") {
        match error.notes().next()?.split_once(": ")?.1 {
            "Subexpression(s) are not constant" => {
                "a floating-point literal cannot be combined with an integer; convert one of them"
                    .into()
            }
            reason => reason.into(),
        }
    } else if let Some(name) =
        after("type ").and_then(|it| it.strip_suffix(" is not constructible"))
    {
        match rest.trim_start().starts_with('(') {
            true => format!("{name} cannot be made from these arguments"),
            false => format!("{name} cannot hold a copy of this; take a pointer with `&`"),
        }
    } else if let Some(name) =
        after("the `").and_then(|it| it.strip_suffix("` enable extension is not enabled"))
    {
        match name.strip_prefix("wgpu_") {
            Some(feature) => format!("`{feature}` is not supported"),
            None => format!("this needs `enable {name};` at the top of the source"),
        }
    } else if message.contains("found \"/*") {
        "this comment is never closed".into()
    } else if message.ends_with("found \"?\"") {
        "WGSL has no `?:`; write `select(if_false, if_true, condition)`".into()
    } else if message.starts_with("expected assignment or increment") {
        format!("{message}; a declaration starts with `let`, `var` or `const`")
    } else {
        return None;
    })
}
