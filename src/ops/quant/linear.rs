//! Between floats and the integers that stand for them: `real = (integer - zero) × scale`.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::ir::{
    Assumptions, Attribute, Expr, Identity, Kind, Operator, Shapes, Spelling, TensorInfo,
};
use crate::ops::{axis, common_dtype};

/// QuantizeLinear or DequantizeLinear of data, `f32` scales and zero points.
///
/// Quantizing divides exactly, rounds ties to even and saturates; a NaN becomes the zero point.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Linear {
    pub quantizes: bool,
    pub granularity: Granularity,
    /// The float to which the quotient is first rounded.
    pub divides_in: DType,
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
        if self.divides_in != DType::F32 {
            node.set("precision", Attribute::DType(self.divides_in));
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

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let shape = &inputs[0].shape;
        for given in inputs[1..].iter().filter(|it| !matches!(it.shape[..], [] | [Expr::ONE])) {
            let expected = match self.granularity {
                // A change of layout gives it the data's rank.
                Granularity::Tensor if given.len() == Expr::ONE => continue,
                Granularity::Tensor => Vec::new(),
                Granularity::Axis(along) => vec![shape[axis(along, shape.len())?]],
                Granularity::Block(along, size) => {
                    let (mut blocks, along) = (shape.clone(), axis(along, shape.len())?);
                    blocks[along] =
                        shape[along].size().map_or(Expr::Unknown, |len| len.div_ceil(size).into());
                    blocks
                }
            };
            ensure!(
                assume.same_shape(&given.shape, &expected),
                "the scales and zero points of {shape:?} must be {expected:?}, not {given}"
            );
        }
        Ok(vec![shape.clone()])
    }

    fn kind(&self) -> Kind {
        if self.granularity == Granularity::Tensor { Kind::Elementwise } else { Kind::Pure }
    }
}
