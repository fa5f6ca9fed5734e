//! Splitting a weight that is larger than its device can bind, as a language model's embedding
//! table is at WebGPU's default limit.
//!
//! A matmul is done for each piece of its weight's columns, and the results are joined, so every sum
//! is the same as it would be unsplit. A Gather picks from each piece, and keeps the right pick. Both
//! cut a tied table in the same places, and so share its pieces. Narrow weights stay narrow.

use std::ops::Range;
use std::sync::Arc;

use super::weights::{Weights, add_weight, apply, rearranged, untransposed};
use crate::backend::Executes;
use crate::base::dtype::DType;
use crate::base::error::{Error, Result, unsupported};
use crate::base::host_memory::HOST_ALIGNMENT;
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Node, Operator, Program, ValueId};
use crate::lower::Packing;
use crate::ops::{
    Binary, Cast, Comparison, Concat, Gather, Logic, MatMul, MatMulInteger, Scales, Slice, Weight,
    around, axis,
};

/// A Gather numbers the pieces in a byte.
const MOST_PIECES: usize = 256;

/// Of a piece, since a BLAS counts in `i32`.
const MOST_ELEMENTS: usize = i32::MAX as usize;

pub(super) fn run(program: &mut Program) -> Result<()> {
    let (producers, decides_shapes) = (program.producers(), program.decides_shapes());
    let weights = Weights::new(program, &producers);
    // The host computes shapes, and has no such limit.
    let cut =
        |node: &Node| Cut::of(program, weights, node).filter(|_| !decides_shapes[node.outputs[0]]);
    let cuts = Vec::from_iter(program.nodes.iter().map(cut));
    for (node, cut) in std::mem::take(&mut program.nodes).into_iter().zip(cuts) {
        let Some(cut) = cut else {
            program.nodes.push(node);
            continue;
        };
        let count = cut.ranges().count();
        program.options.log(1, format_args!("the weight of {} is split in {count}", node.label));
        let mut rewriter = Rewriter { program, node: &node, cut: &cut };
        let done = if node.operator.is::<Gather>() { rewriter.gather() } else { rewriter.matmul() };
        done.map_err(|error| error.within(&node.label))?;
        program.nodes.last_mut().expect("it gives the result").outputs = node.outputs;
    }
    program.prune();
    Ok(())
}

/// How one operator's weight is to be split.
struct Cut {
    /// The operator's input that is the weight.
    input: usize,
    weight: Weight,
    /// One of the weight's own axes, and the length of each piece but the last along that.
    axis: usize,
    step: usize,
}

impl Cut {
    /// None if the operator has no weight that is too large, or none that can be split.
    fn of(program: &Program, weights: Weights<'_>, node: &Node) -> Option<Self> {
        let (operator, device) = (&*node.operator, program.sites[node.site].node.properties());
        let input = Packing::input_of(operator).filter(|_| device.executes == Executes::Kernels)?;
        let value = &program.values[node.inputs[input]];
        let ty = &value.known.as_ref()?.ty;
        // Packing adds at most a scale and a zero point for each element.
        let may_exceed =
            ty.bytes().saturating_mul(2) > device.max_binding || ty.len() > MOST_ELEMENTS;
        let mut weight = may_exceed.then(|| weights.find(node.inputs[input]))??;

        let along = if let Some(&Gather::Slices { axis: along }) = operator.downcast() {
            weight = untransposed(weight)?;
            axis(along, ty.rank()).ok()?
        } else if operator.is::<MatMulInteger>() {
            program.constant(node.inputs[3]).filter(|_| node.inputs.len() == 4)?;
            MatMul::Stacked.axes(1, &Vec::from_iter(0..ty.rank()))?.kept?
        } else {
            operator.downcast::<MatMul>()?.axes(1, &Vec::from_iter(0..ty.rank()))?.kept?
        };
        if program.constant(node.inputs[input]).is_none() {
            Packing::new(operator, device.executes, weight.clone(), value)?;
        }
        let mut cut = Self { input, weight, axis: along, step: 0 };
        cut.step = cut.even_step(device.max_binding)?;
        Some(cut)
    }

