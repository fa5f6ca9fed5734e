//! WGSL, parsed and checked: what the C++ writer and the CPU executor start from.

use std::sync::Arc;

use naga::back::pipeline_constants::process_overrides;
use naga::compact::{KeepUnused, compact};
use naga::front::wgsl::ParseError;
use naga::proc::any_statement;
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{
    AddressSpace, Expression, GlobalVariable, Handle, Literal, ShaderStage, Span, Statement,
    StorageAccess, TypeInner,
};

use super::visit::functions;
use super::{
    Binding, Shader, Space, compiling, layout, long_functions, messages, pointers, returns,
    subgroups,
};
use crate::base::error::{Error, Result, catch_panic, ensure, invalid, listed, unsupported};
use crate::platform::sort_by_key;

/// One compute entry point and what it uses, with every override replaced by its value.
///
/// It has only core WGSL, `f16` and subgroups, with no texture, sampler or 64-bit type. Only a
/// [trusted](Shader::is_trusted) one may also have cooperative matrices.
pub(crate) struct Module {
    /// Has exactly one entry point.
    pub ir: naga::Module,
    pub info: ModuleInfo,
    /// Every buffer that the source declares, by group and then by binding.
    pub resources: Vec<Resource>,
    /// Whether any of the source uses `f16`, which a driver then insists on having.
    pub enables_f16: bool,
    /// The same for subgroups. The second argument of a shuffle or a broadcast is always a `u32`.
    pub has_subgroups: bool,
    pub has_loop: bool,
    #[allow(dead_code, reason = "only the C++ writer asks")]
    pub is_trusted: bool,
    /// The uniform that holds a dispatch's parameters.
    #[allow(dead_code, reason = "only the C++ writer asks")]
    pub params: Option<Binding>,
    /// Whether naga cannot compile the source for a device, but only WGSL that is written from `ir`.
    pub needs_rewriting: bool,
    /// Whether naga takes the entry point's subgroup ids only if its workgroup is made one-dimensional.
    pub needs_flattening: bool,
}

pub(crate) struct Resource {
    pub name: String,
    pub binding: Binding,
    /// Absent if the entry point never uses it.
    pub variable: Option<Handle<GlobalVariable>>,
    /// The fewest bytes that can be bound: with one element, for a run-time array.
    pub min_size: usize,
}

impl Module {
    #[cfg(any(test, compnode_fuzz))]
    pub fn parse(source: &str, entry: &str, overrides: &[(String, u64)]) -> Result<Self> {
        compiling(|| Self::new(source, read(source)?, entry, overrides, false))
    }

    /// Parses the shader, unless it is a user's kernel that has its module already.
    pub fn of_shader(shader: &Shader) -> Result<Arc<Self>> {
        let Shader { source, entry, overrides, is_trusted, .. } = shader;
        if let Some(module) = shader.parsed.get(source) {
            return Ok(module);
        }
        let module = compiling(|| Self::new(source, read(source)?, entry, overrides, *is_trusted))?;
        Ok(Arc::new(Self { params: shader.params(), ..module }))
    }

