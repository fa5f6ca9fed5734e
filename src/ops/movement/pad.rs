//! Padding and cropping.

use crate::base::dtype::DType;
use crate::base::error::{Result, invalid};
use crate::ir::{
    Assumptions, Expr, Identity, Operand, Operator, Role, Shapes, Spelling, TensorInfo,
};
use crate::ops::{Keyword, check_single, common_dtype, concrete, data_and_integers, distinct_axes};

/// What [`Var::pad`](crate::Var::pad) puts around `1 2 3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PadMode {
    /// `0 0 1 2 3 0 0`, or another value in place of zero.
    Constant,
    /// `1 1 1 2 3 3 3`.
    Edge,
    /// `3 2 1 2 3 2 1`.
    Reflect,
    /// `2 3 1 2 3 1 2`.
    Wrap,
}

impl Keyword for PadMode {
    const ALL: &[(&str, Self)] = &[
        ("constant", Self::Constant),
        ("edge", Self::Edge),
        ("reflect", Self::Reflect),
        ("wrap", Self::Wrap),
    ];
}

impl PadMode {
    /// Where a position comes from, in an axis of `len`.
    pub(crate) fn source(self, at: i64, len: i64) -> Option<i64> {
        match self {
            _ if (0..len).contains(&at) => Some(at),
            Self::Constant => None,
            Self::Edge => Some(at.clamp(0, len - 1)),
            Self::Reflect => {
                Some(len - 1 - (at.rem_euclid((2 * len - 2).max(1)) - (len - 1)).abs())
            }
            Self::Wrap => Some(at.rem_euclid(len)),
        }
    }
}

/// Takes the data, the amounts before and then after the axes, the constant, and optionally which
/// axes they are. Negative amounts crop, before anything is padded.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Pad(pub PadMode);

/// What becomes of one axis.
pub(crate) struct PaddedAxis {
    pub cropped: i64,
    pub kept: i64,
    pub before: i64,
    pub output: usize,
}

impl Pad {
    pub fn extents(&self, inputs: &[Operand]) -> Result<Vec<PaddedAxis>> {
        let (shape, pads) = (inputs[0].shape(), inputs[1].integers()?);
        let axes = match inputs.get(3) {
            Some(axes) => distinct_axes(&axes.integers()?, shape.len())?,
            None => (0..shape.len()).collect(),
        };
        let mismatch =
            || invalid!("cannot pad {shape:?} by {pads:?} in the mode {}", self.0.word());
        if pads.len() != 2 * axes.len() {
            return Err(mismatch());
        }
        let extent = |axis: usize| {
            let place = axes.iter().position(|&it| it == axis);
            let (before, after) = place.map_or((0, 0), |it| (pads[it], pads[it + axes.len()]));
            let len = shape[axis] as i64;
            let output = usize::try_from(len.checked_add(before)?.checked_add(after)?).ok()?;
            let kept = (len + before.min(0)).saturating_add(after.min(0));
            let (cropped, before) = (before.min(0).checked_neg()?, before.max(0));
            let has_source = kept > 0 || output == 0 || self.0 == PadMode::Constant;
            has_source.then_some(PaddedAxis { cropped, kept, before, output })
        };
        (0..shape.len()).map(|axis| extent(axis).ok_or_else(mismatch)).collect()
    }
}

impl Operator for Pad {
    fn name(&self) -> &'static str {
        "Pad"
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        node.string("mode", self.0.word());
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        common_dtype(&[inputs[0], inputs[2]])?;
        data_and_integers(&[&inputs[..2], &inputs[3..]].concat())
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        check_single(&inputs[2], assume)?;
        if let Some(operands) = concrete(self, inputs) {
            return Ok(vec![self.extents(&operands)?.iter().map(|it| it.output.into()).collect()]);
        }
        let (mut shape, pads) = (inputs[0].shape.clone(), inputs[1].list()?);
        let all = Some((0..shape.len() as i64).collect());
        match inputs.get(3).map_or(Ok(all), TensorInfo::integers)?.filter(|_| assume.the_rest()) {
            Some(axes) if pads.len() == 2 * axes.len() => {
                for (place, axis) in distinct_axes(&axes, shape.len())?.into_iter().enumerate() {
                    shape[axis] = shape[axis] + pads[place] + pads[place + axes.len()];
                }
            }
            _ => shape.fill(Expr::Unknown),
        }
        Ok(vec![shape])
    }

    fn role(&self, input: usize) -> Role {
        if matches!(input, 0 | 2) { Role::Data } else { Role::Parameter }
    }
}
