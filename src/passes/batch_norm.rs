//! Folding a batch normalisation into the weights of the convolution before it.

use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Node, Operand, Program, infer};
use crate::lower::evaluate;
use crate::ops::{BatchNorm, Conv};

pub(super) fn run(program: &mut Program) -> Result<()> {
    let (producers, mut uses) = (program.producers(), program.use_counts());
    for index in 0..program.nodes.len() {
        let norm = &program.nodes[index];
        if norm.operator.downcast::<BatchNorm>().is_some()
            && let Some(earlier) = producers[norm.inputs[0]]
            && let conv = &program.nodes[earlier]
            && conv.operator.downcast::<Conv>().is_some()
            && (conv.site, conv.priority) == (norm.site, norm.priority)
            && [norm.inputs[0], conv.inputs[1]].iter().all(|&id| uses[id] == 1)
            && let Some(weights) = normalised_weights(program, conv, norm)
        {
            program.options.log(2, format_args!("{} is folded into {}", norm.label, conv.label));
            // The new operator takes the normalisation's place, and leaves the old one unused.
            let mut folded = Node { outputs: norm.outputs.clone(), ..conv.clone() };
            folded.inputs.drain(1..).for_each(|id| program.release(id, &mut uses));
            for weight in weights {
                folded.inputs.push(program.add_value(DType::F32, Some(Operand::known(weight))));
                uses.push(1);
            }
            program.nodes[index] = folded;
        }
    }
    Ok(())
}

/// The new filters and bias. There are none if a weight is not a constant, does not fit or would
/// not be finite: the operators then stay, to give their own result or error.
fn normalised_weights(program: &Program, conv: &Node, norm: &Node) -> Option<[Tensor; 2]> {
    let [scale, shift, mean, variance] = [1, 2, 3, 4].map(|it| program.constant(norm.inputs[it]));
    let filters = program.constant(conv.inputs[1])?;
    let (&channels, taps) = filters.shape().split_first()?;
    let zeros = Tensor::zeros(DType::F32, [channels]).ok()?;
    let bias = conv.inputs.get(2).map_or(Some(&zeros), |&id| program.constant(id));

    let normalise = |weight: &Tensor, per_channel: usize, shift: &Tensor, mean: &Tensor| {
        let data = weight.reshape([1, channels, per_channel]).ok()?;
        let operands = [&data, scale?, shift, mean, variance?].map(|it| Operand::known(it.clone()));
        let types = infer(&*norm.operator, &operands).ok()?;
        let result = evaluate(&*norm.operator, &norm.label, &operands, &types).ok()?.pop()?;
        let is_finite = result.as_slice::<f32>().ok()?.iter().all(|it| it.is_finite());
        result.reshape(weight.shape()).ok().filter(|_| is_finite)
    };
    let bias = normalise(bias.filter(|it| it.shape() == [channels])?, 1, shift?, mean?)?;
    Some([normalise(filters, taps.iter().product(), &zeros, &zeros)?, bias])
}
