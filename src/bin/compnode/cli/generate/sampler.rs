//! Choosing a token from its logits.

use anyhow::{Result, ensure};

/// The likeliest token, or the first of several.
pub fn likeliest(logits: &[f32]) -> Result<u32> {
    let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    // A token that the model rules out has -inf. Anything else that is not finite has overflowed.
    let is_sound = highest.is_finite() && !logits.iter().any(|it| it.is_nan());
    ensure!(is_sound, "the model gave logits that are not finite");
    Ok(logits.iter().take_while(|&&it| it < highest).count() as u32)
}