    fn len(&self) -> usize {
        self.weight.shape()[self.axis]
    }

    /// The same axis among those of the weight's elements.
    fn stored_axis(&self) -> usize {
        if self.weight.is_transposed { 1 - self.axis } else { self.axis }
    }

    /// The step that gives the fewest pieces of at most `limit` bytes, if one is not enough. No
    /// block of scales is cut, unless it spans the axis.
    fn even_step(&self, limit: usize) -> Option<usize> {
        let (Weight { elements, scales, .. }, len) = (&self.weight, self.len());
        let (mut unit, mut bytes, stored) = (1, elements.ty().bytes(), self.weight.stored());
        // The lists of a block that spans the axis are in every piece.
        let mut room = limit;
        if let Some(scales) = scales {
            let blocks: usize = scales.grid(stored.shape()).iter().product();
            let zeros = scales.zeros.as_ref().map_or(0, |it| it.dtype().size());
            let lists = blocks * (size_of::<f32>() + zeros);
            room = room.checked_sub(HOST_ALIGNMENT)?;
            match scales.block[self.stored_axis()] {
                block if block < len => (unit, bytes) = (block, bytes + lists),
                _ => room = room.checked_sub(lists)?,
            }
        }
        if self.weight.unpacked.is_some() && unit % 2 == 1 {
            unit *= 2;
        }
        if len > MOST_ELEMENTS || (bytes <= room && stored.len() <= MOST_ELEMENTS) {
            return None;
        }
        let fitting = |total: usize, most: usize| most / total.div_ceil(len).saturating_mul(unit);
        let most = fitting(bytes, room).min(fitting(stored.len(), MOST_ELEMENTS));
        let units = len.div_ceil(unit);
        let count = (most > 0).then(|| units.div_ceil(most)).filter(|&it| it <= MOST_PIECES)?;
        Some(units.div_ceil(count) * unit)
    }

    fn ranges(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (len, step) = (self.len(), self.step);
        (0..len).step_by(step).map(move |start| start..len.min(start + step))
    }

    fn piece(&self, range: Range<usize>) -> Result<Weight> {
        let (axis, mut piece) = (self.stored_axis(), self.weight.clone());
        let mut shape = piece.stored().shape().to_vec();
        if let Some(scales) = &mut piece.scales {
            let grid = scales.grid(&shape);
            let Scales { block, scales, zeros, .. } = scales;
            let blocks = range.start / block[axis]..range.end.div_ceil(block[axis]);
            for list in [scales].into_iter().chain(zeros).filter(|it| it.len() > 1) {
                *list = sliced(&list.reshape(&grid)?, axis, blocks.clone())?;
            }
            block[axis] = block[axis].min(range.len());
        }
        let Some(dtype) = piece.unpacked.as_ref().map(TensorType::dtype) else {
            return Ok(Weight { elements: sliced(&piece.elements, axis, range)?, ..piece });
        };
        // 4-bit elements are cut as bytes, unless a byte would be in two pieces.
        let [outer, len, inner] = around(&shape, axis..axis + 1);
        if len * inner % 2 == 1 && outer > 1 {
            let cut = rearranged(piece, &|elements| sliced(&elements, axis, range.clone()).ok());
            return cut.ok_or_else(|| unsupported!("its weight cannot be split"));
        }
        let rows = piece.elements.reshape([outer, (len * inner).div_ceil(2)])?;
        let elements = sliced(&rows, 1, range.start * inner / 2..(range.end * inner).div_ceil(2))?;
        shape[axis] = range.len();
        Ok(Weight { elements, unpacked: Some(TensorType::new(dtype, &shape)?), ..piece })
    }
}

