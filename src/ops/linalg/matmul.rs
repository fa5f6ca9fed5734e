//! Matrix products, with NumPy's rules for vectors and for stacks of matrices.

use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, invalid};
use crate::ir::{Assumptions, Identity, Operator, Precision, Role, Shapes, Spelling, TensorInfo};
use crate::ops::{all_floats, broadcast, broadcasts_to};

#[derive(PartialEq, Eq, Hash)]
pub(crate) enum MatMul {
    Stacked,
    /// The same, but the left operand may be rounded to 8 bits, with a scale for each short block.
    Coarse,
    /// The core of ONNX's Gemm: one matrix on the right, and either side may be stored transposed.
    /// A third input is the term that will be added, which must not widen the result.
    Gemm {
        transposed: [bool; 2],
    },
}

/// An operand's axes as those of a stack of matrices.
pub(crate) struct StackAxes<'a, T> {
    pub batch: &'a [T],
    /// The axis along which products are summed.
    pub depth: T,
    /// The axis that survives in the result, which a vector lacks.
    pub kept: Option<T>,
    /// Whether the kept axis is the inner one.
    pub is_depth_outer: bool,
}

impl MatMul {
    /// None for a scalar.
    pub fn axes<'a, T: Copy>(&self, operand: usize, shape: &'a [T]) -> Option<StackAxes<'a, T>> {
        let is_depth_outer =
            (operand == 0) == matches!(self, Self::Gemm { transposed } if transposed[operand]);
        match *shape {
            [] => None,
            [depth] => Some(StackAxes { batch: &[], depth, kept: None, is_depth_outer: false }),
            [ref batch @ .., outer, inner] => {
                let (depth, kept) = if is_depth_outer { (outer, inner) } else { (inner, outer) };
                Some(StackAxes { batch, depth, kept: Some(kept), is_depth_outer })
            }
        }
    }
}

impl Operator for MatMul {
    fn name(&self) -> &'static str {
        match self {
            Self::Stacked | Self::Coarse => "MatMul",
            Self::Gemm { .. } => "Gemm",
        }
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        if let Self::Gemm { transposed: [a, b] } = *self {
            // The term is added by the operator that follows.
            node.flag("transA", a).flag("transB", b).float("beta", 0.0);
        }
        Ok(())
    }

    fn identity(&self) -> Option<&dyn Identity> {
        Some(self)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        all_floats(inputs)
    }

    fn shapes(&self, inputs: &[TensorInfo], assume: &Assumptions) -> Result<Shapes> {
        let (left, right) = (&inputs[0].shape, &inputs[1].shape);
        let stacks = self.axes(0, left).zip(self.axes(1, right));
        let stacks = stacks.filter(|(a, b)| {
            (!matches!(self, Self::Gemm { .. }) || right.len() == 2)
                && assume.equal(a.depth, b.depth)
        });
        let (a, b) = stacks.ok_or_else(|| invalid!("cannot multiply {left:?} by {right:?}"))?;
        let mut shape = broadcast(a.batch, b.batch, assume)?;
        shape.extend(a.kept.into_iter().chain(b.kept));
        if let Some(TensorInfo { shape: term, .. }) = inputs.get(2) {
            broadcast(&shape, term, assume)?;
            ensure!(
                broadcasts_to(term, &shape, assume),
                "a term of {term:?} cannot be added to {shape:?}"
            );
        }
        Ok(vec![shape])
    }

    fn role(&self, input: usize) -> Role {
        if input < 2 { Role::Data } else { Role::ShapeOnly }
    }

    fn precision(&self) -> Precision {
        Precision::Wide
    }
}
