//! Values for made-up inputs, which must be fit for whatever the model does with them.

use anyhow::Result;
use compnode::{DType, InputInfo, Tensor};

use super::decoder::Lengths;
use crate::cli::decoder_inputs::Role;
use crate::cli::fill::filled;

/// A tensor that is yet to be made.
pub struct Recipe {
    pub dtype: DType,
    pub shape: Vec<usize>,
    values: Values,
}

#[derive(Clone, Copy)]
enum Values {
    /// Spread over -1 to 1.
    Noise,
    All(usize),
    /// Counting along the last axis from this number.
    Positions(usize),
}

impl Recipe {
    pub fn new(input: &InputInfo, shape: Vec<usize>, Lengths { past, tokens }: Lengths) -> Self {
        let (is_float, total) = (input.dtype.is_float(), past.saturating_add(tokens));
        let values = match Role::of(&input.name) {
            Some(Role::Positions) => Values::Positions(past),
            // Some models have only one type.
            Some(Role::TokenTypes) => Values::All(0),
            Some(Role::UsesCache) => Values::All((past > 0).into()),
            Some(Role::PastLength) if past > 0 => Values::All(past),
            Some(Role::TotalLength) if total > 0 => Values::All(total),
            Some(Role::LastPosition) if total > 0 => Values::All(total - 1),
            // These mask nothing. One that has the scores' shape is added to them.
            Some(Role::Mask) if is_float && shape.len() > 2 => Values::All(0),
            Some(Role::Mask) => Values::All(1),
            _ if is_float => Values::Noise,
            // It suits masks, indices and divisors alike.
            _ => Values::All(1),
        };
        Self { dtype: input.dtype, shape, values }
    }

    pub fn tensor(&self) -> Result<Tensor> {
        let row = self.shape.last().copied().unwrap_or(1);
        filled(self.dtype, &self.shape, |index| match self.values {
            Values::Noise => {
                f64::from((index as u32).wrapping_mul(0x9e37_79b9) as i32) / f64::from(i32::MAX)
            }
            Values::All(value) => value as f64,
            Values::Positions(first) => first as f64 + (index % row) as f64,
        })
    }
}
