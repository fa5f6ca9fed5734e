//! The trigonometric and hyperbolic functions, as methods of [`Var`].

use super::Var;
use crate::base::error::Result;
use crate::ops::Unary;

impl Var {
    /// The sine of radians.
    #[track_caller]
    pub fn sin(&self) -> Result<Var> {
        self.unary(Unary::Sin)
    }

    /// The cosine of radians.
    #[track_caller]
    pub fn cos(&self) -> Result<Var> {
        self.unary(Unary::Cos)
    }

    /// The tangent of radians.
    #[track_caller]
    pub fn tan(&self) -> Result<Var> {
        self.unary(Unary::Tan)
    }

    /// The arcsine, from -π/2 to π/2.
    #[track_caller]
    pub fn asin(&self) -> Result<Var> {
        self.unary(Unary::Asin)
    }

    /// The arccosine, from 0 to π.
    #[track_caller]
    pub fn acos(&self) -> Result<Var> {
        self.unary(Unary::Acos)
    }

    /// The arctangent, from -π/2 to π/2.
    #[track_caller]
    pub fn atan(&self) -> Result<Var> {
        self.unary(Unary::Atan)
    }

    /// The hyperbolic sine.
    #[track_caller]
    pub fn sinh(&self) -> Result<Var> {
        self.unary(Unary::Sinh)
    }

    /// The hyperbolic cosine.
    #[track_caller]
    pub fn cosh(&self) -> Result<Var> {
        self.unary(Unary::Cosh)
    }

    /// The hyperbolic tangent.
    #[track_caller]
    pub fn tanh(&self) -> Result<Var> {
        self.unary(Unary::Tanh)
    }

    /// The inverse hyperbolic sine.
    #[track_caller]
    pub fn asinh(&self) -> Result<Var> {
        self.unary(Unary::Asinh)
    }

    /// The inverse hyperbolic cosine.
    #[track_caller]
    pub fn acosh(&self) -> Result<Var> {
        self.unary(Unary::Acosh)
    }

    /// The inverse hyperbolic tangent.
    #[track_caller]
    pub fn atanh(&self) -> Result<Var> {
        self.unary(Unary::Atanh)
    }
}
