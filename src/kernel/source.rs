//! What has to be done to a user's WGSL as text.

use std::ops::Range;

use naga::Span;

use super::module::{LINE_BREAKS, position};
use super::visit::functions;
use super::{Module, constants};
use crate::base::error::{Result, unsupported};
use crate::base::limits::wgsl::{
    MAX_BRACKET_DEPTH, MAX_BRANCH_DEPTH, MAX_BYTES, MAX_CHAINED_OPERATORS, MAX_DECLARATIONS,
};
use crate::platform::sort_by_key;

/// Refuses text that is too large or too deep. naga recurses on chains of operators, of `else if`
/// and of declarations, and has no limit for any. This needs a deep stack itself.
pub(super) fn check_size(source: &str) -> Result<()> {
    if source.len() > MAX_BYTES {
        let len = source.len();
        return Err(unsupported!("a kernel has {len} bytes of source; the limit is {MAX_BYTES}"));
    }
    let code = without_comments(source);
    // For each open bracket: the operators before it, and the most up to the end of any item in it.
    let (mut operators, mut brackets) = (0, Vec::<(usize, usize)>::new());
    // The same for the `else`s before each open brace, in the chains that enclose it.
    let (mut branches, mut braces) = (0, Vec::new());
    let mut declarations = words(&code).filter(|&word| word == "array").count();
    for (at, byte) in code.bytes().enumerate() {
        match byte {
            b';' => (operators, branches) = (0, braces.last().map_or(0, |&outer| outer + 1)),
            b'{' => {
                braces.push(branches);
                (operators, branches) = (0, branches + 1);
            }
            b'}' => {
                let before = braces.pop().unwrap_or(0);
                branches = match code[at + 1..].trim_start().starts_with("else") {
                    true => before + 1,
                    false => braces.last().map_or(0, |&outer| outer + 1),
                };
            }
            b'(' | b'[' => {
                operators += usize::from(byte == b'[');
                brackets.push((operators, operators));
            }
            b',' => match brackets.last_mut() {
                Some((before, most)) => (operators, *most) = (*before, operators.max(*most)),
                None => operators = 0,
            },
            b')' | b']' => {
                operators = brackets.pop().map_or(operators, |(_, most)| most.max(operators))
            }
            _ => operators += usize::from(b"+-*/%&|^<>!~.".contains(&byte)),
        }
        declarations += usize::from(b";}".contains(&byte) && braces.is_empty());
        let excess = if operators > MAX_CHAINED_OPERATORS {
            format!("an expression chains more than {MAX_CHAINED_OPERATORS} operators")
        } else if brackets.len() > MAX_BRACKET_DEPTH {
            format!("brackets are nested more than {MAX_BRACKET_DEPTH} deep")
        } else if branches > MAX_BRANCH_DEPTH {
            format!("blocks and `else if`s are nested more than {MAX_BRANCH_DEPTH} deep")
        } else {
            continue;
        };
        return Err(unsupported!(
            "{}{excess}",
            position(source, Span::new(at as u32, at as u32 + 1))
        ));
    }
    if declarations > MAX_DECLARATIONS {
        return Err(unsupported!(
            "a kernel has {declarations} declarations and arrays; the limit is {MAX_DECLARATIONS}"
        ));
    }
    constants::check(&code)
}

/// Names, keywords and numbers.
pub(super) fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c| !is_name_part(c)).filter(|it| !it.is_empty())
}

pub(super) fn is_name_part(c: char) -> bool {
    let is_blank = c.is_whitespace() || matches!(c, '\u{200e}' | '\u{200f}');
    c == '_' || !(is_blank || c.is_ascii_punctuation())
}

/// `code`, which has no comments, cut after each declaration at module scope.
pub(super) fn declarations(code: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    code.split_inclusive(move |c| {
        depth += isize::from(c == '{') - isize::from(c == '}');
        depth == 0 && matches!(c, ';' | '}')
    })
}

