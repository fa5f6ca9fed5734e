//! Writes a checked module as C++ for a GPU's compiler, which means what the WGSL means.
//!
//! The text is the prelude, which gives C++ WGSL's types and functions, and then the shader. The
//! shader's functions are methods of one struct, `Invocation`, whose members refer to the buffers,
//! the private variables, and workgroup memory if that is dynamic. All of it is inlined, so the struct
//! never exists in memory.
//!
//! Past the end of a run-time array, loads give zero and stores are dropped. Any other index is
//! clamped. A trusted module has neither check, and its workgroup memory is not zeroed.

mod convergence;
mod expression;
mod function;
mod names;
#[cfg(test)]
#[path = "../../../tests/unit/cpp_writer.rs"]
mod tests;
mod text;
mod types;
mod variables;

use naga::{Binding, BuiltIn, Handle, Type, TypeInner};

use self::convergence::Collectives;
use self::function::Body;
use self::names::Names;
use self::text::{Text, emit};
use super::{Module, compiling};
use crate::base::error::{Result, listed, unsupported};

/// What the compiler must be told, besides the architecture.
pub(crate) const OPTIONS: &[&str] = &["--std=c++17"];

/// The name of the function that is launched.
pub(crate) const ENTRY: &std::ffi::CStr = c"compnode_main";

/// What differs between one GPU compiler and another.
pub(crate) struct Dialect {
    /// The first lines of the prelude. They define the macros `WGSL_FN`, `WGSL_LOOP` and `WGSL_BY_VALUE`,
    /// the functions `from_half_bits` and `to_half_bits`, and `WGSL_HAS_DP4A` if the device has that
    /// instruction.
    pub prelude: &'static str,
    /// What a module with subgroups needs after the prelude: the type `Lanes`, which is a mask, the
    /// functions `warp_size`, `ballot` and `shuffle`, and any cooperative matrices.
    pub subgroups: &'static str,
    /// The option that generated code needs. A compiler otherwise fuses a multiply into the add that
    /// follows it, and `x * x - y * y` is then not zero for equal operands.
    pub without_contraction: &'static str,
    /// The most bytes that a kernel's `__shared__` variables may have.
    pub most_static_shared: u32,
}

/// The rest of the prelude, which all dialects share.
const PRELUDE: [&str; 3] = [
    include_str!("prelude/types.hpp"),
    include_str!("prelude/operators.hpp"),
    include_str!("prelude/builtins.hpp"),
];

/// Self-contained source that defines `extern "C" __global__ void compnode_main(...)`.
///
/// For each of the module's buffers it takes a pointer, aligned to 16 bytes, and a length in bytes as
/// an `unsigned long long`; and then its parameters, by value. Launch it in blocks of the entry
/// point's workgroup size, with its [`dynamic_shared_bytes`].
pub(crate) fn write(module: &Module, dialect: &Dialect) -> Result<String> {
    compiling(|| write_here(module, dialect))
}

/// The workgroup memory that a launch must ask for: all, if it is more than can be static.
pub(crate) fn dynamic_shared_bytes(module: &Module, dialect: &Dialect) -> u32 {
    let total = variables::shared_layout(&module.ir).last().map_or(0, |(_, place)| place.end);
    if total > dialect.most_static_shared { total } else { 0 }
}

fn write_here(module: &Module, dialect: &Dialect) -> Result<String> {
    let is_shared_dynamic = dynamic_shared_bytes(module, dialect) > 0;
    let writer = Writer {
        module,
        ir: &module.ir,
        names: Names::new(&module.ir),
        collectives: Collectives::of(&module.ir),
        is_shared_dynamic,
    };
    let mut out = Text::default();
    emit!(out, "namespace wgsl {{");
    out.gap();
    writer.write_structs(&mut out)?;
    writer.write_constants(&mut out)?;
    writer.write_workgroup_variables(&mut out)?;
    writer.write_invocation(&mut out)?;
    writer.write_kernel(&mut out)?;
    emit!(out, "}}  // namespace wgsl");
    let trust = if module.is_trusted { "#define WGSL_TRUSTED\n" } else { "" };
    let subgroups = match module.has_subgroups || writer.has_matrices() {
        true => [dialect.subgroups, include_str!("prelude/subgroups.hpp")].join("\n"),
        false => String::new(),
    };
    Ok(format!("{trust}{}\n{}\n{subgroups}{out}", dialect.prelude, PRELUDE.join("\n")))
}

