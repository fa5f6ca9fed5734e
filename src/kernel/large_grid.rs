//! Launching more workgroups along an axis than a device allows.
//!
//! The entry point becomes an ordinary function. A new one, dispatched on a grid that fits, works
//! out which workgroup it stands for and calls that function with the inputs it would have had.
//!
//! The same serves a kernel whose subgroup inputs a device would refuse or get wrong.

use naga::common::wgsl::TryToWgsl;
use naga::{BuiltIn, TypeInner};

use super::{Limits, Module, Shader, Space, subgroups, writer};
use crate::base::error::{Result, listed};

/// Whether every launch on such a device must be folded, for the sake of the kernel's subgroup inputs.
pub(super) fn is_always_needed(module: &Module, limits: &Limits) -> bool {
    let is_count = |it: &(BuiltIn, _)| it.0 == BuiltIn::NumSubgroups;
    let counts_subgroups = || subgroups::inputs(&module.ir, module.entry()).iter().any(is_count);
    // The driver that cuts loops short, in Mesa 22, also leaves a subgroup that is not full uncounted.
    (limits.takes_wgsl && module.needs_flattening)
        || (limits.cuts_loops_short && module.has_subgroups && counts_subgroups())
}

/// A shader that takes the real launch size as its parameters, and is laid out by [`grid`](super::grid).
pub(super) fn fold(module: &Module, original: &Shader) -> Result<Shader> {
    // An input that the kernel does not ask for may be one that the device lacks.
    let inputs = subgroups::inputs(&module.ir, module.entry()).into_iter().map(|it| it.0);
    let inputs = inputs.filter(|&it| subgroups::is_input(it) && it != BuiltIn::SubgroupSize);
    let inputs = inputs.chain(module.has_subgroups.then_some(BuiltIn::SubgroupSize));
    let inputs = inputs.filter_map(|it| it.try_to_wgsl());
    let inputs = listed(inputs.map(|name| format!("@builtin({name}) compnode_{name}: u32")));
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
    let size = if module.needs_flattening { [x * y * z, 1, 1] } else { [x, y, z] };
    let entry = super::wgsl!("runtime/large_grid")
        .replace("SIZE", &listed(size))
        .replace("SUBGROUP_INPUTS", &inputs)
        .replace("ARGUMENTS", &arguments.join(", "));
    let source = format!(
        "{body}
        @group(0) @binding({index}) var<uniform> compnode_groups: vec3<u32>;
        const compnode_size = vec3<u32>({x}, {y}, {z});
        const compnode_invocations = {x}u * {y}u * {z}u;
        {entry}"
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

/// The expression for a built-in input, in the terms of `large_grid.wgsl`.
fn input(binding: &Option<naga::Binding>) -> &'static str {
    match binding {
        Some(naga::Binding::BuiltIn(BuiltIn::WorkGroupId)) => "compnode_group",
        Some(naga::Binding::BuiltIn(BuiltIn::NumWorkGroups)) => "compnode_groups",
        Some(naga::Binding::BuiltIn(BuiltIn::LocalInvocationId)) => "compnode_local",
        Some(naga::Binding::BuiltIn(BuiltIn::LocalInvocationIndex)) => "compnode_index",
        Some(naga::Binding::BuiltIn(BuiltIn::SubgroupSize)) => "compnode_subgroup_size",
        Some(naga::Binding::BuiltIn(BuiltIn::SubgroupId)) => "compnode_subgroup_id",
        Some(naga::Binding::BuiltIn(BuiltIn::NumSubgroups)) => {
            "max(compnode_num_subgroups, (compnode_invocations - 1) / compnode_subgroup_size + 1)"
        }
        Some(naga::Binding::BuiltIn(BuiltIn::SubgroupInvocationId)) => {
            "compnode_subgroup_invocation_id"
        }
        _ => "compnode_group * compnode_size + compnode_local",
    }
}
