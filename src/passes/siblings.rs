//! On a GPU, matmuls of one input by several weights become one, as for attention's Q, K and V.
//!
//! The weights and the biases are joined, and a Split follows the product. Once epilogues are fused,
//! that Split joins the product too, so the whole is one launch.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fuse::label;
use super::weights::{Weights, add_weight, apply, is_tied};
use crate::backend::Executes;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Node, Operator, Program, Role, ValueId};
use crate::ops::{
    Binary, Concat, Fused, InParts, MatMul, Scales, Split, Weight, WithEpilogue, axis,
};

/// One of the products that could be joined.
struct Sibling {
    /// Its matmul, and the Add of its bias if it has one.
    nodes: Vec<usize>,
    weight: Weight,
    bias: Option<Tensor>,
    result: ValueId,
}

pub(super) fn join(program: &mut Program) -> Result<()> {
    let families = families(program);
    let mut places = Vec::from_iter(program.nodes.iter().map(|it| vec![it.clone()]));
    for family in families.iter().flat_map(|it| it.chunks(InParts::MOST)).filter(|it| it.len() > 1)
    {
        if let Some(nodes) = joined(program, family) {
            family.iter().flat_map(|it| &it.nodes).for_each(|&index| places[index].clear());
            places[family[0].nodes[0]] = nodes;
        }
    }
    program.nodes = places.concat();
    Ok(())
}

/// A product that other elementwise operators follow is left out, since it would lose its epilogue.
fn families(program: &Program) -> Vec<Vec<Sibling>> {
    let is_on_gpu = |node: &Node| program.sites[node.site].executes() == Executes::Kernels;
    if !program.nodes.iter().any(|it| is_on_gpu(it) && it.operator.is::<MatMul>()) {
        return Vec::new();
    }
    let (producers, uses, by_host) =
        (program.producers(), program.use_counts(), program.read_by_host());
    let weights = Weights::new(program, &producers);
    let mut elementwise_reader = vec![None; program.values.len()];
    for (index, node) in
        program.nodes.iter().enumerate().filter(|it| it.1.operator.is_elementwise())
    {
        node.inputs.iter().for_each(|&id| elementwise_reader[id] = Some(index));
    }
    let tables = weights.tables();

    let sibling = |index: usize, node: &Node| {
        let (MatMul::Stacked | MatMul::Coarse) = node.operator.downcast()? else { return None };
        // A weight that has another use would be in memory twice.
        let is_own = is_on_gpu(node) && uses[node.inputs[1]] == 1 && !by_host[node.outputs[0]];
        let weight = is_own.then(|| weights.find(node.inputs[1]))??;
        let ([_, columns], false) = (&weight.shape()[..], is_tied(&weight, &tables)) else {
            return None;
        };
        let mut sibling =
            Sibling { nodes: vec![index], bias: None, result: node.outputs[0], weight };
        if let Some(reader) = elementwise_reader[sibling.result] {
            let add = &program.nodes[reader];
            let term = add.inputs.iter().copied().find(|&id| id != sibling.result)?;
            let is_bias = add.operator.downcast() == Some(&Binary::Add)
                && uses[sibling.result] == 1
                && add.runs_with(node)
                && elementwise_reader[add.outputs[0]].is_none()
                && program.values[term].known.as_ref()?.shape() == [*columns];
            sibling.bias = Some(is_bias.then(|| weights.elements(term))??);
            sibling.nodes.push(reader);
            sibling.result = add.outputs[0];
        }
        Some(sibling)
    };
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for (index, node) in program.nodes.iter().enumerate() {
        if let Some(sibling) = sibling(index, node) {
            families.entry((node.inputs[0], node.site, node.priority)).or_default().push(sibling);
        }
    }
    families.into_values().collect()
}

/// The operators that take a family's place, if its weights are alike and not too large together.
fn joined(program: &mut Program, family: &[Sibling]) -> Option<Vec<Node>> {
    let first = program.nodes[family[0].nodes[0]].clone();
    let bytes: usize = family.iter().map(|it| it.weight.stored().len() * size_of::<f32>()).sum();
    (bytes <= program.sites[first.site].node.properties().max_binding / 2).then_some(())?;
    let weight = side_by_side(&Vec::from_iter(family.iter().map(|it| &it.weight)))?;
    let weight = add_weight(program, &*first.operator, first.inputs[1], weight).ok()?;
    let widths = Vec::from_iter(family.iter().map(|it| it.weight.shape()[1]));

    let members = family.iter().map(|it| &program.nodes[it.nodes[0]].label);
    let like = Node { label: label(members), ..first.clone() };
    let node = |operator: Arc<dyn Operator>, inputs, outputs| Node {
        operator,
        inputs,
        outputs,
        ..like.clone()
    };
    let mut whole = program.add_value(DType::F32, None);
    let mut nodes = vec![node(first.operator.clone(), vec![first.inputs[0], weight], vec![whole])];
    if family.iter().any(|it| it.bias.is_some()) {
        // Adding a negative zero changes no number.
        let bias = |(it, &width): (&Sibling, _)| {
            it.bias.clone().or_else(|| Tensor::from_vec([width], vec![-0f32; width]).ok())
        };
        let biases = family.iter().zip(&widths).map(bias).collect::<Option<Vec<_>>>()?;
        let bias = program.add_constant(apply(&Concat { axis: 0 }, &biases)?);
        let product = std::mem::replace(&mut whole, program.add_value(DType::F32, None));
        nodes.push(node(Arc::new(Binary::Add), vec![product, bias], vec![whole]));
    }
    let sizes =
        Tensor::from_vec([widths.len()], widths.iter().map(|&it| it as i64).collect()).ok()?;
    let (split, inputs) =
        (Split { axis: -1, parts: family.len() }, vec![whole, program.add_constant(sizes)]);
    nodes.push(node(Arc::new(split), inputs, family.iter().map(|it| it.result).collect()));
    Some(nodes)
}

