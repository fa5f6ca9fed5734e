//! Constant expressions that naga cannot evaluate: `bitcast`, `mix`, `pack4x8unorm` and some more.
//!
//! naga can compile those built-in functions for run time. So when it stops at a call of one, that
//! call is run as a kernel of its own on the CPU executor, and its value takes its place in the text.
//! naga reports one call for each parse, so the other calls of the same functions in constants are
//! looked for in the text, and evaluated along with it.

use std::collections::HashMap;
use std::ops::Range;

use half::f16;
use naga::common::wgsl::TypeContext;
use naga::front::wgsl::ParseError;
use naga::{Scalar, Span, TypeInner};

use super::cpu::run_once;
use super::module::{located, parse};
use super::source::{
    blanked, declarations, find_outermost, is_name_part, offset, without_comments, words,
};
use super::{Module, messages};
use crate::base::error::{Result, listed, unsupported};
use crate::base::limits::wgsl::MAX_REPARSED_BYTES;

/// `source` with a constant in place of each such call, and its module. All else keeps its line and
/// column.
pub(super) fn builtin_calls(source: &str) -> Result<(String, naga::Module)> {
    let taken = words(source).filter(|word| word.starts_with("value"));
    let taken: HashMap<_, _> = taken.map(|word| (word, word)).collect();
    let mut names = (0..).map(|n| format!("value{n}")).filter(|it| !taken.contains_key(&**it));
    let (mut source, mut callees) = (source.to_owned(), Vec::new());
    let (mut round, mut parsed) = (0usize, 0);
    let error = loop {
        let error = match parse(&source)? {
            Ok(module) => return Ok((source, module)),
            Err(error) => error,
        };
        let Some(callee) = unevaluated_callee(&error) else { break error };
        (round, parsed) = (round + 1, parsed + source.len());
        if parsed > MAX_REPARSED_BYTES {
            return Err(unsupported!(
                "its constants call built-in functions in too many steps: evaluating them would \
                parse over {MAX_REPARSED_BYTES} bytes"
            ));
        }
        let code = without_comments(&source);
        let Some(call) = call_at(&code, callee) else { break error };
        let (text, globals) = (&code[call.clone()], global_declarations(&code));
        let scope = Scope::new(&globals, local_constants(&code[..call.start]), text);
        let Some(value) = scope.evaluate(text) else { break error };
        let value = value.write().ok_or_else(|| {
            let span = Span::new(call.start as u32, call.end as u32);
            located(&source, span, "a constant cannot be infinite or NaN")
        })?;
        callees.extend(words(text).next().map(String::from).filter(|it| !callees.contains(it)));

        // A search takes long over the calls that have to wait for others, so few rounds make one.
        let mut values = match round.is_power_of_two() {
            true => evaluate_all(&code, &globals, &callees),
            false => Vec::new(),
        };
        values.retain(|(other, _)| other.end <= call.start || call.end <= other.start);
        values.insert(values.partition_point(|it| it.0.start < call.start), (call, value));

        let (mut replaced, mut constants, mut done) = (String::new(), String::new(), 0);
        for ((call, value), name) in values.into_iter().zip(&mut names) {
            let blanks = blanked(&source[call.clone()]);
            let spare = blanks.bytes().take(name.len()).take_while(|&byte| byte == b' ').count();
            replaced.extend([&source[done..call.start], &name, &blanks[spare..]]);
            constants.push_str(&format!("\nconst {name} = {value};"));
            done = call.end;
        }
        source = replaced + &source[done..] + &constants;
    };
    Err(messages::of_parsing(&source, &error))
}

/// The place and the value of each innermost call of `callees` in a constant expression, in order.
/// A call that fails is left for naga to stop at, and so is one in a function that uses any
/// declaration, since a local one may hide it.
fn evaluate_all(
    code: &str,
    globals: &Declarations<'_>,
    callees: &[String],
) -> Vec<(Range<usize>, String)> {
    let is_callee = |word: &&str| callees.iter().any(|it| it == word);
    let (mut values, mut depth, nothing) = (Vec::new(), 0, Declarations::new());
    for statement in code.split_inclusive([';', '{', '}']) {
        let visible = if depth == 0 { globals } else { &nothing };
        let is_constant = depth == 0 || words(statement).next() == Some("const");
        depth += isize::from(statement.ends_with('{')) - isize::from(statement.ends_with('}'));
        for callee in words(statement).filter(|_| is_constant).filter(is_callee) {
            let Some(call) = call_at(statement, offset(statement, callee)) else { continue };
            let text = &statement[call];
            if words(text).filter(is_callee).count() == 1
                && let Some(value) = Scope::new(visible, String::new(), text).evaluate(text)
                && let Some(value) = value.write()
            {
                let start = offset(code, text);
                values.push((start..start + text.len(), value));
            }
        }
    }
    values
}

/// Where the name of the function is that naga has stopped at, if that is its error.
fn unevaluated_callee(error: &ParseError) -> Option<usize> {
    let is_unevaluated = error.message().starts_with("Not implemented as constant");
    Some(error.labels().next().filter(|_| is_unevaluated)?.0.to_range()?.start)
}

/// The call that begins at `start`. It takes in a member that follows, since the structures that
/// `modf` and `frexp` return cannot be spelt out.
fn call_at(code: &str, start: usize) -> Option<Range<usize>> {
    code[start..].trim_start_matches(is_name_part).trim_start().strip_prefix(['(', '<'])?;
    let arguments = start + code[start..].find('(')? + 1;
    let end = arguments + find_outermost(&code[arguments..], b")")? + 1;
    let Some(member) = code[end..].trim_start().strip_prefix('.') else { return Some(start..end) };
    Some(start..code.len() - member.trim_start().trim_start_matches(is_name_part).len())
}

