//! What a decoder's inputs are for, by the names that transformers, Optimum and ONNX Runtime's
//! tools give them.

use compnode::Dim;

/// The purpose of an input that is no part of the cache.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Tokens,
    /// Which tokens to attend to, of those in the cache and the new ones.
    Mask,
    Positions,
    TokenTypes,
    /// Which branch a merged decoder takes.
    UsesCache,
    /// For how many of the last tokens to compute logits.
    LogitsToKeep,
    PastLength,
    TotalLength,
    LastPosition,
}

impl Role {
    pub fn of(name: &str) -> Option<Self> {
        Some(match name {
            "input_ids" => Self::Tokens,
            _ if name.ends_with("attention_mask") => Self::Mask,
            _ if name.ends_with("position_ids") => Self::Positions,
            "cache_position" => Self::Positions,
            "token_type_ids" => Self::TokenTypes,
            "use_cache_branch" => Self::UsesCache,
            "num_logits_to_keep" | "logits_to_keep" => Self::LogitsToKeep,
            "past_sequence_length" => Self::PastLength,
            "total_sequence_length" => Self::TotalLength,
            "seqlens_k" => Self::LastPosition,
            _ => return None,
        })
    }
}

/// The axis along which a cache grows. Unless its name says so, it is the last that is not fixed,
/// as in `[batch, heads, length, 64]`.
pub fn length_axis(dims: &[Dim]) -> Option<usize> {
    let named = dims.iter().position(|it| matches!(it, Dim::Named(name) if name.contains("past")));
    let open = || dims.iter().rposition(|it| !matches!(it, Dim::Fixed(_))).filter(|&it| it > 0);
    named.or_else(open)
}