    /// `whole` is what naga has made of `source`, and `overrides` are as in a [`Shader`]. This needs a
    /// deep stack.
    pub(super) fn new(
        source: &str,
        mut whole: naga::Module,
        entry: &str,
        overrides: &[(String, u64)],
        is_trusted: bool,
    ) -> Result<Self> {
        layout::check_depth(source, &whole)?;
        let compute = || whole.entry_points.iter().filter(|it| it.stage == ShaderStage::Compute);
        if compute().all(|it| it.name != entry) {
            let names = listed(compute().map(|it| &it.name));
            return Err(invalid!("there is no compute entry point {entry:?}, only [{names}]"));
        }
        let has_subgroups = subgroups::first_use(&whole).is_some();
        let flattened = subgroups::flatten_workgroups(&mut whole);
        let has_changed = returns::complete(source, &mut whole)?
            | (has_subgroups && subgroups::convert_ids(source, &mut whole)?)
            | pointers::specialise(source, &mut whole, entry)?;
        let info = validate(source, &whole, is_trusted)?;
        layout::check_nested_alignment(source, &whole)?;

        let flattened_entry = flattened.iter().find(|it| it.entry == entry);
        let mut size = flattened_entry.map(|it| it.size);
        for (axis, expression) in flattened_entry.iter().flat_map(|it| it.overrides).enumerate() {
            if let (Some(size), Some(_)) = (&mut size, expression) {
                // naga evaluates it only as the size along x.
                let mut turned = whole.clone();
                let entries = turned.entry_points.iter_mut().filter(|it| it.name == entry);
                entries.for_each(|it| it.workgroup_size_overrides = Some([expression, None, None]));
                let ir = with_overrides(source, &turned, &info, entry, overrides)?;
                size[axis] = ir.entry_points[0].workgroup_size[0];
            }
        }
        let mut ir = with_overrides(source, &whole, &info, entry, overrides)?;
        compact(&mut ir, KeepUnused::No);
        let info = validate(source, &ir, is_trusted)?;
        if let Some(size) = size {
            ir.entry_points[0].workgroup_size[1..].copy_from_slice(&size[1..]);
        }
        if let Some((handle, _)) =
            ir.global_variables.iter().find(|(_, it)| it.space == AddressSpace::Handle)
        {
            let place = position(source, ir.global_variables.get_span(handle));
            return Err(unsupported!(
                "{place}textures and samplers are not supported; use a storage buffer"
            ));
        }
        let resources = resources(&whole, &ir);
        let is_half = |ty: &naga::Type| ty.inner.scalar() == Some(naga::Scalar::F16);
        let enables_f16 =
            whole.types.iter().any(|(_, ty)| is_half(ty)) || source.contains("enable f16");
        let has_loop = functions(&ir).any(|function| {
            any_statement(&function.body, &mut |it| matches!(it, Statement::Loop { .. }))
        });
        let needs_rewriting =
            has_changed || !flattened.is_empty() || functions(&ir).any(has_unevaluated_initializer);
        Ok(Self {
            ir,
            info,
            resources,
            enables_f16,
            has_subgroups,
            has_loop,
            is_trusted,
            params: None,
            needs_rewriting,
            needs_flattening: size.is_some(),
        })
    }

    pub fn entry(&self) -> &naga::EntryPoint {
        &self.ir.entry_points[0]
    }

    /// All but the parameters.
    #[allow(dead_code, reason = "only the vendors' backends ask")]
    pub fn buffers(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(|resource| Some(resource.binding) != self.params)
    }

    pub fn used_resources(&self) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(|resource| resource.variable.is_some())
    }
}

/// `whole` with only the entry point `entry`, and with the values of its overrides in their place.
fn with_overrides(
    source: &str,
    whole: &naga::Module,
    info: &ModuleInfo,
    entry: &str,
    overrides: &[(String, u64)],
) -> Result<naga::Module> {
    let values = overrides.iter().map(|(key, bits)| (key.clone(), f64::from_bits(*bits))).collect();
    let chosen = Some((ShaderStage::Compute, entry));
    let fails = |module: &_, info: &_| process_overrides(module, info, chosen, &values).is_err();
    match evaluating(|| process_overrides(whole, info, chosen, &values))? {
        Ok((ir, _)) => Ok(ir.into_owned()),
        Err(error) => Err(messages::of_overriding(source, whole, &error, &fails)),
    }
}

/// naga takes `var x = bitcast<f32>(SOME_OVERRIDE)` for a constant initializer, and then cannot
/// evaluate it, at which its SPIR-V writer panics. With the override's value in place, it does not.
fn has_unevaluated_initializer(function: &naga::Function) -> bool {
    let mut pending = Vec::from_iter(function.local_variables.iter().filter_map(|it| it.1.init));
    while let Some(part) = pending.pop() {
        match &function.expressions[part] {
            Expression::Literal(_) | Expression::Constant(_) | Expression::ZeroValue(_) => {}
            Expression::Splat { value, .. } => pending.push(*value),
            Expression::Compose { components, .. } => pending.extend(components),
            _ => return true,
        }
    }
    false
}

