//! Constant folding.

use super::weights::Weights;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Node, Operand, Program, Role, infer};
use crate::lower::evaluate_once;
use crate::ops::{Cast, Linear, MatMul, Slice, Transpose, Unpack};

/// How many more elements a result may have than what it is made from.
const SLACK: usize = 1024;

/// The longest vector that is widened. Patterns and epilogues want biases and the weights of
/// normalisations as `f32` constants, and those are a tiny part of any model.
const LONGEST_VECTOR: usize = 1 << 14;

/// Computes what depends on constants alone, unless the result is much larger than they are, or is
/// a narrow weight in a wider dtype.
pub(super) fn run(program: &mut Program) -> Result<()> {
    let (mut uses, is_only_multiplied) = (program.use_counts(), only_multiplied(program));
    // Or a few operators that each double their input would fill the memory.
    let constants = program.values.iter().filter_map(|it| it.known.as_ref()?.value.as_ref());
    let largest = constants.map(Tensor::len).fold(SLACK, usize::saturating_add);
    // Only of the values that are constants, but have been left for the run to compute.
    let mut producers = vec![None; program.values.len()];
    // What fails in an arm that is not taken is no error, so it is left for a run to find.
    let defers_errors = program.control_flow().is_some();
    for node in std::mem::take(&mut program.nodes) {
        let weights = Weights::new(program, &producers);
        let Some((mut operands, stored)) = constant_operands(program, weights, &node) else {
            program.nodes.push(node);
            continue;
        };
        let types = match infer(&*node.operator, &operands) {
            Err(_) if defers_errors => {
                program.nodes.push(node);
                continue;
            }
            types => types.map_err(|it| it.within(&node.label))?,
        };
        let read = operands.iter().map(|it| it.ty.len()).fold(SLACK, usize::saturating_add);
        // A matmul reads its weights either way round, so a copy would only take memory.
        let is_needless = node.operator.is::<Transpose>()
            && types[0].rank() == 2
            && is_only_multiplied[node.outputs[0]];
        // Only zero points are sliced, to drop the half byte that ends a row. Those are kept in bytes.
        let unpacks =
            node.operator.is::<Unpack>() || stored.has_four_bits && !node.operator.is::<Slice>();
        let is_unwanted = |ty: &TensorType| {
            ty.len() > read.min(largest)
                || is_large(ty) && (is_needless || unpacks || widens(stored.dtype, ty))
        };

        let is_wanted = !types.iter().any(is_unwanted);
        for ((id, role), operand) in node.roles().zip(&mut operands) {
            if is_wanted && role == Role::Data && operand.value.is_none() {
                operand.value = weights.elements(id);
            }
        }
        let results = (is_wanted && node.can_evaluate(&operands))
            .then(|| evaluate_once(&*node.operator, &node.label, &operands, &types));
        if let Some(results) = results.filter(|it| it.is_ok() || !defers_errors) {
            for (&id, result) in node.outputs.iter().zip(results?) {
                program.values[id].known = Some(Operand::known(result));
            }
            program.options.log(2, format_args!("{} is computed now", node.label));
            node.inputs.iter().for_each(|&id| program.release(id, &mut uses));
        } else {
            for (&id, ty) in node.outputs.iter().zip(types) {
                program.values[id].known = Some(Operand::unknown(ty));
                producers[id] = Some(program.nodes.len());
            }
            program.nodes.push(node);
        }
    }
    Ok(())
}

/// How a constant's elements are stored.
#[derive(Clone, Copy)]
struct Storage {
    dtype: DType,
    has_four_bits: bool,
}

/// A node's operands if all that it needs of them is constant, and how the largest
/// is stored. One that has been left narrow comes without its elements.
fn constant_operands(
    program: &Program,
    weights: Weights<'_>,
    node: &Node,
) -> Option<(Vec<Operand>, Storage)> {
    let (mut operands, mut largest) =
        (Vec::new(), (0, Storage { dtype: DType::F32, has_four_bits: false }));
    for (id, role) in node.roles() {
        let mut operand = program.values[id].known.clone()?;
        match role {
            Role::Data => {
                let weight = weights.find(id)?;
                let (dtype, has_four_bits) = (weight.stored().dtype(), weight.unpacked.is_some());
                if (operand.ty.len(), dtype.size()) > (largest.0, largest.1.dtype.size()) {
                    largest = (operand.ty.len(), Storage { dtype, has_four_bits });
                }
            }
            Role::Parameter => operand.value = Some(weights.elements(id)?),
            Role::ShapeOnly => {}
        }
        operands.push(operand);
    }
    node.operator.is_foldable().then_some((operands, largest.1))
}

fn is_large(ty: &TensorType) -> bool {
    let is_vector = ty.shape().contains(&ty.len());
    ty.len() > if is_vector { LONGEST_VECTOR } else { SLACK }
}

/// Masks and indices are not weights, and are folded in any dtype.
fn widens(stored: DType, result: &TensorType) -> bool {
    stored != DType::Bool && stored.size() < result.dtype().size().min(size_of::<f32>())
}

/// For each value, whether it is read only as the right operand of matmuls, at most widened first.
fn only_multiplied(program: &Program) -> Vec<bool> {
    let mut is_only = vec![true; program.values.len()];
    program.roots().for_each(|id| is_only[id] = false);
    for node in program.nodes.iter().rev() {
        let widens = node.operator.is::<Cast>()
            || matches!(node.operator.downcast(), Some(Linear { quantizes: false, .. }));
        for (input, (id, role)) in node.roles().enumerate() {
            is_only[id] &= role == Role::ShapeOnly
                || (input == 1 && node.operator.is::<MatMul>())
                || (input == 0 && widens && is_only[node.outputs[0]]);
        }
    }
    is_only
}
