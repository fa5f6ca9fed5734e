//! The operator `compnode::Extern`. Its attributes are a stored format; see `docs/onnx.md`.

use super::node::{Node, required};
use crate::base::error::{Result, ensure};
use crate::graph::Var;

#[inline(never)]
pub(super) fn import(n: &mut Node<'_>) -> Result<Var> {
    let name = required(n.string("name")?, "name")?;
    let data = n.bytes("data")?.unwrap_or_default();
    let mut outputs = n.graph.external(&name, data, &n.all_inputs()?)?;
    let (named, count) = (n.output_types.len(), outputs.len());
    ensure!(named <= count, "the plug-in {name:?} has {count} outputs, not {named}");
    n.further_outputs = outputs.split_off(1);
    Ok(outputs.remove(0))
}
