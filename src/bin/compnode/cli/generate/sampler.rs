//! Choosing a token from its logits.

use anyhow::{Result, ensure};
use clap::Args;
use fastrand::Rng;

#[derive(Args)]
#[command(next_help_heading = "Sampling")]
pub struct Sampling {
    /// Divide the logits by this, and sample; 0 takes the likeliest token [default: 0, or 1 with
    /// --top-k or --top-p]
    #[arg(long, value_name = "T", value_parser = temperature)]
    temperature: Option<f64>,
    /// Sample from only the K likeliest tokens; 0 means all
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Sample from only the fewest likeliest tokens whose probabilities add up to P
    #[arg(long, value_name = "P", value_parser = probability)]
    top_p: Option<f64>,
    /// Makes the sampling repeatable [default: a random one]
    #[arg(long, value_name = "INTEGER")]
    seed: Option<u64>,
}

fn temperature(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it| (0.0..f64::INFINITY).contains(it)).ok_or("expected 0 or more")
}

fn probability(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it| (0.0..=1.0).contains(it)).ok_or("expected 0 to 1")
}

pub struct Sampler {
    temperature: f64,
    top_k: usize,
    top_p: f64,
    seed: u64,
    random: Rng,
}

/// A token, and a weight in proportion to its probability.
type Candidate = (u32, f64);

impl Sampler {
    pub fn new(&Sampling { temperature, top_k, top_p, seed }: &Sampling) -> Self {
        // A seed of 32 bits survives any reader of JSON.
        let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
        let is_implied = top_k.is_some() || top_p.is_some();
        Self {
            temperature: temperature.unwrap_or(if is_implied { 1.0 } else { 0.0 }),
            top_k: top_k.filter(|&it| it > 0).unwrap_or(usize::MAX),
            top_p: top_p.unwrap_or(1.0),
            seed,
            random: Rng::with_seed(seed),
        }
    }

    /// What repeats its choices, unless it leaves nothing to chance.
    pub fn seed(&self) -> Option<u64> {
        (self.temperature > 0.0).then_some(self.seed)
    }

    /// Applies the temperature, then top-k and then top-p, as transformers does.
    pub fn choose(&mut self, logits: &[f32]) -> Result<u32> {
        let highest = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        // A token that the model rules out has -inf. Anything else that is not finite has overflowed.
        let is_sound = highest.is_finite() && !logits.iter().any(|it| it.is_nan());
        ensure!(is_sound, "the model gave logits that are not finite");
        let likeliest = logits.iter().take_while(|&&it| it < highest).count() as u32;
        if self.temperature == 0.0 {
            return Ok(likeliest);
        }

        let weight = |&logit: &f32| (f64::from(logit - highest) / self.temperature).exp();
        let mut candidates = Vec::from_iter((0..).zip(logits.iter().map(weight)));
        if self.top_k < candidates.len() {
            candidates.select_nth_unstable_by(self.top_k, likelier_first);
            candidates.truncate(self.top_k);
            // The order of what is selected may change with the standard library, and a seed's
            // text should not.
            candidates.sort_unstable_by(likelier_first);
        }
        if self.top_p < 1.0 {
            keep_nucleus(&mut candidates, self.top_p);
        }
        let mut left = self.random.f64() * total(&candidates);
        let drawn = candidates.iter().find(|(_, weight)| {
            left -= weight;
            left < 0.0
        });
        // Rounding can leave a sliver past the last candidate.
        Ok(drawn.map_or(likeliest, |&(token, _)| token))
    }
}

/// Keeps the fewest likeliest candidates that have `share` of the total weight, and at least one.
fn keep_nucleus(candidates: &mut Vec<Candidate>, share: f64) {
    let total = total(candidates);
    // Those below this cannot outweigh what is left out, even together. That spares sorting most of
    // the vocabulary.
    let floor = (1.0 - share) * total / candidates.len() as f64;
    candidates.retain(|&(_, weight)| weight >= floor);
    candidates.sort_unstable_by(likelier_first);
    let mut sum = 0.0;
    let short = candidates.iter().take_while(|(_, weight)| {
        sum += weight;
        sum < share * total
    });
    let count = short.count() + 1;
    candidates.truncate(count);
}

fn likelier_first(a: &Candidate, b: &Candidate) -> std::cmp::Ordering {
    b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
}

fn total(candidates: &[Candidate]) -> f64 {
    candidates.iter().map(|(_, weight)| weight).sum()
}
