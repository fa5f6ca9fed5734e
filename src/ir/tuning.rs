//! Choosing among a task's variants by timing them.
//!
//! The variants give the same bits, so the timing needs no runs of its own: the first real runs
//! each use another one, on the real data and threads, and later runs use the fastest.

use crate::platform;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

/// The choices of one sequence.
#[derive(Default)]
pub(crate) struct Tuning {
    /// By label, if they are to hold for every shape.
    kept: Option<Mutex<HashMap<Arc<str>, Arc<Choice>>>>,
    is_logged: bool,
}

impl Tuning {
    pub fn new(keeps_choices: bool, is_logged: bool) -> Self {
        Self { kept: keeps_choices.then(Mutex::default), is_logged }
    }

    /// The choice for the operator `label`, in a new plan.
    pub fn choice(&self, label: &Arc<str>) -> Arc<Choice> {
        let new = || {
            let logged_as = self.is_logged.then(|| label.clone());
            Arc::new(Choice { chosen: UNDECIDED.into(), times: Mutex::default(), logged_as })
        };
        match &self.kept {
            Some(kept) => kept.lock().entry(label.clone()).or_insert_with(new).clone(),
            None => new(),
        }
    }
}

const UNDECIDED: usize = usize::MAX;

/// Each variant is timed this often, and its best time counts.
const ROUNDS: usize = 2;

pub(crate) struct Choice {
    chosen: AtomicUsize,
    /// Of each run so far.
    times: Mutex<Vec<Duration>>,
    logged_as: Option<Arc<str>>,
}

impl Choice {
    /// Calls `work` once, with a variant below `count`. Variant 0 is the one that usually suits.
    pub fn run(&self, count: usize, work: impl FnOnce(usize)) {
        let chosen = self.chosen.load(Relaxed);
        if chosen != UNDECIDED {
            return work(chosen);
        }
        let variant = next_variant(self.times.lock().len(), count);
        let start = platform::now();
        work(variant);

        let mut times = self.times.lock();
        times.push(platform::now() - start);
        if let Some((fastest, best)) = decide(&times, count) {
            self.chosen.store(fastest, Relaxed);
            if let Some(label) = &self.logged_as {
                log::info!("{label}: timed its variants at {best:?}, and keeps number {fastest}");
            }
        }
    }
}

/// The first run only warms the caches.
fn next_variant(runs: usize, count: usize) -> usize {
    runs.saturating_sub(1) % count
}

/// The winner and each variant's best time, once there are enough.
fn decide(times: &[Duration], count: usize) -> Option<(usize, Vec<Duration>)> {
    let rounds = times.get(1..1 + ROUNDS * count)?;
    let best = |variant| rounds.iter().skip(variant).step_by(count).copied().min();
    let best: Vec<_> = (0..count).filter_map(best).collect();
    // A narrow lead is likely to be noise.
    let handicap = |variant: usize| best[variant] + best[variant] / 20 * u32::from(variant > 0);
    Some(((0..count).min_by_key(|&variant| handicap(variant))?, best))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_variant_wins_if_its_lead_is_clear() {
        for (costs, winner) in [([100, 80, 90], 1), ([100, 120, 70], 2), ([100, 98, 99], 0)] {
            let mut times = Vec::new();
            while decide(&times, 3).is_none() {
                // The first run is cold, and something else disturbs one more.
                let delay = if [0, 2].contains(&times.len()) { 500 } else { 0 };
                times.push(Duration::from_micros(costs[next_variant(times.len(), 3)] + delay));
            }
            assert_eq!((decide(&times, 3).unwrap().0, times.len()), (winner, 7));
        }
    }
}
