//! How types nest, and two places where naga loses a structure's `@align` and `@size`.

use naga::{StructMember, TypeInner};

use super::module::position;
use super::source::without_comments;
use crate::base::error::{Result, unsupported};
use crate::base::limits::wgsl::MAX_TYPE_DEPTH;

/// Refuses a type that is too deep for all that recurses on it.
pub(super) fn check_depth(source: &str, module: &naga::Module) -> Result<()> {
    let mut depths: Vec<usize> = Vec::new();
    for (handle, ty) in module.types.iter() {
        let depth = match &ty.inner {
            TypeInner::Array { base, .. } => depths[base.index()] + 1,
            TypeInner::Struct { members, .. } => {
                members.iter().map(|it| depths[it.ty.index()]).fold(0, usize::max) + 1
            }
            _ => 0,
        };
        if depth > MAX_TYPE_DEPTH {
            let place = position(source, module.types.get_span(handle));
            return Err(unsupported!("{place}types are nested more than {MAX_TYPE_DEPTH} deep"));
        }
        depths.push(depth);
    }
    Ok(())
}

/// Refuses a layout on which naga and WGSL disagree, and so a native backend and a browser would.
///
/// An `@align` on a member raises the alignment of its whole structure. naga forgets that when the
/// structure is placed within another.
pub(super) fn check_nested_alignment(source: &str, module: &naga::Module) -> Result<()> {
    // What each type's attributes demand, beyond what naga knows.
    let mut demands: Vec<u32> = Vec::new();
    let code = without_comments(source);
    for (handle, ty) in module.types.iter() {
        let span = module.types.get_span(handle);
        demands.push(match &ty.inner {
            TypeInner::Array { base, .. } => demands[base.index()],
            TypeInner::Struct { members, span: size } => {
                for StructMember { name, ty, offset, .. } in members {
                    let demand = demands[ty.index()];
                    if !offset.is_multiple_of(demand) || !size.is_multiple_of(demand) {
                        let (place, name) = (position(source, span), name.as_deref().unwrap_or_default());
                        return Err(unsupported!("{place}the member `{name}` must repeat the `@align({demand})` that is within its type"));
                    }
                }
                let text = span.to_range().and_then(|range| code.get(range)).unwrap_or_default();
                let inherited = members.iter().map(|member| demands[member.ty.index()]);
                // No alignment exceeds what divides the size, which bounds those that are not literals.
                stated_alignments(text).chain(inherited).fold(1, u32::max).min(1 << size.trailing_zeros().min(31))
            }
            _ => 1,
        });
    }
    Ok(())
}

fn stated_alignments(text: &str) -> impl Iterator<Item = u32> {
    text.split('@').skip(1).filter_map(|attribute| {
        let (argument, _) = attribute
            .trim_start()
            .strip_prefix("align")?
            .trim_start()
            .strip_prefix('(')?
            .split_once(')')?;
        Some(argument.trim().trim_end_matches(['u', 'i']).parse().unwrap_or(u32::MAX))
    })
}

/// Gives every member of a structure its `@size` again, in the text that naga wrote for `module`.
/// That has the structures in the module's order, with a line for each member.
pub(super) fn restore_sizes(written: &str, module: &naga::Module) -> String {
    let mut structures = module.types.iter().filter_map(|(_, ty)| match &ty.inner {
        TypeInner::Struct { members, span } => Some((&members[..], *span)),
        _ => None,
    });
    let (mut members, mut size): (&[StructMember], u32) = (&[], 0);
    let mut restored = String::new();
    for line in written.split_inclusive('\n') {
        if let Some(member) = members.split_off_first() {
            if !module.types[member.ty].inner.is_dynamically_sized(&module.types) {
                let end = members.first().map_or(size, |next| next.offset);
                restored.push_str(&format!("@size({})", end - member.offset));
            }
        } else if line.starts_with("struct ") {
            (members, size) = structures.next().unwrap_or_default();
        }
        restored.push_str(line);
    }
    restored
}
