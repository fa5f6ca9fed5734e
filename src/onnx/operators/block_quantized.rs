//! Importers of ONNX Runtime's operators on weights that are quantized in blocks.
//!
//! Each becomes a dequantization of the whole weight, and a MatMul or a Gather. Those read a constant
//! weight as it is stored, so the dequantization is never a step of a run.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::tensor::{Tensor, TensorType};
use crate::graph::Var;
use crate::onnx::node::{Node, required};
use crate::ops::{self, Granularity, PadMode, Unpack};

/// How a weight is cut into blocks, and how wide the elements are that its bytes hold.
struct Blocks {
    shape: Vec<usize>,
    axis: usize,
    size: usize,
    bits: usize,
}

pub(super) fn matmul(n: &mut Node<'_>) -> Result<Var> {
    // Level 4 allows int8 activations. The others allow floats of 16 bits, which would be no faster.
    let operator = match n.int("accuracy_level")? {
        Some(4) => ops::MatMul::Coarse,
        _ => ops::MatMul::Stacked,
    };
    if n.flag("weight_prepacked", false)? {
        return Err(unsupported!("the attribute \"weight_prepacked\" is not supported"));
    }
    if n.optional_input(4).is_some() {
        return Err(unsupported!("the input \"g_idx\" is not supported"));
    }
    let (depth, columns) = (required(n.size("K")?, "K")?, required(n.size("N")?, "N")?);
    let size = block_size(required(n.size("block_size")?, "block_size")?)?;
    let (x, bytes) = (n.input(0)?, n.input(1)?);
    if depth == 0 || bytes.static_shape().is_some_and(|it| it.contains(&0)) {
        return Err(unsupported!("empty weights are not supported"));
    }

    // The file fills up a short last block. Zeros at the end of each row of `x` cancel that.
    let padded = depth.checked_next_multiple_of(size).unwrap_or(usize::MAX);
    let blocks = Blocks { shape: vec![columns, padded], axis: 1, size, bits: bits(n)? };
    let (elements, scales) = (blocks.unpacked(&bytes, &blocks.shape)?, n.input(2)?);
    let dtype = ops::all_floats(&[x.dtype(), scales.dtype()])?[0];
    let weights = match n.optional_input(3) {
        Some(zeros) if zeros.dtype().is_float() => {
            let grid = [columns, padded / size, 1];
            let [zeros, scales] = [zeros, scales].map(|it| shaped(&it, &grid)?.cast(DType::F32));
            let elements = shaped(&elements, &[columns, grid[1], size])?.cast(DType::F32)?;
            shaped(&elements.sub(&zeros?)?.mul(&scales?)?, &blocks.shape)?
        }
        zeros => blocks.dequantized(&elements, &scales, Some(blocks.zero_points(n, zeros)?))?,
    };
    let mut x = x.cast(DType::F32)?;
    if padded > depth {
        let amounts = x.integers(vec![0, (padded - depth) as i64])?;
        x = x.pad_by(&amounts, PadMode::Constant, None, Some(&x.integers(vec![-1])?))?;
    }
    let mut product = x.graph().apply(operator, &[&x, &weights.transpose([1, 0])?])?;
    if let Some(bias) = n.optional_input(5) {
        product = product.add(&shaped(&bias, &[columns])?.in_f32("the bias")?)?;
    }
    product.narrowed_to(dtype)
}

/// From a table of `u8`, each of which holds one element or two.
pub(super) fn gather_bytes(n: &mut Node<'_>) -> Result<Var> {
    let (bytes, bits) = (n.input(0)?, bits(n)?);
    let mut blocks = Blocks::of_table(n, &bytes, bits)?;
    *blocks.shape.last_mut().expect("it has an axis") *= 8 / bits;
    let (elements, zeros) = (blocks.unpacked(&bytes, &blocks.shape)?, n.optional_input(3));
    if zeros.is_some() && bits == 4 && blocks.axis + 1 < blocks.shape.len() {
        return Err(unsupported!("packed zero points need the last axis as \"quantize_axis\""));
    }
    let zeros = blocks.zero_points(n, zeros)?;
    gather(n, &blocks, &elements, Some(zeros))
}

