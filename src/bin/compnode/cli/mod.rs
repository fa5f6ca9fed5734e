//! Arguments, reports and exit codes.

mod archive;
mod bench;
mod check;
mod compare;
mod decoder_inputs;
mod demo;
mod devices;
mod fill;
mod generate;
mod inputs;
mod made_up;
mod model;
mod output;
mod plan;
mod plugins;
#[cfg_attr(not(feature = "dist"), path = "no_rendezvous.rs")]
mod rendezvous;
mod run;
mod svg;
mod tensor_file;
mod text;
mod trace;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use compnode::config;
use model::{Model, Setup};
use plugins::Plugins;

const EXAMPLES: &str = "Examples:
  compnode devices
  compnode run model.onnx --input x=x.npy --out results
  compnode run model.onnx --inputs inputs.npz --out results
  compnode bench model.onnx --on cpu --shape x=1x128
  compnode generate smollm2 --prompt 'Which river flows through Vienna?'";

/// One compute API for every device. With no command, runs the demo.
#[derive(Parser)]
#[command(name = "compnode", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    /// Let a software adapter count as hardware for `auto`, `xpu` and `gpuN`
    #[arg(long, global = true)]
    allow_software: bool,
    /// Without CUDA, fail on `gpuN` instead of running it on `wgpuN`
    #[arg(long, global = true)]
    no_fallback: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Classify some digits on every device present
    Demo,
    /// List the devices, and why each absent backend is absent
    Devices {
        /// Only these devices, such as "0:CPU-1 1:GPU-0"
        list: Option<String>,
    },
    /// Show the logical and the physical form of a locator
    Resolve {
        /// Such as gpu0:1, multithread4, wgpu0 or auto
        locator: String,
    },
    /// List the ONNX operators, and the loaders that plug-ins register
    Operators(Plugins),
    /// Run an ONNX model, and write its outputs as .npy files
    Run(run::Run),
    /// Generate text with a language model
    Generate(generate::Generate),
    /// Time whole runs of an ONNX model, from host inputs to host outputs
    Bench(bench::Bench),
    /// Show what an ONNX model would do on each node, and in how much memory
    Plan(plan::Plan),
    /// Find the first operator of an ONNX model at which two nodes differ
    Compare(compare::Compare),
    /// Test a device's kernels against the CPU, and measure its speed
    Check {
        /// The device, such as gpu0 or wgpu0; `compnode devices` lists them
        #[arg(long, value_name = "LOCATOR", default_value = "auto")]
        on: String,
    },
    /// Serve as the place where processes meet, or wait for the others there
    Rendezvous(rendezvous::Rendezvous),
}

impl Command {
    fn setup(&self) -> Option<&Setup> {
        match self {
            Self::Demo
            | Self::Devices { .. }
            | Self::Resolve { .. }
            | Self::Operators(_)
            | Self::Check { .. }
            | Self::Rendezvous(_) => None,
            Self::Run(run) => Some(&run.model.setup),
            Self::Generate(generate) => Some(&generate.setup),
            Self::Bench(bench) => Some(&bench.model.setup),
            Self::Plan(plan) => Some(&plan.model.setup),
            Self::Compare(compare) => Some(&compare.model.setup),
        }
    }
}

/// Parses `NAME=VALUE`, of which only the name can have an `=` in it.
fn named<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.rsplit_once('=').ok_or("expected a name, then `=`, then its value")?;
    Ok((name.into(), value.parse().map_err(|error: T::Err| error.to_string())?))
}

fn count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().or(Err("expected 1 or more"))
}

/// A command's result, for people and for programs.
struct Report {
    text: String,
    json: serde_json::Value,
    /// What follows the text on standard error, so that it stays out of a pipe.
    footnote: Option<String>,
    /// What went wrong, if there is a result to print all the same.
    failure: Option<String>,
}

impl Report {
    fn new(lines: impl IntoIterator<Item = String>, json: serde_json::Value) -> Self {
        let lines = Vec::from_iter(lines.into_iter().map(|line| text::printable(&line)));
        Self { text: lines.join("\n"), json, footnote: None, failure: None }
    }
}

pub fn main() -> ExitCode {
    quieten_mesa();
    let cli = Cli::parse();
    let wants_log = cli.command.as_ref().and_then(Command::setup).is_some_and(Setup::wants_log);
    let filter = if wants_log { "compnode=info" } else { "compnode=warn" };
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(filter))
        .format(|out, record| writeln!(out, "note: {}", text::message(record.args())))
        .init();
    config::set_allow_software_adapters(cli.allow_software);
    config::set_gpu_fallback(!cli.no_fallback);
    match execute(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "error: {}", text::message(format_args!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

/// Outside a desktop session, the layer with which Mesa orders Vulkan devices prints errors about
/// the missing display. We order devices ourselves, so unless the user relies on it, it can go.
fn quieten_mesa() {
    let relies_on_it = ["XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"];
    if cfg!(target_os = "linux") && relies_on_it.iter().all(|name| std::env::var_os(name).is_none())
    {
        // SAFETY: the process has just started, and has no other thread to read the environment.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}

fn execute(cli: Cli) -> Result<()> {
    let command = cli.command.unwrap_or(Command::Demo);
    command.setup().map_or(Ok(()), |setup| setup.plugins.load())?;
    let report = match command {
        Command::Demo => demo::demo(),
        Command::Devices { list } => devices::list(list.as_deref()),
        Command::Resolve { locator } => devices::resolve(&locator),
        Command::Operators(plugins) => plugins.load().map(|()| plugins::list()),
        Command::Run(run) => run.execute(),
        Command::Generate(generate) => generate.execute(cli.json),
        Command::Bench(bench) => bench.execute(),
        Command::Plan(plan) => plan.execute(),
        Command::Compare(compare) => compare.execute(),
        Command::Check { on } => check::check(&on),
        Command::Rendezvous(rendezvous) => rendezvous.execute(cli.json),
    }?;
    let text =
        if cli.json { text::printable_json(&format!("{:#}", report.json)) } else { report.text };
    match writeln!(io::stdout(), "{text}") {
        // The reader has all that it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written.context("cannot print the result")?,
    }
    if let Some(footnote) = report.footnote.filter(|_| !cli.json) {
        _ = writeln!(io::stderr(), "{footnote}");
    }
    report.failure.map_or(Ok(()), |failure| Err(anyhow::Error::msg(failure)))
}
