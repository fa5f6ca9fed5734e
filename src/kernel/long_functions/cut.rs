//! Cutting the text of a function into pieces.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use naga::common::wgsl::TypeContext;
use naga::front::wgsl::parse_str;
use naga::proc::TypeResolution;
use naga::{Expression, Span, Statement, Type, TypeInner, UniqueArena};

use super::join::take_function;
use super::{LocalId, Piece};
use crate::kernel::source::{
    declarations, declared_name, function_body, offset, statements, without_attributes, words,
};
use crate::kernel::visit::Types;
use crate::platform::sort_by_key;

/// What a piece needs of its module to be parsed alone.
pub(super) struct Globals<'a> {
    code: &'a str,
    directives: String,
    /// Each by its name. A function's ends with its opening brace.
    declarations: HashMap<&'a str, &'a str>,
}

impl<'a> Globals<'a> {
    /// `code` has no comments.
    pub fn new(code: &'a str) -> Self {
        let directives = declarations(code).filter(|it| words(it).next() == Some("enable"));
        let named = declarations(code).filter_map(|text| {
            let end = function_body(text).map_or(text.len(), |body| offset(text, body));
            Some((declared_name(text)?, &text[..end]))
        });
        Self { code, directives: directives.collect(), declarations: named.collect() }
    }

    /// A source that has `function` and what it refers to, with other functions left empty.
    fn around(&self, function: &str) -> String {
        let mut source = self.directives.clone() + function;
        let (mut unread, mut taken) = (vec![function], HashSet::new());
        while let Some(text) = unread.pop() {
            for (name, declaration) in
                words(text).flat_map(|it| self.declarations.get_key_value(it))
            {
                if taken.insert(name) {
                    source
                        .extend([*declaration, if declaration.ends_with('{') { "}" } else { "" }]);
                    unread.push(declaration);
                }
            }
        }
        source
    }
}

/// The pieces of the function that is `declaration`, in order.
pub(super) fn function(
    globals: &Globals<'_>,
    declaration: &str,
    piece_bytes: usize,
) -> Option<Vec<Piece>> {
    let (code, body) = (globals.code, function_body(declaration)?);
    let header = without_attributes(&declaration[..offset(declaration, body)]);
    let mut cutter = Cutter {
        globals,
        signature: header.split_once('(')?.1,
        last_uses: words(body).map(|word| (word, offset(code, word))).collect(),
        locals: Vec::new(),
        scopes: vec![Scope::new(Kind::Plain)],
    };
    let (mut pieces, mut start) = (Vec::new(), offset(code, body));
    for cut in cuts(body, piece_bytes).into_iter().map(|at| offset(code, body) + at) {
        let (mut piece, first_local) = (cutter.begin(start..cut)?, cutter.locals.len());
        statements(&code[start..cut]).try_for_each(|part| cutter.follow(part))?;
        cutter.finish(&mut piece, first_local)?;
        pieces.push(piece);
        start = cut;
    }
    Some(pieces)
}

/// Where each piece of `body` ends: at the first semicolon that takes it to `piece_bytes`, and is not in
/// a `continuing` block.
fn cuts(body: &str, piece_bytes: usize) -> Vec<usize> {
    let (mut cuts, mut start, mut depth_in_continuing) = (Vec::new(), 0, 0);
    for part in statements(body) {
        let end = offset(body, part) + part.len();
        if depth_in_continuing > 0 || words(part).next() == Some("continuing") {
            depth_in_continuing +=
                isize::from(part.ends_with('{')) - isize::from(part.ends_with('}'));
        } else if part.ends_with(';') && end - start >= piece_bytes {
            cuts.push(end);
            start = end;
        }
    }
    cuts.push(body.len());
    cuts
}

/// How a block is reopened.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    /// The first arm of an `if`, which an `else` may follow.
    If,
    Loop,
    /// Or a `while`. It is reopened as a `loop`, but may have no `continuing`.
    For,
    /// The braces around the cases, with a literal of the selector's type once that is known.
    Switch(Option<&'static str>),
    Case,
}

