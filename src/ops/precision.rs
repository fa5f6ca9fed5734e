//! `f16` is a format for storage: arithmetic on it is done in `f32`, and stays in `f32` from one
//! operator to the next.
//!
//! Rounding after every operator would follow ONNX to the letter, but a normalisation that is spelt
//! out then overflows when it squares 256. ONNX Runtime's CPU provider does not round there either.

use super::{Cast, Lowering, Operand, Operator, Spelling};
use crate::base::dtype::DType;
use crate::base::error::Result;

/// How an operator wants the inputs that the graph declares as `f16`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Precision {
    /// In `f32`, because it does arithmetic.
    Wide,
    /// In either width, because it only moves, compares or converts elements.
    Either,
    /// In `f16`, because something outside the graph sees their bytes.
    Declared,
}

impl Precision {
    /// Whether the operator runs in `f32`, given whether any of its inputs was computed in `f32`.
    pub fn widens(self, has_wide_input: bool) -> bool {
        self == Self::Wide || (self == Self::Either && has_wide_input)
    }
}

/// Declares an `f32` value to be `f16`. Unlike a [`Cast`], it rounds only if the value is stored.
/// It ends the operators that are built from others in `f32`, such as a layer normalisation.
pub(crate) struct Narrow;

impl Narrow {
    const CAST: Cast = Cast(DType::F16);
}

impl Operator for Narrow {
    fn name(&self) -> &'static str {
        Self::CAST.name()
    }

    fn spell(&self, node: &mut Spelling) -> Result<()> {
        Self::CAST.spell(node)
    }

    fn dtypes(&self, inputs: &[DType]) -> Result<Vec<DType>> {
        Self::CAST.dtypes(inputs)
    }

    fn shapes(&self, inputs: &[Operand]) -> Result<Vec<Vec<usize>>> {
        Self::CAST.shapes(inputs)
    }

    fn lower(&self, cx: &mut Lowering<'_>) -> Result<()> {
        Self::CAST.lower(cx)
    }
}
