//! Seeing through the operators that exporters put between a weight and what reads it.
//!
//! Constant folding leaves a Cast, an Unpack or a DequantizeLinear alone if it would make a weight larger, and
//! with it the Transposes and Reshapes that follow. Such a value is still a constant, and the passes
//! that need one find it here.

use std::sync::Arc;

use crate::backend::Executes;
use crate::base::dtype::DType;
use crate::base::error::{Result, unsupported};
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Node, Operand, Operator, Packed, Program, ValueId, infer};
use crate::lower::{Packing, evaluate_once};
use crate::ops::{
    Binary, Cast, Flatten, Gather, Granularity, Linear, Repeat, Reshape, Scales, Squeeze,
    Transpose, Unpack, Unsqueeze, Weight, axis,
};

/// The most operators that are seen through. It bounds the recursion.
const LONGEST_CHAIN: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    program: &'a Program,
    /// As [`Program::producers`] gives them. Values beyond the end have none.
    producers: &'a [Option<usize>],
    depth: usize,
}

impl<'a> Weights<'a> {
    pub fn new(program: &'a Program, producers: &'a [Option<usize>]) -> Self {
        Self { program, producers, depth: 0 }
    }

    /// A value as the constant that it is made from, if a [`Weight`] can say how.
    pub fn find(self, id: ValueId) -> Option<Weight> {
        if let Some(tensor) = self.program.constant(id) {
            return Some(Weight::plain(tensor.clone()));
        }
        let ty = &self.program.values[id].known.as_ref()?.ty;
        let Node { operator, inputs, .. } = self.producer(id)?;
        let deeper = Self { depth: self.depth + 1, ..self };
        let input =
            || (self.depth < LONGEST_CHAIN && ty.len() > 0).then(|| deeper.find(inputs[0]))?;

        if let Some(&Cast(to)) = operator.downcast() {
            cast(input()?, to)
        } else if let Some(Linear { quantizes: false, granularity, .. }) = operator.downcast() {
            let (weight, scales) = (input()?, deeper.elements(inputs[1])?);
            dequantized(weight, *granularity, scales, deeper.zero_points(inputs[2])?)
        } else if let Some(Unpack(ty)) = operator.downcast() {
            let bytes = untransposed(input()?).filter(|it| it.unpacked.is_none())?;
            Some(Weight { unpacked: Some(ty.clone()), ..bytes })
        } else if operator.downcast() == Some(&Binary::Sub) {
            shifted(input()?, deeper.elements(inputs[1])?)
        } else if operator.downcast() == Some(&Binary::Mul) {
            multiplied(input()?, &deeper.elements(inputs[1])?)
        } else if let Some(transpose) = operator.downcast::<Transpose>() {
            transposed(input()?, &transpose.permute(&Vec::from_iter(0..ty.rank())).ok()?)
        } else if is_reshape(&**operator) {
            untransposed(input()?)?.with_elements_as(ty.shape())
        } else {
            None
        }
    }

    /// The elements of a value that [`find`](Self::find) finds, in its own dtype.
    pub fn elements(self, id: ValueId) -> Option<Tensor> {
        self.find(id)?;
        self.compute(id)
    }

    /// The weights that the program gathers from.
    pub fn tables(self) -> Vec<Weight> {
        let gathers = self.program.nodes.iter().filter(|it| it.operator.is::<Gather>());
        gathers.filter_map(|it| self.find(it.inputs[0])).collect()
    }

    /// ONNX has one for each scale. If they are all the same, this gives only one.
    fn zero_points(self, id: ValueId) -> Option<Tensor> {
        let repeated = self.producer(id).filter(|it| it.operator.is::<Repeat>());
        let single = repeated.and_then(|it| self.program.constant(it.inputs[0]));
        let list = single.filter(|it| it.len() == 1).cloned().or_else(|| self.elements(id))?;
        let (bytes, size) = (list.as_bytes(), list.dtype().size());
        match bytes.len() > size && bytes[size..] == bytes[..bytes.len() - size] {
            true => Tensor::from_bytes(list.dtype(), [], &bytes[..size]).ok(),
            false => Some(list),
        }
    }

    fn compute(self, id: ValueId) -> Option<Tensor> {
        self.program.constant(id).cloned().or_else(|| {
            let Node { operator, inputs, .. } = self.producer(id)?;
            let inputs = inputs.iter().map(|&id| self.compute(id)).collect::<Option<Vec<_>>>()?;
            apply(&**operator, &inputs)
        })
    }

