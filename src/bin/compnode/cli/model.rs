//! The arguments of every command that takes a model.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use compnode::{CompNode, FrozenSequence, Options, Sequence};

use super::made_up::{Inputs, borrowed};
use super::{Plugins, named, tensor_file, trace};

#[derive(Args)]
pub struct Model {
    /// An ONNX file
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// Where to run it
    #[arg(long, value_name = "LOCATOR", default_value = "auto")]
    on: String,
    /// An input, from a .npy or ONNX .pb file; several may follow
    #[arg(long, value_name = "NAME=FILE", value_parser = named::<PathBuf>)]
    input: Vec<(String, PathBuf)>,
    // Taking these apart from `--input` lets the model's path come after that option too.
    #[arg(hide = true, value_name = "NAME=FILE", value_parser = named::<PathBuf>, requires = "input")]
    further_inputs: Vec<(String, PathBuf)>,
    /// An option for compiling, such as graph_opt.jit=0; giving log_level shows that log
    #[arg(long, value_name = "NAME=INTEGER", value_parser = named::<i64>)]
    option: Vec<(String, i64)>,
    #[command(flatten)]
    pub plugins: Plugins,
    /// Also run it with each command timed, and write a Chrome trace of that
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

impl Model {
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

    pub fn load(&self, node: &CompNode) -> Result<compnode::Model> {
        let options = self.options()?;
        let model = compnode::Model::from_onnx_file(node, &self.path)?;
        model.graph().set_options(options)?;
        Ok(model)
    }

    pub fn compile(&self, node: &CompNode) -> Result<Sequence> {
        self.load(node)?.compile().with_context(|| self.path.display().to_string())
    }

    /// What is to run in the sequence's place, if the options ask for it to be frozen.
    pub fn freeze(&self, sequence: &Sequence, inputs: &Inputs) -> Result<Option<FrozenSequence>> {
        let freezes = self.options()?.comp_node_seq_record_level == 2;
        Ok(freezes.then(|| sequence.freeze_for(borrowed(inputs))).transpose()?)
    }

    /// Writes the trace, if one is asked for.
    pub fn write_trace(&self, sequence: Sequence, inputs: &Inputs) -> Result<()> {
        self.trace.as_ref().map_or(Ok(()), |path| trace::write(path, &mut [sequence], inputs))
    }

    pub fn inputs(&self) -> Result<Inputs> {
        let files = self.input.iter().chain(&self.further_inputs);
        files.map(|(name, path)| Ok((name.clone(), tensor_file::read(path)?))).collect()
    }
}