struct Scope<'a> {
    kind: Kind,
    names: HashMap<&'a str, LocalId>,
}

impl Scope<'_> {
    fn new(kind: Kind) -> Self {
        Self { kind, names: HashMap::new() }
    }
}

struct Local<'a> {
    name: &'a str,
    keyword: &'a str,
    declaration: &'a str,
    /// The index of its scope.
    level: usize,
    /// Known once its piece has exported it.
    ty: Option<String>,
}

struct Cutter<'a> {
    globals: &'a Globals<'a>,
    /// The function's header, from its first parameter to its opening brace.
    signature: &'a str,
    /// Where each word last occurs in the function.
    last_uses: HashMap<&'a str, usize>,
    locals: Vec<Local<'a>>,
    /// Those that are open, from the function's body inwards.
    scopes: Vec<Scope<'a>>,
}

impl<'a> Cutter<'a> {
    /// Notes the scope that a part of the body opens or closes, and the local that it declares.
    fn follow(&mut self, mut part: &'a str) -> Option<()> {
        if part.ends_with('}') {
            self.scopes.pop();
            return self.scopes.last().map(drop);
        }
        if part.ends_with('{') {
            let header = without_attributes(part);
            let mut keywords = words(&header);
            self.scopes.push(Scope::new(match (keywords.next(), keywords.next()) {
                (Some("if"), _) | (Some("else"), Some("if")) => Kind::If,
                (Some("loop"), _) => Kind::Loop,
                (Some("for" | "while"), _) => Kind::For,
                (Some("continuing"), _) if self.scopes.last()?.kind == Kind::For => return None,
                (Some("switch"), _) => Kind::Switch(None),
                (Some("case" | "default"), _) => Kind::Case,
                _ => Kind::Plain,
            }));
            // Only a `for` has a statement in its header.
            let Some((first, _)) = part.split_once(';') else { return Some(()) };
            part = &part[first.find('(')? + 1..=first.len()];
        }
        if let Some(keyword @ ("let" | "var" | "const")) = words(part).next() {
            let (name, level) = (declared_name(part)?, self.scopes.len() - 1);
            self.scopes[level].names.insert(name, self.locals.len());
            self.locals.push(Local { name, keyword, declaration: part, level, ty: None });
        }
        Some(())
    }

    /// The earlier locals that `statements` may refer to, in order. Declaring them in that order keeps
    /// what each one hides.
    fn imports(&self, statements: &'a str) -> Vec<LocalId> {
        let (mut imports, mut unread, mut seen) = (Vec::new(), vec![statements], HashSet::new());
        while let Some(text) = unread.pop() {
            for word in words(text).filter(|&word| seen.insert(word)) {
                for &id in self.scopes.iter().filter_map(|scope| scope.names.get(word)) {
                    let local = &self.locals[id];
                    // A constant may be abstract, so its declaration is repeated.
                    unread.extend((local.keyword == "const").then_some(local.declaration));
                    imports.extend((local.keyword == "const" || local.ty.is_some()).then_some(id));
                }
            }
        }
        sort_by_key(&mut imports, |&id| id);
        imports
    }

