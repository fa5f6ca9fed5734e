//! Launching more workgroups along an axis than a device allows.
//!
//! The entry point becomes an ordinary function. A new one, dispatched on a grid that fits, works
//! out which workgroup it stands for and calls that function with the inputs it would have had.

use naga::{BuiltIn, TypeInner};

use super::{Module, Shader, Space, writer};
use crate::base::error::Result;

/// A shader that takes the real launch size as its parameters, and is laid out by [`grid`](super::grid).
pub(super) fn fold(module: &Module, original: &Shader) -> Result<Shader> {
    let mut ir = module.ir.clone();
    let naga::EntryPoint { mut function, workgroup_size: [x, y, z], .. } =
        ir.entry_points.remove(0);
    let mut arguments = Vec::new();
    for (argument, letter) in function.arguments.iter_mut().zip('a'..) {
        let mut ty = ir.types[argument.ty].clone();
        arguments.push(match &ty.inner {
            TypeInner::Struct { members, .. } => {
                let members: Vec<_> = members.iter().map(|member| input(&member.binding)).collect();
                // Named so that naga's writer, which alters some names, leaves it alone.
                let name = format!("compnode_inputs_{letter}");
                ty.name = Some(name.clone());
                ir.types.replace(argument.ty, ty);
                format!("{name}({})", members.join(", "))
            }
            _ => input(&argument.binding.take()).into(),
        });
    }
    function.name = Some("compnode_body".into());
    ir.functions.append(function, naga::Span::UNDEFINED);
    let body = writer::write(ir)?;

    let sizes = original.spare_binding(Space::Uniform);
    let index = sizes.index;
    let source = format!(
        "{body}
        @group(0) @binding({index}) var<uniform> compnode_groups: vec3<u32>;
        const compnode_size = vec3<u32>({x}, {y}, {z});
        {}",
        super::wgsl!("runtime/large_grid").replace("ARGUMENTS", &arguments.join(", "))
    );
    Ok(Shader {
        source: source.into(),
        entry: "compnode_folded".into(),
        overrides: Vec::new(),
        bindings: [&original.bindings[..], &[sizes]].concat(),
        has_params: true,
        native: Default::default(),
        ..original.clone()
    })
}

/// The expression for a built-in input, in the terms of `folded.wgsl`.
fn input(binding: &Option<naga::Binding>) -> &'static str {
    match binding {
        Some(naga::Binding::BuiltIn(BuiltIn::WorkGroupId)) => "compnode_group",
        Some(naga::Binding::BuiltIn(BuiltIn::NumWorkGroups)) => "compnode_groups",
        Some(naga::Binding::BuiltIn(BuiltIn::LocalInvocationId)) => "compnode_local",
        Some(naga::Binding::BuiltIn(BuiltIn::LocalInvocationIndex)) => "compnode_index",
        _ => "compnode_group * compnode_size + compnode_local",
    }
}