/// From a table of int4 or uint4, whose zero points are of the same type.
pub(in crate::onnx) fn gather_four_bits(n: &mut Node<'_>) -> Result<Var> {
    ensure!(bits(n)? == 4, "the attribute \"bits\" must be 4 for a table of int4 or uint4");
    let (elements, zeros) = (n.input(0)?, n.optional_input(3));
    let blocks = Blocks::of_table(n, &elements, 4)?;
    gather(n, &blocks, &elements, zeros)
}

/// An index that is out of range gives zeros.
fn gather(n: &mut Node<'_>, blocks: &Blocks, elements: &Var, zeros: Option<Var>) -> Result<Var> {
    let (indices, scales, rank) = (n.input(1)?, n.input(2)?, blocks.shape.len());
    let axis = ops::axis(n.int("gather_axis")?.unwrap_or(0), rank)?;
    let (len, indices) = (blocks.shape[axis] as i64, indices.cast(DType::I64)?);
    let nearest = indices.clamp(-len, len - 1)?;
    let slices = blocks.dequantized(elements, &scales, zeros)?.gather(&nearest, axis as i64)?;
    let inner = Vec::from_iter(axis as i64 + 1 - rank as i64..0);
    let mut is_within = nearest.equal(&indices)?;
    if !inner.is_empty() {
        is_within = is_within.unsqueeze(inner)?;
    }
    is_within.select(&slices, 0.0)?.narrowed_to(scales.dtype())
}

impl Blocks {
    fn of_table(n: &mut Node<'_>, table: &Var, bits: usize) -> Result<Self> {
        let shape = table.static_shape();
        let shape = shape.ok_or_else(|| unsupported!("the table must have a fixed shape"))?;
        let axis = ops::axis(n.int("quantize_axis")?.unwrap_or(1), shape.len())?;
        Ok(Self { shape, axis, size: block_size(n.size("block_size")?.unwrap_or(128))?, bits })
    }

    /// The number of blocks along each axis.
    fn grid(&self) -> Vec<usize> {
        let mut grid = self.shape.clone();
        grid[self.axis] = grid[self.axis].div_ceil(self.size);
        grid
    }

    fn unpacked(&self, bytes: &Var, shape: &[usize]) -> Result<Var> {
        ensure!(bytes.dtype() == DType::U8, "expected packed u8, not {}", bytes.dtype());
        let ty = TensorType::new(DType::U8, shape)?;
        if self.bits == 4 { bytes.unary(Unpack(ty)) } else { shaped(bytes, shape) }
    }

    /// From rows that are packed as the elements are, each into whole bytes. Without any, it is the
    /// middle of the elements' range.
    fn zero_points(&self, n: &Node<'_>, packed: Option<Var>) -> Result<Var> {
        let mut grid = self.grid();
        let Some(packed) = packed else {
            let middle = n.graph.constant(Tensor::scalar(1u8 << (self.bits - 1)))?;
            return middle.expand(signed(&grid));
        };
        let last = grid.last_mut().expect("it has an axis");
        let len = std::mem::replace(last, last.next_multiple_of(8 / self.bits));
        let zeros = self.unpacked(&packed, &grid)?;
        if grid.ends_with(&[len]) { Ok(zeros) } else { zeros.slice(-1, 0, len as i64, 1) }
    }

    /// In `f32`.
    fn dequantized(&self, elements: &Var, scales: &Var, zeros: Option<Var>) -> Result<Var> {
        let scales = shaped(scales, &self.grid())?.in_f32("the scales")?;
        let granularity = Granularity::Block(self.axis as i64, self.size);
        elements.convert(false, &scales, zeros.as_ref().ok_or(elements.dtype()), granularity)
    }
}

fn bits(n: &mut Node<'_>) -> Result<usize> {
    match n.size("bits")?.unwrap_or(4) {
        bits @ (4 | 8) => Ok(bits),
        bits => Err(unsupported!("the attribute \"bits\" may be 4 or 8, not {bits}")),
    }
}

fn block_size(size: usize) -> Result<usize> {
    ensure!(
        size >= 16 && size.is_power_of_two(),
        "the block size {size} is none of 16, 32, 64, .."
    );
    Ok(size)
}

fn shaped(var: &Var, shape: &[usize]) -> Result<Var> {
    match var.static_shape() {
        Some(own) if own == shape => Ok(var.clone()),
        _ => var.resized(&var.integers(signed(shape))?),
    }
}

fn signed(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&len| len as i64).collect()
}
