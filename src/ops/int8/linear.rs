//! Between floats and the integers that stand for them: `real = (integer - zero) × scale`.

use bytemuck::Pod;
use half::f16;

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::tensor::TensorType;
use crate::kernel::{Template, wgsl};
use crate::ops::elementwise::{Chain, Elementwise, Expression, Loop};
use crate::ops::lowering::{Launch, words};
use crate::ops::{
    Attribute, Identity, Lowering, Operand, Operator, Slot, Spelling, around, axis, common_dtype,
};

/// QuantizeLinear or DequantizeLinear of data, `f32` scales and zero points.
///
/// Quantizing divides exactly, rounds ties to even and saturates; a NaN becomes the zero point.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Linear {
    pub quantizes: bool,
    pub granularity: Granularity,
    /// Whether the quotient is first rounded to `f16`.
    pub divides_in_f16: bool,
    /// The zero point's dtype, if the user gave none and it is one constant zero.
    pub implied_zero: Option<DType>,
}

/// Which elements share a scale. A single scale always serves all.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Granularity {
    /// It is known to be single before any shape is, so the operator can be fused.
    Tensor,
    /// Those at one index of an axis.
    Axis(i64),
    /// So many neighbours along an axis.
    Block(i64, usize),
}

impl Operator for Linear {
    fn name(&self) -> &'static str {
        if self.quantizes { "QuantizeLinear" } else { "DequantizeLinear" }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        match self.granularity {
            Granularity::Tensor => {}
            Granularity::Axis(axis) => _ = node.int("axis", axis),
            Granularity::Block(axis, size) => {
                node.int("axis", axis).int("block_size", size as i64);
            }
        }
        if self.divides_in_f16 {
            node.set("precision", Attribute::DType(DType::F16));
        }
        if let Some(dtype) = self.implied_zero {
            node.inputs.truncate(2);
            if self.quantizes {
                node.set("output_dtype", Attribute::DType(dtype));
            }
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        use DType::{F32, I8, I16, I32, U8};
        if !self.quantizes {
            common_dtype(&[inputs[0], inputs[2]])?;
        }
        match (self.quantizes, inputs[2]) {
            (true, U8 | I8 | I16) => Ok(vec![inputs[2]]),
            (false, U8 | I8 | I16 | I32) => Ok(vec![F32]),
            (_, dtype) => Err(unsupported!("{dtype} is not a quantized type")),
        }
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        let shape = inputs[0].shape();
        for given in inputs[1..].iter().filter(|it| !is_single(it)) {
            let expected = match self.granularity {
                // A change of layout gives it the data's rank.
                Granularity::Tensor if given.ty.len() == 1 => continue,
                Granularity::Tensor => Vec::new(),
                Granularity::Axis(along) => vec![shape[axis(along, shape.len())?]],
                Granularity::Block(along, size) => {
                    let (mut blocks, along) = (shape.to_vec(), axis(along, shape.len())?);
                    blocks[along] = shape[along].div_ceil(size);
                    blocks
                }
            };
            ensure!(
                given.shape() == expected,
                "the scales and zero points of {shape:?} must be {expected:?}, not {}",
                given.ty
            );
        }
        Ok(vec![shape.to_vec()])
    }

    fn elementwise(&self) -> Option<&dyn Elementwise> {
        (self.granularity == Granularity::Tensor).then_some(self)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        let shape = cx.output().shape();
        let (mut sources, mut slots) = (cx.inputs.to_vec(), [0, 1, 2].map(Slot::Input));
        for (source, slot) in sources.iter_mut().zip(&mut slots).skip(1) {
            let dtype = source.ty.dtype();
            let ty = match self.granularity {
                Granularity::Axis(along) if !is_single(source) => {
                    let mut aligned = vec![1; shape.len() - axis(along, shape.len())?];
                    aligned[0] = source.ty.len();
                    TensorType::new(dtype, &aligned)?
                }
                Granularity::Block(along, size) if !is_single(source) => {
                    let (ty, along) = (TensorType::new(dtype, shape)?, axis(along, shape.len())?);
                    *slot = spread(cx, *slot, dtype, around(shape, along..along + 1), size);
                    ty
                }
                _ => continue,
            };
            *source = Operand::unknown(ty);
        }
        let mut chain = Chain::over_slots(&sources, &slots);
        chain.push(self, vec![0, 1, 2], cx.output().clone(), None);
        chain.store(cx, Slot::Output(0));
        Ok(())
    }
}

