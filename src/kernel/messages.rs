//! naga's errors in WGSL's terms. Its own messages show its IR, as Rust's debug text.

use std::error::Error;

use naga::common::wgsl::TypeContext;
use naga::front::wgsl::ParseError;
use naga::proc::TypeResolution;
use naga::valid::{
    CallError, EntryPointError, ExpressionError, FunctionError, GlobalVariableError, TypeFlags,
    ValidationError,
};
use naga::{Type, TypeInner, UniqueArena};

use super::source::{is_name_part, words};

pub(super) fn of_parsing(error: &ParseError) -> String {
    let message = error.message();
    match message.strip_prefix("Cannot cast scalar").and_then(|it| it.rsplit_once(" to type ")) {
        Some((_, ty)) => format!("this cannot be converted to {ty}"),
        None if message.starts_with("Incompatible operands") => {
            "an operator cannot take the types of its operands".into()
        }
        // The errors of type inference have no labels. The others may quote the user's text.
        None if error.labels().len() == 0 => without_debug_text(message),
        None => message
            .replace("{AbstractInt}", "AbstractInt")
            .replace("{AbstractFloat}", "AbstractFloat"),
    }
}

pub(super) fn of_validation(error: &ValidationError, types: &UniqueArena<Type>) -> String {
    let reworded = match error {
        ValidationError::Function { source, .. }
        | ValidationError::EntryPoint { source: EntryPointError::Function(source), .. } => {
            of_function(source, types)
        }
        ValidationError::GlobalVariable {
            name,
            source: GlobalVariableError::MissingTypeFlags { required, seen },
            ..
        } => Some(match required.difference(*seen).contains(TypeFlags::HOST_SHAREABLE) {
            true => format!("`{name}` is a buffer, so it can hold only numbers, and no `bool`"),
            false => format!(
                "`{name}` cannot have this type in its address space: an array without a size \
                needs `storage`, and an atomic `storage` or `workgroup`"
            ),
        }),
        _ => None,
    };
    reworded.unwrap_or_else(|| causes(error))
}

fn of_function(error: &FunctionError, types: &UniqueArena<Type>) -> Option<String> {
    use {ExpressionError as E, FunctionError as F};
    let name = |inner: &TypeInner| match types.iter().find(|(_, ty)| ty.inner == *inner) {
        Some((handle, _)) => types.type_to_string(handle),
        None => types.type_resolution_to_string(&TypeResolution::Value(inner.clone())),
    };
    Some(match error {
        F::Expression { source, .. } => match source {
            E::InvalidBinaryOperandTypes { op, lhs_type, rhs_type, .. } => {
                let (op, left) = (naga::back::binary_operation_str(*op), name(lhs_type));
                format!("there is no `{op}` for `{left}` and `{}`", name(rhs_type))
            }
            E::InvalidUnaryOperandType(..) => "this operator cannot take that type".into(),
            E::SelectValuesTypeMismatch { accept, reject } => {
                format!("`select` cannot choose between `{}` and `{}`", name(reject), name(accept))
            }
            E::SelectConditionNotABool { actual } => {
                format!("`select` needs a `bool` for its condition, not `{}`", name(actual))
            }
            E::IndexOutOfBounds(_, index) => format!("the index {index} is out of bounds"),
            _ => return None,
        },
        F::InvalidReturnType { expected_ty: Some(ty), .. } => {
            format!("this function must return `{}`", types.type_to_string(*ty))
        }
        F::InvalidReturnType { .. } => "this function has no return type".into(),
        F::InvalidStoreTypes { .. } => "this value's type is not that of its destination".into(),
        F::InvalidStorePointer(_) => "this is read-only, and cannot be assigned to".into(),
        F::InvalidCall { error: CallError::ArgumentType { index, required, .. }, .. } => {
            format!("argument {} must be `{}`", index + 1, types.type_to_string(*required))
        }
        _ => return None,
    })
}

/// naga's own words for an error and for what led to it.
pub(super) fn causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let text = chain.map(|error| error.to_string()).collect::<Vec<_>>().join(": ");
    match text.split_once("Capabilities(").and_then(|(_, rest)| words(rest).next()) {
        Some(feature) => format!("the feature `{}` is not supported", feature.to_ascii_lowercase()),
        None => without_debug_text(&text).replace(" at Compute", ""),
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
