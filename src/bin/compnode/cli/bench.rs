//! `compnode bench`.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use compnode::{FrozenSequence, Outputs};
use serde_json::json;

use super::inputs::borrowed;
use super::made_up::{MadeUp, Turn};
use super::{Model, Report, output, trace};

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    pub model: Model,
    #[command(flatten)]
    made_up: MadeUp,
    /// How many runs to time [default: as many as fit in a second, and at least 5]
    #[arg(long, value_parser = super::count)]
    runs: Option<NonZeroUsize>,
}

impl Bench {
    pub fn execute(&self) -> Result<Report> {
        let node = self.model.setup.node()?;
        let start = Instant::now();
        let (mut sequence, mut destinations) = self.model.compile(&node)?;
        let load_ms = milliseconds(start.elapsed());

        let trace_file = self.model.trace_file(&mut destinations)?;
        let turns =
            self.made_up.turns(self.model.inputs.read_for(&sequence)?, sequence.inputs())?;
        let inputs = turns.iter().map(Turn::tensors).collect::<Result<Vec<_>>>()?;
        let start = Instant::now();
        let mut frozen = Vec::new();
        for (turn, inputs) in turns.iter().zip(&inputs) {
            frozen.extend(self.model.freeze(&sequence, inputs).map_err(|it| turn.explain(it))?);
        }
        let mut run = |turn: usize| {
            let outputs = match frozen.get_mut(turn) {
                Some(frozen) => frozen.run_blocking(borrowed(&inputs[turn])),
                None => sequence.run_blocking(borrowed(&inputs[turn])),
            };
            outputs.map_err(|it| turns[turn].explain(it))
        };
        run(0)?;
        let first_run_ms = milliseconds(start.elapsed());
        let times = time_runs(run, turns.len(), self.runs, Duration::from_secs(1))?;

        let (median_ms, min_ms) = (milliseconds(times[times.len() / 2]), milliseconds(times[0]));
        let last = (times.len() - 1) % turns.len();
        let plan = frozen.get(last).map(FrozenSequence::summary).or(sequence.latest_plan());
        let plan = plan.context("the model did not run")?;
        output::write(trace::file(trace_file, sequence, &inputs[last])?)?;
        let (runs, steps) = (times.len(), plan.commands);
        let lines = [
            format!(
                "{median_ms:.3} ms per run on {node} (median of {runs}; the fastest took {min_ms:.3})"
            ),
            format!("{load_ms:.1} ms to load and {first_run_ms:.1} for the first run"),
            format!("{steps} steps in {} bytes, apart from weights", plan.arena_bytes),
        ];
        let json = json!({
            "node": node.to_string(),
            "median_ms": median_ms,
            "min_ms": min_ms,
            "load_ms": load_ms,
            "first_run_ms": first_run_ms,
            "runs": runs,
            "steps": steps,
            "frozen": !frozen.is_empty(),
        });
        Ok(Report::new(lines, json))
    }
}

/// Runs each turn once to plan it, then times runs of the turns in order. Gives the times, sorted.
pub fn time_runs(
    mut run: impl FnMut(usize) -> Result<Outputs>,
    turns: usize,
    runs: Option<NonZeroUsize>,
    budget: Duration,
) -> Result<Vec<Duration>> {
    for turn in 0..turns {
        run(turn)?;
    }
    let (began, mut times) = (Instant::now(), Vec::new());
    let is_done = |count: usize| match runs {
        Some(runs) => count == runs.get(),
        None => count >= 5 && count.is_multiple_of(turns) && began.elapsed() >= budget,
    };
    while !is_done(times.len()) {
        let start = Instant::now();
        run(times.len() % turns)?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(times)
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