    /// The text of a piece, as far as the end of its `statements`.
    fn begin(&self, statements: Range<usize>) -> Option<Piece> {
        let own = &self.globals.code[statements.clone()];
        let (mut parameters, mut prologue) = (String::new(), String::new());
        let (mut values, mut variables) = (Vec::new(), Vec::new());
        let mut imports = self.imports(own).into_iter().peekable();
        for (level, scope) in self.scopes.iter().enumerate() {
            match scope.kind {
                _ if level == 0 => {}
                Kind::Plain => prologue.push('{'),
                Kind::If => prologue.push_str("if true {"),
                Kind::Loop | Kind::For => prologue.push_str("loop {"),
                Kind::Switch(selector) => prologue.extend(["switch ", selector?, " {"]),
                Kind::Case => prologue.push_str("default {"),
            }
            while let Some(id) = imports.next_if(|&id| self.locals[id].level == level) {
                let Local { name, keyword, declaration, ty, .. } = &self.locals[id];
                match (*keyword, ty) {
                    ("let", Some(ty)) => {
                        parameters.push_str(&format!("compnode_local{id}: {ty}, "));
                        prologue.push_str(&format!("let {name} = compnode_local{id};"));
                        values.push(id);
                    }
                    ("var", Some(ty)) => {
                        prologue.push_str(&format!("var {name}: {ty};"));
                        variables.push(id);
                    }
                    _ => prologue.push_str(declaration),
                }
            }
        }
        let name = format!("compnode_piece{}", statements.start);
        let head = format!("fn {name}({parameters}{}{prologue}{{}}", self.signature);
        let depth = self.scopes.iter().filter(|it| !matches!(it.kind, Kind::Switch(_))).count() - 1;
        let (parsed_at, exports) = (head.len(), Vec::new());
        Some(Piece {
            name,
            text: head + own,
            statements,
            parsed_at,
            values,
            variables,
            depth,
            exports,
        })
    }

    /// Closes a piece whose own locals start at `first_local`, and finds the types that later ones need.
    fn finish(&mut self, piece: &mut Piece, first_local: LocalId) -> Option<()> {
        for (level, scope) in self.scopes.iter().enumerate().rev() {
            if !matches!(scope.kind, Kind::Switch(_)) {
                let mut exports = Vec::new();
                for (id, local) in self.locals.iter().enumerate().skip(first_local) {
                    if local.level == level
                        && local.keyword != "const"
                        && scope.names.get(local.name) == Some(&id)
                        && self.last_uses[local.name] >= piece.statements.end
                    {
                        let address = if local.keyword == "var" { "&" } else { "" };
                        piece.text.push_str(&format!(" if {address}{} {{}}", local.name));
                        exports.push(id);
                    }
                }
                piece.exports.insert(0, exports);
                piece.text.push_str(" discard;");
            }
            piece.text.push('}');
        }
        let has_new_switch = self.scopes.iter().any(|it| it.kind == Kind::Switch(None));
        if has_new_switch || piece.exports.iter().any(|it| !it.is_empty()) {
            self.find_types(piece)?;
        }
        Some(())
    }

    fn find_types(&mut self, piece: &Piece) -> Option<()> {
        let mut module = parse_str(&self.globals.around(&piece.text)).ok()?;
        let mut function = take_function(&mut module, &piece.name)?;
        let types = Types::of(&module, &function);
        let mut switches = self.scopes.iter_mut().filter(|it| matches!(it.kind, Kind::Switch(_)));
        let exports = piece.take_exports(&mut function.body, &mut |statement| {
            if let Statement::Switch { selector, .. } = *statement
                && let (Some(scope), Some(ty)) = (switches.next(), types.get(selector))
            {
                let is_signed = ty.inner_with(&module.types).scalar() == Some(naga::Scalar::I32);
                scope.kind = Kind::Switch(Some(if is_signed { "0i" } else { "0u" }));
            }
        })?;
        for (id, handle) in exports {
            self.locals[id].ty = Some(match function.expressions[handle] {
                Expression::LocalVariable(it) if self.locals[id].keyword == "var" => {
                    module.types.type_to_string(function.local_variables[it].ty)
                }
                _ => spelt(&mut module.types, types.get(handle)?)?,
            });
        }
        Some(())
    }
}

/// naga misspells a pointer to what has no handle, such as a column of a matrix.
fn spelt(types: &mut UniqueArena<Type>, ty: &TypeResolution) -> Option<String> {
    let TypeResolution::Value(pointer @ TypeInner::ValuePointer { space, .. }) = ty else {
        return Some(types.type_resolution_to_string(ty));
    };
    let inner = pointer.pointer_base_type()?.inner_with(types).clone();
    let base = types.insert(Type { name: None, inner }, Span::UNDEFINED);
    let pointer = TypeResolution::Value(TypeInner::Pointer { base, space: *space });
    Some(types.type_resolution_to_string(&pointer))
}
