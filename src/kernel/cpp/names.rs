//! C++ identifiers for the shader's names.
//!
//! Each begins with a letter and ends with one underscore. No keyword, vendor macro or name of the
//! prelude looks like that, so there is no list of reserved words to keep up to date.

use std::collections::HashMap;

use naga::{Constant, Function, GlobalVariable, Handle, Type, TypeInner};

/// The identifiers that are taken at some place in the text. Each has the last number that was tried
/// after it, so that the thousandth `i` does not try them all again.
#[derive(Clone, Default)]
pub(super) struct Scope(HashMap<String, usize>);

impl Scope {
    pub fn declare(&mut self, name: Option<&str>) -> String {
        let words = name.unwrap_or_default().split(|c: char| !c.is_ascii_alphanumeric());
        let mut stem = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
        if !stem.starts_with(|c: char| c.is_ascii_alphabetic()) {
            stem.insert(0, 'v');
        }
        let plain = format!("{stem}_");
        let (mut identifier, mut count) = (plain.clone(), self.0.get(&plain).map_or(1, |&it| it));
        while self.0.contains_key(&identifier) {
            count += 1;
            identifier = format!("{stem}_{count}_");
        }
        self.0.extend([(identifier.clone(), 1), (plain, count)]);
        identifier
    }
}

/// All that is declared at the top level of a module.
#[derive(Default)]
pub(super) struct Names {
    pub scope: Scope,
    pub structs: HashMap<Handle<Type>, String>,
    pub members: HashMap<Handle<Type>, Vec<String>>,
    pub constants: HashMap<Handle<Constant>, String>,
    pub globals: HashMap<Handle<GlobalVariable>, String>,
    pub functions: HashMap<Handle<Function>, String>,
}

impl Names {
    pub fn new(ir: &naga::Module) -> Self {
        let mut names = Self::default();
        let structs = ir.types.iter().filter_map(|(handle, ty)| match &ty.inner {
            TypeInner::Struct { members, .. } => Some((handle, ty.name.as_deref(), members)),
            _ => None,
        });
        for (handle, name, members) in structs {
            names.structs.insert(handle, names.scope.declare(name));
            // A member may not hide a type; those that it could use are declared by now.
            let mut scope = names.scope.clone();
            // The prelude fills these in, by WGSL's own names.
            let members = members.iter().map(|member| match &member.name {
                Some(name) if is_predeclared(&ir.types[handle]) => name.clone(),
                name => scope.declare(name.as_deref()),
            });
            names.members.insert(handle, members.collect());
        }
        for (handle, global) in ir.global_variables.iter() {
            names.globals.insert(handle, names.scope.declare(global.name.as_deref()));
        }
        for (handle, constant) in ir.constants.iter() {
            names.constants.insert(handle, names.scope.declare(constant.name.as_deref()));
        }
        for (handle, function) in ir.functions.iter() {
            names.functions.insert(handle, names.scope.declare(function.name.as_deref()));
        }
        names
    }
}

/// Whether it is the result of `modf` or the like. A shader's own names cannot begin so.
pub(super) fn is_predeclared(ty: &Type) -> bool {
    ty.name.as_ref().is_some_and(|name| name.starts_with("__"))
}
