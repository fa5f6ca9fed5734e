//! A module as WGSL again, for a device that cannot be given the user's own text.

use std::num::NonZeroU32;

use naga::back::wgsl::{WriterFlags, write_string};
use naga::proc::IndexableLength;
use naga::{ArraySize, Expression, TypeInner};

use super::layout::restore_sizes;
use super::module::validate;
use super::{Module, Shader};
use crate::error::{Result, unsupported};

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
    let written = write_string(&ir, &validate("", &ir)?, WriterFlags::empty())
        .map_err(|error| unsupported!("it cannot be rewritten to suit the device: {error}"))?;
    Ok(restore_sizes(&written, &ir))
}

/// Has each operator's result written as a `let`. naga would otherwise put each in parentheses,
/// and a long sum would then nest more deeply than any parser allows.
fn name_operations(function: &mut naga::Function) {
    for (handle, expression) in function.expressions.iter() {
        if matches!(expression, Expression::Binary { .. } | Expression::Unary { .. }) {
            function.named_expressions.insert(handle, "term".into());
        }
    }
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