struct Writer<'a> {
    module: &'a Module,
    ir: &'a naga::Module,
    names: Names,
    collectives: Collectives,
    is_shared_dynamic: bool,
}

impl Writer<'_> {
    fn has_matrices(&self) -> bool {
        self.ir.types.iter().any(|(_, ty)| matches!(ty.inner, TypeInner::CooperativeMatrix { .. }))
    }

    fn write_invocation(&self, out: &mut Text) -> Result<()> {
        out.open("struct Invocation");
        for member in self.members()? {
            emit!(out, "{};", member.declaration);
        }
        for (handle, function) in self.ir.functions.iter() {
            let name = &self.names.functions[&handle];
            Body::new(self, function, &self.module.info[handle], out).write(name)?;
        }
        let (entry, info) = (self.module.entry(), self.module.info.get_entry_point(0));
        Body::new(self, &entry.function, info, out).write("run")?;
        out.close(";");
        out.gap();
        Ok(())
    }

    fn write_kernel(&self, out: &mut Text) -> Result<()> {
        let entry = self.module.entry();
        let [x, y, z] = entry.workgroup_size;
        let threads = x.saturating_mul(y).saturating_mul(z);
        let parameters = self.parameters()?.join(",\n    ");
        // Without the 1, NVIDIA's assembler spills registers to fit more blocks on a multiprocessor.
        emit!(out, "extern \"C\" __global__ void __launch_bounds__({threads}, 1) compnode_main(");
        out.open(format_args!("    {parameters})"));
        emit!(out, "using Group = workgroup<{x}, {y}, {z}>;");
        self.write_initializers(out)?;

        emit!(out, "Invocation invocation{{");
        for member in self.members()? {
            emit!(out, "    {},", member.value);
        }
        emit!(out, "}};");
        let inputs = entry.function.arguments.iter().map(|it| self.input(it.ty, &it.binding));
        let is_collective = self.collectives.is_in(&entry.function.body);
        let mask = is_collective.then(|| Ok("subgroup::whole<Group>()".into()));
        let arguments = mask.into_iter().chain(inputs).collect::<Result<Vec<_>>>()?;
        emit!(out, "invocation.run({});", listed(arguments));
        out.close("");
        out.gap();
        Ok(())
    }

    /// An argument of the entry point: a built-in value, or a struct of them.
    fn input(&self, ty: Handle<Type>, binding: &Option<Binding>) -> Result<String> {
        if let TypeInner::Struct { members, .. } = &self.ir.types[ty].inner {
            let values = members.iter().map(|it| self.input(it.ty, &it.binding));
            return self.composed(ty, values.collect::<Result<_>>()?);
        }
        let name = match binding {
            Some(Binding::BuiltIn(BuiltIn::GlobalInvocationId)) => "global_invocation_id",
            Some(Binding::BuiltIn(BuiltIn::LocalInvocationId)) => "local_invocation_id",
            Some(Binding::BuiltIn(BuiltIn::LocalInvocationIndex)) => "local_invocation_index",
            Some(Binding::BuiltIn(BuiltIn::WorkGroupId)) => "workgroup_id",
            Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)) => "num_workgroups",
            Some(Binding::BuiltIn(BuiltIn::SubgroupId)) => {
                return Ok("Group::local_invocation_index() / warp_size()".into());
            }
            Some(Binding::BuiltIn(BuiltIn::SubgroupInvocationId)) => {
                return Ok("Group::local_invocation_index() % warp_size()".into());
            }
            Some(Binding::BuiltIn(BuiltIn::SubgroupSize)) => return Ok("warp_size()".into()),
            Some(Binding::BuiltIn(BuiltIn::NumSubgroups)) => {
                return Ok("(Group::size + warp_size() - 1) / warp_size()".into());
            }
            other => return Err(inexpressible(other)),
        };
        Ok(format!("Group::{name}()"))
    }
}

/// For the parts of naga's IR that a [`Module`] never has.
fn inexpressible(what: impl std::fmt::Debug) -> crate::base::error::Error {
    log::debug!("C++ has nothing for {what:?}");
    unsupported!("a part of the kernel cannot be written as C++")
}