    fn producer(self, id: ValueId) -> Option<&'a Node> {
        Some(&self.program.nodes[(*self.producers.get(id)?)?])
    }
}

/// Whether a weight is also one of the [tables](Weights::tables), so that a rearranged copy would put
/// it in memory twice.
pub(super) fn is_tied(weight: &Weight, tables: &[Weight]) -> bool {
    tables.iter().any(|it| Arc::ptr_eq(it.elements.memory(), weight.elements.memory()))
}

fn is_reshape(operator: &dyn Operator) -> bool {
    operator.is::<Reshape>()
        || operator.is::<Flatten>()
        || operator.is::<Squeeze>()
        || operator.is::<Unsqueeze>()
}

/// Adds a weight for a GPU's `operator`, in the form that its former one, `like`, would have had.
pub(super) fn add_weight(
    program: &mut Program,
    operator: &dyn Operator,
    like: ValueId,
    weight: Weight,
) -> Result<ValueId> {
    let ty = TensorType::new(program.values[like].dtype, &weight.shape())?;
    let operand = if program.constant(like).is_some() {
        Operand::known(weight.elements)
    } else {
        let packing = Packing::new(operator, Executes::Kernels, weight, &program.values[like]);
        let packing = packing.ok_or_else(|| unsupported!("its weight cannot be rearranged"))?;
        let format = packing.format();
        Operand {
            packed: Some(Arc::new(Packed { memory: packing.apply()?, format })),
            ..Operand::unknown(ty)
        }
    };
    Ok(program.add_value(operand.ty.dtype(), Some(operand)))
}

/// An operator's first output. If it fails here, it is left to fail in the run.
pub(super) fn apply(operator: &dyn Operator, inputs: &[Tensor]) -> Option<Tensor> {
    let operands = Vec::from_iter(inputs.iter().cloned().map(Operand::known));
    let types = infer(operator, &operands).ok()?;
    evaluate_once(operator, &operator.name().into(), &operands, &types).ok()?.into_iter().next()
}

fn cast(mut weight: Weight, to: DType) -> Option<Weight> {
    let stored = weight.stored().dtype();
    match &mut weight.scales {
        _ if !to.is_float() => return None,
        // Every float holds a byte exactly.
        None if matches!(stored, DType::I8 | DType::U8) => {
            let block = weight.shape();
            return scaled(weight, block, Tensor::scalar(1f32), None);
        }
        None if stored == to || stored.is_narrow_float() && to == DType::F32 => {}
        Some(_) if to == DType::F32 => {}
        Some(Scales { rounding, .. }) if [DType::F32, to].contains(rounding) => *rounding = to,
        None | Some(_) => return None,
    }
    Some(weight)
}

fn dequantized(
    weight: Weight,
    granularity: Granularity,
    scales: Tensor,
    zeros: Tensor,
) -> Option<Weight> {
    let shape = weight.shape();
    let block = match granularity {
        Granularity::Axis(along) if scales.len().max(zeros.len()) > 1 => {
            let mut block = shape.clone();
            block[axis(along, shape.len()).ok()?] = 1;
            block
        }
        Granularity::Block(along, size) if scales.len().max(zeros.len()) > 1 => {
            let (mut block, along) = (vec![1; shape.len()], axis(along, shape.len()).ok()?);
            block[along] = size.min(shape[along]);
            block
        }
        Granularity::Tensor | Granularity::Axis(_) | Granularity::Block(..) => shape,
    };
    let zeros = zeros.as_bytes().iter().any(|&byte| byte != 0).then_some(zeros);
    scaled(weight, block, scales, zeros)
}

/// The block of elements that share each of some `f32`s, if those are broadcast to a weight's shape.
fn sharing(weight: &Weight, list: &Tensor) -> Option<Vec<usize>> {
    let mut block = weight.shape();
    if list.dtype() != DType::F32 || list.shape().len() > block.len() {
        return None;
    }
    for (block, &len) in block.iter_mut().rev().zip(list.shape().iter().rev()) {
        match len {
            1 => {}
            _ if len == *block => *block = 1,
            _ => return None,
        }
    }
    Some(block)
}

