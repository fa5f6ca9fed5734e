//! A device's self-test: every candidate against the CPU, and a few measures of speed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::samples::{SAMPLES, Sample};
use crate::base::dtype::DType;
use crate::base::error::Result;
use crate::base::tensor::{Tensor, TensorType};
use crate::graph::{Graph, Var};
use crate::ir::Tuning;
use crate::lower::rival_names;
use crate::node::{CompNode, DeviceTensor};
use crate::platform;
use crate::sequence::Sequence;
use crate::sequence::tuner::{difference, made_up};

/// By how much of the largest element a result may differ from the CPU's.
const TOLERANCE: f64 = 1e-4;

/// What [`CompNode::check`] has found. It prints as a report that suits a bug.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckReport {
    /// The device, its driver, and what its kernels may use.
    pub device: String,
    /// Each sample computation, with each of the kernels that could do it.
    pub cases: Vec<CheckedCase>,
    /// How fast the device is.
    pub speeds: Vec<Speed>,
}

/// One entry of [`CheckReport::cases`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckedCase {
    /// What is computed.
    pub sample: &'static str,
    /// The [candidate](crate::PlannedCommand::candidate) that computes it, or `plain` if there is no choice.
    pub candidate: &'static str,
    /// What went wrong, if anything did.
    pub failure: Option<String>,
}

/// One entry of [`CheckReport::speeds`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Speed {
    /// What is measured.
    pub name: String,
    /// The best of several runs.
    pub value: f64,
    /// `GB/s`, `GFLOP/s` or `µs`.
    pub unit: &'static str,
}

impl CheckReport {
    /// Whether no case has failed.
    pub fn has_passed(&self) -> bool {
        self.cases.iter().all(|it| it.failure.is_none())
    }
}

impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "compnode {} on {}\n", env!("CARGO_PKG_VERSION"), self.device)?;
        for CheckedCase { sample, candidate, failure } in &self.cases {
            let verdict = failure.as_ref().map_or("ok".into(), |why| format!("FAILED: {why}"));
            writeln!(f, "{sample:<44}{candidate:<18}{verdict}")?;
        }
        writeln!(f)?;
        for Speed { name, value, unit } in &self.speeds {
            let decimals = if *value < 1.0 { 3 } else { 1 };
            writeln!(f, "{name:<62}{value:.decimals$} {unit}")?;
        }
        let failed = self.cases.iter().filter(|it| it.failure.is_some()).count();
        write!(
            f,
            "\n{} of {} cases agree with the CPU.",
            self.cases.len() - failed,
            self.cases.len()
        )
    }
}

impl CompNode {
    /// Runs each of the device's kernels for matmuls, convolutions, attention and normalisations at
    /// awkward sizes, compares the results with the CPU's, and measures the device's speed. That takes
    /// up to a minute. A kernel that fails is in the report, and is no error.
    pub async fn check(&self) -> Result<CheckReport> {
        let (host, mut cases) = (Self::host()?, Vec::new());
        for &Sample { name: sample, build } in SAMPLES {
            let graph = Graph::new(&host);
            // The plainest code on the CPU, as a reference.
            graph.set_option("graph_opt_level", 0)?;
            let mut reference = graph.compile([("y", build(&graph)?)])?;
            let inputs = inputs_for(&reference)?;
            let expected = &reference.run(inputs.clone()).await?["y"];
            for (candidate, mut sequence) in self.with_each_candidate(&build, &inputs)? {
                let failure = match sequence.run(inputs.clone()).await {
                    Ok(outputs) => Some(difference(&outputs["y"], expected))
                        .filter(|&it| it > TOLERANCE)
                        .map(|it| format!("it differs by {it:.1e} of the largest element")),
                    Err(error) => Some(error.to_string()),
                };
                cases.push(CheckedCase { sample, candidate, failure });
            }
        }
        let (properties, speeds) = (self.properties(), self.speeds().await?);
        let processor = || {
            let name = platform::processor_name().unwrap_or_else(|| "CPU".into());
            format!("{name} ({})", platform::simd::instruction_set())
        };
        let identity = Some(properties.profile.identity.clone()).filter(|it| !it.is_empty());
        let device =
            format!("{self}: {}{}", identity.unwrap_or_else(processor), properties.features);
        Ok(CheckReport { device, cases, speeds })
    }

