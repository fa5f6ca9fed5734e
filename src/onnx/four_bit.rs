//! Values of the types int4 and uint4.
//!
//! They are not dtypes. A constant is imported as its bytes behind an [`Unpack`], which gives `i8`
//! or `u8`, and whatever could tell the difference is refused. Saving turns that back.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::float64::MOVERS;
use super::node::Node;
use super::operators::{self, Importer};
use super::{proto, tensor};
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::base::tensor::{Tensor, TensorType};
use crate::graph::{Graph, Var};
use crate::ir::{Operand, Program, ValueId};
use crate::ops::{Cast, Reshape, Unpack};

/// The names of a model's 4-bit values.
#[derive(Default)]
pub(super) struct FourBits(HashSet<String>);

impl FourBits {
    /// Imports the 4-bit constant `name`.
    pub fn constant(&mut self, graph: &Graph, name: &str, source: proto::Tensor) -> Result<Var> {
        let (bytes, ty) =
            tensor::decode_four_bits(source).map_err(|it| tensor::within(it, name))?;
        self.0.insert(name.into());
        graph.constant(bytes)?.unary(Unpack(ty))
    }

    /// Imports a node, by `importer` unless 4-bit values call for more.
    pub fn import(
        &mut self,
        source: &proto::Node,
        node: &mut Node<'_>,
        importer: Importer,
    ) -> Result<Var> {
        let output = source.outputs.first().map_or("", String::as_str);
        let is_held = |input: usize| source.inputs.get(input).is_some_and(|it| self.0.contains(it));
        let (result, has_four_bits) = match &*source.op_type {
            "Constant" if let Some(value) = take_value(node) => {
                return self.constant(node.graph, output, value);
            }
            "QuantizeLinear" if widen_output_dtype(node) || is_held(2) => {
                (saturated(&importer(node)?)?, true)
            }
            "GatherBlockQuantized" if is_held(0) => (operators::gather_four_bits(node)?, false),
            "Cast" | "DequantizeLinear" | "Shape" | "Size" => (importer(node)?, false),
            "CastLike" if !is_held(1) => (importer(node)?, false),
            mover if mover == "Pad" || MOVERS.contains(&mover) => (importer(node)?, is_held(0)),
            _ => (self.refuse(&source.inputs).and_then(|()| importer(node))?, false),
        };
        if has_four_bits && !output.is_empty() {
            self.0.insert(output.into());
        }
        Ok(result)
    }

    /// Fails if one of these values has four bits.
    pub fn refuse(&self, names: &[String]) -> Result<()> {
        match names.iter().find(|&name| self.0.contains(name)) {
            Some(name) => Err(unsupported!(
                "{name:?} is an int4 or a uint4, which may only be moved, cast or dequantized"
            )),
            None => Ok(()),
        }
    }
}

/// A Constant's value, if it has four bits.
fn take_value(node: &mut Node<'_>) -> Option<proto::Tensor> {
    let index = node.attributes.iter().position(|it| {
        it.name == "value" && it.tensor.as_deref().is_some_and(tensor::has_four_bits)
    })?;
    node.attributes.remove(index).tensor.map(|it| *it)
}

/// Has a QuantizeLinear give bytes if it is to give 4-bit values, and says whether it was.
fn widen_output_dtype(node: &mut Node<'_>) -> bool {
    let stated = node.attributes.iter_mut().find(|it| it.name == "output_dtype");
    let dtype = stated.as_ref().and_then(|it| tensor::unpacked_dtype(it.int));
    stated.zip(dtype).map(|(stated, dtype)| stated.int = tensor::code(dtype)).is_some()
}

/// Bytes, limited to what four bits hold.
fn saturated(bytes: &Var) -> Result<Var> {
    if bytes.dtype() == DType::I8 { bytes.clamp(-8, 7) } else { bytes.clamp(0, 15) }
}

/// A 4-bit tensor that is to be saved as an initializer.
pub(super) struct Initializer {
    pub id: ValueId,
    pub unpacked: TensorType,
    pub bytes: Tensor,
}

/// Turns each [`Unpack`] of a constant into a Cast of a 4-bit initializer. Those of the same bytes,
/// as of a tied embedding table, share one.
pub(super) fn restore(program: &mut Program) -> Vec<Initializer> {
    let producers = program.producers();
    let overridable = HashSet::<ValueId>::from_iter(program.overridable.iter().map(|it| it.1));
    let unpacking = |(index, node): (usize, &crate::ir::Node)| {
        let (Unpack(ty), read) = (node.operator.downcast().cloned()?, node.inputs[0]);
        let reshape = producers[read].map(|it| &program.nodes[it]);
        let reshape = reshape.filter(|it| it.operator.is::<Reshape>());
        Some((index, ty, reshape.map_or(read, |it| it.inputs[0])))
    };
    let unpackings = Vec::from_iter(program.nodes.iter().enumerate().filter_map(unpacking));
    let (sources, folded) = (Vec::from_iter(unpackings.iter().map(|it| it.2)), OnceCell::new());
    let (mut initializers, mut ids) = (Vec::new(), HashMap::new());
    for (index, ty, source) in unpackings {
        // Compiling reads bytes that are computed from constants as 4-bit weights too.
        let computed = || folded.get_or_init(|| fold(program, &sources)).as_ref()?.constant(source);
        let bytes = program.constant(source).or_else(computed);
        let bytes = bytes.filter(|it| it.len() == ty.len().div_ceil(2));
        let Some(bytes) = bytes.filter(|_| !overridable.contains(&source)).cloned() else {
            continue;
        };
        let id = *ids.entry((source, ty.clone())).or_insert_with(|| {
            let id = program.add_value(ty.dtype(), Some(Operand::unknown(ty.clone())));
            initializers.push(Initializer { id, unpacked: ty.clone(), bytes });
            id
        });
        let node = &mut program.nodes[index];
        (node.operator, node.inputs[0]) = (Arc::new(Cast(ty.dtype())), id);
    }
    if !initializers.is_empty() {
        program.prune();
    }
    initializers
}

/// A copy in which those of `values` are constants that no run could change. An error is left for
/// compiling to report.
fn fold(program: &Program, values: &[ValueId]) -> Option<Program> {
    let mut copy = program.clone();
    copy.outputs = values.iter().map(|&id| ("".into(), id)).collect();
    copy.keep_needed();
    program.overridable.iter().for_each(|&(_, id)| copy.values[id].known = None);
    copy.fold_constants().ok().map(|()| copy)
}