/// Equal slices of one tensor share their memory, in every sequence.
fn sliced(tensor: &Tensor, axis: usize, range: Range<usize>) -> Result<Tensor> {
    let [start, end, axis] = [range.start, range.end, axis].map(|it| Tensor::scalar(it as i64));
    let slice = apply(&Slice { has_axes: true }, &[tensor.clone(), start, end, axis]);
    slice.ok_or_else(|| Error::out_of_memory(tensor.ty().bytes(), "a weight could not be split"))
}

/// Adds the operators that take the place of `node`. The last of them gives its result.
struct Rewriter<'a> {
    program: &'a mut Program,
    node: &'a Node,
    cut: &'a Cut,
}

impl Rewriter<'_> {
    fn matmul(&mut self) -> Result<ValueId> {
        let (Node { operator, inputs, .. }, mut products) = (self.node, Vec::new());
        for range in self.cut.ranges() {
            // A Gemm's third input is there only to check a shape.
            let mut operands = vec![inputs[0], self.piece(range.clone())?];
            if operator.is::<MatMulInteger>() {
                let zeros = self.program.constant(inputs[3]).expect("it is checked").clone();
                let zeros = match zeros.shape().last() {
                    Some(2..) => sliced(&zeros, zeros.shape().len() - 1, range)?,
                    _ => zeros,
                };
                operands.extend([inputs[2], self.constant(zeros)]);
            }
            products.push(self.add(operator.clone(), &operands)?);
        }
        self.add(Arc::new(Concat { axis: -1 }), &products)
    }

    fn gather(&mut self) -> Result<ValueId> {
        let (cut, indices) = (self.cut, self.node.inputs[1]);
        // Looking up each index's piece also fails the run for a bad one, as the whole table would.
        let mut shape = vec![1; cut.weight.shape().len() - cut.axis];
        shape[0] = cut.len();
        let numbers = (0..cut.len()).map(|row| (row / cut.step) as u8).collect();
        let numbers = self.constant(Tensor::from_vec(shape, numbers)?);
        let numbers = self.add(Arc::new(Gather::Slices { axis: 0 }), &[numbers, indices])?;
        let indices = self.add(Arc::new(Cast(DType::I32)), &[indices])?;
        let rows = self.with(Binary::Mod, indices, cut.len())?;

        let mut picked = None;
        for (number, range) in cut.ranges().enumerate() {
            // An index into another piece becomes some index into this one.
            let own = self.with(Binary::Sub, rows, range.start)?;
            let operands = [self.piece(range.clone())?, self.with(Binary::Mod, own, range.len())?];
            let mut part = self.add(self.node.operator.clone(), &operands)?;
            if let Some(earlier) = picked {
                let number = self.constant(Tensor::scalar(number as u8));
                let is_here = self.add(Arc::new(Comparison::Equal), &[numbers, number])?;
                part = self.add(Arc::new(Logic::Where), &[is_here, part, earlier])?;
            }
            picked = Some(part);
        }
        Ok(picked.expect("there are several pieces"))
    }

    /// A piece of the weight, in the form that the whole would have had.
    fn piece(&mut self, range: Range<usize>) -> Result<ValueId> {
        let (whole, piece) = (self.node.inputs[self.cut.input], self.cut.piece(range)?);
        add_weight(self.program, &*self.node.operator, whole, piece)
    }

    fn constant(&mut self, value: Tensor) -> ValueId {
        self.program.add_constant(value)
    }

    /// Arithmetic on indices of `i32`.
    fn with(&mut self, operator: Binary, indices: ValueId, number: usize) -> Result<ValueId> {
        let number = self.constant(Tensor::scalar(number as i32));
        self.add(Arc::new(operator), &[indices, number])
    }

    fn add(&mut self, operator: Arc<dyn Operator>, inputs: &[ValueId]) -> Result<ValueId> {
        let dtypes = Vec::from_iter(inputs.iter().map(|&id| self.program.values[id].dtype));
        let output = self.program.add_value(operator.dtypes(&dtypes)?[0], None);
        let (inputs, outputs) = (inputs.to_vec(), vec![output]);
        self.program.nodes.push(Node { operator, inputs, outputs, ..self.node.clone() });
        Ok(output)
    }
}