    /// A graph compiled with each of the candidates that suit it, or once if there is no choice.
    fn with_each_candidate(
        &self,
        build: &dyn Fn(&Graph) -> Result<Var>,
        inputs: &[(String, Tensor)],
    ) -> Result<Vec<(&'static str, Sequence)>> {
        let (graph, mut all) = (Graph::new(self), Vec::new());
        let result = build(&graph)?;
        for name in rival_names().into_iter().chain(["plain"]) {
            let mut sequence = graph.compile([("y", result.clone())])?;
            sequence.program.tuning = Arc::new(Tuning::forcing(name));
            sequence.instance.forget_plans();
            let commands = sequence.plan(inputs.iter().map(|(name, it)| (name, it)))?.commands;
            if commands.iter().any(|it| it.candidate == Some(name))
                || name == "plain" && all.is_empty()
            {
                all.push((name, sequence));
            }
        }
        Ok(all)
    }

    async fn speeds(&self) -> Result<Vec<Speed>> {
        const LAUNCHES: usize = 200;
        let input = |graph: &Graph, shape: [usize; 2]| graph.input("x", DType::F32, shape);
        let product = |rows: usize, len: usize, dtype: DType| {
            move |graph: &Graph| {
                let weights = graph.constant(made_up(&TensorType::new(dtype, &[len, len])?, 2)?)?;
                input(graph, [rows, len])?.matmul(&weights.cast(DType::F32)?)
            }
        };
        let tiny = |graph: &Graph| {
            graph.set_option("graph_opt_level", 0)?;
            graph.set_option("graph_opt.jit", 0)?;
            (0..LAUNCHES).try_fold(input(graph, [1, 4])?, |x, _| x.neg())
        };

        // A software adapter would take minutes over what a card needs to be busy.
        let mut side = 128;
        let is_quick = |times: Vec<(_, Duration)>| times.iter().all(|it| it.1.as_millis() < 5);
        while side < 2048 && is_quick(self.time(&product(side, side, DType::F16)).await?) {
            side *= 2;
        }
        let mut speeds = Vec::new();
        let mut note =
            |name: &str, unit, times: Vec<(&str, Duration)>, value: &dyn Fn(f64) -> f64| {
                for (candidate, time) in times {
                    let name = if candidate == "plain" {
                        name.into()
                    } else {
                        format!("{name}, by {candidate}")
                    };
                    speeds.push(Speed { name, value: value(time.as_secs_f64()), unit });
                }
            };
        let (area, flops) = ((2 * side).pow(2) as f64, 2.0 * (side as f64).powi(3));
        let copy = |graph: &Graph| input(graph, [2 * side, 2 * side])?.neg();
        // A run also copies its input in and its output out.
        note("Memory, read and written", "GB/s", self.time(&copy).await?, &|it| 24e-9 * area / it);
        for dtype in [DType::F32, DType::F16] {
            let (times, bytes) =
                (self.time(&product(1, 2 * side, dtype)).await?, area * dtype.size() as f64);
            note(&format!("One row by {dtype} weights"), "GB/s", times, &|it| 1e-9 * bytes / it);
            let times = self.time(&product(side, side, dtype)).await?;
            note(&format!("{side} rows by {dtype} weights"), "GFLOP/s", times, &|it| {
                1e-9 * flops / it
            });
        }
        note("A launch, among many", "µs", self.time(&tiny).await?, &|it| {
            1e6 * it / LAUNCHES as f64
        });
        Ok(speeds)
    }

    /// The device's best time for a graph with each candidate that can run it.
    async fn time(
        &self,
        build: &(dyn Fn(&Graph) -> Result<Var> + Sync),
    ) -> Result<Vec<(&'static str, Duration)>> {
        let graph = Graph::new(self);
        let inputs = inputs_for(&graph.compile([("y", build(&graph)?)])?)?;
        let upload =
            |(name, it): &(String, Tensor)| Ok((name.clone(), DeviceTensor::from_host(self, it)?));
        let (uploaded, mut times) =
            (inputs.iter().map(upload).collect::<Result<Vec<_>>>()?, Vec::new());
        for (name, mut sequence) in self.with_each_candidate(build, &inputs)? {
            let mut best = None::<Duration>;
            for _ in 0..4 {
                if sequence.execute(uploaded.clone()).is_err() || sequence.wait().await.is_err() {
                    break;
                }
                best = best.into_iter().chain([sequence.previous_time()?]).min();
            }
            times.extend(best.filter(|it| !it.is_zero()).map(|it| (name, it)));
        }
        Ok(times)
    }
}

fn inputs_for(sequence: &Sequence) -> Result<Vec<(String, Tensor)>> {
    let types = sequence.program.inputs.iter().map(|(info, id)| {
        (&info.name, &sequence.program.values[*id].known.as_ref().expect("its shape is fixed").ty)
    });
    types.zip(1..).map(|((name, ty), seed)| Ok((name.clone(), made_up(ty, seed)?))).collect()
}