fn is_single(operand: &Operand) -> bool {
    matches!(operand.shape(), [] | [1])
}

/// Repeats each block's value for all of its elements.
fn spread(
    cx: &mut Lowering<'_>,
    from: Slot,
    dtype: DType,
    sizes: [usize; 3],
    block: usize,
) -> Slot {
    let [outer, len, inner] = sizes;
    let (count, blocks) = (outer * len * inner, len.div_ceil(block));
    let to = cx.scratch(count * dtype.size());
    if cx.on_cpu() {
        cx.host_on(vec![from], to, move |args| {
            let (from, bytes) = (args.input::<u8>(0), inner * dtype.size());
            for (row, to) in args.output::<u8>(0).chunks_exact_mut(bytes).enumerate() {
                to.copy_from_slice(
                    &from[(row / len * blocks + row % len / block) * bytes..][..bytes],
                );
            }
            Ok(())
        });
    } else {
        let template =
            Template::new(cx.name, dtype).input("values", dtype).include(wgsl!("quant/spread"));
        let params = words([count, len, inner, block.min(len), blocks]);
        cx.map(Launch { inputs: vec![from], output: to, ..Launch::new(template, 0, params) });
    }
    to
}

impl Elementwise for Linear {
    fn on_cpu(&self, inputs: &[Operand]) -> Loop {
        let dtype = inputs[2].ty.dtype();
        match (self.quantizes, dtype) {
            (true, DType::U8) => self.quantizing(dtype, |it| it as u8),
            (true, DType::I8) => self.quantizing(dtype, |it| it as i8),
            (true, _) => self.quantizing(dtype, |it| it as i16),
            (false, DType::U8) => dequantizing::<u8>(),
            (false, DType::I8) => dequantizing::<i8>(),
            (false, DType::I16) => dequantizing::<i16>(),
            (false, _) => dequantizing::<i32>(),
        }
    }

    fn in_wgsl(&self, inputs: &[Operand]) -> Expression {
        if !self.quantizes {
            return Expression::new("f32(i32(x) - i32(z)) * y");
        }
        let quotient = match self.divides_in_f16 {
            true => "to_half_precision(divide(x, y))",
            false => "quotient_to_round(x, y)",
        };
        let dtype = inputs[2].ty.dtype();
        let (lowest, highest) = dtype.limits();
        Expression::new(format!("Num(quantized({quotient}, i32(z), {lowest}, {highest}))"))
            .generic_over(dtype)
            .using(wgsl!("elementwise/rounded"))
            .using(wgsl!("elementwise/quantize"))
    }
}

impl Linear {
    fn quantizing<T: Pod + Into<i32>>(
        self,
        dtype: DType,
        narrow: impl Fn(i32) -> T + Copy + Send + Sync + 'static,
    ) -> Loop {
        let (lowest, highest) = dtype.limits();
        let finish = move |quotient: f32, zero: T| {
            narrow((nearest(quotient) + zero.into()).max(lowest as i32).min(highest as i32))
        };
        match self.divides_in_f16 {
            true => Loop::ternary(move |x: f32, scale: f32, zero| finish(to_half(x / scale), zero)),
            false => Loop::ternary(move |x: f32, scale: f32, zero| finish(x / scale, zero)),
        }
        .weighing(4)
    }
}

#[inline(never)]
fn to_half(x: f32) -> f32 {
    f16::from_f32(x).into()
}

/// The nearest integer, as far as a quantized type can tell; or 0 for a NaN.
#[inline(always)]
pub(super) fn nearest(x: f32) -> i32 {
    // Adding this leaves the integer in the low bits, and vectorises where `as` does not.
    const SHIFT: f32 = (3 << 22) as f32;
    let shifted = if x.is_nan() { SHIFT } else { x.clamp(-1e6, 1e6) + SHIFT };
    shifted.to_bits() as i32 - SHIFT.to_bits() as i32
}

fn dequantizing<T: Pod + Into<i32>>() -> Loop {
    Loop::ternary(|x: T, scale: f32, zero: T| x.into().wrapping_sub(zero.into()) as f32 * scale)
}
