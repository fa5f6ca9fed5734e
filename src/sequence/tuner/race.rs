//! One race: each candidate runs by itself on made-up data, and is checked and then timed.

use std::sync::Arc;
use std::time::Duration;

use crate::backend::Op;
use crate::base::dtype::DType;
use crate::base::error::{Result, ensure, unsupported};
use crate::base::tensor::{Tensor, TensorType};
use crate::ir::{Operand, Options, Tuning};
use crate::lower::{Application, Lowered, Scratch, Slot, converted, verdicts};
use crate::node::{Buffer, CompNode, DeviceTensor, Job, Marker};
use crate::plan::Trial;

/// The most memory for a race's operands, and for one candidate's scratch.
const MOST_BYTES: usize = 256 << 20;

/// By how much of the largest result sums in another order may differ.
const TOLERANCE: f64 = 1e-4;

/// Each candidate is timed in so many batches of so many runs, and its best batch counts.
const BATCHES: usize = 3;
const RUNS: usize = 4;

pub(super) struct Race {
    key: String,
    label: Arc<str>,
    used: &'static str,
    /// The last is the plainest that could be queued.
    entries: Vec<Entry>,
}

struct Entry {
    name: &'static str,
    /// Each may be read once its marker has fired.
    results: Vec<(Marker, Tensor)>,
    batches: Vec<Marker>,
}

impl Race {
    #[inline(never)]
    pub fn start(node: &CompNode, trial: &Trial) -> Result<Self> {
        let size = |it: &Operand| it.memory().map_or(it.ty.bytes(), |it| it.len());
        let bytes =
            trial.inputs.iter().map(size).chain(trial.outputs.iter().map(TensorType::bytes));
        ensure!(bytes.sum::<usize>() <= MOST_BYTES, "it is too large");
        let upload = |(seed, input): (u32, &Operand)| match input.memory() {
            Some(memory) => Buffer::holding(node, memory),
            None => Buffer::holding(node, made_up(&input.ty, seed)?.memory()),
        };
        let inputs = (0..).zip(&trial.inputs).map(upload).collect::<Result<Vec<_>>>()?;
        let entries = trial.contest.rivals.iter().filter_map(|&name| {
            let entry = Entry::queue(node, trial, &inputs, name);
            entry
                .inspect_err(|error| log::debug!("{name} cannot run {}: {error}", trial.label))
                .ok()
        });
        let (key, label) = (trial.contest.key.clone(), trial.label.clone());
        Ok(Self { key, label, used: trial.used, entries: entries.collect() })
    }

    pub fn has_ended(&self) -> bool {
        self.entries.iter().flat_map(Entry::markers).all(Marker::is_done)
    }

    /// Records the winner, unless the plain candidate has failed. Gives the time that the device spent.
    #[inline(never)]
    pub fn conclude(self, options: &Options) -> Duration {
        let Self { key, label, used, entries } = self;
        let spent = entries.iter().flat_map(Entry::times).sum();
        let Some(plain) = entries.last().filter(|it| it.failure().is_none()) else { return spent };
        let is_right = |entry: &&Entry| {
            let differences =
                entry.results.iter().zip(&plain.results).map(|(a, b)| difference(&a.1, &b.1));
            let fault = entry.failure().or_else(|| {
                let worst = differences.fold(0.0, f64::max);
                (worst > TOLERANCE)
                    .then(|| format!("it differs from {} by {worst:.1e}", plain.name))
            });
            fault
                .inspect(|why| log::warn!("{} is not used for {label}: {why}", entry.name))
                .is_none()
        };
        let best = |entry: &Entry| entry.times().min().unwrap_or_default() / RUNS as u32;
        let times = Vec::from_iter(entries.iter().filter(is_right).map(|it| (it.name, best(it))));
        // A narrow lead is likely to be noise.
        let handicap =
            |&&(name, time): &&(&str, Duration)| if name == used { time } else { time + time / 20 };
        let (winner, _) =
            times.iter().min_by_key(handicap).expect("the plain one agrees with itself");
        options.log(1, format_args!("{label}: timed {times:?}, and keeps {winner}"));
        verdicts::record(&key, winner);
        spent
    }
}

