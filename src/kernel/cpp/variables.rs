//! Where the module's variables live: buffers, workgroup memory and private variables.

use std::ops::Range;

use naga::proc::any_statement;
use naga::{
    AddressSpace, Barrier, GlobalVariable, Handle, Statement, StorageAccess, Type, TypeInner,
};

use super::Writer;
use super::text::{Text, emit};
use crate::base::error::Result;
use crate::kernel::{Resource, Space};

/// A member of `Invocation`.
pub(super) struct Member {
    pub declaration: String,
    pub value: String,
}

/// The run-time array that a buffer is, or ends with.
struct Tail {
    element: Handle<Type>,
    offset: u32,
}

impl Writer<'_> {
    /// The kernel's parameters: a pair for each buffer, and the dispatch's own if it reads them.
    pub(super) fn parameters(&self) -> Result<Vec<String>> {
        // A compiler may move an access through a restricted pointer across a barrier.
        let written = if self.has_storage_barrier() { "void*" } else { "void* __restrict__" };
        let pair = |resource: &Resource| {
            let Some(variable) = resource.variable else { return "const void*, u64".into() };
            let is_written = resource.binding.space == Space::ReadWrite;
            let pointer = if is_written { written } else { "const void* __restrict__" };
            let name = &self.names.globals[&variable];
            format!("{pointer} {name}data, u64 {name}bytes")
        };
        let mut parameters = Vec::from_iter(self.module.buffers().map(pair));
        if let Some(params) = self.params() {
            let ty = self.type_name(self.ir.global_variables[params].ty)?;
            let name = &self.names.globals[&params];
            parameters.push(format!("const WGSL_BY_VALUE argument<{ty}> {name}words"));
        }
        Ok(parameters)
    }

    fn params(&self) -> Option<Handle<GlobalVariable>> {
        self.module.resources.iter().find(|it| Some(it.binding) == self.module.params)?.variable
    }

    fn has_storage_barrier(&self) -> bool {
        let functions = self.ir.functions.iter().map(|(_, function)| function);
        functions.chain([&self.module.entry().function]).any(|function| {
            any_statement(&function.body, &mut |statement| {
                matches!(statement, Statement::ControlBarrier(it) if it.contains(Barrier::STORAGE))
            })
        })
    }

    pub(super) fn members(&self) -> Result<Vec<Member>> {
        let mut members = Vec::new();
        for (handle, variable) in self.ir.global_variables.iter() {
            let name = &self.names.globals[&handle];
            if variable.space == AddressSpace::WorkGroup && !self.is_shared_dynamic {
                continue;
            }
            if matches!(variable.space, AddressSpace::Private | AddressSpace::WorkGroup) {
                // By reference: an indexed array would keep the whole struct out of registers.
                let declaration = format!("{}& {name}", self.type_name(variable.ty)?);
                members.push(Member { declaration, value: name.clone() });
                continue;
            }

            let qualifier = if is_read_only(variable.space) { "const " } else { "" };
            let tail = self.tail(variable.ty);
            if tail.is_none() || self.names.structs.contains_key(&variable.ty) {
                let ty = format!("{qualifier}{}", self.type_name(variable.ty)?);
                let value = match self.params() == Some(handle) {
                    true => format!("*reinterpret_cast<{ty}*>(&{name}words)"),
                    false => format!("*static_cast<{ty}*>({name}data)"),
                };
                members.push(Member { declaration: format!("{ty}& {name}"), value });
            }
            if let Some(Tail { element, offset }) = tail {
                let ty = format!("span<{qualifier}slot<{}>>", self.type_name(element)?);
                members.push(Member {
                    declaration: format!("{ty} {}", self.span_name(handle)),
                    value: format!("{{{name}data, {name}bytes, {offset}}}"),
                });
            }
        }
        Ok(members)
    }

    fn tail(&self, ty: Handle<Type>) -> Option<Tail> {
        match &self.ir.types[ty].inner {
            TypeInner::Array { base, .. } if self.is_unsized(ty) => {
                Some(Tail { element: *base, offset: 0 })
            }
            TypeInner::Struct { members, .. } => {
                let last = members.last()?;
                Some(Tail { offset: last.offset, ..self.tail(last.ty)? })
            }
            _ => None,
        }
    }

    /// The member that holds a buffer's run-time array.
    pub(super) fn span_name(&self, variable: Handle<GlobalVariable>) -> String {
        let is_struct = self.names.structs.contains_key(&self.ir.global_variables[variable].ty);
        format!("{}{}", self.names.globals[&variable], if is_struct { "tail" } else { "" })
    }

    pub(super) fn write_workgroup_variables(&self, out: &mut Text) -> Result<()> {
        if self.is_shared_dynamic {
            emit!(out, "extern __shared__ vec4<u32> dynamic_shared[];");
        } else {
            // Cooperative matrices are loaded from addresses that are aligned so.
            let alignment = if self.has_matrices() { "alignas(32) " } else { "" };
            for (name, variable) in self.variables_in(AddressSpace::WorkGroup) {
                emit!(out, "{alignment}__shared__ {} {name};", self.type_name(variable.ty)?);
            }
        }
        out.gap();
        Ok(())
    }

    /// What the kernel does before the entry point runs.
    pub(super) fn write_initializers(&self, out: &mut Text) -> Result<()> {
        if self.is_shared_dynamic {
            for (handle, place) in shared_layout(self.ir) {
                let (name, start) = (&self.names.globals[&handle], place.start / 16);
                let ty = self.type_name(self.ir.global_variables[handle].ty)?;
                emit!(out, "static_assert(sizeof({ty}) <= {});", place.len());
                emit!(out, "auto& {name} = *reinterpret_cast<{ty}*>(dynamic_shared + {start});");
            }
        }
        if !self.module.is_trusted && self.variables_in(AddressSpace::WorkGroup).next().is_some() {
            for (name, _) in self.variables_in(AddressSpace::WorkGroup) {
                emit!(out, "Group::zero({name});");
            }
            emit!(out, "__syncthreads();");
        }
        for (name, variable) in self.variables_in(AddressSpace::Private) {
            let value = variable.init.map_or(Ok("{}".into()), |init| self.constant(init))?;
            emit!(out, "{} {name} = {value};", self.type_name(variable.ty)?);
        }
        Ok(())
    }

    fn variables_in(&self, space: AddressSpace) -> impl Iterator<Item = (&str, &GlobalVariable)> {
        let variables = self.ir.global_variables.iter().filter(move |(_, it)| it.space == space);
        variables.map(|(handle, variable)| (self.names.globals[&handle].as_str(), variable))
    }
}

/// The bytes that each workgroup variable has, if all are in one piece of memory.
pub(super) fn shared_layout(ir: &naga::Module) -> Vec<(Handle<GlobalVariable>, Range<u32>)> {
    let mut end = 0u32;
    let shared = ir.global_variables.iter().filter(|(_, it)| it.space == AddressSpace::WorkGroup);
    Vec::from_iter(shared.map(|(handle, variable)| {
        let start = end;
        end =
            end.saturating_add(ir.types[variable.ty].inner.size(ir.to_ctx()).next_multiple_of(16));
        (handle, start..end)
    }))
}

pub(super) fn is_read_only(space: AddressSpace) -> bool {
    !space.access().contains(StorageAccess::STORE)
}