/// Matrices as the columns of one, with each column's own scales.
fn side_by_side(weights: &[&Weight]) -> Option<Weight> {
    let first = weights[0];
    let along = usize::from(!first.is_transposed);
    let form = |it: &Weight| {
        let scales = it
            .scales
            .as_ref()
            .map(|it| (it.block.clone(), it.rounding, it.zeros.as_ref().map(Tensor::dtype)));
        (it.is_transposed, it.encoding(), it.shape()[0], scales)
    };
    weights.iter().all(|it| form(it) == form(first)).then_some(())?;
    let join = |part: &dyn Fn(&Weight) -> Option<Tensor>| {
        apply(
            &Concat { axis: along as i64 },
            &weights.iter().map(|it| part(it)).collect::<Option<Vec<_>>>()?,
        )
    };

    // 4-bit elements are joined as bytes, so no byte may be in two rows.
    let per_byte = if first.unpacked.is_some() { 2 } else { 1 };
    let elements = join(&|it| {
        let &[rows, len] = it.stored().shape() else { return None };
        it.elements.reshape([rows, len / per_byte]).ok().filter(|_| len % per_byte == 0)
    })?;
    let shape = [elements.shape()[0], elements.shape()[1] * per_byte];
    let unpacked =
        first.unpacked.as_ref().map(|it| TensorType::new(it.dtype(), &shape)).transpose().ok()?;
    let Some(scales) = &first.scales else {
        return Some(Weight { elements, unpacked, ..first.clone() });
    };

    (scales.block[along] == 1).then_some(())?;
    let list = |pick: fn(&Scales) -> Option<&Tensor>| {
        let own = |it: &Weight| pick(it.scales.as_ref()?).cloned();
        let single = own(first)
            .filter(|one| one.len() == 1 && weights.iter().all(|it| own(it).as_ref() == Some(one)));
        single.or_else(|| join(&|it| own(it)?.reshape(scales.grid(it.stored().shape())).ok()))
    };
    let zeros = if scales.zeros.is_some() { Some(list(|it| it.zeros.as_ref())?) } else { None };
    let scales = Some(Scales { scales: list(|it| Some(&it.scales))?, zeros, ..scales.clone() });
    Some(Weight { elements, unpacked, scales, ..first.clone() })
}

/// Has a matmul that only a Split of its columns reads store the parts itself.
pub(super) fn store_in_parts(program: &mut Program) -> Result<()> {
    let (producers, uses) = (program.producers(), program.use_counts());
    for index in 0..program.nodes.len() {
        let split = &program.nodes[index];
        let fused = || {
            let &Split { axis: along, parts: 2..=InParts::MOST } = split.operator.downcast()?
            else {
                return None;
            };
            let (product, site) =
                (&program.nodes[producers[split.inputs[0]]?], &program.sites[split.site]);
            let bare = product
                .operator
                .downcast()
                .map_or(&product.operator, |it: &WithEpilogue| &it.product);
            let rank = program.info(split.inputs[0])?.shape.len();
            let buffers = product.inputs_as(Role::Data).count() + split.outputs.len() - 1;
            let suits = bare.is::<MatMul>()
                && site.executes() == Executes::Kernels
                && uses[split.inputs[0]] == 1
                && product.runs_with(split)
                && axis(along, rank).ok()? + 1 == rank
                && buffers <= Fused::max_buffers(site.node.properties());
            let width = |&id: &ValueId| program.info(id)?.shape.last()?.size().filter(|&it| it > 0);
            let widths =
                split.outputs.iter().map(width).collect::<Option<_>>().filter(|_| suits)?;
            let operator = Arc::new(InParts { product: product.operator.clone(), widths });
            Some(Node { operator, outputs: split.outputs.clone(), ..product.clone() })
        };
        if let Some(node) = fused() {
            program.nodes[index] = node;
        }
    }
    Ok(())
}
