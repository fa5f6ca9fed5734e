//! Computing a statically quantized (QDQ) graph's convolutions and matmuls in integers, on the CPU.
//!
//! `Conv(DequantizeLinear(x), DequantizeLinear(w))` becomes `ConvInteger(x, w)`, which scales its sums and
//! adds the bias as it stores them.

use std::sync::Arc;

use super::weights::{Weights, is_tied, untransposed};
use crate::backend::Executes;
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::Tensor;
use crate::ir::{Node, Operator, Program, ValueId};
use crate::ops::{Conv, ConvInteger, Granularity, Linear, MatMul, MatMulInteger, Weight};

/// So many products of two bytes' differences have a sum that fits an `i32`.
const DEEPEST: usize = i32::MAX as usize / (255 * 255);

/// A product's replacement.
struct Integers {
    operator: Arc<dyn Operator>,
    /// The quantized data, and its zero point.
    data: [ValueId; 2],
    /// The weights' elements, and their zero points.
    weights: [Tensor; 2],
    /// For each of the result's channels: an offset of zero, a factor, and a term.
    scaling: [Tensor; 3],
}

pub(super) fn run(program: &mut Program) -> Result<()> {
    let producers = program.producers();
    let tables = Weights::new(program, &producers).tables();
    let found = program.nodes.iter().map(|it| recognise(program, &producers, &tables, it));
    for (index, found) in Vec::from_iter(found).into_iter().enumerate() {
        let Some(Integers { operator, data: [data, zero], weights, scaling }) = found else {
            continue;
        };
        let mut constant = |it| program.add_constant(it);
        let ([elements, zeros], scaling) = (weights.map(&mut constant), scaling.map(constant));
        let node = &mut program.nodes[index];
        (node.operator, node.inputs) =
            (operator, [&[data, elements, zero, zeros][..], &scaling].concat());
        program.options.log(2, format_args!("{} is computed in integers", node.label));
    }
    Ok(())
}

/// The `tables` are what the program gathers from.
fn recognise(
    program: &Program,
    producers: &[Option<usize>],
    tables: &[Weight],
    node: &Node,
) -> Option<Integers> {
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
        || is_tied(&weight, tables)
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

    let scale = *scale.as_slice::<f32>().ok()?.first()?;
    let steps = scales.scales.as_slice::<f32>().ok()?.iter().map(|it| it * scale);
    let steps = Tensor::from_vec([outputs], steps.cycle().take(outputs).collect()).ok()?;
    let zeros = match scales.zeros {
        Some(zeros) => {
            zeros.reshape([zeros.len()]).ok().filter(|it| it.dtype() == elements.dtype())?
        }
        None => Tensor::zeros(elements.dtype(), []).ok()?,
    };
    let bias = match term.filter(|_| conv.is_some()) {
        Some(bias) => Some(bias).filter(|it| it.dtype() == DType::F32)?,
        None => Tensor::zeros(DType::F32, [outputs]).ok()?,
    };
    Some(Integers {
        operator,
        data: [data, zero],
        weights: [elements, zeros],
        scaling: [Tensor::zeros(DType::I32, [outputs]).ok()?, steps, bias],
    })
}
