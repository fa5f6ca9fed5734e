//! Values for made-up inputs, which must be fit for whatever the model does with them.

use anyhow::{Context, Result, bail};
use compnode::{DType, Element, InputInfo, Tensor, bf16, f16};

use super::decoder::Lengths;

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
    /// The names are those of transformers, as Optimum and ONNX Runtime's tools export them.
    pub fn new(input: &InputInfo, shape: Vec<usize>, Lengths { past, tokens }: Lengths) -> Self {
        let (name, is_float) = (&*input.name, input.dtype.is_float());
        let total = past.saturating_add(tokens);
        let values = match name {
            _ if name.ends_with("position_ids") => Values::Positions(past),
            "cache_position" => Values::Positions(past),
            // Some models have only one type.
            "token_type_ids" => Values::All(0),
            "use_cache_branch" => Values::All((past > 0).into()),
            "past_sequence_length" if past > 0 => Values::All(past),
            "total_sequence_length" if total > 0 => Values::All(total),
            "seqlens_k" if total > 0 => Values::All(total - 1),
            // These mask nothing. One that has the scores' shape is added to them.
            _ if name.ends_with("attention_mask") && is_float && shape.len() > 2 => Values::All(0),
            _ if name.ends_with("attention_mask") => Values::All(1),
            _ if is_float => Values::Noise,
            // It suits masks, indices and divisors alike.
            _ => Values::All(1),
        };
        Self { dtype: input.dtype, shape, values }
    }

    pub fn tensor(&self) -> Result<Tensor> {
        match self.dtype {
            DType::F32 => self.filled(|it| it as f32),
            DType::F16 => self.filled(f16::from_f64),
            DType::BF16 => self.filled(bf16::from_f64),
            DType::I64 => self.filled(|it| it as i64),
            DType::I32 => self.filled(|it| it as i32),
            DType::U32 => self.filled(|it| it as u32),
            DType::I16 => self.filled(|it| it as i16),
            DType::I8 => self.filled(|it| it as i8),
            DType::U8 => self.filled(|it| it as u8),
            DType::Bool => self.filled(|it| it != 0.0),
            other => bail!("cannot make up values of {other}"),
        }
    }

    fn filled<T: Element>(&self, convert: impl Fn(f64) -> T) -> Result<Tensor> {
        let Self { dtype, shape, values } = self;
        // This applies the limits on a tensor's size, and touches no memory.
        let len = Tensor::zeros(*dtype, shape)?.len();
        let row = shape.last().copied().unwrap_or(1);
        let value = |index: usize| match *values {
            Values::Noise => {
                f64::from((index as u32).wrapping_mul(0x9e37_79b9) as i32) / f64::from(i32::MAX)
            }
            Values::All(value) => value as f64,
            Values::Positions(first) => first as f64 + (index % row) as f64,
        };
        let mut elements = Vec::new();
        elements
            .try_reserve_exact(len)
            .with_context(|| format!("cannot make up {dtype}{shape:?}"))?;
        elements.extend((0..len).map(value).map(convert));
        Ok(Tensor::from_vec(shape, elements)?)
    }
}
