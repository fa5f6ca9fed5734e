//! A module as WGSL again, for a device that cannot be given the user's own text.

use std::num::NonZeroU32;

use naga::back::wgsl::{WriterFlags, write_string};
use naga::proc::IndexableLength;
use naga::valid::ModuleInfo;
use naga::{ArraySize, Expression, Handle, MathFunction, TypeInner};

use super::layout::restore_sizes;
use super::module::validate;
use super::source::words;
use super::{Module, Shader};
use crate::base::error::{Error, Result, unsupported};

/// A shader that does what `original` does, in the core WGSL that its module has been rewritten to.
pub(super) fn rewritten(module: &Module, original: &Shader) -> Result<Shader> {
    // naga's writer alters some names, but not this one.
    const ENTRY: &str = "compnode_main";
    let mut ir = module.ir.clone();
    ir.entry_points[0].name = ENTRY.into();
    let source = write(ir)?.into();
    Ok(Shader { source, entry: ENTRY.into(), overrides: Vec::new(), ..original.clone() })
}

pub(super) fn write(mut ir: naga::Module) -> Result<String> {
    fix_array_sizes(&mut ir);
    ir.functions.iter_mut().for_each(|(_, function)| name_operations(function));
    ir.entry_points.iter_mut().for_each(|entry| name_operations(&mut entry.function));
    let info = validate("", &ir, false)?;
    // WGSL has no names for the types that `modf`, `frexp` and `atomicCompareExchangeWeak` return,
    // but naga writes the type of every variable. So they become ordinary structures.
    for handle in std::mem::take(&mut ir.special_types.predeclared_types).into_values() {
        let inner = ir.types[handle].inner.clone();
        ir.types.replace(handle, naga::Type { name: Some(result_type(handle)), inner });
    }
    let written = write_string(&ir, &info, WriterFlags::empty()).map_err(|_| refusal())?;
    Ok(convert_results(&restore_sizes(&written, &ir), &ir, &info))
}

/// Checks WGSL that was made from a user's, so that no driver is the first to find fault with it.
pub(super) fn checked(shader: Shader) -> Result<Shader> {
    Module::of_shader(&shader).map_err(|_| refusal())?;
    Ok(shader)
}

fn refusal() -> Error {
    unsupported!("the kernel has to be rewritten for WebGPU, and a part of it cannot be")
}

/// Has each operator's result written as a `let`. naga would otherwise put each in parentheses,
/// and a long sum would then nest more deeply than any parser allows. The calls that
/// [`convert_results`] looks for get a `let` too.
fn name_operations(function: &mut naga::Function) {
    for (handle, expression) in function.expressions.iter() {
        if let Expression::Binary { .. }
        | Expression::Unary { .. }
        | Expression::Math { fun: MathFunction::Modf | MathFunction::Frexp, .. } = expression
        {
            function.named_expressions.insert(handle, format!("term{}", handle.index()));
        }
    }
}

fn result_type(handle: Handle<naga::Type>) -> String {
    format!("compnode_result{}_type", handle.index())
}

/// Copies what those three functions return into the structures that stand in for its type.
///
/// naga has written the functions in order, and each call on a line of its own. That declares
/// either a variable with its type, or a `let` whose name has the index of the call's expression.
fn convert_results(written: &str, ir: &naga::Module, info: &ModuleInfo) -> String {
    let entries = ir.entry_points.iter().map(|it| (&it.function, info.get_entry_point(0)));
    let mut functions = ir.functions.iter().map(|(handle, it)| (it, &info[handle])).chain(entries);
    let (mut converted, mut current) = (String::new(), None);
    for (number, line) in written.split_inclusive('\n').enumerate() {
        if line.starts_with("fn ") {
            current = functions.next();
        }
        let convert = || {
            let (declared, call) = line.split_once(" = ")?;
            let (first, second) = match words(call).next()? {
                "modf" => ("fract", "whole"),
                "frexp" => ("fract", "exp"),
                "atomicCompareExchangeWeak" => ("old_value", "exchanged"),
                _ => return None,
            };
            let ty = match declared.split_once(':') {
                Some((_, ty)) => ty.into(),
                None => {
                    let (function, types) = current?;
                    let mut runs = declared.split(|c: char| !c.is_ascii_digit());
                    let index = runs.find_map(|it| it.parse().ok())?;
                    result_type(types[function.expressions.iter().nth(index)?.0].ty.handle()?)
                }
            };
            let raw = format!("compnode_raw{number}");
            Some(format!("let {raw} = {call}{declared} = {ty}({raw}.{first}, {raw}.{second});\n"))
        };
        converted.push_str(convert().as_deref().unwrap_or(line));
    }
    converted
}

/// Gives plain sizes to arrays that are sized by an override, which naga's writer garbles.
fn fix_array_sizes(ir: &mut naga::Module) {
    for handle in Vec::from_iter(ir.types.iter().map(|(handle, _)| handle)) {
        if let TypeInner::Array { base, size: size @ ArraySize::Pending(_), stride } =
            ir.types[handle].inner
            && let Ok(IndexableLength::Known(len)) = size.resolve(ir.to_ctx())
            && let Some(len) = NonZeroU32::new(len)
        {
            // The name keeps it apart from an equal type, which the arena would not allow.
            let name = Some(format!("compnode_array_{}", handle.index()));
            let inner = TypeInner::Array { base, size: ArraySize::Constant(len), stride };
            ir.types.replace(handle, naga::Type { name, inner });
        }
    }
}
