//! Computing a statically quantized (QDQ) graph's convolutions and matmuls in integers, on the CPU.
//!
//! `Conv(DequantizeLinear(x), DequantizeLinear(w))` becomes `ConvInteger(x, w)`, times the two scales.
//! Fusion then joins that scaling to the bias, the activation and the next QuantizeLinear, so no
//! tensor of floats is stored between two layers.

use std::sync::Arc;

use super::weights::{Weights, apply, untransposed};
use crate::backend::Executes;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Node, Operand, Operator, Program, ValueId};
use crate::ops::{
    Binary, Cast, Conv, ConvInteger, Granularity, Linear, MatMul, MatMulInteger, Weight,
};

/// So many products of two bytes' differences have a sum that fits an `i32`.
const DEEPEST: usize = i32::MAX as usize / (255 * 255);

/// A product's replacement.
struct Integers {
    operator: Arc<dyn Operator>,
    /// The quantized data, and its zero point.
    data: [ValueId; 2],
    /// The weights' elements, and their zero points.
    weights: [Tensor; 2],
    /// What the sums are multiplied by, and what is then added, in shapes that broadcast to them.
    steps: Tensor,
    bias: Option<Tensor>,
}

pub(super) fn run(program: &mut Program) -> Result<()> {
    let producers = program.producers();
    let found = Vec::from_iter(program.nodes.iter().map(|it| recognise(program, &producers, it)));
    for (node, found) in std::mem::take(&mut program.nodes).into_iter().zip(found) {
        let Some(Integers { operator, data: [data, zero], weights, steps, bias }) = found else {
            program.nodes.push(node);
            continue;
        };
        program.options.log(2, format_args!("{} is computed in integers", node.label));
        let mut constant = |it: Tensor| program.add_value(it.dtype(), Some(Operand::known(it)));
        let ([elements, zeros], steps, bias) =
            (weights.map(&mut constant), constant(steps), bias.map(constant));
        let mut push = |operator: Arc<dyn Operator>, inputs, dtype| {
            let output = program.add_value(dtype, None);
            program.nodes.push(Node { operator, inputs, outputs: vec![output], ..node.clone() });
            output
        };
        let sums = push(operator, vec![data, elements, zero, zeros], DType::I32);
        let sums = push(Arc::new(Cast(DType::F32)), vec![sums], DType::F32);
        let real = push(Arc::new(Binary::Mul), vec![sums, steps], DType::F32);
        if let Some(bias) = bias {
            push(Arc::new(Binary::Add), vec![real, bias], DType::F32);
        }
        program.nodes.last_mut().expect("there are new ones").outputs = node.outputs;
    }
    Ok(())
}

fn recognise(program: &Program, producers: &[Option<usize>], node: &Node) -> Option<Integers> {
    let (conv, matmul) = (node.operator.downcast::<Conv>(), node.operator.downcast::<MatMul>());
    if conv.is_none() && matmul.is_none()
        || program.sites[node.site].executes() != Executes::HostTasks
    {
        return None;
    }
    let source = &program.nodes[producers[node.inputs[0]]?];
    let Linear { quantizes: false, granularity: Granularity::Tensor, .. } =
        source.operator.downcast()?
    else {
        return None;
    };
    let (data, scale, zero) =
        (source.inputs[0], program.constant(source.inputs[1])?, source.inputs[2]);
    let constants = Weights::new(program, producers);
    let mut weight = constants.find(node.inputs[1])?;
    let third = node.inputs.get(2).map(|&id| constants.elements(id));
    let is_byte = |dtype| matches!(dtype, DType::I8 | DType::U8);
    if !is_byte(program.values[data].dtype)
        || !is_byte(weight.elements.dtype())
        || weight.unpacked.is_some()
    {
        return None;
    }

    let rank = weight.shape().len();
    let (operator, axis): (Arc<dyn Operator>, _) = match (conv, matmul) {
        (Some(Conv { window, groups: 1, .. }), _) if rank > 2 => (
            Arc::new(ConvInteger(Conv {
                window: window.clone(),
                groups: 1,
                may_use_winograd: false,
            })),
            0,
        ),
        (_, Some(MatMul::Stacked)) if rank == 2 => (Arc::new(MatMulInteger), 1),
        (_, Some(&MatMul::Gemm { transposed: [false, flips] })) if rank == 2 => {
            weight.is_transposed ^= flips;
            (Arc::new(MatMulInteger), 1)
        }
        _ => return None,
    };
    let Weight { elements, scales, .. } = untransposed(weight)?;
    let (scales, outputs) =
        (scales.filter(|it| it.rounding == DType::F32)?, elements.shape()[axis]);
    // There must be one scale for all, or one for each of the result's channels.
    let count = scales.grid(elements.shape()).iter().product::<usize>();
    let is_per_channel = count == outputs && scales.block[axis] == 1;
    if count != 1 && !is_per_channel || elements.len() / outputs > DEEPEST {
        return None;
    }
    // A convolution's bias. A Gemm adds its term later, but checks the shape here.
    let term = match third {
        Some(term) => Some(term.filter(|it| it.shape() == [outputs])?),
        None => None,
    };

    let spatial = vec![1; rank - 2];
    let per_channel = |list: &Tensor| list.reshape([&[list.len()], &spatial[..]].concat()).ok();
    let steps = apply(&Binary::Mul, &[per_channel(&scales.scales)?, scale.reshape([]).ok()?])?;
    let zeros = match scales.zeros {
        Some(zeros) => {
            zeros.reshape([zeros.len()]).ok().filter(|it| it.dtype() == elements.dtype())?
        }
        None => Tensor::zeros(elements.dtype(), []).ok()?,
    };
    let bias = term.filter(|_| conv.is_some()).and_then(|it| per_channel(&it));
    Some(Integers { operator, data: [data, zero], weights: [elements, zeros], steps, bias })
}