/// The text of each, by its name.
type Declarations<'a> = HashMap<&'a str, &'a str>;

/// Those that a constant expression can use.
fn global_declarations(code: &str) -> Declarations<'_> {
    HashMap::from_iter(declarations(code).filter_map(|text| {
        let mut words = words(text);
        let keyword = words.next().filter(|it| ["const", "alias", "struct"].contains(it));
        keyword.and(words.next()).map(|name| (name, text))
    }))
}

/// The [`Scope::locals`] at the end of `code`.
fn local_constants(code: &str) -> String {
    let (mut locals, mut blocks) = (String::new(), Vec::new());
    for statement in code.split_inclusive([';', '{', '}']) {
        if statement.ends_with('{') {
            blocks.push(locals.len());
            locals.push('{');
        } else if statement.ends_with('}') {
            locals.truncate(blocks.pop().unwrap_or(0));
        } else if statement.ends_with(';')
            && !blocks.is_empty()
            && words(statement).next() == Some("const")
        {
            locals.push_str(statement);
        }
    }
    locals
}

/// The declarations that a call in a constant expression may refer to.
struct Scope {
    globals: String,
    /// The constants of the enclosing function, with a `{` for each block that is still open.
    locals: String,
}

impl Scope {
    /// Takes only what is referred to, since naga may stop at the rest too.
    fn new(declared: &Declarations<'_>, locals: String, call: &str) -> Self {
        let (mut globals, mut unread) = (String::new(), vec![call, &locals]);
        let mut taken = Declarations::new();
        while let Some(text) = unread.pop() {
            for name in references(text) {
                if let Some(&declaration) = declared.get(name)
                    && taken.insert(name, declaration).is_none()
                {
                    globals.push_str(declaration);
                    unread.push(declaration);
                }
            }
        }
        Self { globals, locals }
    }

    /// The value of `call`, unless it has an error.
    fn evaluate(&self, call: &str) -> Option<Value> {
        self.run(call).or_else(|| {
            // Abstract numbers do not exist at run time. WGSL lets them be as inexact as `f32`.
            let (callee, arguments) = call.split_once('(')?;
            let (first, rest) = arguments.split_at(find_outermost(arguments, b",)")?);
            let value = self.run(&format!("{callee}(1f * ({first}){rest}"))?;
            Some(Value { is_abstract: true, ..value })
        })
    }

    fn run(&self, call: &str) -> Option<Value> {
        let typed = self.kernel("", &format!("let compnode_value = {call};"))?;
        let (&handle, _) = typed.entry().function.named_expressions.last()?;
        let ty = &typed.info.get_entry_point(0)[handle].ty;
        let (name, ty) =
            (typed.ir.types.type_resolution_to_string(ty), ty.inner_with(&typed.ir.types));

        let buffer =
            format!("@group(0) @binding(0) var<storage, read_write> compnode_value: {name};");
        let mut memory = [0; 16];
        run_once(&self.kernel(&buffer, &format!("compnode_value = {call};"))?, &mut memory).ok()?;
        Some(Value { name, ty: ty.clone(), is_abstract: false, memory })
    }

    fn kernel(&self, buffer: &str, statement: &str) -> Option<Module> {
        let Self { globals, locals } = self;
        let ends = "}".repeat(locals.matches('{').count());
        let source = format!(
            "enable f16; {globals} {buffer}
            @compute @workgroup_size(1) fn compnode_main() {{ {locals} {statement} {ends} }}"
        );
        Module::new(&source, parse(&source).ok()?.ok()?, "compnode_main", &[], false).ok()
    }
}

/// The words of `text`, but for the names of members and of what is being given a type.
fn references(text: &str) -> impl Iterator<Item = &str> {
    words(text).filter(move |word| {
        let start = offset(text, word);
        !text[..start].trim_end().ends_with('.')
            && !text[start + word.len()..].trim_start().starts_with(':')
    })
}

/// A scalar, a vector or a matrix, as it lies in a buffer.
struct Value {
    name: String,
    ty: TypeInner,
    is_abstract: bool,
    memory: [u32; 16],
}

impl Value {
    /// The WGSL for it, unless it is not finite.
    fn write(&self) -> Option<String> {
        let (columns, rows, scalar) = match self.ty {
            TypeInner::Matrix { columns, rows, scalar } => {
                (columns as usize, rows as usize, scalar)
            }
            TypeInner::Vector { size, scalar } => (1, size as usize, scalar),
            ref other => (1, 1, other.scalar()?),
        };
        let mut literals = Vec::new();
        for element in 0..columns * rows {
            // A column of three has room for four.
            let at = element / rows * rows.next_power_of_two() + element % rows;
            let word = self.memory[at];
            let real = |it: f32| it.is_finite().then(|| format!("{:?}", f64::from(it)));
            literals.push(match scalar {
                Scalar::F16 => real(bytemuck::cast_slice::<_, f16>(&self.memory)[at].into())?,
                Scalar::F32 => real(f32::from_bits(word))?,
                Scalar::I32 => word.cast_signed().to_string(),
                _ => word.to_string(),
            });
        }
        // Without its scalar type, as in `vec2(0.5, 1.0)` or `(0.5)`, a value is abstract.
        let name = match self.is_abstract && scalar == Scalar::F32 {
            true => self.name.split_once('<').map_or("", |(shape, _)| shape),
            false => &self.name,
        };
        Some(format!("{name}({})", listed(literals)))
    }
}
