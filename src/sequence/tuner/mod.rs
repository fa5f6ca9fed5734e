//! Autotuning on a GPU: racing an operator's candidates on the user's own device.
//!
//! It needs no thread and never waits. The first run is not delayed at all. Each later one looks whether
//! the last race has ended, and queues the next. When none is left, the sequence plans again, with the
//! winners.

mod race;
#[cfg(all(test, feature = "wgpu", not(target_family = "wasm")))]
#[path = "../../../tests/unit/tuner.rs"]
mod tests;

use std::collections::HashSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use race::Race;
pub(super) use race::{difference, made_up};

use crate::ir::Program;
use crate::lower::verdicts;
use crate::plan::{Plan, Trial};
use crate::platform;

/// The most that a process spends on races, compiling included. The next one goes on from there.
const BUDGET: Duration = Duration::from_secs(10);

static SPENT_MICROSECONDS: AtomicU64 = AtomicU64::new(0);

fn spend(time: Duration) {
    SPENT_MICROSECONDS.fetch_add(time.as_micros() as u64, Relaxed);
}

#[derive(Default)]
pub(super) struct Tuner {
    /// Set once the user has been promised that no run will plan.
    pub is_off: bool,
    race: Option<Race>,
    /// The keys of the races that it has begun, some of which may have had no winner.
    begun: HashSet<String>,
}

impl Tuner {
    /// Takes a step, before a run that follows one of `plan`. Says whether to plan again.
    pub fn advance(&mut self, program: &Program, plan: &Plan) -> bool {
        if self.is_off || self.race.as_ref().is_some_and(|race| !race.has_ended()) {
            return false;
        }
        if let Some(race) = self.race.take() {
            spend(race.conclude(&program.options));
        }
        let winner = |it: &Trial| {
            verdicts::winner(&it.contest.key).filter(|name| it.contest.rivals.contains(&&**name))
        };
        let is_open = |it: &&Trial| !self.begun.contains(&it.contest.key) && winner(it).is_none();
        let has_time = Duration::from_micros(SPENT_MICROSECONDS.load(Relaxed)) < BUDGET;
        let Some(trial) = plan.trials.iter().find(is_open).filter(|_| has_time) else {
            return plan.trials.iter().any(|it| winner(it).is_some_and(|name| name != it.used));
        };
        self.begun.insert(trial.contest.key.clone());
        let start = platform::now();
        let race = Race::start(&program.sites[trial.site].node, trial);
        self.race =
            race.inspect_err(|error| log::debug!("{} is not tuned: {error}", trial.label)).ok();
        spend(platform::now() - start);
        false
    }
}
