//! The arguments of every command that takes a model.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use compnode::{CompNode, FrozenSequence, Options, Sequence};

use super::inputs::{InputFiles, Inputs, borrowed};
use super::output::{Destination, Destinations};
use super::{Plugins, named};

/// Where and how a model is compiled.
#[derive(Args)]
pub struct Setup {
    /// Where to run it, such as cpu, gpu0 or wgpu0; `compnode devices` lists them
    #[arg(long, value_name = "LOCATOR", default_value = "auto")]
    on: String,
    /// An option for compiling, such as graph_opt.jit=0; giving log_level shows that log
    #[arg(long, value_name = "NAME=INTEGER", value_parser = named::<i64>)]
    option: Vec<(String, i64)>,
    #[command(flatten)]
    pub plugins: Plugins,
}

impl Setup {
    pub fn node(&self) -> Result<CompNode> {
        Ok(CompNode::load_blocking(&self.on)?)
    }

    pub fn wants_log(&self) -> bool {
        let level = self.option.iter().rfind(|(name, _)| name == "log_level");
        level.is_some_and(|&(_, level)| level > 0)
    }

    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        for (name, value) in &self.option {
            options.set(name, *value)?;
        }
        Ok(options)
    }

    pub fn load(&self, node: &CompNode, path: &Path) -> Result<compnode::Model> {
        let options = self.options()?;
        let model = compnode::Model::from_onnx_file(node, path)?;
        model.graph().set_options(options)?;
        Ok(model)
    }
}

/// A model's file, and inputs for it.
#[derive(Args)]
pub struct Model {
    /// An ONNX file
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    #[command(flatten)]
    pub setup: Setup,
    #[command(flatten)]
    pub inputs: InputFiles,
    /// Also run it with each command timed, and write a Chrome trace of that
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl Model {
    /// Loads the model, and says where the command may write.
    pub fn load(&self, node: &CompNode) -> Result<(compnode::Model, Destinations)> {
        let model = self.setup.load(node, &self.path)?;
        let plugins = self.setup.plugins.libraries();
        let sources = model.files().chain(self.inputs.paths()).chain(plugins);
        let destinations = Destinations::sparing(sources);
        Ok((model, destinations))
    }

    pub fn compile(&self, node: &CompNode) -> Result<(Sequence, Destinations)> {
        let (model, destinations) = self.load(node)?;
        Ok((model.compile().with_context(|| self.path.display().to_string())?, destinations))
    }

    /// What is to run in the sequence's place, if the options ask for it to be frozen.
    pub fn freeze(&self, sequence: &Sequence, inputs: &Inputs) -> Result<Option<FrozenSequence>> {
        let freezes = self.setup.options()?.comp_node_seq_record_level == 2;
        Ok(freezes.then(|| sequence.freeze_for(borrowed(inputs))).transpose()?)
    }

    /// Where the trace goes, if one is asked for.
    pub fn trace_file(&self, destinations: &mut Destinations) -> Result<Option<Destination>> {
        self.trace.as_deref().map(|path| destinations.named(path)).transpose()
    }
}
