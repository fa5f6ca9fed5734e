//! Parsing a long function in time that is linear in its length.
//!
//! Whenever naga 31 needs the type of a new expression, it steps over all the function's earlier ones,
//! so the time for one function is quadratic. A long function is therefore [cut] between statements
//! into pieces, each a function of its own. naga parses those, and their IR is [joined](join) into
//! what naga would have made of the whole.
//!
//! A piece reopens the blocks that were open where it starts, and declares the locals that it needs from
//! earlier pieces. At its end it names each of its own locals that is used later, as the condition
//! of an `if`, whose type the parser does not check. Then `discard` marks each block that goes on.
//!
//! ```wgsl
//! fn f(x: f32) { var a = x; loop { let b = a; /* cut */ a += b; } }
//! // becomes
//! fn piece0(x: f32) { var a = x; loop { let b = a; if b {} discard; } if &a {} discard; }
//! fn piece1(local1: f32, x: f32) { var a: f32; loop { let b = local1; {} a += b; } discard; }
//! ```

mod cut;
mod join;
#[cfg(test)]
#[path = "../../../tests/unit/long_functions.rs"]
mod tests;

use std::ops::Range;

use naga::front::wgsl::parse_str;
use naga::{Block, Expression, Handle, Statement};

use super::source::{declarations, declared_name, function_body, offset, without_comments, words};

/// Cutting means parsing twice, which pays only in a function longer than this.
const LONGEST_WHOLE: usize = 32 << 10;
const PIECE_BYTES: usize = 8 << 10;

/// The module of `source`. It gives none if no function is long, if the source has an error or an alias, or if
/// a local that crosses a cut has a type that WGSL cannot spell. naga must then parse the source itself.
pub(super) fn parse(source: &str) -> Option<naga::Module> {
    (source.len() > LONGEST_WHOLE).then(|| parse_in_pieces(source, LONGEST_WHOLE, PIECE_BYTES))?
}

fn parse_in_pieces(source: &str, longest_whole: usize, piece_bytes: usize) -> Option<naga::Module> {
    let code = without_comments(source);
    // naga tells `array<Alias, 4>` from the array that a later piece would spell in its place.
    if words(&code).any(|word| word == "alias") {
        return None;
    }
    let globals = cut::Globals::new(&code);
    // The pieces come after the source, so that the rest of it keeps its offsets.
    let (mut text, mut functions) = (code.clone(), Vec::new());
    for declaration in declarations(&code) {
        let Some(body) = function_body(declaration).filter(|it| it.len() > longest_whole) else {
            continue;
        };
        let start = offset(&code, body);
        let mut pieces = cut::function(&globals, declaration, piece_bytes)?;
        // naga orders functions by their calls, and does not count a call's arguments while it parses.
        let caller = format!("compnode_{start}");
        let calls = String::from_iter(pieces.iter().map(|it| format!("{}();", it.name)));
        let call = format!("{caller}();");
        let padding = " ".repeat(body.len().checked_sub(call.len())?);
        text.replace_range(start..start + body.len(), &(call + &padding));
        text.push_str(&format!("fn {caller}() {{ {calls} }}"));
        for piece in &mut pieces {
            piece.parsed_at += text.len();
            text.push_str(&std::mem::take(&mut piece.text));
        }
        functions.push((declared_name(declaration)?, caller, pieces));
    }
    if functions.is_empty() {
        return None;
    }
    let mut module = parse_str(&text).ok()?;
    for (name, caller, pieces) in functions {
        join::take_function(&mut module, &caller)?;
        join::function(&mut module, name, &pieces)?;
    }
    Some(module)
}

/// Numbers the `let`s, `var`s and `const`s of a function, in order.
type LocalId = usize;

/// Some of a function's statements, as a function.
struct Piece {
    name: String,
    text: String,
    /// Where the statements are in the source.
    statements: Range<usize>,
    /// Where they start in the text that naga parses.
    parsed_at: usize,
    /// The earlier `let`s that are its first parameters.
    values: Vec<LocalId>,
    /// The earlier `var`s that are its first variables.
    variables: Vec<LocalId>,
    /// How many blocks it reopens within the function's body.
    depth: usize,
    /// The locals that it names at the end of each block that goes on, from the outermost.
    exports: Vec<Vec<LocalId>>,
}

impl Piece {
    /// Removes the `if`s that name the exports from the piece's `body`, and gives their conditions.
    /// `visit` is shown each statement whose block goes on, from the outermost.
    fn take_exports(
        &self,
        mut body: &mut Block,
        visit: &mut dyn FnMut(&Statement),
    ) -> Option<Vec<(LocalId, Handle<Expression>)>> {
        let mut found = Vec::new();
        for (level, locals) in self.exports.iter().enumerate() {
            if level > 0 {
                let owner = open_statement(body)?;
                visit(owner);
                body = last_block(owner)?;
            }
            let probes = body.len().checked_sub(locals.len() + 1)?..body.len() - 1;
            for (&local, probe) in locals.iter().zip(&body[probes.clone()]) {
                let Statement::If { condition, .. } = *probe else { return None };
                found.push((local, condition));
            }
            body.cull(probes);
        }
        Some(found)
    }
}

/// The statement that has the next block that goes on, within a `block` that goes on. naga makes several
/// nested statements of a `for`, a `while` or an `else if`, and this is the innermost.
fn open_statement(block: &mut Block) -> Option<&mut Statement> {
    let mut statement = block.iter_mut().nth_back(1)?;
    while !matches!(last_block(statement)?.last()?, Statement::Kill) {
        statement = last_block(statement)?.last_mut()?;
    }
    Some(statement)
}

/// The block of `statement` in which its text was cut off.
fn last_block(statement: &mut Statement) -> Option<&mut Block> {
    match statement {
        Statement::Block(block) | Statement::Loop { body: block, .. } => Some(block),
        Statement::If { accept, reject, .. } => {
            Some(if reject.is_empty() { accept } else { reject })
        }
        Statement::Switch { cases, .. } => Some(&mut cases.last_mut()?.body),
        _ => None,
    }
}