/// Unsigned integers that have only been cast, less zero points that need not be whole.
fn shifted(weight: Weight, zeros: Tensor) -> Option<Weight> {
    let Scales { scales, zeros: None, rounding: DType::F32, .. } = weight.scales.clone()? else {
        return None;
    };
    let is_unscaled = matches!(scales.as_slice::<f32>(), Ok([1.0]));
    let block =
        sharing(&weight, &zeros).filter(|_| is_unscaled && weight.stored().dtype() == DType::U8)?;
    scaled(weight, block, scales, Some(zeros))
}

/// A weight times `f32` factors that are broadcast to its shape. If it has scales, the factors go
/// into those, which rounds differently.
pub(super) fn multiplied(mut weight: Weight, factors: &Tensor) -> Option<Weight> {
    let block = sharing(&weight, factors)?;
    let Some(own) = weight.scales.take() else {
        return scaled(weight, block, factors.clone(), None);
    };
    let new = scaled(weight.clone(), block, factors.clone(), None)?.scales?;
    let block = match &new.block {
        _ if own.rounding != DType::F32 => return None,
        _ if factors.len() == 1 => own.block,
        block if own.block == *block || own.block == weight.stored().shape() => new.block,
        _ => return None,
    };
    let flat = |list: &Tensor| list.reshape([list.len()]).ok();
    let scales = apply(&Binary::Mul, &[flat(&own.scales)?, flat(&new.scales)?])?;
    Some(Weight { scales: Some(Scales { block, scales, ..own }), ..weight })
}

/// Gives scales to a weight that has none. The block and the lists follow the weight's own axes.
fn scaled(
    weight: Weight,
    block: Vec<usize>,
    scales: Tensor,
    zeros: Option<Tensor>,
) -> Option<Weight> {
    let mut scales = Scales { block, scales, zeros, rounding: DType::F32 };
    if weight.is_transposed {
        scales = permuted_scales(scales, &weight.shape(), &[1, 0])?;
    }
    Some(Weight { scales: Some(scales), ..weight })
}

/// A matrix is transposed without touching its elements, so that a tied embedding table is still
/// the one in the file.
fn transposed(weight: Weight, order: &[usize]) -> Option<Weight> {
    match order {
        [1, 0] => Some(Weight { is_transposed: !weight.is_transposed, ..weight }),
        _ if order.is_sorted() => Some(weight),
        _ => permuted(weight, order),
    }
}

/// The same weight, with its elements in its own order.
pub(super) fn untransposed(weight: Weight) -> Option<Weight> {
    if weight.is_transposed { permuted(weight, &[1, 0]) } else { Some(weight) }
}

fn permuted(mut weight: Weight, order: &[usize]) -> Option<Weight> {
    let scales = match weight.scales.take() {
        Some(scales) => Some(permuted_scales(scales, weight.stored().shape(), order)?),
        None => None,
    };
    let weight = rearranged(weight, &|elements| permuted_tensor(elements, order))?;
    Some(Weight { is_transposed: false, scales, ..weight })
}

/// A weight whose elements have been moved. Those of four bits take a byte each meanwhile.
pub(super) fn rearranged(
    weight: Weight,
    moved: &dyn Fn(Tensor) -> Option<Tensor>,
) -> Option<Weight> {
    let Some(ty) = weight.unpacked else {
        return Some(Weight { elements: moved(weight.elements)?, ..weight });
    };
    let moved = moved(apply(&Unpack(ty), &[weight.elements])?)?;
    let byte = |pair: &[u8]| pair.iter().rev().fold(0, |high, low| high << 4 | low & 0xf);
    let bytes = Vec::<u8>::from_iter(moved.as_bytes().chunks(2).map(byte));
    let elements = Tensor::from_vec([bytes.len()], bytes).ok()?;
    Some(Weight { elements, unpacked: Some(moved.ty().clone()), ..weight })
}

fn permuted_scales(scales: Scales, shape: &[usize], order: &[usize]) -> Option<Scales> {
    let grid = scales.grid(shape);
    let permute = |list: Tensor| match list.len() {
        1 => Some(list),
        _ => permuted_tensor(list.reshape(&grid).ok()?, order),
    };
    let zeros = match scales.zeros {
        Some(zeros) => Some(permute(zeros)?),
        None => None,
    };
    let block = order.iter().map(|&axis| scales.block[axis]).collect();
    Some(Scales { block, scales: permute(scales.scales)?, zeros, ..scales })
}

fn permuted_tensor(tensor: Tensor, order: &[usize]) -> Option<Tensor> {
    let permutation = Some(order.iter().map(|&axis| axis as i64).collect());
    apply(&Transpose { permutation }, &[tensor])
}
