//! The inputs of a decoder's run.

use anyhow::{Context, Result, bail, ensure};
use compnode::{Dim, Input, InputInfo, Sequence, Tensor};

use crate::cli::decoder_inputs::{Role, length_axis};
use crate::cli::fill::filled;
use crate::cli::text::some_of;

/// An input that follows from the tokens alone.
pub struct Derived {
    pub info: InputInfo,
    pub role: Role,
}

/// An input that takes an output of the run before: keys, values, or a recurrent layer's state.
pub struct Cache {
    pub input: String,
    pub output: String,
    pub tensor: Input,
}

/// Sorts a model's inputs into the two kinds, and fails if any is of neither.
pub fn classify(
    sequence: &Sequence,
    head_size: Option<usize>,
) -> Result<(Vec<Derived>, Vec<Cache>)> {
    let (mut derived, mut caches, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
    for info in sequence.inputs() {
        if let Some(role) = Role::of(&info.name) {
            derived.push(Derived::new(info, role)?);
        } else if let Some(output) = continuation(sequence, &info.name) {
            let tensor = empty_cache(info, head_size)?.into();
            caches.push(Cache { input: info.name.clone(), output, tensor });
        } else {
            unknown.push(info);
        }
    }
    ensure!(
        unknown.is_empty(),
        "this is not a decoder that takes only tokens: it needs {}",
        some_of(unknown, ", ")
    );
    Ok((derived, caches))
}

/// The output that is to be fed back as the input `name`, as `present.0.key` is for
/// `past_key_values.0.key`.
fn continuation(sequence: &Sequence, name: &str) -> Option<String> {
    let suffixes = ["past_key_values", "past"].into_iter().filter_map(|it| name.strip_prefix(it));
    let mut outputs = suffixes.map(|suffix| format!("present{suffix}"));
    outputs.find(|output| sequence.output_names().any(|it| it == output))
}

/// A cache of no tokens. A recurrent layer's state has no length, and starts as zeros.
fn empty_cache(info: &InputInfo, head_size: Option<usize>) -> Result<Tensor> {
    let dims = info.dims.as_ref().with_context(|| format!("{} has no shape", info.name))?;
    let size = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Fixed(size) => Ok(*size),
        _ if Some(axis) == length_axis(dims) => Ok(0),
        // Later versions of onnxruntime-genai's builder leave this to their configuration.
        Dim::Named(name) if name == "kv_cache_dim" => {
            head_size.with_context(|| format!("{info} needs the head_size of a genai_config.json"))
        }
        _ => Ok(1),
    };
    let shape = dims.iter().enumerate().map(size).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::zeros(info.dtype, shape)?)
}

impl Derived {
    fn new(info: &InputInfo, role: Role) -> Result<Self> {
        if role == Role::Mask && info.dims.as_ref().is_some_and(|dims| dims.len() != 2) {
            bail!("only a mask of [batch, length] is supported, not {info}");
        }
        Ok(Self { info: info.clone(), role })
    }

    /// The size of its last axis, if the model allows only one.
    pub fn fixed_length(&self) -> Option<usize> {
        match self.info.dims.as_ref()?.last()? {
            Dim::Fixed(length) => Some(*length),
            _ => None,
        }
    }

    /// Its value for a run on `tokens`, which follow `past` others that are in the cache.
    pub fn tensor(&self, tokens: &[u32], past: usize) -> Result<Tensor> {
        let (new, total) = (tokens.len(), past + tokens.len());
        match self.role {
            Role::Tokens => self.rows(new, |index| tokens[index] as usize),
            Role::Mask => self.rows(total, |_| 1),
            Role::Positions => self.rows(new, |index| past + index),
            Role::TokenTypes => self.rows(new, |_| 0),
            Role::UsesCache => self.rows(1, |_| (past > 0).into()),
            Role::LogitsToKeep => self.rows(1, |_| 1),
            Role::PastLength => self.rows(1, |_| past),
            Role::TotalLength => self.rows(1, |_| total),
            Role::LastPosition => self.rows(1, |_| total - 1),
        }
    }

    /// A batch of one, whose last axis has `length` values. Any further rows repeat the first, as
    /// the three kinds of position do in a model that also takes images.
    fn rows(&self, length: usize, value: impl Fn(usize) -> usize) -> Result<Tensor> {
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 1 };
        let dims = self.info.dims.as_ref();
        let mut shape = dims.map_or(vec![1, 1], |dims| dims.iter().map(size).collect());
        if let Some(last) = shape.last_mut() {
            *last = length;
        }
        filled(self.info.dtype, &shape, |index| value(index % length) as f64)
    }
}