impl Entry {
    fn queue(
        node: &CompNode,
        trial: &Trial,
        inputs: &[Buffer],
        name: &'static str,
    ) -> Result<Self> {
        let application = Application {
            operator: &*trial.operator,
            label: &trial.label,
            device: node.properties(),
            tuning: &Tuning::forcing(name),
            inputs: &trial.inputs,
            outputs: &trial.outputs,
            spare: &[],
            choices: &[],
        };
        let Lowered::Commands(commands) = application.lower()? else {
            return Err(unsupported!("it has no commands"));
        };
        let mut sizes = commands.scratch.iter().map(Scratch::bytes);
        ensure!(sizes.clone().sum::<usize>() <= MOST_BYTES, "it needs too much memory");
        sizes.try_for_each(|bytes| node.properties().check_binding(bytes))?;

        let blank = trial.outputs.iter().map(|ty| Scratch::Blank(ty.bytes()));
        let provide = |memory| match memory {
            Scratch::Blank(bytes) | Scratch::Quadratic(bytes) => Buffer::uninitialised(node, bytes),
            Scratch::Table(_, table) => Buffer::holding(node, table.get()?.memory()),
        };
        let own = blank.chain(commands.scratch).map(provide).collect::<Result<Vec<_>>>()?;
        let regions = inputs.iter().chain(&own).map(Buffer::region).collect::<Result<Vec<_>>>()?;
        let (outputs, scratch) = regions[inputs.len()..].split_at(trial.outputs.len());
        let region = |slot: &Slot| match *slot {
            Slot::Input(index) => regions[index].clone(),
            Slot::Output(index) => outputs[index].clone(),
            Slot::Scratch(index) => scratch[index].clone(),
        };
        let list = Vec::from_iter(commands.list.iter().map(|it| it.map(region)));
        let submit = |list: Vec<Op>, is_timed| {
            let job =
                Job::default().reading(inputs.iter().chain(&own)).overwriting(&own).timed(is_timed);
            node.submit(list.into_iter().fold(job, Job::then))
        };

        // The pool may lend an earlier candidate's results again. These bytes are NaN.
        let spoil = outputs.iter().map(|&to| Op::Fill { to: to.clone(), byte: 0xff });
        submit(spoil.chain(list.clone()).collect(), false)?;
        let download = |(buffer, ty): (&Buffer, &TensorType)| {
            DeviceTensor::new(buffer.clone(), ty.dtype(), ty.shape())?.download()
        };
        let results = own.iter().zip(&trial.outputs).map(download).collect::<Result<_>>()?;
        let batches = (0..BATCHES).map(|_| submit(vec![list.clone(); RUNS].concat(), true));
        Ok(Self { name, results, batches: batches.collect::<Result<_>>()? })
    }

    fn markers(&self) -> impl Iterator<Item = &Marker> {
        self.results.iter().map(|(marker, _)| marker).chain(&self.batches)
    }

    fn failure(&self) -> Option<String> {
        self.markers().find_map(Marker::failure).map(ToString::to_string)
    }

    fn times(&self) -> impl Iterator<Item = Duration> {
        let spans = self.batches.iter().filter_map(|it| it.outcome()?.as_ref().ok());
        spans.map(|span| span.end.saturating_sub(span.start))
    }
}

/// Floats between -1 and 1, or else integers from 0 to 7. As flags, those are mostly true.
pub(in crate::sequence) fn made_up(ty: &TensorType, seed: u32) -> Result<Tensor> {
    let mut state = seed.wrapping_mul(0x9e37_79b9);
    let values = (0..ty.len()).map(|_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let fraction = (state >> 8) as f32 / (1 << 24) as f32;
        if ty.dtype().is_float() { 2.0 * fraction - 1.0 } else { (8.0 * fraction).floor() }
    });
    match Tensor::from_vec(ty.shape(), values.collect())? {
        floats if ty.dtype() == DType::F32 => Ok(floats),
        floats => converted(&floats, ty.dtype()),
    }
}

/// The largest difference, as a fraction of the largest finite element that is `expected`.
pub(in crate::sequence) fn difference(actual: &Tensor, expected: &Tensor) -> f64 {
    let (mut worst, mut largest) = (0f64, f64::MIN_POSITIVE);
    for (x, y) in (0..expected.len()).map(|at| (actual.number(at), expected.number(at))) {
        if x.is_finite() && y.is_finite() {
            (worst, largest) = (worst.max((x - y).abs()), largest.max(y.abs()));
        } else if x != y && !(x.is_nan() && y.is_nan()) {
            return f64::INFINITY;
        }
    }
    worst / largest
}