/// The name that a declaration gives, whether at module scope or in a function.
pub(super) fn declared_name(declaration: &str) -> Option<&str> {
    let is_keyword =
        |word: &&str| ["alias", "const", "fn", "let", "override", "struct", "var"].contains(word);
    let rest = &declaration[offset(declaration, words(declaration).find(is_keyword)?)..];
    words(rest.split([':', '=', '(', '{', ';']).next()?).last()
}

/// What is between the braces of a declaration at module scope, if it is a function.
pub(super) fn function_body(declaration: &str) -> Option<&str> {
    let (header, rest) = declaration.split_once('{')?;
    rest.strip_suffix('}').filter(|_| words(header).any(|word| word == "fn"))
}

/// The `body` of a function, cut after each brace and each semicolon but those in the header of a `for`.
pub(super) fn statements(body: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    body.split_inclusive(move |c| {
        depth += isize::from(c == '(') - isize::from(c == ')');
        matches!(c, '{' | '}') || (c == ';' && depth == 0)
    })
}

/// Where `part`, which is a slice of `whole`, begins in it.
pub(super) fn offset(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

/// The same, with where it ends.
pub(super) fn range(whole: &str, part: &str) -> Range<usize> {
    offset(whole, part)..offset(whole, part) + part.len()
}

/// Spaces that take up the same lines and columns as `text`.
pub(super) fn blanked(text: &str) -> String {
    text.replace(|c| !LINE_BREAKS.contains(&c), " ")
}

/// Where the first of `stops` is in `code`, not counting those within parentheses.
pub(super) fn find_outermost(code: &str, stops: &[u8]) -> Option<usize> {
    let mut depth = 0;
    code.bytes().position(|byte| {
        let is_found = depth == 0 && stops.contains(&byte);
        depth += isize::from(byte == b'(') - isize::from(byte == b')');
        is_found
    })
}

/// `code`, which has no comments, with a space for each `@name` and `@name(arguments)`.
pub(super) fn without_attributes(code: &str) -> String {
    let mut pieces = code.split('@');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start().trim_start_matches(is_name_part).trim_start();
        let arguments = rest.strip_prefix('(');
        let after = arguments.and_then(|it| Some(&it[find_outermost(it, b")")? + 1..]));
        plain.extend([" ", after.unwrap_or(rest)]);
    }
    plain
}

/// Spells `var x: T;` out as `var x: T = T();`. Without that, Chromium lets an array that is
/// declared in a loop keep its contents from the pass before.
pub(super) fn with_explicit_zeros(source: &str, module: &Module) -> String {
    let code = without_comments(source);
    let spans = functions(&module.ir).flat_map(|function| {
        let named = function.local_variables.iter().filter(|(_, local)| local.name.is_some());
        named.map(|(local, _)| function.local_variables.get_span(local))
    });
    let bare = spans.filter_map(|span| {
        let range = span.to_range()?;
        let declaration = code.get(range.clone())?.trim_end_matches(';');
        let (_, ty) = declaration.split_once(':').filter(|_| !declaration.contains('='))?;
        Some((range.start + declaration.len(), ty))
    });
    let (mut spelt, mut done) = (String::new(), 0);
    let mut bare = Vec::from_iter(bare);
    sort_by_key(&mut bare, |&(end, _)| end);
    bare.dedup();
    for (end, ty) in bare {
        spelt.extend([&source[done..end], " =", ty, "()"]);
        done = end;
    }
    spelt + &source[done..]
}

/// The text with spaces for its comments, so that every offset still holds.
pub(crate) fn without_comments(source: &str) -> String {
    let (mut code, mut depth) = (String::with_capacity(source.len()), 0);
    while let Some(next) = source[code.len()..].chars().next() {
        let rest = &source[code.len()..];
        let blank = if rest.starts_with("/*") {
            depth += 1;
            2
        } else if depth > 0 && rest.starts_with("*/") {
            depth -= 1;
            2
        } else if depth > 0 {
            next.len_utf8()
        } else if rest.starts_with("//") {
            rest.find(LINE_BREAKS).unwrap_or(rest.len())
        } else {
            let first = next.len_utf8();
            code.push_str(&rest[..rest[first..].find('/').map_or(rest.len(), |at| first + at)]);
            0
        };
        code.extend(std::iter::repeat_n(' ', blank));
    }
    code
}
