//! Autotuning: choosing among a task's variants by timing them.
//!
//! On the CPU the variants give the same bits, so the timing needs no runs of its own: the first real runs
//! each use another one, on the real data and threads, and later runs use the fastest. A GPU's
//! candidates are raced apart, by the sequence.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::Properties;
use crate::base::config::Autotuning;
use crate::platform;

/// The choices of one sequence.
#[derive(Default)]
pub(crate) struct Tuning {
    choices: Mutex<HashMap<Key, Arc<Choice>>>,
    /// Whether a choice holds for every size, and not just for work within a factor of two.
    ignores_sizes: bool,
    is_logged: bool,
    /// None for what no sequence runs.
    on_gpus: Option<Autotuning>,
    /// The name of a GPU's candidate that is to be used wherever it suits.
    forced: Option<&'static str>,
}

/// An operator's label by its address, the logarithm of its work, and the number of threads.
type Key = (usize, u32, usize);

impl Tuning {
    pub fn new(ignores_sizes: bool, is_logged: bool, on_gpus: Autotuning) -> Self {
        static FORCED: LazyLock<Option<String>> =
            LazyLock::new(|| platform::variable("COMPNODE_CANDIDATE"));
        let on_gpus = Some(match (on_gpus, platform::variable("COMPNODE_TUNE").as_deref()) {
            (Autotuning::OnHardware, Some("0")) => Autotuning::Never,
            (Autotuning::OnHardware, Some("1")) => Autotuning::Always,
            _ => on_gpus,
        });
        Self {
            choices: Mutex::default(),
            ignores_sizes,
            is_logged,
            on_gpus,
            forced: FORCED.as_deref(),
        }
    }

    pub fn forcing(candidate: &'static str) -> Self {
        Self { forced: Some(candidate), ..Self::default() }
    }

    pub fn forced(&self) -> Option<&'static str> {
        self.forced
    }

    /// Whether a GPU's candidates are chosen by timing them.
    pub fn measures(&self, device: &Properties) -> bool {
        match self.on_gpus {
            Some(Autotuning::Always) => true,
            Some(Autotuning::OnHardware) => !device.profile.is_software,
            Some(Autotuning::Never) | None => false,
        }
    }

    /// The choice for the operator `label`, when it has about this much work.
    pub fn choice(&self, label: &Arc<str>, work: usize, threads: usize) -> Arc<Choice> {
        let key = (
            label.as_ptr().addr(),
            if self.ignores_sizes { 0 } else { work.max(1).ilog2() },
            threads,
        );
        let new = || Choice {
            chosen: UNDECIDED.into(),
            times: Mutex::default(),
            label: label.clone(),
            is_logged: self.is_logged,
        };
        self.choices.lock().entry(key).or_insert_with(|| new().into()).clone()
    }
}

const UNDECIDED: usize = usize::MAX;

/// Each variant is timed this often, and its best time counts.
const ROUNDS: usize = 2;

pub(crate) struct Choice {
    chosen: AtomicUsize,
    /// Of each run so far, for a billion units of work.
    times: Mutex<Vec<Duration>>,
    label: Arc<str>,
    is_logged: bool,
}

impl Choice {
    /// Calls `task` once, with a variant below `count`. Variant 0 is the one that usually suits.
    pub fn run(&self, count: usize, work: usize, task: impl FnOnce(usize)) {
        let chosen = self.chosen.load(Relaxed);
        if chosen != UNDECIDED {
            return task(chosen);
        }
        let variant = next_variant(self.times.lock().len(), count);
        let start = platform::now();
        task(variant);

        let mut times = self.times.lock();
        times.push((platform::now() - start).mul_f64(1e9 / work as f64));
        if let Some((fastest, best)) = decide(&times, count) {
            self.chosen.store(fastest, Relaxed);
            if self.is_logged {
                let label = &self.label;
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
