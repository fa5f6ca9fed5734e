//! The operators on the bits of integers, as methods of [`Var`].

use super::Var;
use crate::base::error::Result;
use crate::ops::Bitwise;

impl Var {
    /// The bits that are set in both integers.
    #[track_caller]
    pub fn bitwise_and(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Bitwise::And, &[x, y])
    }

    /// The bits that are set in either integer.
    #[track_caller]
    pub fn bitwise_or(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Bitwise::Or, &[x, y])
    }

    /// The bits that are set in just one of two integers.
    #[track_caller]
    pub fn bitwise_xor(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Bitwise::Xor, &[x, y])
    }

    /// An integer with every bit inverted.
    #[track_caller]
    pub fn bitwise_not(&self) -> Result<Var> {
        self.unary(Bitwise::Not)
    }

    /// `x << y`. It is 0 if `y` is negative, or is the dtype's width or more.
    #[track_caller]
    pub fn shift_left(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Bitwise::ShiftLeft, &[x, y])
    }

    /// `x >> y`, which keeps the sign. It is 0 or -1 if `y` is negative, or is the dtype's width or
    /// more.
    #[track_caller]
    pub fn shift_right(x: &Var, y: &Var) -> Result<Var> {
        x.graph.apply(Bitwise::ShiftRight, &[x, y])
    }
}
