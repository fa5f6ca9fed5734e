//! Folding a batch normalisation into the weights of the convolution before it.

use std::sync::Arc;

use super::weights::{Weights, apply, multiplied};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Node, Program};
use crate::ops::{BatchNorm, Binary, Conv};

pub(super) fn run(program: &mut Program) -> Result<()> {
    let (producers, mut uses) = (program.producers(), program.use_counts());
    let mut scalings = Vec::new();
    for index in 0..program.nodes.len() {
        let norm = &program.nodes[index];
        if norm.operator.is::<BatchNorm>()
            && let Some(earlier) = producers[norm.inputs[0]]
            && let conv = &program.nodes[earlier]
            && conv.operator.is::<Conv>()
            && conv.runs_with(norm)
            && [norm.inputs[0], conv.inputs[1]].iter().all(|&id| uses[id] == 1)
            && let Some(weights) = normalised_weights(program, &producers, conv, norm)
        {
            program.options.log(2, format_args!("{} is folded into {}", norm.label, conv.label));
            // The new operator takes the normalisation's place, and leaves the old one unused.
            let mut folded = Node { outputs: norm.outputs.clone(), ..conv.clone() };
            let replaced = folded.inputs.split_off(1);
            for weight in weights {
                folded.inputs.push(program.add_constant(weight));
            }
            // Narrow filters stay as they are. Packing makes the factors their scales.
            let is_narrow = program.constant(replaced[0]).is_none();
            if is_narrow {
                let scaled =
                    program.add_value(DType::F32, program.values[replaced[0]].known.clone());
                let inputs = vec![replaced[0], std::mem::replace(&mut folded.inputs[1], scaled)];
                let operator = Arc::new(Binary::Mul);
                scalings.push((
                    index,
                    Node { operator, inputs, outputs: vec![scaled], ..folded.clone() },
                ));
            }
            replaced[usize::from(is_narrow)..]
                .iter()
                .for_each(|&id| program.release(id, &mut uses));
            uses.resize(program.values.len(), 1);
            program.nodes[index] = folded;
        }
    }
    scalings.into_iter().rev().for_each(|(index, node)| program.nodes.insert(index, node));
    Ok(())
}

/// The new filters, or for narrow ones a factor for each, and the new bias. There are none if a
/// weight is not a constant, does not fit or would not be finite: the operators then stay, to give
/// their own result or error.
#[inline(never)]
fn normalised_weights(
    program: &Program,
    producers: &[Option<usize>],
    conv: &Node,
    norm: &Node,
) -> Option<[Tensor; 2]> {
    let [scale, shift, mean, variance] = [1, 2, 3, 4].map(|it| program.constant(norm.inputs[it]));
    let filters = Weights::new(program, producers).find(conv.inputs[1])?;
    let mut shape = filters.shape();
    let channels = *shape.first()?;
    let zeros = Tensor::zeros(DType::F32, [channels]).ok()?;
    let bias = conv.inputs.get(2).map_or(Some(&zeros), |&id| program.constant(id));

    let normalise = |weight: &Tensor, shift: &Tensor, mean: &Tensor| {
        let data = weight.reshape([1, channels, weight.shape()[1..].iter().product()]).ok()?;
        let result =
            apply(&*norm.operator, &[&data, scale?, shift, mean, variance?].map(Tensor::clone))?;
        let is_finite = result.as_slice::<f32>().ok()?.iter().all(|it| it.is_finite());
        result.reshape(weight.shape()).ok().filter(|_| is_finite)
    };
    let bias = normalise(bias.filter(|it| it.shape() == [channels])?, shift?, mean?)?;
    if program.constant(conv.inputs[1]).is_some() {
        return Some([normalise(&filters.elements, &zeros, &zeros)?, bias]);
    }
    shape[1..].fill(1);
    let factors = normalise(&Tensor::from_vec(shape, vec![1f32; channels]).ok()?, &zeros, &zeros)?;
    multiplied(filters, &factors).map(|_| [factors, bias])
}