/// Checks values for overrides, given by name, and keys them as a [`Shader`] does.
pub(super) fn override_keys(
    module: &naga::Module,
    values: &[(String, f64)],
) -> Result<Vec<(String, u64)>> {
    let declared = || module.overrides.iter().map(|(_, declaration)| declaration);
    let key = |(name, value): &(String, f64)| {
        let declaration =
            declared().find(|it| it.name.as_ref() == Some(name)).ok_or_else(|| {
                invalid!(
                    "there is no override `{name}`, only [{}]",
                    listed(declared().flat_map(|it| &it.name))
                )
            })?;
        let is_float =
            module.types[declaration.ty].inner.scalar_kind() == Some(naga::ScalarKind::Float);
        ensure!(
            is_float || value.fract() == 0.0,
            "the override `{name}` needs a whole number, not {value}"
        );
        Ok((declaration.id.map_or_else(|| name.clone(), |id| id.to_string()), value.to_bits()))
    };
    values.iter().map(key).collect()
}

/// Makes a call in which naga evaluates constants. It panics at some, such as an infinite `f16`.
fn evaluating<T>(call: impl FnOnce() -> T) -> Result<T> {
    catch_panic(call).map_err(|_| invalid!("a constant expression cannot be evaluated"))
}

/// The outer error is a panic, and the inner one is naga's own.
pub(super) fn parse(source: &str) -> Result<Result<naga::Module, ParseError>> {
    let whole = || naga::front::wgsl::parse_str(source);
    evaluating(|| long_functions::parse(source).map_or_else(whole, Ok))
}

fn read(source: &str) -> Result<naga::Module> {
    parse(source)?.map_err(|error| messages::of_parsing(source, &error))
}

pub(super) fn validator(is_trusted: bool) -> Validator {
    let mut capabilities =
        Capabilities::default() | Capabilities::SHADER_FLOAT16 | Capabilities::SUBGROUP;
    capabilities.set(Capabilities::COOPERATIVE_MATRIX, is_trusted);
    Validator::new(ValidationFlags::all(), capabilities)
}

pub(super) fn validate(
    source: &str,
    module: &naga::Module,
    is_trusted: bool,
) -> Result<ModuleInfo> {
    check_halves(source, module)?;
    let result = validator(is_trusted).validate(module);
    result.map_err(|error| messages::of_validation(source, module, &error))
}

/// WGSL has no infinite constants. Naga refuses those of `f32`, but lets an `f16` overflow.
fn check_halves(source: &str, module: &naga::Module) -> Result<()> {
    for arena in functions(module).map(|it| &it.expressions).chain([&module.global_expressions]) {
        for (handle, expression) in arena.iter() {
            if matches!(expression, Expression::Literal(Literal::F16(it)) if !it.is_finite()) {
                return Err(located(source, arena.get_span(handle), "this is too large for f16"));
            }
        }
    }
    Ok(())
}

fn resources(whole: &naga::Module, used: &naga::Module) -> Vec<Resource> {
    let resource = |(_, declared): (_, &GlobalVariable)| {
        let space = match declared.space {
            AddressSpace::Uniform => Space::Uniform,
            AddressSpace::Storage { access } if access.contains(StorageAccess::STORE) => {
                Space::ReadWrite
            }
            AddressSpace::Storage { .. } => Space::Read,
            _ => return None,
        };
        let at = declared.binding.as_ref()?;
        let ty: &TypeInner = &whole.types[declared.ty].inner;
        Some(Resource {
            name: declared.name.clone()?,
            binding: Binding { group: at.group, index: at.binding, space },
            variable: used.global_variables.fetch_if(|it| it.name == declared.name),
            min_size: ty.size(whole.to_ctx()) as usize,
        })
    };
    let mut resources: Vec<_> = whole.global_variables.iter().filter_map(resource).collect();
    sort_by_key(&mut resources, |it| (it.binding.group, it.binding.index));
    resources
}

/// What ends a line of WGSL. So does `\r\n`, once.
pub(super) const LINE_BREAKS: [char; 7] =
    ['\n', '\x0b', '\x0c', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// An error in the source, with its line and column.
pub(super) fn located(source: &str, span: Span, message: &str) -> Error {
    invalid!("{}{message}", position(source, span))
}

pub(super) fn position(source: &str, span: Span) -> String {
    let Some(before) = span.to_range().and_then(|range| source.get(..range.start)) else {
        return String::new();
    };
    let column = before.chars().rev().take_while(|c| !LINE_BREAKS.contains(c)).count() + 1;
    let line = before.matches(LINE_BREAKS).count() - before.matches("\r\n").count() + 1;
    format!("line {line}, column {column}: ")
}
